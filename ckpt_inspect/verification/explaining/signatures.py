"""Identify an activation, a scale or an epsilon from the values alone."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from ...dtypes import Array
from ..comparing.tolerance import as_floats, error

SAMPLE = 1 << 14


def _sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(x / 2)


def _exact_gelu(x: Array) -> Array:
    from scipy.special import erf

    return x * (1 + erf(x / 2**0.5)) / 2


NO_ACTIVATION, EXACT_GELU, TANH_GELU = "none", "the exact GELU", "the tanh GELU"
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    NO_ACTIVATION: lambda x: x,
    "ReLU": lambda x: np.maximum(x, 0),
    "ReLU6": lambda x: np.clip(x, 0, 6),
    EXACT_GELU: _exact_gelu,
    TANH_GELU: lambda x: x * _sigmoid(2 * (2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)),
    "the quick GELU": lambda x: x * _sigmoid(1.702 * x),
    "SiLU": lambda x: x * _sigmoid(x),
    "hard swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "sigmoid": _sigmoid,
    "hard sigmoid": lambda x: np.clip(x + 3, 0, 6) / 6,
    "tanh": np.tanh,
    "ELU": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "softplus": lambda x: np.logaddexp(x, 0),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "squared ReLU": lambda x: np.maximum(x, 0) ** 2,
}


def _sample(array: Array) -> Array:
    flat = as_floats(array).reshape(-1)
    return flat[:: flat.size // SAMPLE | 1].astype(np.float64)


class Applied(NamedTuple):
    function: str
    operands: int  # which of the ways to combine the earlier values


def activation(result: Array, earlier: Sequence[Array], within: float) -> Applied | None:
    """The function that makes `result` from one earlier value, a sum of two, or a gated pair."""
    wanted, best = _sample(result), None
    with np.errstate(all="ignore"):
        for way, (argument, factor) in enumerate(
            _arguments(result, earlier) if result.size else ()
        ):
            functions, lowest = dict(ACTIVATIONS), argument.argmin()
            slope = round(float((wanted / factor)[lowest] / argument[lowest]), 3)
            if argument[lowest] < 0 < slope < 1:
                functions[f"a leaky ReLU of slope {slope:g}"] = _leaky(slope)
            if way == 0 and (cap := _soft_cap(argument, wanted)):
                functions[f"a soft cap at {cap:g}"] = _capped(cap)
            for name, function in functions.items():
                if (distance := error(function(argument) * factor, wanted)) < within:
                    # A later one must be clearly better: ReLU6 is ReLU until a value passes 6.
                    best, within = Applied(name, way), distance * 0.7
    return best


def _leaky(slope: float) -> Callable[[Array], Array]:
    return lambda x: np.where(x > 0, x, slope * x)


def _capped(cap: float) -> Callable[[Array], Array]:
    return lambda x: cap * np.tanh(x / cap)


def _soft_cap(argument: Array, result: Array) -> float | None:
    """The c for which c tanh(x / c) fits the largest value."""
    place = np.abs(argument).argmax()
    given, made = abs(argument[place]), abs(result[place])
    if not 0 < made < 0.9999 * given:
        return None
    low, high = made, 1e4 * given
    for _ in range(40):
        cap = (low * high) ** 0.5
        low, high = (cap, high) if cap * np.tanh(given / cap) < made else (low, cap)
    return float(f"{cap:.3g}")


def inner_factor(result: Array, given: Array, applied: Applied, within: float) -> float | None:
    """The number that `given` was multiplied by before the activation, if there is one."""
    from scipy.optimize import minimize_scalar

    if result.shape != given.shape or applied.function not in ACTIVATIONS:
        return None
    wanted, argument, function = _sample(result), _sample(given), ACTIVATIONS[applied.function]

    def gap(power: float) -> float:
        return error(function(argument * 2.0**power), wanted)

    rough = min(range(-8, 9), key=gap)
    best = minimize_scalar(gap, bounds=(rough - 1, rough + 1), options={"xatol": 1e-7})
    return float(2.0**best.x) if best.fun <= within else None


def _arguments(result: Array, earlier: Sequence[Array]) -> Iterator[tuple[Array, Array | float]]:
    same = [_sample(array) for array in earlier if array.shape == result.shape]
    yield from ((array, 1.0) for array in same)
    for one, other in permutations(same, 2):
        yield one + other, 1.0
        yield one, other
    for array in earlier:
        if result.ndim and array.shape == (*result.shape[:-1], 2 * result.shape[-1]):
            yield from permutations(map(_sample, np.split(array, 2, -1)))


def multiple(value: Array, of: Array, within: float) -> float | None:
    """The number that `of` was multiplied by to give `value`, if there is one."""
    if value.shape != of.shape or not value.size:
        return None
    wanted, base = _sample(value), _sample(of)
    with np.errstate(all="ignore"):
        factor = float(wanted @ base / (base @ base))
    return factor if factor and error(base * factor, wanted) <= within else None


def weight_in_sum(
    total: Array, term: Array, others: Sequence[Array], within: float
) -> float | None:
    """The factor of `term`, if `total` is a weighted sum of it and one of the others."""
    wanted, first = _sample(total), _sample(term)
    shapes = total.shape, total.shape[1:], (1, *total.shape[1:])  # positions have no batch
    for other in (other for other in others if other.shape in shapes and other is not term):
        terms = np.stack([first, _sample(np.broadcast_to(other, total.shape))], 1)
        if np.isfinite(terms).all() and np.isfinite(wanted).all():
            weights = np.linalg.lstsq(terms, wanted, rcond=None)[0]
            if error(terms @ weights, wanted) <= within:
                return float(weights[0])
    return None


def is_offset(found: Array, expected: Array) -> bool:
    """Whether they differ by one number for each channel."""
    difference = as_floats(found) - as_floats(expected)
    for channel in {1 % found.ndim, found.ndim - 1} if found.ndim else ():
        others = tuple(axis for axis in range(found.ndim) if axis != channel)
        mean = np.broadcast_to(difference.mean(others, keepdims=True), found.shape)
        if error(difference, mean) < 0.1:
            return True
    return False


def norm_epsilon(given: Array, result: Array, within: float) -> float | None:
    """The epsilon of a layer or RMS norm, found without its weights.

    With the right one, each channel of the result is linear in the normalised input.
    """
    if given.shape != result.shape or given.ndim < 2 or given.size < 4 * given.shape[-1]:
        return None
    x, y = (as_floats(a).reshape(-1, a.shape[-1])[:256].astype(np.float64) for a in (given, result))
    y = y - y.mean(0)
    fits = {}
    with np.errstate(all="ignore"):
        for centred in (x - x.mean(1, keepdims=True), x):
            for epsilon in (0.0, *(10.0**power for power in range(-8, 0))):
                z = centred / np.sqrt((centred**2).mean(1, keepdims=True) + epsilon)
                z = z - z.mean(0)
                fits[error(z * (z * y).sum(0) / (z * z).sum(0), y)] = epsilon
    return fits[min(fits)] if min(fits) <= within else None
