"""Read CSV as spreadsheets save it and people type it."""

from __future__ import annotations

import csv
import io
from collections import Counter

from .errors import CheckpointError

Record = tuple[int, list[str]]
_DELIMITERS = ",;\t|"
_SAMPLE = 1 << 16


def records(text: str, label: str) -> list[Record]:
    """Each row that holds something, as its line number and its trimmed cells.

    The delimiter is the one that cuts the most rows into the same number of cells. Titles and
    headers are rows like any other; Excel's `sep=;` line is not.
    """
    first, _, rest = text.partition("\n")
    if len(first) == len("sep=;") and first.lower().startswith("sep="):
        delimiter, text = first[-1], "\n" + rest
    else:
        delimiter = max(_DELIMITERS, key=lambda one: _regularity(text[:_SAMPLE], one))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    found, line = [], 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                found.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise CheckpointError(
            f"{label}, line {line}: not a table ({error}). Look for a quote that is never closed."
        ) from error
    return found


def _regularity(text: str, delimiter: str) -> tuple[int, int]:
    try:
        rows = list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return 0, 0
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))
