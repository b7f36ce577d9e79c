"""Find ops from shapes alone, and carry ops over to a layer of another size."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import permutations

from ..dtypes import Shape
from .chain import is_join, result_shape
from .op import Op, OpError, Ops


def fits(shapes: Sequence[Shape], ops: Sequence[Op], want: Shape) -> bool:
    try:
        return result_shape(shapes, ops) == want
    except OpError:
        return False


def shape_after(shapes: Sequence[Shape], ops: Sequence[Op]) -> Shape:
    """The shape of the first operand partway through a chain, or () if the ops do not fit."""
    try:
        return result_shape(shapes if any(map(is_join, ops)) else shapes[:1], ops)
    except OpError:
        return ()


def squeezed(shape: Shape) -> Shape:
    return tuple(n for n in shape if n != 1)


def plain_fits(shapes: Sequence[Shape], want: Shape) -> list[Ops]:
    """Every way to `want` by a join, unit axes or one transpose, the simplest first."""
    found = []
    for join in _joins(shapes):
        try:
            have = result_shape(shapes, join)
        except OpError:
            continue
        found += [(*join, *ops) for ops in _turns(have, want)]
    return sorted(found, key=len)


def _joins(shapes: Sequence[Shape]) -> Iterator[Ops]:
    if len(shapes) == 1:
        yield ()
    elif shapes:
        yield from ((Op("concat", axis=axis),) for axis in range(len(shapes[0])))
        yield (Op("stack", axis=0),)


def _turns(have: Shape, want: Shape) -> Iterator[Ops]:
    if have == want:
        yield ()
    elif squeezed(have) == squeezed(want):
        yield (Op("reshape", shape=want),)
    if sorted(squeezed(have)) != sorted(squeezed(want)) or len(have) > 5:
        return
    seen = {tuple(axis for axis in range(len(have)) if have[axis] != 1)}
    for axes in permutations(range(len(have))):
        turned, moved = tuple(have[a] for a in axes), tuple(a for a in axes if have[a] != 1)
        same_rank = len(have) == len(want)
        if moved in seen or (turned != want if same_rank else squeezed(turned) != squeezed(want)):
            continue
        seen.add(moved)
        yield (Op("transpose", axes=axes), *(() if same_rank else (Op("reshape", shape=want),)))


def refit(ops: Ops, old: Sequence[Shape], new: Sequence[Shape], want: Shape) -> Ops | None:
    """Ops made for sources of the `old` shapes, adapted to `new` ones. None if they cannot be."""
    if list(old) == list(new) or not old or not new:
        return ops if fits(new, ops, want) else None
    adapted: list[Op] = []
    for index, op in enumerate(ops):
        before, now = shape_after(old, ops[:index]), shape_after(new, adapted)
        try:
            refitted = op.refitted(before, now, want if index == len(ops) - 1 else None)
        except (OpError, IndexError, ZeroDivisionError):
            return None
        if refitted is None:
            return None
        adapted.append(refitted)
    return tuple(adapted) if fits(new, adapted, want) else None
