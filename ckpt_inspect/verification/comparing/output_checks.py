"""Further checks of a model's outputs: channels of small scale, and indices after a near tie."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from ...dtypes import Array
from ..recording.spill import blocks, release
from .tolerance import GROSS, LEAST_MASK, Precision, as_floats, error, is_integer, peak, unmasked

FEWEST_RATIOS = 4  # fewer distinct values could share a ratio by chance
MOST_CHANNELS = 256  # that are searched for a constant ratio, the worst first


def small_channel_error(found: Array, expected: Array, precision: Precision) -> float:
    """For an output that agrees overall, the error of a channel at its own scale, or else 0."""
    if is_integer(found) or is_integer(expected):
        ours, theirs = as_floats(found), as_floats(expected)
        are_integers = all(np.array_equal(array, array.round()) for array in (ours, theirs))
        return float(not np.array_equal(ours, theirs)) if are_integers else error(ours, theirs)
    if not peak(expected) < LEAST_MASK or expected.dtype.kind == "c":
        found, expected = unmasked(found, expected)
    if not found.size:
        return 0.0
    errors = (_channel_error(found, expected, axis, precision) for axis in _long_axes(found))
    return max(errors, default=0.0)


def _long_axes(array: Array) -> list[int]:
    return [axis for axis, length in enumerate(array.shape) if length > 1]


def _peaks(found: Array, expected: Array, axis: int) -> Array:
    """For each channel, the largest difference and the largest expected value."""
    others = tuple(other for other in range(found.ndim) if other != axis)
    peaks = np.zeros((2, found.shape[axis]))
    for block in blocks(found.shape):
        theirs = as_floats(expected[block])
        for row, part in zip(peaks, (as_floats(found[block]) - theirs, theirs), strict=True):
            row[block[axis]] = np.maximum(row[block[axis]], np.abs(part).max(others))
    return peaks


def _channel_error(found: Array, expected: Array, axis: int, precision: Precision) -> float:
    """A small channel may be mostly rounding error, because its terms cancel. So it counts only if
    it is further off than rounding moved the others, or off by one constant factor."""
    gaps, scales = _peaks(found, expected, axis)
    errors = gaps / np.where(scales > 0, scales, np.maximum(gaps, 1e-30))
    is_off = errors > (GROSS if precision.is_fine else 0.4)
    rounding = max(10 * gaps[~is_off].max(initial=0), 4 * precision.rounding * scales.max())
    for channel in np.argsort(-gaps * is_off)[: min(np.count_nonzero(is_off), MOST_CHANNELS)]:
        index = (slice(None),) * axis + (channel, ...)
        if gaps[channel] > rounding or _is_multiple(found[index], expected[index]):
            return float(errors[channel])
        release()
    return 0.0


def _is_multiple(found: Array, expected: Array) -> bool:
    found, expected = as_floats(found), as_floats(expected)
    sizes = np.abs(expected[expected != 0])
    if np.unique(sizes).size < FEWEST_RATIOS or sizes.max() < 1.2 * sizes.min():
        return False
    ratios = found[expected != 0] / expected[expected != 0]
    factor = float(np.median(ratios))
    return bool(np.abs(ratios - factor).max() < 0.1 * min(abs(factor - 1), abs(factor)))


def is_near_tie(
    found: Array, expected: Array, scores: Iterable[tuple[Array, Array]], precision: Precision
) -> bool:
    """Whether both are the argmax, argmin or top k of scores that tie within rounding.

    `scores` are values that agreed: the target's, and the source's in the same layout.
    """
    if found.shape != expected.shape or not {found.dtype.kind, expected.dtype.kind} <= set("iu"):
        return False
    for ours, theirs in scores:
        moved = float(np.abs(np.subtract(*unmasked(ours, theirs))).max(initial=0))
        for table in _rankings(as_floats(theirs), found.shape):
            picks = [array.reshape(len(table), -1) for array in (found, expected)]
            if any(pick.min() < 0 or pick.max() >= table.shape[1] for pick in picks):
                continue
            if any((np.diff(np.sort(pick)) == 0).any() for pick in picks):
                continue
            for signed in (table, -table):
                best = -np.sort(-signed)[:, : picks[0].shape[1]]
                slack = 2 * moved + 2 * precision.rounding * np.abs(best)
                taken = (np.take_along_axis(signed, pick.astype(np.intp), 1) for pick in picks)
                if all((np.abs(values - best) <= slack).all() for values in taken):
                    return True
    return False


def _rankings(scores: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """The scores as a row for each choice, in every way that gives indices of this shape."""
    last_step = [scores[:, -1]] if scores.ndim == 3 else []
    for array in (scores, *last_step):
        for axis in _long_axes(array):
            table = np.moveaxis(array, axis, -1)
            rows = table.size // table.shape[-1]
            is_top_k = bool(shape) and shape[:-1] == table.shape[:-1]
            if rows and (rows == np.prod(shape) or (is_top_k and shape[-1] <= table.shape[-1])):
                yield table.reshape(rows, -1)
