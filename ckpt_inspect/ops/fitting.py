"""Find ops from shapes alone, and carry ops over to a layer of another size."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import permutations

from ..dtypes import Shape
from .chain import result_shape
from .layout import slice_range
from .op import Op, OpError, Ops


def fits(shapes: Sequence[Shape], ops: Sequence[Op], want: Shape) -> bool:
    try:
        return result_shape(shapes, ops) == want
    except OpError:
        return False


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
    try:
        for index, op in enumerate(ops):
            if op.name == "slice":
                before, now = _shape_after(old, ops[:index]), _shape_after(new, adapted)
                axis, start, stop = slice_range(before, op)
                if (start * now[axis]) % before[axis] or (stop * now[axis]) % before[axis]:
                    return None
                start, stop = (bound * now[axis] // before[axis] for bound in (start, stop))
                op = Op("slice", axis=axis, start=start, stop=stop)
            elif op.name == "reshape" and index == len(ops) - 1 and 0 not in want:
                op = Op("reshape", shape=want)
            elif op.name == "rearrange" and "heads" in op.get("sizes", {}):
                return None  # the number of heads cannot be told from the new shape
            adapted.append(op)
    except (OpError, IndexError, ZeroDivisionError):
        return None
    return tuple(adapted) if fits(new, adapted, want) else None


def _shape_after(shapes: Sequence[Shape], ops: Sequence[Op]) -> Shape:
    joined = any(op.name in ("concat", "stack", "sum") for op in ops)
    return result_shape(shapes if joined else shapes[:1], ops)
