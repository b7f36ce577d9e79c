"""The relative error between two activations, and the tolerance for each dtype."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ...dtypes import Array
from ..recording.spill import BLOCK, blocks, release

MASKED = 1e30  # stands for infinity in attention masks
LEAST_MASK = 1e3  # values from this size up, if far above all others, count as a finite mask
GROSS = 0.05  # an error this large suggests another layout or other weights
# MindSpore's CPU kernel for tanh is off by up to 1e-4 where it saturates, and exact elsewhere.
SATURATION_ERROR, SATURATION_MEAN_ERROR = 1.2e-4, 2e-5


class Precision(NamedTuple):
    """The tolerances of one dtype. `rounding` is the error that one layer typically adds.

    An error up to `floor` passes, and one above `ceiling` fails. Between them, it passes if it is
    at most `growth` times the largest earlier error, or if a run with noise shows about as much.
    """

    dtype: str
    rounding: float
    floor: float
    growth: float
    ceiling: float

    @property
    def is_fine(self) -> bool:
        """Whether the tolerance is tight enough to compare sorted values, as in float32."""
        return self.ceiling < GROSS


_PRECISIONS = (  # the coarsest first
    Precision("float8", 2**-4, 0.2, 1, 0.5),
    Precision("bfloat16", 2**-8, 2e-2, 1, 0.25),
    Precision("float16", 2**-11, 4e-3, 1, 5e-2),
    Precision("float32", 2**-22, 5e-5, 5, 2e-3),
    Precision("float64", 2**-51, 1e-6, 5, 1e-4),  # float64 models often hold float32 tables
)


def precision_of(dtypes: Iterable[str]) -> Precision:
    """The precision of the coarsest floating-point dtype among these."""
    names = {name.partition("_")[0] for name in dtypes}
    return next((p for p in _PRECISIONS if p.dtype in names), _PRECISIONS[-2])


def as_floats(array: Array) -> Array:
    if array.dtype.kind == "c":
        return np.stack([array.real, array.imag], -1)
    if array.dtype in (np.float32, np.float64):
        return array
    return array.astype(np.float64 if array.dtype.kind in "iu" else np.float32)


def is_integer(array: Array) -> bool:
    return array.dtype.kind in "iub"


def error(found: Array, expected: Array) -> float:
    """The larger of max|difference| / max|expected| and mean|difference| / mean|expected|.

    The first catches a local fault, and the second a fault that outliers would hide.
    Masked places are compared separately. For integers, any difference is an error of 1.
    """
    if is_integer(found) and is_integer(expected) and found.shape == expected.shape:
        return float(not np.array_equal(found, expected))
    if found.size > BLOCK and found.shape == expected.shape and peak(expected) < LEAST_MASK:
        return _error_in_blocks(found, expected)
    release()
    found, expected = as_floats(found), as_floats(expected)
    if found.shape != expected.shape:
        return math.inf
    if not found.size:
        return 0.0
    with np.errstate(all="ignore"):
        scale = max(float(expected.max()), -float(expected.min()))
        if not scale < MASKED:
            usable = np.abs(expected) < MASKED
            rest = (np.clip(x[~usable], -MASKED, MASKED) for x in (found, expected))
            if not np.array_equal(next(rest), next(rest), equal_nan=True):
                return math.inf
            return error(found[usable], expected[usable])
        if scale >= LEAST_MASK and (mask := _finite_mask(expected, scale)) is not None:
            ours, theirs = found[~mask], expected[~mask]
            others = error(ours, theirs) if theirs.any() else error(ours + 1, theirs + 1)
            return max(error(found[mask], expected[mask]), others)
        difference = np.asarray(found - expected)
        worst = float(np.abs(difference, out=difference).max())
        if not worst or not math.isfinite(worst):
            return math.inf if worst else 0.0
        return max(worst / scale, float(difference.sum()) / l1_norm(expected)) if scale else 1.0


def with_saturation(allowed: float, found: Array, expected: Array, gap: float) -> float:
    """The tolerance for values whose error is `gap`: wider if only a few are slightly off."""
    if not allowed < gap <= SATURATION_ERROR or found.dtype != np.float32:
        return allowed
    is_rare = l1_norm(found - expected) <= SATURATION_MEAN_ERROR * l1_norm(expected)
    return SATURATION_ERROR if is_rare else allowed


@np.errstate(all="ignore")
def _error_in_blocks(found: Array, expected: Array) -> float:
    """For large values without masks."""
    worst = total = scale = size = 0.0
    for block in blocks(found.shape):
        theirs = as_floats(expected[block])
        gaps, sizes = np.abs(as_floats(found[block]) - theirs), np.abs(theirs)
        if not math.isfinite(largest := float(gaps.max())):
            return math.inf
        worst, scale = max(worst, largest), max(scale, float(sizes.max()))
        total, size = total + float(gaps.sum()), size + float(sizes.sum())
    return max(worst / scale, total / size) if scale else float(worst > 0)


def peak(array: Array) -> float:
    """The largest magnitude. NaN if any value is."""
    parts = (as_floats(array[block]) for block in blocks(array.shape))
    return float(np.max([(part.max(initial=0), -part.min(initial=0)) for part in parts]))


def _finite_mask(array: Array, scale: float) -> Array | None:
    """The places of the largest values, if a wide gap separates them from the rest."""
    magnitudes = np.abs(array)
    mask: Array = magnitudes > scale / 4
    is_apart = not mask.all() and np.array_equal(mask, magnitudes > scale / 64)
    return mask if is_apart else None


def unmasked(found: Array, expected: Array) -> tuple[Array, Array]:
    """Both as numbers, with zeros where the expected values are masked and those found are too."""
    found, expected = as_floats(found), as_floats(expected)
    if found.shape != expected.shape:
        return found, expected
    while not (scale := peak(expected)) < LEAST_MASK:
        mask = _finite_mask(expected, scale) if scale < MASKED else ~(np.abs(expected) < MASKED)
        if mask is None or error(found[mask], expected[mask]) > GROSS:
            break
        found, expected = np.where(mask, 0, found), np.where(mask, 0, expected)
    return found, expected


def l1_norm(array: Array) -> float:
    """The sum of magnitudes outside masked places. It is the same in every layout."""
    if array.size > BLOCK:
        return sum(l1_norm(array[block]) for block in blocks(array.shape))
    release()
    magnitudes = np.abs(as_floats(array))
    with np.errstate(all="ignore"):
        total = float(magnitudes.sum())
    return total if total < MASKED else float(magnitudes[magnitudes < MASKED].sum(dtype=float))
