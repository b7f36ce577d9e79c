"""How far two activations are apart, whatever their layouts, and how far rounding can go."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ...dtypes import Array

MASKED = 1e30  # stands for infinity in attention masks
LEAST_MASK = 1e3  # from here on, values far above all others are taken for a finite mask
GROSS = 0.05  # an error this large is no small fault: another layout or other weights are likelier


class Precision(NamedTuple):
    """`floor` always passes and nothing above `ceiling` does. Between them, an error passes if it
    is at most `growth` times the largest before it, or if a disturbed run shows about as much.
    `rounding` is what one layer's arithmetic typically adds."""

    dtype: str
    rounding: float
    floor: float
    growth: float
    ceiling: float

    @property
    def is_fine(self) -> bool:
        """Whether unrelated values cannot pass for each other once sorted."""
        return self.ceiling < GROSS


_PRECISIONS = (  # the coarsest first
    Precision("float8", 2**-4, 0.2, 1, 0.5),
    Precision("bfloat16", 2**-8, 2e-2, 1, 0.25),
    Precision("float16", 2**-11, 4e-3, 1, 5e-2),
    Precision("float32", 2**-22, 5e-5, 5, 2e-3),
    Precision("float64", 2**-51, 1e-6, 5, 1e-4),  # models build their tables in float32 anyway
)


def precision_of(dtypes: Iterable[str]) -> Precision:
    """That of the coarsest floating-point type among them."""
    names = {name.partition("_")[0] for name in dtypes}
    return next((p for p in _PRECISIONS if p.dtype in names), _PRECISIONS[-2])


def numbers(array: Array) -> Array:
    if array.dtype.kind == "c":
        return np.stack([array.real, array.imag], -1)
    if array.dtype in (np.float32, np.float64):
        return array
    return array.astype(np.float64 if array.dtype.kind in "iu" else np.float32)


def is_whole(array: Array) -> bool:
    return array.dtype.kind in "iub"


def error(found: Array, expected: Array) -> float:
    """The largest difference over the largest expected value, or the mean over the mean if that is
    worse: the first shows a fault in a few places, the second one that outliers would drown.

    Masked places are judged apart from the rest. Integers have no scale: any difference is 1.
    """
    if is_whole(found) and is_whole(expected) and found.shape == expected.shape:
        return float(not np.array_equal(found, expected))
    found, expected = numbers(found), numbers(expected)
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
        return max(worst / scale, float(difference.sum()) / mass(expected)) if scale else 1.0


def _finite_mask(array: Array, scale: float) -> Array | None:
    """The places of the largest values, if a wide gap parts them from all the others."""
    magnitudes = np.abs(array)
    mask: Array = magnitudes > scale / 4
    is_apart = not mask.all() and np.array_equal(mask, magnitudes > scale / 64)
    return mask if is_apart else None


def unmasked(found: Array, expected: Array) -> tuple[Array, Array]:
    """Both as numbers, with zeros where the expected values are masked and those found are too."""
    found, expected = numbers(found), numbers(expected)
    if found.shape != expected.shape:
        return found, expected
    while not (scale := float(np.abs(expected).max(initial=0))) < LEAST_MASK:
        mask = _finite_mask(expected, scale) if scale < MASKED else ~(np.abs(expected) < MASKED)
        if mask is None or error(found[mask], expected[mask]) > GROSS:
            break
        found, expected = np.where(mask, 0, found), np.where(mask, 0, expected)
    return found, expected


def mass(array: Array) -> float:
    """The sum of magnitudes, which no layout changes. Masked places do not count."""
    magnitudes = np.abs(numbers(array))
    with np.errstate(all="ignore"):
        total = float(magnitudes.sum())
    return total if total < MASKED else float(magnitudes[magnitudes < MASKED].sum(dtype=float))
