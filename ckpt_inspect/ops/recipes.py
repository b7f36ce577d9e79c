"""Ready-made ops for the rearrangements that ports keep needing."""

from __future__ import annotations

from collections.abc import Sequence

from .kinds.axes import TRANSPOSE as TRANSPOSE
from .kinds.axes import part as part
from .kinds.permutations import regroup as regroup
from .kinds.resizing import resizes as resizes
from .op import Choice, Op

Recipe = Choice
COMMON_HEAD_SIZES = (64, 128, 32, 16, 80, 96, 256, 8, 48)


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
