"""Identify a pool and its padding from the values alone."""

from __future__ import annotations

import math
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ...dtypes import Array
from ..comparing.tolerance import as_floats, error

CHANNELS = 4  # enough to tell pools apart


class Pool(NamedTuple):
    kind: str
    size: int
    stride: int
    padding: tuple[int, int]  # before and after each spatial axis

    def __str__(self) -> str:
        return (
            f"{self.kind} of {self.size}, stride {self.stride}, "
            f"padding {self.padding[0]} before and {self.padding[1]} after"
        )

    def __call__(self, maps: Array) -> Array:
        sides = ((0, 0), self.padding, self.padding)
        padded = np.pad(maps, sides, constant_values=0 if self.kind == _ZERO_MEAN else np.nan)
        axes: Any = (1, 2)
        windows = np.lib.stride_tricks.sliding_window_view(padded, (self.size,) * 2, axes)
        reduce = np.nanmax if self.kind == _MAX else np.nanmean
        return reduce(windows[:, :: self.stride, :: self.stride], axis=(3, 4))

    def length(self, given: int) -> int:
        return (given + sum(self.padding) - self.size) // self.stride + 1


_MAX, _ZERO_MEAN = "a max pool", "an average pool that counts its padding,"
_POOLS = [
    Pool(kind, size, stride, padding)
    for kind, size, stride, padding in product(
        (_MAX, "an average pool", _ZERO_MEAN), (2, 3, 5), (2, 1), ((0, 0), (1, 1), (0, 1), (2, 2))
    )
    if max(padding) <= size // 2
]


def pool_between(given: Array, result: Array, within: float) -> Pool | None:
    """The pool behind `result`. A ReLU can come before it, and a flatten or a mean after it."""
    if given.ndim != 4 or not given.size or not result.size or result.shape[:1] != given.shape[:1]:
        return None
    if result[0].size % given.shape[1] or not np.isfinite(as_floats(given)).all():
        return None
    maps = as_floats(given[0, :CHANNELS])
    wanted = as_floats(result[0]).reshape(given.shape[1], -1)[:CHANNELS]
    for pool in _POOLS:
        lengths = [pool.length(n) for n in maps.shape[1:]]
        if min(lengths) > 0 and wanted.shape[1] in (1, math.prod(lengths)):
            for argument in (maps, np.maximum(maps, 0)):
                pooled = pool(argument).reshape(len(maps), wanted.shape[1], -1).mean(2)
                if error(pooled, wanted) <= within:
                    return pool
    return None
