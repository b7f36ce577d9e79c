"""The commands that compare checkpoints."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import inspection
from ..atomic import replacing
from ..dtypes import Shape
from ..errors import CheckpointError
from ..inspection.change import Change, tally
from ..inspection.difference import NO_VALUES, changes, metadata_changes
from ..overwriting import PLOT
from ..render.units import printable, shape_text, shortened
from .inputs import key_from, opened_pair
from .printing import print_json, print_table, progress_bar

_IMAGES = (".png", ".svg", ".pdf")
_HEADINGS = ("status", "name", "shape", "dtype", "differing", "max abs", "relative", "note")


def diff(options: Namespace) -> None:
    image = image_path(options)
    a, b = opened_pair(options.a, options.b, options)
    mapping = options.mapping or None
    with progress_bar() as progress:
        rows = changes(a, b, mapping, progress)
    summary = tally(row.status for row in rows)
    if options.json:
        print_json(rows)
    else:
        print_table((_cells(row) for row in rows if options.all or _is_difference(row)), _HEADINGS)
        for key, old, new in metadata_changes(a, b) if mapping is None else ():
            print(f"metadata {printable(key)}: {shortened(old, 60)} -> {shortened(new, 60)}")
        print(summary + f" ({NO_VALUES})" * any(row.note == NO_VALUES for row in rows))
    if image:
        from ..inspection.frames import Diff

        save_plot(Diff(rows, columns=Change._fields).plot(), image)
    if options.check and any(row.status != "same" for row in rows):
        raise CheckpointError(f"{a.label} and {b.label} are not the same: {summary}.")


def _is_difference(row: Change) -> bool:
    return row.status != "same" and (row.status != "not compared" or row.note != NO_VALUES)


def _cells(row: Change) -> Sequence[object]:
    shapes: list[Shape] = [shape for shape in (row.shape_a, row.shape_b) if shape is not None]
    dtypes = filter(None, (row.dtype_a, row.dtype_b))
    sides = (" -> ".join(dict.fromkeys(texts)) for texts in (map(shape_text, shapes), dtypes))
    return (row.status, row.name, *sides, row.differing, row.max_abs, row.relative, row.note)


def drift(options: Namespace) -> None:
    image = image_path(options)
    with progress_bar() as progress:
        key = key_from(options)
        frame = inspection.drift(options.folder, options.include, key=key, progress=progress)
    rows = []
    for label, step in frame.groupby("checkpoint", sort=False):
        broken = step["name"][step["nonfinite"] > 0]
        moved = step.loc[step["drift"].idxmax()]
        most = moved["name"] if moved["drift"] else ""
        rows.append((label, step["change"].max(), moved["drift"], most, len(broken) or ""))
    print_table(rows, ("checkpoint", "change", "drift", "moved most", "tensors with NaN or Inf"))
    print(*map(printable, frame.summary().split("\n")), sep="\n")
    if image:
        save_plot(frame.plot(), image)


def image_path(options: Namespace) -> Path | None:
    path = Path(options.plot).expanduser() if options.plot else None
    if path and path.suffix.lower() not in _IMAGES:
        raise CheckpointError(f"{path}: a plot is saved as {', '.join(_IMAGES)}.")
    return path


def save_plot(figure: Any, path: Path) -> None:
    with replacing(path, PLOT) as temporary:
        figure.savefig(temporary, format=path.suffix[1:].lower())
