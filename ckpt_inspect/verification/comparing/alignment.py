"""Bring the source's array into the layout of the target's, so that they can be compared."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from ...dtypes import Array, Shape
from ...ops.fitting import squeezed
from .tolerance import GROSS, as_floats, error, l1_norm

SAMPLED_ROWS = 64
MOST_COLUMN_PAIRS = 1 << 30


class Alignment(NamedTuple):
    """The expected values in the layout of those found. `layout` says how they were moved."""

    error: float
    expected: Array
    layout: str = ""


MOVED, SHUFFLED, CHANNELS = "axes moved", "same values in another order", "matched by channel"
BIAS_MOVED = "but for a bias that the next layer takes"


def align(found: Array, expected: Array, enough: float, *, shuffled: bool = False) -> Alignment:
    """The closest arrangement of `expected`, or the first that is close `enough`."""
    best = Alignment(math.inf, expected)
    if found.size != expected.size:
        return best
    for arranged, layout in arrangements(expected, found.shape):
        if (distance := error(found, arranged)) < best.error and (
            distance < GROSS + enough or best.error == math.inf
        ):
            best = Alignment(distance, arranged, layout)
        if best.error <= max(enough, GROSS):
            return best
    if shuffled and not abs(l1_norm(found) - (size := l1_norm(expected))) > (enough + 1e-3) * size:
        values = np.sort(as_floats(expected), None)
        if (distance := error(np.sort(as_floats(found), None), values)) <= enough:
            return Alignment(distance, found, SHUFFLED)
    return best


def align_but_for_bias(found: Array, expected: Array, channels: int) -> Alignment:
    """The closest arrangement of `expected`, with any constant added to each of its channels."""
    best = Alignment(math.inf, expected)
    axes = [axis for axis, length in enumerate(found.shape) if length == channels]
    for arranged, _ in arrangements(expected, found.shape) if found.size == expected.size else ():
        gap = as_floats(found) - as_floats(arranged)
        for axis in axes:
            others = tuple(other for other in range(found.ndim) if other != axis)
            shifted = as_floats(arranged) + gap.mean(others, np.float64, keepdims=True)
            if (distance := error(found, shifted)) < best.error:
                best = Alignment(distance, shifted, BIAS_MOVED)
    return best


def arrangements(array: Array, shape: Shape) -> Iterator[tuple[Array, str]]:
    have, want = squeezed(array.shape), squeezed(shape)
    turns = [
        axes
        for axes in list(permutations(range(len(have))) if len(have) <= 5 else ())[1:]
        if tuple(have[axis] for axis in axes) == want
    ]
    if have == want or not turns:
        yield array.reshape(shape), ""
    for axes in turns:
        yield array.reshape(have).transpose(axes).reshape(shape), MOVED
    if len(have) != len(want) and array.ndim > 2:  # moved, then flattened
        for move in ((1, -1), (-1, 1), (0, 1)):
            yield np.moveaxis(array, *move).reshape(shape), MOVED
    if len(have) < len(want) and len(shape) > 2:  # flattened in the source, and moved in the target
        for move in ((1, -1), (-1, 1), (0, 1)):
            moved = np.moveaxis(np.broadcast_to(False, shape), *move).shape
            yield np.moveaxis(array.reshape(moved), *move[::-1]), MOVED


def align_channels(found: Array, pool: Sequence[Array], enough: float) -> Alignment | None:
    """Match each channel to its nearest in `pool`, for layers that are split, fused or permuted."""
    best = None
    if not found.size:
        return None
    for axes in _channel_orders(found.ndim):
        turned = as_floats(found).transpose(axes)
        table = turned.reshape(-1, turned.shape[-1])
        for choice in range(3):
            tables = [t for array in pool if (t := _table(array, choice, len(table))) is not None]
            if not tables or table.shape[1] * sum(t.shape[1] for t in tables) > MOST_COLUMN_PAIRS:
                continue
            joined = np.concatenate(tables, 1)
            nearest = _equal_part(table, joined, enough)
            if nearest is None:
                nearest = joined[:, _nearest_columns(table, joined)]
            if (distance := error(table, nearest)) < (best.error if best else math.inf):
                expected = nearest.reshape(turned.shape).transpose(np.argsort(axes))
                best = Alignment(distance, expected, CHANNELS)
            if distance <= enough:
                return best
    return best


def _channel_orders(rank: int) -> list[tuple[int, ...]]:
    """Axis orders that end in the channel: as it is, from channels-first, from time-first."""
    axes = tuple(range(rank))
    if rank < 3:
        return [axes] if rank else []
    return [axes, (0, *axes[2:], 1), (1, 0, *axes[2:])]


def _table(array: Array, choice: int, rows: int) -> Array | None:
    orders = _channel_orders(array.ndim)
    if choice >= len(orders) or array.size != rows * array.shape[orders[choice][-1]]:
        return None
    return as_floats(array).transpose(orders[choice]).reshape(rows, -1) if array.size else None


def _equal_part(table: Array, pool: Array, enough: float) -> Array | None:
    width = table.shape[1]
    parts = (pool[:, start : start + width] for start in range(0, pool.shape[1], width))
    return next((part for part in parts if error(table, part) <= enough), None)


def _nearest_columns(table: Array, pool: Array) -> Array:
    rows = np.linspace(0, len(table) - 1, min(len(table), SAMPLED_ROWS)).astype(int)
    wanted, offered = (np.nan_to_num(t[rows]).astype(np.float64) for t in (table, pool))
    half_squares, step = (offered**2).sum(0) / 2, max(1, (1 << 21) // offered.shape[1])
    return np.concatenate(
        [
            (wanted[:, start : start + step].T @ offered - half_squares).argmax(1)
            for start in range(0, wanted.shape[1], step)
        ]
    )
