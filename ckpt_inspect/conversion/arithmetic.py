"""Run an op, and hold its results to the range of their dtype as a cast's are."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..dtypes import Array
from ..errors import CheckpointError
from ..ops import KINDS, Op, describe, evaluate
from .casting import Loss, Losses


@dataclass(frozen=True)
class CheckedOp:
    name: str
    op: Op
    allow_overflow: bool
    losses: Losses

    def __call__(self, *arrays: Array) -> Array:
        with np.errstate(all="ignore"):
            result = np.asarray(evaluate(arrays, [self.op]))
            computes = bool(arrays) and KINDS[self.op.name].changes_values
            count = self._overflowed(arrays, result) if computes else 0
        if count and not self.allow_overflow:
            raise CheckpointError(
                f"{self.name}: the op '{describe([self.op])}' overflows {result.dtype}. Put a cast "
                "to a wider dtype before it, or pass allow_overflow=True (--allow-overflow)."
            )
        self.losses.add(self.name, Loss(count, overflowed=count))
        return result

    def _overflowed(self, arrays: tuple[Array, ...], result: Array) -> int:
        if self.op.name == "sum" and result.dtype.kind in "iu":
            # Wrapping moves a sum by the whole range, which float64 shows despite its rounding.
            unwrapped = sum(array.astype(np.float64) for array in arrays)
            return int(np.count_nonzero(np.abs(unwrapped - result) > np.iinfo(result.dtype).max))
        if np.isfinite(result).all():
            return 0
        outside = ~np.isfinite(result)
        for array in arrays:  # what came in as infinity or NaN did not overflow here
            finite = np.isfinite(array)
            outside &= finite if array.shape == result.shape else finite.all()
        return int(np.count_nonzero(outside))
