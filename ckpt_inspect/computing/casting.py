"""Cast values to another dtype, and count those that are rounded, zeroed or overflow."""

from __future__ import annotations

import math
import threading
from dataclasses import dataclass

import numpy as np

from ..dtypes import Array, is_integer, numpy_dtype
from ..errors import CheckpointError
from ..workspace import workspace
from .bfloat16 import round_to_bfloat16
from .float16 import CHUNK, round_to_float16

_FLOAT_BYTES = {"float16": 2, "bfloat16": 2, "float32": 4}
_KERNELS = {"float16": round_to_float16, "bfloat16": round_to_bfloat16}


@dataclass(frozen=True)
class Loss:
    """What casting did to one tensor. `largest_error` leaves out the values that overflowed."""

    changed: int = 0
    zeroed: int = 0
    overflowed: int = 0
    largest_error: float = 0.0

    def __add__(self, other: Loss) -> Loss:
        return Loss(
            self.changed + other.changed,
            self.zeroed + other.zeroed,
            self.overflowed + other.overflowed,
            max(self.largest_error, other.largest_error),
        )

    def __str__(self) -> str:
        text = f"{self.changed:,} values changed, by at most {self.largest_error:.3g}"
        text += f"; {self.zeroed:,} became zero" if self.zeroed else ""
        return text + (f"; {self.overflowed:,} overflowed" if self.overflowed else "")


class Losses(dict[str, Loss]):
    """Losses by target name. Several threads can add to it."""

    _lock = threading.Lock()

    def add(self, name: str, loss: Loss) -> None:
        if loss.changed:
            with self._lock:
                self[name] = self.get(name, Loss()) + loss


@dataclass(frozen=True)
class Cast:
    """A cast that records its losses. `asked` is true for an explicit `cast` op."""

    name: str
    dtype: str
    asked: bool
    allow_overflow: bool
    losses: Losses

    def __call__(self, values: Array) -> Array:
        dtype = numpy_dtype(self.dtype)
        if values.dtype == dtype:
            return values
        if dtype.kind == "f" and _FLOAT_BYTES.get(values.dtype.name, 99) < dtype.itemsize:
            return values.astype(dtype)
        flat = values.reshape(-1)
        result = np.empty(flat.size, dtype)
        with np.errstate(all="ignore"):
            for start in range(0, flat.size, CHUNK):
                loss = self._chunk(flat[start : start + CHUNK], result[start : start + CHUNK])
                self.losses.add(self.name, loss)
        return result.reshape(values.shape)

    def _chunk(self, values: Array, out: Array) -> Loss:
        if values.dtype.kind == "c" and out.dtype.kind != "c":
            return _rounding(values, values.real) + self._chunk(values.real, out)
        if values.itemsize < 4 and not is_integer(values.dtype.name):
            np.copyto(wide := workspace("wide", values.shape, np.float32), values, "unsafe")
            values = wide  # exact, and NumPy's loops for it are fast
        elif values.dtype.kind == "V":
            values = values.astype(np.int8)
        kernel = _KERNELS.get(self.dtype) if values.dtype == np.float32 else None
        errors = kernel(values, out) if kernel else None
        if errors is not None and math.isfinite(largest := float(errors.max())):
            return _half_loss(values, out, errors, largest)
        np.copyto(out, values, casting="unsafe")
        compare = _to_integer if is_integer(self.dtype) else _to_float
        loss, outside = compare(values, out)
        if outside.size and not self.allow_overflow:
            raise CheckpointError(
                f"{self.name}: the value {outside[0].item()} overflows {self.dtype}. Give the "
                "entry a wider dtype, or pass allow_overflow=True (--allow-overflow)."
            )
        if is_integer(self.dtype) and loss.changed and not self.asked:
            raise CheckpointError(f"{self.name}: {needs_cast_op('fractional', self.dtype)}")
        return loss + Loss(outside.size, overflowed=outside.size)


def needs_cast_op(have: str, want: str) -> str:
    return (
        f"it would turn {have} values into {want}. If that is meant, "
        f'add the op {{"op": "cast", "dtype": "{want}"}} to its entry.'
    )


def _half_loss(values: Array, out: Array, errors: Array, largest: float) -> Loss:
    changed = int(np.count_nonzero(errors.view(np.uint32)))
    zeroed = out.size - int(np.count_nonzero(out.view(np.uint16) & np.uint16(0x7FFF)))
    if zeroed:
        zeroed -= int(np.count_nonzero(values == 0))
    return Loss(changed, zeroed, 0, largest)


def _to_float(values: Array, out: Array) -> tuple[Loss, Array]:
    """The loss among the values that fit, and the values that do not."""
    if values.dtype.kind in "iub":
        values = values.astype(np.longdouble if values.itemsize == 8 else np.float64)
    narrow = out.astype(np.float32) if out.itemsize < 4 else out
    back = narrow.astype(np.result_type(values, narrow), copy=False)
    loss = _rounding(values, back)
    if np.isfinite(loss.largest_error):
        return loss, values[:0]
    fits = np.isfinite(back)
    # Some 8-bit types have no infinity, and make it NaN.
    outside = ~fits & ~np.isnan(values) & (values != back)
    return _rounding(values[fits], back[fits]), values[outside]


def _to_integer(values: Array, out: Array) -> tuple[Loss, Array]:
    if out.dtype.kind == "b":
        low, high = 0, 1
    else:
        import ml_dtypes

        limits = ml_dtypes.iinfo(out.dtype)
        low, high = int(limits.min), int(limits.max)
    if values.dtype.kind == "f":
        wide = values.astype(np.float64)
        fits = (np.trunc(wide) >= float(low)) & (wide < float(high + 1))
        return _rounding(wide[fits], out[fits].astype(np.float64)), values[~fits]
    if values.dtype.kind == "b":
        return Loss(), values[:0]
    own, number = np.iinfo(values.dtype), values.dtype.type
    outside = (values < number(max(low, own.min))) | (values > number(min(high, own.max)))
    return Loss(), values[outside]


def _rounding(values: Array, rounded: Array) -> Loss:
    changed = int(np.count_nonzero(values != rounded))
    if not changed:
        return Loss()
    zeroed = int(np.count_nonzero(rounded == 0)) - int(np.count_nonzero(values == 0))
    return Loss(changed, zeroed, 0, float(np.abs(values - rounded).max()))
