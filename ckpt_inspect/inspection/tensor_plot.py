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
MARKS = 12
OUTLIER = 2  # times the reach of the colour scale
_LARGEST = 1e300  # beyond it, the width of an axis overflows


class Picture(NamedTuple):
    counts: Array
    grid: Array
    extreme: tuple[int, float] | None  # the flat index and the value farthest from the centre
    first_nonfinite: int | None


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
        mapping = as_mapping(mapping).with_names_of(source)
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


def picture(tensor: Tensor, edges: Array, centre: float = 0.0) -> Picture:
    """Counts between the edges, and the tensor shrunk to a grid.

    A cell holds the value of largest magnitude in its block, so one outlier or NaN still shows.
    """
    rows, columns = _as_matrix(tensor)
    height, width = min(rows, CELLS), min(columns, CELLS)
    low, high = np.full(height * width, np.inf), np.full(height * width, -np.inf)
    counts, start = np.zeros(BINS, np.int64), 0
    cuts = -(-np.arange(width) * columns // width)
    extreme, farthest, first_nonfinite = None, 0.0, None
    for piece in pieces(tensor):
        values = as_real(piece)
        finite = np.isfinite(values)
        counts += np.histogram(values[finite], BINS, (edges[0], edges[-1]))[0]
        if first_nonfinite is None and not finite.all():
            first_nonfinite = start + int(finite.argmin())
        away = np.where(finite, np.abs(values - centre), 0)
        if away[index := int(away.argmax())] > farthest:
            extreme, farthest = (start + index, float(values[index])), away[index]
        # The piece falls into runs of values that each lie in one cell.
        touched = np.arange(start // columns, (start + piece.size - 1) // columns + 1)
        runs = (touched[:, None] * columns + cuts).reshape(-1)
        runs = np.append(start, runs[(runs > start) & (runs < start + piece.size)])
        row, column = np.divmod(runs, columns)
        cells = row * height // rows * width + column * width // columns
        np.minimum.at(low, cells, np.minimum.reduceat(values, runs - start))
        np.maximum.at(high, cells, np.maximum.reduceat(values, runs - start))
        start += piece.size
    grid = np.where(-low > high, low, high).reshape(height, width)
    return Picture(counts, grid, extreme, first_nonfinite)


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

    from ..render.figure import BLUE, GREEN, ORANGE, label, new_figure

    summaries = [summarize(tensor) for tensor in sides.values()]
    edges = _edges(summaries)
    pictures = [picture(t, edges, s.mean) for t, s in zip(sides.values(), summaries, strict=True)]
    figure = new_figure(4.2 + 3.4 * len(sides), 3.7)
    comparison, worst = _comparison(list(sides.values()))
    figure.suptitle(label(name, 70) + comparison, fontsize=10)
    histogram, *maps = figure.subplots(1, 1 + len(sides))
    histogram.set(yscale="log", xlabel="value", ylabel="count")
    histogram.set_ylim(0.5, 2 * max(1, *(found.counts.max() for found in pictures)))
    # Both sides share a colour scale, clipped at the 99th percentile against outliers.
    cells = np.abs(np.concatenate([found.grid[np.isfinite(found.grid)] for found in pictures]))
    reach = min(np.percentile(cells, 99) or cells.max(), _LARGEST) if cells.any() else 1.0
    colours = colormaps["RdBu_r"].with_extremes(bad=GREEN)
    drawn = zip(sides.items(), summaries, pictures, maps, (BLUE, ORANGE), strict=False)
    for (side, tensor), summary, found, axes, colour in drawn:
        look = {"fill": True, "alpha": 0.6} if colour == BLUE else {"linewidth": 1.5}
        histogram.stairs(found.counts, edges, color=colour, label=side, **look)
        rows, columns = _as_matrix(tensor)
        image = axes.imshow(found.grid, colours, vmin=-reach, vmax=reach, aspect="auto")
        image.set(extent=(0, columns, rows, 0), interpolation="nearest")
        _mark(axes, tensor, found, reach, worst)
        axes.locator_params(integer=True, nbins=5)
        axes.set(xlim=(0, columns), ylim=(rows, 0))
        title = f"{shape_text(tensor.shape)} {tensor.dtype}"
        axes.set_title(title if list(sides) == ["source"] else f"{side}\n{title}", fontsize=9)
        axes.set_xlabel(_caption(tensor, summary, found), fontsize=8)
        if rows == 1:
            axes.set_yticks([])
    figure.colorbar(image, ax=maps, extend="both")
    if len(sides) > 1:
        histogram.legend(fontsize=8, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
    for axes in figure.axes:
        axes.tick_params(labelsize=8)
    return figure


def _mark(axes: Any, tensor: Tensor, found: Picture, reach: float, worst: int | None) -> None:
    """One cell is a pixel or two, and an outlier's colour is clipped, so each gets a sign."""
    rows, columns = _as_matrix(tensor)
    height, width = found.grid.shape
    finite = np.isfinite(found.grid)
    for marker, cells, exact in (
        ("o", finite & (np.abs(found.grid) > OUTLIER * reach), found.extreme and found.extreme[0]),
        ("s", ~finite, found.first_nonfinite),
        ("D", np.zeros_like(finite), worst),
    ):
        places = [] if exact is None else [divmod(exact, columns)]
        for row, column in places:
            cells[row * height // rows, column * width // columns] = False
        points = [(column + 0.5, row + 0.5) for row, column in places]
        if np.count_nonzero(cells) < MARKS:  # more than that are seen without help
            points += [
                ((x + 0.5) * columns / width, (y + 0.5) * rows / height)
                for y, x in np.argwhere(cells)
            ]
        for colour, line in (("white", 3.5), ("black", 1.5)) if points else ():
            look = {"markersize": 11, "fillstyle": "none", "markeredgewidth": line}
            axes.plot(*zip(*points, strict=True), marker, color=colour, clip_on=False, **look)


def _position(tensor: Tensor, flat: int) -> str:
    return str([int(index) for index in np.unravel_index(flat, tensor.shape)])


def _caption(tensor: Tensor, summary: Summary, found: Picture) -> str:
    text = f"{summary.min:.3g} to {summary.max:.3g}, mean {summary.mean:.3g}, std {summary.std:.3g}"
    if found.extreme and summary.min < summary.max:
        flat, value = found.extreme
        text += f"\n○ most extreme: {value:.4g} at {_position(tensor, flat)}"
    if found.first_nonfinite is not None:
        at = ", the first" * (summary.nan + summary.inf > 1)
        at += f" at {_position(tensor, found.first_nonfinite)}"
        text += f"\n□ {summary.nan:,} NaN and {summary.inf:,} Inf{at}"
    return text


def _comparison(tensors: list[Tensor]) -> tuple[str, int | None]:
    """How two sides differ, and the flat index where they do most."""
    if len(tensors) < 2 or tensors[0].shape != tensors[1].shape:
        return "", None
    found = distance(*tensors)
    if not found.differing:
        return ": equal", None
    at = f"◇ largest difference: {found.max_abs:.3g} at {_position(tensors[0], found.worst)}"
    cosine = f", cosine {found.cosine:.4f}" if np.isfinite(found.cosine) else ""
    text = f": relative difference {found.relative:.3g}{cosine}\n{at}"
    return text, found.worst
