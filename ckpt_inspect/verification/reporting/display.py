"""A result in a notebook: the verdict, the faults, the plot and the table."""

from __future__ import annotations

import base64
from collections.abc import Sequence

import numpy as np

from ...mapping import Entry
from ...ops import describe
from ...render.figure import BLUE, ORANGE, RED, NotebookFigure, label, new_figure
from ...render.markup import COLOURS, section, table, text, view
from ...render.units import shape_text
from ..explaining.divergence import Divergence, named
from .table import Compared, grouped

ROWS = 400
LOWEST, HIGHEST = 1e-9, 30.0  # errors of 0 and infinity are plotted at these bounds
_LOOKS = {"agrees": ("✓", BLUE, "o"), "cancels out": ("≈", ORANGE, "s"), "differs": ("✕", RED, "x")}


def result_html(
    verdict: str,
    remarks: Sequence[str],
    divergences: Sequence[Divergence],
    changed: Sequence[Entry],
    rows: Sequence[Compared],
    entries_title: str = "Changed entries",
) -> str:
    first = next(iter(divergences), None)
    sign, colour = ("✓", COLOURS[2]) if first is None else ("✕", RED)
    picture = base64.b64encode(error_plot(rows, first)._repr_png_()).decode()
    faults = [
        (
            text(named(d.target), "ci-name ci-whole"),
            text(d.arose, "ci-whole"),
            d.fault,
            text(d.cause)
            + "".join(f"<div>{text(line, 'ci-dim')}</div>" for line in (d.location, more) if line),
        )
        for d, more in grouped(divergences)
    ]
    return view(
        f'<div style="font-size:15px"><b style="color:{colour}">{sign}</b> ',
        f"<b>{text(verdict)}</b></div>",
        table(("where", "arose", "fault", "cause"), faults) if faults else "",
        *(f"<div>{text(line)}</div>" for line in (*remarks, _why_elsewhere(rows, first)) if line),
        f'<img alt="Error by depth" style="max-width:100%" src="data:image/png;base64,{picture}">',
        _entries(entries_title, changed),
        _layers(rows, first),
    )


def _entries(title: str, entries: Sequence[Entry]) -> str:
    if not entries:
        return ""
    cells = [
        (
            text(entry.target, "ci-name"),
            text(", ".join(entry.sources), "ci-name"),
            text(describe(entry.ops)),
            text(entry.status, "ci-whole"),
        )
        for entry in entries[:ROWS]
    ]
    grid = table(("target", "source", "ops", "status"), cells, len(entries) - ROWS)
    return section(f"{title} ({len(entries):,})", grid)


def _first_at(rows: Sequence[Compared], divergence: Divergence | None) -> int | None:
    if divergence is None:
        return None
    return next((i for i, row in enumerate(rows) if row.error == divergence.error), None)


def _why_elsewhere(rows: Sequence[Compared], divergence: Divergence | None) -> str:
    """Said where the verdict names one layer, and the plot and the table mark another."""
    first = _first_at(rows, divergence)
    if divergence is None or first is None or rows[first].target == divergence.target:
        return ""
    blamed, seen = named(divergence.target), rows[first]
    said = (
        f"The verdict names the cause, {blamed}. The plot and the table mark where it first "
        f"shows: the {seen.value} of {named(seen.target)}."
    )
    own = (row for row in rows[:first] if row.target == divergence.target)
    if layout := next((row.layout for row in own if row.layout), ""):
        said += f" The row of {blamed} says “{layout}”, which does not check where each value lies."
    return said


def _layers(rows: Sequence[Compared], divergence: Divergence | None) -> str:
    """After a fault, the table starts just before it."""
    first = _first_at(rows, divergence)
    start = max((first or 0) - 6, 0)
    cells = []
    for index, row in enumerate(rows[start : start + ROWS], start):
        verdict = "differs" if index == first else row.verdict
        sign, colour, _ = _LOOKS[verdict]
        cells.append(
            (
                f'<span class="ci-whole"><b style="color:{colour}">{sign}</b> {verdict}</span>',
                text(named(row.target), "ci-name"),
                text(row.value),
                text(named(row.source), "ci-name"),
                text(shape_text(row.shape), "ci-whole"),
                text(f"{row.error:.1e}", "ci-whole"),
                text(f"{row.tolerance:.0e}", "ci-dim ci-whole"),
                text(row.layout, "ci-dim"),
            )
        )
    headings = ("", "target", "value", "source", "shape", "error", "tolerance", "layout")
    title = f"Values compared ({len(rows):,})" + (f", from number {start + 1}" if start else "")
    return section(
        title, table(headings, cells, len(rows) - start - ROWS), opened=first is not None
    )


def error_plot(rows: Sequence[Compared], divergence: Divergence | None) -> NotebookFigure:
    figure = new_figure(8, 2.8)
    axes = figure.subplots()
    depth = np.arange(1, len(rows) + 1)
    errors = np.clip([row.error for row in rows], LOWEST, HIGHEST)
    axes.step(
        depth, [row.tolerance for row in rows], "--", where="mid", c="grey", label="tolerance"
    )
    axes.plot(depth, errors, c="lightgrey", linewidth=1, zorder=1)
    for verdict, (_, colour, marker) in _LOOKS.items():
        if (chosen := np.array([row.verdict == verdict for row in rows], bool)).any():
            axes.scatter(depth[chosen], errors[chosen], 14, colour, marker=marker, label=verdict)
    if divergence and (first := _first_at(rows, divergence)) is not None:
        axes.axvline(first + 1, c=RED, linewidth=0.8)
        title = f"first seen at {label(named(rows[first].target))}"
        if rows[first].target != divergence.target:
            title = f"caused at {label(named(divergence.target))}, {title}"
        axes.set_title(title, fontsize=10)
    axes.set(yscale="log", ylim=(LOWEST / 3, HIGHEST * 3), ylabel="relative error")
    axes.set_xlabel("inputs and outputs of layers, in the order that they ran")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return figure
