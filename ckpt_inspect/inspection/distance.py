"""How far apart two tensors of one shape are, in one pass."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..dtypes import Array
from ..tensor import Tensor
from .scanning import pieces, sum_of_products, widened


@dataclass
class Distance:
    """Sums over the places where both are finite. NaN in both at one place counts as equal."""

    differing: int = 0
    max_abs: float = 0.0
    error: float = 0.0  # these three are sums of squares
    a: float = 0.0
    b: float = 0.0
    nonfinite_a: int = 0
    nonfinite_b: int = 0
    seen: int = 0
    worst: int = 0  # the flat index of `max_abs`

    @property
    def relative(self) -> float:
        """The norm of the difference over the norm of `a` (of `b`, if `a` is all zero)."""
        if math.isinf(self.max_abs):
            return math.inf
        return math.sqrt(self.error / (self.a or self.b)) if self.error else 0.0

    @property
    def cosine(self) -> float:
        if not (self.a and self.b):
            return math.nan
        product = (self.a + self.b - self.error) / 2
        return float(np.clip(product / math.sqrt(self.a) / math.sqrt(self.b), -1, 1))

    @np.errstate(all="ignore")
    def add(self, a: Array, b: Array) -> None:
        x, y = widened(a), widened(b)
        if x.dtype != y.dtype:
            x, y = x.astype(np.complex128), y.astype(np.complex128)
        # float64 cannot tell the largest integers apart.
        differs = a != b if a.dtype.kind in "iu" and b.dtype.kind in "iu" else x != y
        squares = sum_of_products(x, x), sum_of_products(y, y)
        if not math.isfinite(sum(squares)):
            differs &= ~(np.isnan(x) & np.isnan(y))
            bad_x, bad_y = ~np.isfinite(x), ~np.isfinite(y)
            self.nonfinite_a += int(bad_x.sum())
            self.nonfinite_b += int(bad_y.sum())
            bad = bad_x | bad_y
            if (differs & bad).any() and self.max_abs < math.inf:
                self.max_abs, self.worst = math.inf, self.seen + int((differs & bad).argmax())
            x[bad] = y[bad] = 0
            squares = sum_of_products(x, x), sum_of_products(y, y)
        self.a, self.b = self.a + squares[0], self.b + squares[1]
        self.differing += int(np.count_nonzero(differs))
        x -= y
        self.error += sum_of_products(x, x)
        gaps = np.abs(x)
        if (largest := float(gaps.max())) > self.max_abs:
            self.max_abs, self.worst = largest, self.seen + int(gaps.argmax())
        self.seen += x.size


def distance(a: Tensor, b: Tensor) -> Distance:
    found = Distance()
    for x, y in zip(pieces(a), pieces(b), strict=True):
        found.add(x, y)
    return found
