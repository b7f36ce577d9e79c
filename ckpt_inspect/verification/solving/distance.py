"""How far a wrong value is from the source's, as a measure that falls with each step closer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ...dtypes import Array, Shape
from ..comparing.alignment import arrangements
from ..comparing.tolerance import LEAST_MASK, as_floats, peak, unmasked

SAMPLE = 1 << 14
EXACT = 1e-4  # of a value's own size
EXACT_WEIGHT = 0.9  # below 1, so that a few wrong values still count


def nearest(found: Array, expected: Array) -> tuple[float, Array]:
    """The relative Euclidean distance, and `expected` in the layout that gives it."""
    best = math.inf, expected
    if found.size == expected.size:
        for arranged, _ in arrangements(expected, found.shape):
            ours, theirs = (array.ravel() for array in unmasked(found, arranged))
            gap = float(np.linalg.norm(ours - theirs)) / (float(np.linalg.norm(theirs)) or 1.0)
            gap = gap if math.isfinite(gap) else 1e9
            best = (gap, arranged) if gap < best[0] else best
    return best


def distance(found: Array, expected: Array) -> float:
    return nearest(found, expected)[0]


class Goals:
    """The distance to the nearest of several values, judged by a sample of each.

    In a feature map, one branch that is exactly right is a gain, even if the others move further
    off. Among tokens it is not counted, since it can lead the search astray in a deep decoder.
    """

    def __init__(self, arrays: Sequence[Array], is_feature_map: bool) -> None:
        self._arrays, self._is_feature_map = arrays, is_feature_map
        self._tables: dict[Shape, Array | None] = {}

    def distance(self, found: Array) -> float:
        if found.shape not in self._tables:
            self._tables[found.shape] = self._table(found.shape)
        if (table := self._tables[found.shape]) is None:
            return min((distance(found, array) for array in self._arrays), default=math.inf)
        gaps = table - _sample(found)
        distances = np.linalg.norm(gaps, axis=1) / np.linalg.norm(table, axis=1)
        if self._is_feature_map:
            exact = (np.abs(gaps) < EXACT * np.abs(table)).sum(1) / np.count_nonzero(table, axis=1)
            distances = distances * (1 - EXACT_WEIGHT * exact)
        gap = float(distances.min())
        return gap if math.isfinite(gap) else 1e9

    def _table(self, shape: Shape) -> Array | None:
        """None where masks or zeros need the whole values."""
        fitting = [array for array in self._arrays if array.size == math.prod(shape)]
        rows = [_sample(way) for array in fitting for way, _ in arrangements(array, shape)]
        return np.stack(rows) if rows and all(0 < peak(row) < LEAST_MASK for row in rows) else None


def _sample(array: Array) -> Array:
    if array.size > SAMPLE:  # at random places, since a stride could pass over whole channels
        array = array[np.unravel_index(_places(array.size), array.shape)]
    return as_floats(array).ravel()


@lru_cache(maxsize=16)
def _places(size: int) -> Array:
    return np.sort(np.random.default_rng(0).integers(0, size, SAMPLE))


def row_marks(array: Array) -> Array:
    """Two numbers for each row, which equal rows share."""
    rows = as_floats(array).reshape(-1, array.shape[-1]).astype(np.float64)
    marks: Array = rows @ _directions(rows.shape[1])
    return marks


@lru_cache(maxsize=16)
def _directions(width: int) -> Array:
    return np.random.default_rng(0).standard_normal((width, 2))


def are_nested(one: Array, other: Array, within: float) -> bool:
    """Whether all rows of the shorter are among the longer's, judged by their marks."""
    few, many = sorted((one, other), key=len)
    few = few[:: len(few) // 64 + 1]
    gaps = np.abs(few[:, None] - many[None]).max(-1).min(-1)
    return bool(few.any() and gaps.max() <= within * np.abs(many).max())


def channel_order(found: Array, expected: Array, axis: int) -> Array | None:
    """For each channel of `found`, the channel of `expected` that it would be, by their sums."""
    ours, theirs = (
        row_marks(np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1))[:, 0]
        for array in (found, expected)
    )
    order = np.empty(len(ours), int)
    order[np.argsort(ours, kind="stable")] = np.argsort(theirs, kind="stable")
    return None if np.array_equal(order, np.arange(len(order))) else order
