"""One tensor as a histogram and a heat map, alone or beside its target."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..conversion import mapped
from ..dtypes import Array
from ..errors import CheckpointError
from ..mapping import Mapping, MappingLike, as_mapping
from ..opening import open_argument
from ..render.units import shape_text
from ..tensor import Tensor
from .distance import distance
from .scanning import as_real, cached, pieces
from .statistics import Summary, summarize

if TYPE_CHECKING:
    from ..render.figure import NotebookFigure

BINS = 80
CELLS = 192
_LARGEST = 1e300  # beyond it, the width of an axis overflows


class Picture(NamedTuple):
    counts: Array
    grid: Array


def plot_tensor(
    source: Any, name: str, target: Any = None, mapping: MappingLike | None = None
) -> NotebookFigure:
    """A histogram and a heat map of one tensor, with the target's beside it if that has values.

    With a mapping, `name` is a target name, and the source is drawn after its ops.
    """
    if not isinstance(name, str):
        raise CheckpointError(f"name takes the name of a tensor, not {type(name).__name__}.")
    source = open_argument("source", source)
    if mapping is None:
        sides = {"source": source[name]}
    else:
        mapping = as_mapping(mapping)
        entry, sides = mapping[name], {}
        if entry.is_filled:
            alone = Mapping([entry], derived=mapping.derivation(entry.sources))
            sides["source after its ops"] = mapped(source, alone)[name]
    if target is not None:
        sides["target"] = open_argument("target", target)[name]
    sides = {side: cached(t) for side, t in sides.items() if t.storage is not None and t.size}
    if not sides:
        raise CheckpointError(
            f"{name!r} has no values to draw: it is empty, unmapped, or comes from a listing."
        )
    return _draw(name, sides)


def picture(tensor: Tensor, edges: Array) -> Picture:
    """Counts between the edges, and the tensor shrunk to a grid.

    A cell holds the value of largest magnitude in its block, so one outlier or NaN still shows.
    """
    rows, columns = _as_matrix(tensor)
    height, width = min(rows, CELLS), min(columns, CELLS)
    low, high = np.full(height * width, np.inf), np.full(height * width, -np.inf)
    counts, start = np.zeros(BINS, np.int64), 0
    cuts = -(-np.arange(width) * columns // width)
    for piece in pieces(tensor):
        values = as_real(piece)
        counts += np.histogram(values[np.isfinite(values)], BINS, (edges[0], edges[-1]))[0]
        # The piece falls into runs of values that each lie in one cell.
        touched = np.arange(start // columns, (start + piece.size - 1) // columns + 1)
        runs = (touched[:, None] * columns + cuts).reshape(-1)
        runs = np.append(start, runs[(runs > start) & (runs < start + piece.size)])
        row, column = np.divmod(runs, columns)
        cells = row * height // rows * width + column * width // columns
        np.minimum.at(low, cells, np.minimum.reduceat(values, runs - start))
        np.maximum.at(high, cells, np.maximum.reduceat(values, runs - start))
        start += piece.size
    return Picture(counts, np.where(-low > high, low, high).reshape(height, width))


def _as_matrix(tensor: Tensor) -> tuple[int, int]:
    sizes = [n for n in tensor.shape if n > 1]
    rows = sizes[0] if len(sizes) > 1 else 1
    return rows, tensor.size // rows


def _edges(summaries: list[Summary]) -> Array:
    ends = [end for s in summaries if s.finite for end in (s.min, s.max)] or [0.0]
    low, high = np.clip([min(ends), max(ends)], -_LARGEST, _LARGEST)
    margin = max(abs(low), 1) / 2 if high - low <= max(abs(low) * 1e-12, 1 / _LARGEST) else 0
    return np.linspace(low - margin, high + margin, BINS + 1)


@np.errstate(all="ignore")
def _draw(name: str, sides: dict[str, Tensor]) -> NotebookFigure:
    from matplotlib import colormaps

    from ..render.figure import BLUE, ORANGE, label, new_figure

    summaries = [summarize(tensor) for tensor in sides.values()]
    edges = _edges(summaries)
    pictures = [picture(tensor, edges) for tensor in sides.values()]
    figure = new_figure(4.2 + 3.4 * len(sides), 3.5)
    figure.suptitle(label(name, 70) + _comparison(list(sides.values())), fontsize=10)
    histogram, *maps = figure.subplots(1, 1 + len(sides))
    histogram.set(yscale="log", xlabel="value", ylabel="count")
    histogram.set_ylim(0.5, 2 * max(1, *(found.counts.max() for found in pictures)))
    # Both sides share a colour scale, clipped at the 99th percentile against outliers.
    cells = np.abs(np.concatenate([found.grid[np.isfinite(found.grid)] for found in pictures]))
    reach = min(np.percentile(cells, 99) or cells.max(), _LARGEST) if cells.any() else 1.0
    colours = colormaps["RdBu_r"].with_extremes(bad="black")
    drawn = zip(sides.items(), summaries, pictures, maps, (BLUE, ORANGE), strict=False)
    for (side, tensor), summary, found, axes, colour in drawn:
        look = {"fill": True, "alpha": 0.6} if colour == BLUE else {"linewidth": 1.5}
        histogram.stairs(found.counts, edges, color=colour, label=side, **look)
        rows, columns = _as_matrix(tensor)
        image = axes.imshow(found.grid, colours, vmin=-reach, vmax=reach, aspect="auto")
        image.set(extent=(0, columns, rows, 0), interpolation="nearest")
        axes.locator_params(integer=True, nbins=5)
        axes.set(xlim=(0, columns), ylim=(rows, 0))
        title = f"{shape_text(tensor.shape)} {tensor.dtype}"
        axes.set_title(title if list(sides) == ["source"] else f"{side}\n{title}", fontsize=9)
        axes.set_xlabel(_caption(summary), fontsize=8)
        if rows == 1:
            axes.set_yticks([])
    figure.colorbar(image, ax=maps, extend="both")
    if len(sides) > 1:
        histogram.legend(fontsize=8, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
    for axes in figure.axes:
        axes.tick_params(labelsize=8)
    return figure


def _caption(summary: Summary) -> str:
    text = f"{summary.min:.3g} to {summary.max:.3g}, mean {summary.mean:.3g}, std {summary.std:.3g}"
    bad = summary.nan or summary.inf
    return text + (f"\n{summary.nan:,} NaN and {summary.inf:,} Inf, in black" if bad else "")


def _comparison(tensors: list[Tensor]) -> str:
    if len(tensors) < 2 or tensors[0].shape != tensors[1].shape:
        return ""
    found = distance(*tensors)
    if not found.differing:
        return ": equal"
    return f": relative difference {found.relative:.3g}, cosine {found.cosine:.4f}"
