"""Spectral norm stores W and two singular vectors. In eval mode the weight is W / (u . W v)."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from ...description import Description
from ...dtypes import NAMES, Array
from ...entries import Derived, Doubt
from ...ops import Op
from ...tensor import Tensor
from ..encoded import Encoded, Stage
from ..parametrized import SPECTRAL_NORM, parametrized

STAGE: Stage = "reparametrised"
SCHEME = "spectral norm"

_ROLES = ("original", "u", "v")
_CLOSE, _CLEARLY_CLOSER = 0.05, 10  # of one minus a cosine


def find(tensors: Mapping[str, Tensor], description: Description) -> Iterator[Encoded]:
    for name, parts in parametrized(tensors).items():
        if set(parts) == set(SPECTRAL_NORM):
            yield _encoded(name, [parts[part] for part in SPECTRAL_NORM], tensors)
    for original in [key for key in tensors if key.endswith("_orig")]:
        name = original.removesuffix("_orig")
        keys = [original, f"{name}_u", f"{name}_v"]
        missing = [key for key in keys if key not in tensors]
        if not missing:
            yield _encoded(name, keys, tensors)
        elif missing == keys[2:] and name in tensors:  # before torch 1.0, with the result stored
            parts = {"weight": name, "original": original, "u": keys[1]}
            yield Encoded(name, f"{SCHEME}, applied", parts)
        elif len(missing) == 1:
            parts = {role: key for role, key in zip(_ROLES, keys, strict=True) if key in tensors}
            problem = f"{original!r} ({SCHEME}) lacks {missing[0]!r}."
            yield Encoded(name, SCHEME, parts, problem=problem)


def _encoded(name: str, keys: list[str], tensors: Mapping[str, Tensor]) -> Encoded:
    weight, u, v = (tensors[key] for key in keys)
    axes = [a for a, n in enumerate(weight.shape) if n == u.size and n * v.size == weight.size]
    # torch takes axis 1 for a transposed convolution and else 0, unless it is told another.
    axes = [axis for axis in axes if axis < 2] or axes or [0]
    shown = axes[0] if len(axes) == 1 or u.size == 1 else _shown_axis(weight, u, v, axes)
    axis = axes[0] if shown is None else shown
    doubt = Doubt(
        "encoding",
        f"{keys[1]} fits axis {axes[0]} and axis {axes[-1]} of the kernel; {axis} was taken. "
        "For a transposed convolution, set the axis of its spectral_norm op to 1.",
    )
    op = Op("spectral_norm", axis=axis)
    return Encoded(
        name,
        f"{SCHEME} along axis {axis}",
        dict(zip(_ROLES, keys, strict=True)),
        (Derived(f"{name}:normed", (weight.name, u.name, v.name), (op,)),),
        "W / (u . W v)",
        unneeded=(name,) * (name in tensors),
        doubts=(doubt,) * (shown is None and len(weight.shape) > 2),
    )


def _shown_axis(weight: Tensor, u: Tensor, v: Tensor, axes: list[int]) -> int | None:
    """Power iteration leaves u parallel to W v, or v to u W, but only along the true axis."""
    if any(tensor.storage is None or tensor.dtype not in NAMES for tensor in (weight, u, v)):
        return None
    values, left, right = (tensor.read().astype(np.float32) for tensor in (weight, u, v))
    left, right, gaps = left.reshape(-1), right.reshape(-1), []
    for axis in axes:
        rows = np.moveaxis(values, axis, 0).reshape(left.size, -1)
        with np.errstate(all="ignore"):
            gap = 1 - max(_cosine(left, rows @ right), _cosine(right, left @ rows))
        gaps.append((max(gap, 1e-6), axis))
    (best, axis), (second, _) = sorted(gaps)[:2]
    return axis if best < _CLOSE and second > _CLEARLY_CLOSER * best else None


def _cosine(one: Array, other: Array) -> float:
    return float(one @ other / (np.linalg.norm(one) * np.linalg.norm(other)))
