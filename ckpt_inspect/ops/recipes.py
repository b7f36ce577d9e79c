"""Ready-made ops for the rearrangements that ports keep needing."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..dtypes import Shape
from .op import Op, Ops

TRANSPOSE = Op("transpose", axes=(1, 0))
COMMON_HEAD_SIZES = (64, 128, 32, 16, 80, 96, 256, 8, 48)


class Recipe(NamedTuple):
    label: str
    ops: Ops


def part(length: int, axis: int, index: int, count: int) -> Op:
    """Part `index` of an axis cut into `count` equal parts."""
    size = length // count
    return Op("slice", axis=axis, start=index * size, stop=(index + 1) * size)


def regroup(rank: int, axis: int, before: str, after: str, **sizes: int) -> Op:
    """Permute within one axis: `regroup(2, 0, "h d two", "h two d", h=8, two=2)`."""
    left, right = (
        " ".join(f"({group})" if i == axis % rank else f"a{i}" for i in range(rank))
        for group in (before, after)
    )
    return Op("rearrange", pattern=f"{left} -> {right}", sizes=sizes)


def rotary(rank: int, axis: int, heads: int, *, to_halves: bool) -> Op:
    """Between rotary pairs that are neighbours and pairs that lie half a head apart."""
    orders = ("heads d two", "heads two d")
    return regroup(rank, axis, *(orders if to_halves else orders[::-1]), heads=heads, two=2)


def per_head(rank: int, axis: int, heads: int, parts: int = 3, *, to_blocks: bool) -> Op:
    """Between a fused tensor that holds q, k, v for each head in turn and one in three blocks."""
    orders = ("heads parts d", "parts heads d")
    return regroup(rank, axis, *(orders if to_blocks else orders[::-1]), heads=heads, parts=parts)


def flatten_order(rank: int, axis: int, channels: int, *, to_channels_first: bool) -> Op:
    """For the input axis of a dense layer that follows a flattened feature map."""
    orders = ("pixels channels", "channels pixels")
    before, after = orders if to_channels_first else orders[::-1]
    return regroup(rank, axis, before, after, channels=channels)


def reorder(axis: int, order: Sequence[int]) -> Op:
    """Put the equal blocks of an axis in a new order, such as (1, 0, 2) for a GRU's gates."""
    return Op("reorder", axis=axis, order=tuple(order))


def head_counts(length: int, per_head_parts: int = 1) -> list[int]:
    """Likely numbers of heads in an axis, the commonest head sizes first."""
    widths = (size * per_head_parts for size in COMMON_HEAD_SIZES)
    return [length // width for width in widths if length % width == 0 and length >= width]


def resizes(have: Shape, want: Shape) -> Iterator[Recipe]:
    """Ways to stretch or cut one shape to another of the same rank."""
    if len(have) != len(want) or have == want or 0 in have or 0 in want:
        return
    if all(old >= new for old, new in zip(have, want, strict=True)):
        yield Recipe("crop", (Op("resize", shape=want),))
    else:
        for fill, label in (("zeros", "pad with zeros"), ("mean", "pad with the mean")):
            yield Recipe(label, (Op("resize", shape=want, fill=fill),))
        yield Recipe("tile", (Op("resize", shape=want, fill="tile"),))
    yield Recipe("interpolate", (Op("interpolate", shape=want),))
    changed = [axis for axis in range(len(have)) if have[axis] != want[axis]]
    for prefix in (0, 1, 2) if len(changed) == 1 else ():
        cells = [shape[changed[0]] - prefix for shape in (have, want)]
        old, new = (math.isqrt(max(count, 0)) for count in cells)
        if [old * old, new * new] == cells and min(old, new) > 1:
            op = Op("regrid", axis=changed[0], old=(old, old), new=(new, new), prefix=prefix)
            yield Recipe(f"interpolate a {old}x{old} grid to {new}x{new}", (op,))
