"""How far a wrong value is from the source's, as a measure that falls with each step closer."""

from __future__ import annotations

import math

import numpy as np

from ...dtypes import Array
from ..comparing.alignment import arrangements
from ..comparing.tolerance import as_floats, unmasked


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


def row_marks(array: Array) -> Array:
    """Two numbers for each row, which equal rows share."""
    rows = as_floats(array).reshape(-1, array.shape[-1]).astype(np.float64)
    directions = np.random.default_rng(0).standard_normal((rows.shape[1], 2))
    marks: Array = rows @ directions
    return marks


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
