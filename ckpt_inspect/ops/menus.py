"""The ready choices of the ops editor, gathered from the ops and from the catalogue of layouts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..dtypes import Shape
from .chain import is_join
from .fitting import fits, shape_after
from .kinds.axes import first_slice
from .layouts import LAYOUTS, Layout
from .op import KINDS, Choice, Draft, Ops

_FIRST_MENUS = ("Transpose", "Split", "Join", "Resize")


def menus(shapes: Sequence[Shape], ops: Ops, want: Shape) -> dict[str, list[Choice]]:
    """Whole chains that give `want`, by menu. Those that keep the shape extend `ops`."""
    draft = Draft(shapes, ops, want)
    found: dict[str, list[Choice]] = {menu: [] for menu in _FIRST_MENUS}
    for menu, offered in (
        *((layout.menu, _permuted(layout, draft)) for layout in LAYOUTS),
        *((kind.menu, kind.choices(draft)) for kind in KINDS.values()),
    ):
        found.setdefault(menu, []).extend(c for c in offered if _is_of_use(c.ops, draft))
    return {menu: offered for menu, offered in found.items() if offered}


def _is_of_use(ops: Ops, draft: Draft) -> bool:
    is_constant = bool(ops) and ops[0].takes == "none"
    return is_constant or (ops != draft.ops and fits(draft.shapes, ops, draft.want))


def _permuted(layout: Layout, draft: Draft) -> Iterator[Choice]:
    ops = draft.ops
    at = first_slice(ops) if layout.is_fused else len(ops)
    if any(map(is_join, ops[at:])):
        return
    shape = shape_after(draft.shapes, ops[:at]) if layout.is_fused else draft.want
    for axis in _axes(layout, shape):
        for way in layout.permutations(shape[axis], None):
            yield Choice(f"axis {axis}: {way.label}", (*ops[:at], way.op(shape, axis), *ops[at:]))


def _axes(layout: Layout, shape: Shape) -> list[int]:
    """Where a tensor of this shape may hold the layout, whichever framework stores it."""
    rank = len(shape)
    if rank > 2 and not layout.in_kernels:
        return []
    if layout.acts_on == "inputs":
        return sorted({1, rank - 2}) if rank > 1 else []
    ends = sorted({0, rank - 1}) if rank else []
    return [axis for axis in ends if not layout.is_fused or shape[axis] == max(shape)]
