"""Fingerprints of tensors: sums of hashed elements, so permutation-invariant and additive."""

from __future__ import annotations

import math

import numpy as np

from ...dtypes import Array, is_float, numpy_dtype
from ...tensor import Tensor

_MIX = np.uint64(0x9E3779B97F4A7C15)
_CHUNK = 1 << 20


def rounded(values: Array, dtype: str) -> Array:
    """Round to the coarser side's dtype, so that a cast copy is still recognised."""
    with np.errstate(all="ignore"):
        return values.astype(numpy_dtype(dtype), copy=False).astype(np.float32, copy=False)


class Fingerprints:
    def __init__(self, dtype: str) -> None:
        self.dtype = dtype

    def _hashed(self, values: Array) -> Array:
        mixed = rounded(values, self.dtype).view(np.uint32).astype(np.uint64) * _MIX
        return mixed ^ (mixed >> np.uint64(29))

    def whole(self, tensor: Tensor) -> int | None:
        """None for a tensor of one value throughout, which any fresh model has."""
        total, first, varies = 0, None, False
        for chunk in tensor.chunks(_CHUNK):
            hashed = self._hashed(chunk)
            first = hashed[0] if first is None else first
            varies = varies or bool((hashed != first).any())
            total += int(hashed.sum())
        return total % 2**64 if varies else None

    def running(self, tensor: Tensor, axis: int) -> Array:
        """Prefix sums along the first or the last axis. A difference is a slice's fingerprint."""
        width = math.prod(tensor.shape[1:]) if axis == 0 else tensor.shape[-1]
        blocks = (
            self._hashed(c).reshape(-1, width)
            for c in tensor.chunks(max(_CHUNK // width, 1) * width)
        )
        if axis == 0:
            sums = np.concatenate([block.sum(1) for block in blocks])
        else:
            sums = np.sum([block.sum(0) for block in blocks], axis=0)
        return np.concatenate([np.zeros(1, np.uint64), np.cumsum(sums, dtype=np.uint64)])


def is_comparable(tensor: Tensor) -> bool:
    return is_float(tensor.dtype) and tensor.nbytes > 0 and tensor.size > 1
