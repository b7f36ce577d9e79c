"""Plots by layer, for `diff` and `drift`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import ListedColormap, LogNorm

from ..render.figure import BLUE, RED, NotebookFigure, label, new_figure

NAMED_LAYERS = 48
NAMED_STEPS = 12
ROW_INCHES = 0.17


def diff_chart(relative: pd.Series, title: str) -> NotebookFigure:
    figure = new_figure(9, _height(len(relative)))
    axes = figure.add_subplot(title=title, xlabel="largest relative difference in the layer")
    values, rows = relative.to_numpy(float), np.arange(len(relative))
    broken = np.isinf(values)
    moved = (values > 0) & ~broken
    if moved.any():
        floor = 10.0 ** math.floor(math.log10(values[moved].min()) - 0.3)
        axes.set(xscale="log", xlim=(floor, values[moved].max() * 3))
        axes.hlines(rows[moved], floor, values[moved], color=BLUE, linewidth=1)
        axes.plot(values[moved], rows[moved], "o", color=BLUE, markersize=4)
        axes.grid(axis="x", alpha=0.3)
    else:
        axes.set_xticks([])
    edge = axes.get_yaxis_transform()
    for marked, x, marker, colour, meaning in (
        (values == 0, 0.008, "|", "grey", "equal"),
        (broken, 0.985, "x", RED, "NaN or Inf"),
    ):
        if marked.any():
            at = rows[marked]
            axes.plot([x] * len(at), at, marker, color=colour, label=meaning, transform=edge)
    if not moved.all():
        figure.legend(loc="outside lower right", ncols=2, fontsize=8, frameon=False)
    _name_layers(axes, list(relative.index), values)
    return figure


def drift_chart(tables: dict[str, pd.DataFrame], meaning: str, first_broken: str) -> NotebookFigure:
    heights = [_height(len(table)) + 0.8 for table in tables.values()] or [2.0]
    figure = new_figure(9, sum(heights))
    panels = figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (title, table) in zip(panels, tables.items(), strict=False):
        values = table.to_numpy(float)
        broken = np.isinf(values)
        shown = np.ma.masked_where(broken | ~(values > 0), values)
        options = {"aspect": "auto", "interpolation": "nearest"}
        if shown.count():
            # From the paper's colour to the ink's, so that it reads the same in a dark theme.
            blues = colormaps["Blues"](np.linspace(0.25, 1, 64))
            colours = ListedColormap(blues).with_extremes(bad="#eeeeee")
            image = axes.imshow(shown, cmap=colours, norm=LogNorm(), **options)
            figure.colorbar(image, label=f"{meaning} (grey: none)")
        axes.imshow(np.ma.masked_where(~broken, broken), cmap=ListedColormap([RED]), **options)
        if broken.any():
            step = int(broken.any(axis=0).argmax())
            rows = np.flatnonzero(broken[:, step])
            axes.plot([step] * len(rows), rows, "x", color="black", markersize=5)
            first = "first " * (table.columns[step] == first_broken)
            title += f"   crosses: {first}NaN or Inf, in {table.columns[step]}"
        axes.set_title(label(title, 100), fontsize=10)
        steps = np.unique(np.linspace(0, values.shape[1] - 1, NAMED_STEPS).round().astype(int))
        names = [label(table.columns[step], 30) for step in steps]
        axes.set_xticks(steps, names, rotation=30, ha="right", fontsize=8)
        _name_layers(axes, list(table.index), values[:, int(broken.any(axis=0).argmax() or -1)])
    return figure


def _height(layers: int) -> float:
    return 1.5 + ROW_INCHES * min(layers, NAMED_LAYERS)


def _name_layers(axes: Any, names: Sequence[str], importance: Any) -> None:
    """Name as many layers as there is room for, the most important first."""
    gap, named = len(names) / NAMED_LAYERS * 0.8, list[int]()
    for row in np.argsort(-np.nan_to_num(importance), kind="stable"):
        if all(abs(row - other) >= gap for other in named):
            named.append(row)
    axes.set_yticks(sorted(named), [label(names[row]) for row in sorted(named)], fontsize=8)
    axes.set_ylim(max(len(names), 1) - 0.5, -0.5)
