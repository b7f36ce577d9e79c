"""Columns, JSON rows and a progress bar for the terminal."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ..render.units import printable

WIDEST = 90  # characters of padding at most, so that one long name does not widen every row


def print_table(rows: Iterable[Sequence[object]], headings: Sequence[str] = ()) -> None:
    lines = [[_cell(value) for value in row] for row in rows]
    if lines and headings:
        filled = [any(column) for column in zip(*lines, strict=True)]
        lines = [[c for c, f in zip(line, filled, strict=True) if f] for line in (headings, *lines)]
    widths = [min(max(map(len, column)), WIDEST) for column in zip(*lines, strict=True)]
    sys.stdout.writelines("  ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in lines)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int) else printable(str(value))


def print_json(rows: Iterable[Any]) -> None:
    """Named tuples, one to a line. JSON has no NaN or Inf, so those become null."""
    lines = (json.dumps({k: finite(v) for k, v in row._asdict().items()}) for row in rows)
    print("[\n" + ",\n".join(lines) + "\n]")


def finite(value: object) -> object:
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from tqdm import tqdm

    with tqdm(unit="B", unit_scale=True, leave=False, delay=0.5) as bar:

        def advance(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield advance
