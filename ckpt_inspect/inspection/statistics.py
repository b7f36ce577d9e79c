"""Statistics of a tensor, in one pass."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..dtypes import Array
from ..errors import CheckpointError
from ..opening import open_argument
from ..tensor import Tensor
from .scanning import (
    Patterns,
    Progress,
    as_real,
    chosen,
    need_values,
    pieces,
    reporting,
    sum_of_products,
)

if TYPE_CHECKING:
    import pandas as pd

FIGURES = ("min", "max", "mean", "std", "norm", "zeros", "nan", "inf")


@dataclass
class Summary:
    """NaN and Inf are counted, and left out of every other figure."""

    finite: int = 0
    zeros: int = 0
    nan: int = 0
    inf: int = 0
    negative_inf: int = 0
    min: float = math.nan
    max: float = math.nan
    mean: float = math.nan
    spread: float = 0.0  # the sum of squared distances from the mean

    @property
    def std(self) -> float:
        return math.sqrt(self.spread / self.finite) if self.finite else math.nan

    @property
    def norm(self) -> float:
        return math.hypot(self.std, self.mean) * math.sqrt(self.finite) if self.finite else 0.0

    @np.errstate(all="ignore")
    def add(self, piece: Array) -> None:
        values = as_real(piece)
        total = float(values.sum())
        if not math.isfinite(total):
            self.nan += int(np.isnan(values).sum())
            self.inf += int(np.isinf(values).sum())
            self.negative_inf += int(np.isneginf(values).sum())
            values = values[np.isfinite(values)]
            total = float(values.sum())
        if not values.size:
            return
        self.zeros += int(np.count_nonzero(values == 0))
        self.min = float(np.fmin(self.min, values.min()))
        self.max = float(np.fmax(self.max, values.max()))
        # Chan's update: a plain sum of squares would lose a small variance to cancellation.
        mean, before = total / values.size, self.finite
        values -= mean
        self.finite += values.size
        step = mean - self.mean if before else 0.0
        share = values.size / self.finite
        self.spread += sum_of_products(values, values) + step * step * before * share
        self.mean = self.mean + step * share if before else mean


def summarize(tensor: Tensor) -> Summary:
    summary = Summary()
    for piece in pieces(tensor):
        summary.add(piece)
    return summary


def stats(checkpoint: Any, include: Patterns = None, *, progress: Progress = None) -> pd.DataFrame:
    """One row of statistics for each tensor, or for those that `include` names.

    `include` takes names, or patterns such as `"layer4.*"`. A tensor that cannot be read gets a
    row with the cause in `note`.
    """
    import pandas as pd

    rows = []
    for tensor in reporting(
        chosen(need_values(open_argument("checkpoint", checkpoint)), include), progress
    ):
        try:
            summary = summarize(tensor)
            figures, note = [getattr(summary, name) for name in FIGURES], ""
        except CheckpointError as error:
            figures, note = [math.nan] * len(FIGURES), str(error)
        rows.append((tensor.name, tensor.shape, tensor.dtype, *figures, note))
    return pd.DataFrame(rows, columns=["name", "shape", "dtype", *FIGURES, "note"])
