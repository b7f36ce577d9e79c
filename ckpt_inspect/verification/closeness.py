"""How far two activations are apart, whatever their layouts, and how far rounding can go."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from ..dtypes import Array, Shape
from ..ops.fitting import squeezed

MASKED = 1e30  # stands for infinity in attention masks
LEAST_MASK = 1e3  # from here on, values far above all others are taken for a finite mask
GROSS = 0.05  # an error this large is no small fault: another layout or other weights are likelier
SAMPLED_ROWS = 64
MOST_COLUMN_PAIRS = 1 << 30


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


class Alignment(NamedTuple):
    """The expected values in the layout of those found. `layout` says what that took."""

    error: float
    expected: Array
    layout: str = ""


MOVED, SHUFFLED, CHANNELS = "axes moved", "same values in another order", "matched by channel"


def align(found: Array, expected: Array, enough: float, *, shuffled: bool = False) -> Alignment:
    """The closest arrangement of `expected`, or the first that is close `enough`."""
    best = Alignment(math.inf, expected)
    if found.size != expected.size:
        return best
    for arranged, layout in _arrangements(expected, found.shape):
        if (distance := error(found, arranged)) < best.error and (
            distance < GROSS + enough or best.error == math.inf
        ):
            best = Alignment(distance, arranged, layout)
        if best.error <= max(enough, GROSS):
            return best
    if shuffled:
        values = np.sort(numbers(expected), None)
        if (distance := error(np.sort(numbers(found), None), values)) <= enough:
            return Alignment(distance, found, SHUFFLED)
    return best


def _arrangements(array: Array, shape: Shape) -> Iterator[tuple[Array, str]]:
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
    if len(have) < len(want) and len(shape) > 2:  # the same, seen from the other side
        for move in ((1, -1), (-1, 1), (0, 1)):
            moved = np.moveaxis(np.broadcast_to(False, shape), *move).shape
            yield np.moveaxis(array.reshape(moved), *move[::-1]), MOVED


def align_channels(found: Array, pool: Sequence[Array], enough: float) -> Alignment | None:
    """Give each channel its nearest in the pool: for layers that are split, fused or permuted."""
    best = None
    if not found.size:
        return None
    for axes in _channel_orders(found.ndim):
        turned = numbers(found).transpose(axes)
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
    return numbers(array).transpose(orders[choice]).reshape(rows, -1) if array.size else None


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
