"""The frames that `diff` and `drift` return. A selection from one is a plain DataFrame."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..render.markup import text, view
from ..render.units import plural
from .change import tally

if TYPE_CHECKING:
    from ..render.figure import NotebookFigure

_LAST_PART = re.compile(r"(?<=.)[./][^./]*(?:/\.ATTRIBUTES/VARIABLE_VALUE)?$")


def _layers(names: pd.Series) -> list[str]:
    return [_LAST_PART.sub("", name) for name in names]


class Diff(pd.DataFrame):
    def summary(self) -> str:
        return tally(self["status"])

    def _repr_html_(self) -> str:
        return _displayed(self, pd.DataFrame(self))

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
    """`left_out` has the files that could not be opened, each with the cause."""

    _metadata = ["left_out", "_masks", "_first_broken"]  # noqa: RUF012 (pandas' own attribute)
    left_out: Mapping[str, str] = MappingProxyType({})
    _masks: Sequence[str] = ()
    _first_broken: str | None = None

    @property
    def first_nonfinite(self) -> tuple[str, str] | None:
        """The checkpoint and the tensor where NaN or Inf first appears, if it does."""
        bad = self[self["nonfinite"] > 0]
        if (first := bad["checkpoint"] == self._first_broken).any():
            bad = bad[first]
        return None if bad.empty else (bad["checkpoint"].iloc[0], bad["name"].iloc[0])

    def summary(self) -> str:
        """A line for each series, that of the first failure first, and for what was not counted."""
        first = (self.first_nonfinite or [None])[0]
        runs = [(run["checkpoint"].unique(), run) for _, run in self.groupby("series", sort=False)]
        lines = []
        for labels, run in sorted(runs, key=lambda one: (first not in one[0], len(one[0]) == 1)):
            span = f"{labels[0]} to {labels[-1]} ({len(labels)} checkpoints)"
            verdict = _failure(run, first) or f"no NaN or Inf{_movement(run, len(runs) > 1)}"
            lines.append(f"{span if len(labels) > 1 else labels[0]}: {verdict}")
        if masks := self._masks:
            more = f" and {plural(len(masks) - 1, 'other mask')}" * (len(masks) > 1)
            lines.append(f"The constant -inf of {masks[0]}{more} is not counted.")
        lines += [f"{name} was left out: {why}" for name, why in self.left_out.items()]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return _displayed(self, pd.DataFrame(self))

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
        """A heat map for each series: layers down, time across. A lone file only if it failed."""
        from .layer_plots import drift_chart

        series = self.groupby("series", sort=False)
        telling = (series["checkpoint"].nunique() > 1) | (series["nonfinite"].max() > 0)
        titles = telling.index[telling] if telling.any() else telling.index
        tables = {title: self.by_layer(figure, title) for title in titles}
        return drift_chart(tables, figure, (self.first_nonfinite or [""])[0])


def _displayed(frame: Diff | Drift, rows: pd.DataFrame) -> str:
    lines = (f"<div><b>{text(line)}</b></div>" for line in frame.summary().split("\n"))
    return view(*lines) + (rows._repr_html_() or "")  # type: ignore[operator,unused-ignore]


def _failure(run: pd.DataFrame, first_of_all: str | None) -> str:
    bad = run[run["nonfinite"] > 0]
    if bad.empty:
        return ""
    label = bad["checkpoint"].iloc[0]
    names = bad["name"][bad["checkpoint"] == label]
    where = names.iloc[0] + f" and {len(names) - 1:,} more" * (len(names) > 1)
    if label == first_of_all:
        return f"NaN or Inf first appears in {label}, in {where}."
    since = f" from {label} on" * (run["checkpoint"].nunique() > 1)
    return f"NaN or Inf too{since}, in {where}."


def _movement(run: pd.DataFrame, has_others: bool) -> str:
    if run["checkpoint"].nunique() == 1:
        return ". It is in no series, so it is compared with nothing." if has_others else "."
    if run["change"].isna().all():
        return ". They share no tensor, so nothing was compared."
    last = run.drop_duplicates("name", keep="last")
    if not last["drift"].any():
        return ". All ends where it began." if run["drift"].any() else ", and nothing moved."
    moved = last.loc[last["drift"].idxmax()]
    return f". {moved['name']} moved most, by {moved['drift']:.3g} of its norm."
