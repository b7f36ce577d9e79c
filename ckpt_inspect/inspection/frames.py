"""The frames that `diff` and `drift` return. A selection from one is a plain DataFrame."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .change import tally

if TYPE_CHECKING:
    from ..render.figure import NotebookFigure

_LAST_PART = re.compile(r"(?<=.)[./][^./]*(?:/\.ATTRIBUTES/VARIABLE_VALUE)?$")


def _layers(names: pd.Series) -> list[str]:
    return [_LAST_PART.sub("", name) for name in names]


class Diff(pd.DataFrame):
    def summary(self) -> str:
        return tally(self["status"])

    def by_layer(self) -> pd.Series:
        """The largest relative difference among each layer's tensors, in file order."""
        # Layers are ordered by their last tensor, since safetensors files put all counters first.
        backwards = self.iloc[::-1]
        layers = np.array(_layers(backwards["name"]), object)
        return backwards["relative"].groupby(layers, sort=False).max().iloc[::-1]

    def plot(self) -> NotebookFigure:
        """The difference by layer."""
        from .layer_plots import diff_chart

        return diff_chart(self.by_layer().dropna(), self.summary())


class Drift(pd.DataFrame):
    @property
    def first_nonfinite(self) -> tuple[str, str] | None:
        """The checkpoint and the tensor where NaN or Inf first appears, if it does."""
        bad = self[self["nonfinite"] > 0]
        return None if bad.empty else (bad["checkpoint"].iloc[0], bad["name"].iloc[0])

    def summary(self) -> str:
        """A line for each series."""
        lines = []
        for _, run in self.groupby("series", sort=False):
            labels = run["checkpoint"].unique()
            span = f"{labels[0]} to {labels[-1]} ({len(labels)} checkpoints)"
            lines.append(f"{span if len(labels) > 1 else labels[0]}: {_verdict(Drift(run))}")
        return "\n".join(lines)

    def by_layer(self, figure: str = "drift", series: str | None = None) -> pd.DataFrame:
        """Layers down, checkpoints across: the largest `drift`, `change` or `norm` of each.

        Layers that hold NaN or Inf show as infinite.
        """
        rows: Any = self if series is None else self[self["series"] == series]
        values = rows[figure].mask(rows["nonfinite"] > 0, np.inf)
        layers = pd.Series(_layers(rows["name"]), rows.index, object, name="layer")
        table = values.groupby([layers, rows["checkpoint"]], sort=False).max().unstack()
        return table.reindex(index=layers.unique(), columns=rows["checkpoint"].unique())

    def plot(self, figure: str = "drift") -> NotebookFigure:
        """A heat map for each series: layers down, time across."""
        from .layer_plots import drift_chart

        tables = {title: self.by_layer(figure, title) for title in self["series"].unique()}
        return drift_chart(tables, figure)


def _verdict(run: Drift) -> str:
    if first := run.first_nonfinite:
        count = (run["nonfinite"][run["checkpoint"] == first[0]] > 0).sum()
        others = f" and {count - 1:,} more" if count > 1 else ""
        return f"NaN or Inf first appears in {first[0]}, in {first[1]}{others}."
    last = run[run["checkpoint"] == run["checkpoint"].iloc[-1]]
    if not last["drift"].any():
        return "no NaN or Inf." if len(last) == len(run) else "no NaN or Inf, and nothing moved."
    moved = last.loc[last["drift"].idxmax()]
    return f"no NaN or Inf. {moved['name']} moved most, by {moved['drift']:.3g} of its norm."
