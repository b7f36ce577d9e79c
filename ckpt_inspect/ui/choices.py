"""The ready choices of the ops editor. Each is a whole chain that gives the target's shape."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import islice

from ..dtypes import Shape
from ..mapping import Entry
from ..ops import Op, OpError, Ops, describe, is_join, recipes, result_shape
from ..ops.fitting import fits, plain_fits
from ..ops.recipes import Recipe

MOST_PARTS = 16
_CASTS = ("float32", "float16", "bfloat16", "int32", "int64")
_BLOCK_ORDERS = (
    ("swap the two halves", (1, 0)),
    ("GRU: swap the reset and update gates", (1, 0, 2)),
    ("swap the last two thirds", (0, 2, 1)),
    ("LSTM: swap the middle gates (ifgo and igfo)", (0, 2, 1, 3)),
    ("LSTM: swap the last gates (ifgo and ifog)", (0, 1, 3, 2)),
    ("LSTM: iofg to ifgo", (0, 2, 3, 1)),
    ("LSTM: ifgo to iofg", (0, 3, 1, 2)),
)


def choices(entry: Entry, shapes: Sequence[Shape], ops: Ops) -> dict[str, list[Recipe]]:
    """By menu. Some replace the draft's `ops`; those that keep the shape are added to them."""
    want = entry.shape
    menus = {
        "Transpose": _transposes(shapes, ops, want),
        "Split": _splits(shapes, want),
        "Join": _joins(shapes, want),
        "Resize": _resizes(shapes, ops, want),
        "Rotary": _rotaries(ops, want),
        "Per head": _per_head(shapes, ops),
        "Gate order": _block_orders(ops, want),
        "Flatten order": _flatten_orders(ops, want),
        "Scale": _scalings(ops),
        "Cast": (Recipe(dtype, (*ops, Op("cast", dtype=dtype))) for dtype in _CASTS),
    }
    found = {
        menu: [each for each in offered if each.ops != ops and fits(shapes, each.ops, want)]
        for menu, offered in menus.items()
    }
    found["Fill"] = [
        Recipe(f"no source, all {value}", (Op("fill", value=value, shape=want),))
        for value in (0, 1)
    ]
    return {menu: offered for menu, offered in found.items() if offered}


def _transposes(shapes: Sequence[Shape], ops: Ops, want: Shape) -> Iterator[Recipe]:
    if len(shapes) == 1:
        yield from (Recipe(describe(way) or "none", way) for way in plain_fits(shapes, want))
    if len(want) == 2 and want[0] == want[1] and ops and ops != (recipes.TRANSPOSE,):
        if ops[-1] == recipes.TRANSPOSE:
            yield Recipe("drop the transpose", ops[:-1])
        else:
            yield Recipe("transpose the result", (*ops, recipes.TRANSPOSE))
    if len(want) > 2 and math.prod(want[2:]) > 1:
        yield Recipe("flip the kernel", (*ops, Op("flip", axes=tuple(range(2, len(want))))))


def _splits(shapes: Sequence[Shape], want: Shape) -> Iterator[Recipe]:
    if len(shapes) != 1 or 0 in want:
        return
    (have,) = shapes
    count, rest = divmod(math.prod(have), math.prod(want))
    for axis, length in enumerate(have):
        if not rest and 1 < count <= MOST_PARTS and length % count == 0:
            cuts = {
                f"part {index + 1} of {count}": recipes.part(length, axis, index, count)
                for index in range(count)
            }
        else:
            cuts = _unequal_parts(length, axis, math.prod(want) * length // max(math.prod(have), 1))
        for label, cut in cuts.items():
            for way in plain_fits([result_shape(shapes, [cut])], want):
                after = f", then {describe(way)}" if way else ""
                yield Recipe(f"{label} of axis {axis}{after}", (cut, *way))


def _unequal_parts(length: int, axis: int, size: int) -> dict[str, Op]:
    """With grouped queries, q comes first and the smaller k and v last."""
    starts = {"first": 0, "last but one": length - 2 * size, "last": length - size}
    return {
        f"{label} {size}": Op("slice", axis=axis, start=start, stop=start + size)
        for label, start in starts.items()
        if 0 < size < length and (start > 0 or label == "first")
    }


def _joins(shapes: Sequence[Shape], want: Shape) -> Iterator[Recipe]:
    if len(shapes) > 1:
        yield from (Recipe(describe(way), way) for way in plain_fits(shapes, want))
        for way in plain_fits(shapes[:1], want):
            yield Recipe(describe((Op("sum"), *way)), (Op("sum"), *way))


def _resizes(shapes: Sequence[Shape], ops: Ops, want: Shape) -> Iterator[Recipe]:
    kept = tuple(op for op in ops if op.name not in ("resize", "interpolate", "regrid"))
    if have := _shape_after(shapes, kept):
        yield from (Recipe(way.label, (*kept, *way.ops)) for way in recipes.resizes(have, want))


def _rotaries(ops: Ops, want: Shape) -> Iterator[Recipe]:
    for axis, length in _matrix_axes(want):
        for heads in recipes.head_counts(length):
            for label, to_halves in (("pairs to halves", True), ("halves to pairs", False)):
                op = recipes.rotary(len(want), axis, heads, to_halves=to_halves)
                yield Recipe(f"{heads} heads on axis {axis}: {label}", (*ops, op))


def _per_head(shapes: Sequence[Shape], ops: Ops) -> Iterator[Recipe]:
    """Works on the fused tensor, so it goes before a split and after a join."""
    at = next((i for i, op in enumerate(ops) if op.name == "slice"), len(ops))
    if any(map(is_join, ops[at:])):
        return
    fused = _shape_after(shapes, ops[:at])
    for axis, length in _matrix_axes(fused):
        if length != max(fused):
            continue
        for heads in recipes.head_counts(length, 3):
            for label, to_blocks in (("qkv per head to blocks", True), ("the reverse", False)):
                op = recipes.per_head(len(fused), axis, heads, to_blocks=to_blocks)
                yield Recipe(f"{heads} heads on axis {axis}: {label}", (*ops[:at], op, *ops[at:]))


def _block_orders(ops: Ops, want: Shape) -> Iterator[Recipe]:
    for axis, _ in _matrix_axes(want):
        for label, order in _BLOCK_ORDERS:
            yield Recipe(f"axis {axis}: {label}", (*ops, recipes.reorder(axis, order)))


def _flatten_orders(ops: Ops, want: Shape) -> Iterator[Recipe]:
    if len(want) != 2:
        return
    axis = want.index(max(want))
    sides = (side for side in range(14, 1, -1) if want[axis] % (side * side) == 0)
    for side in islice(sides, 4):
        channels = want[axis] // (side * side)
        for label, first in (("first", True), ("last", False)):
            op = recipes.flatten_order(2, axis, channels, to_channels_first=first)
            yield Recipe(f"{channels} channels of {side}x{side}: to channels {label}", (*ops, op))


def _scalings(ops: Ops) -> Iterator[Recipe]:
    for label, factor, offset in (
        ("plus 1", 1, 1),
        ("minus 1", 1, -1),
        ("negate", -1, 0),
        ("halve", 0.5, 0),
        ("double", 2, 0),
    ):
        yield Recipe(label, (*ops, Op("scale", factor=factor, offset=offset)))


def _matrix_axes(shape: Shape) -> list[tuple[int, int]]:
    return list(enumerate(shape)) if len(shape) <= 2 else []


def _shape_after(shapes: Sequence[Shape], ops: Ops) -> Shape:
    try:
        return result_shape(shapes, ops)
    except OpError:
        return ()
