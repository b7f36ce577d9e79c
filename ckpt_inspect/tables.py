"""Read a CSV table whose cells are separated by commas, semicolons, tabs or bars."""

from __future__ import annotations

import csv
import io
from collections.abc import Collection

from .errors import CheckpointError

Record = tuple[int, list[str]]
_DELIMITERS = ",;\t|"
_SAMPLE = 1 << 16  # below the csv module's limit on a cell, so any delimiter can be tried


def records(text: str, label: str, headings: Collection[str]) -> list[Record]:
    """The line number and the trimmed cells of each row that is not blank, header included.

    `headings` are the lower-case names that a column can have. The delimiter is the one in the
    header, unless Excel's `sep=;` line gives it.
    """
    first, _, rest = text.partition("\n")
    if first[:-1].lower() == "sep=":
        return _read("\n" + rest, first[-1], label)
    samples = {
        one: [row for _, row in _read(text[:_SAMPLE], one, label, is_sample=True)]
        for one in _DELIMITERS
    }
    return _read(text, max(samples, key=lambda one: _fit(samples[one], headings)), label)


def _fit(rows: list[list[str]], headings: Collection[str]) -> tuple[int, int, int]:
    """Without a header, prefer the delimiter that all rows have, then the one that comes first."""
    has_header = any(sum(cell.lower() in headings for cell in row) > 1 for row in rows)
    in_every_row = all(sum(map(bool, row)) > 1 for row in rows)
    return has_header, in_every_row, -len(rows[0][0]) if rows else 0


def _read(text: str, delimiter: str, label: str, *, is_sample: bool = False) -> list[Record]:
    # Only an open quote swallows the blank line that is added here.
    reader = csv.reader(io.StringIO(text + "\n\n"), delimiter=delimiter, skipinitialspace=True)
    found, line, blank_line = [], 1, text.count("\n") + 2
    try:
        for row in reader:
            if row and reader.line_num == blank_line and not is_sample:
                raise csv.Error("the file ends inside a cell")
            cells = [cell.strip() for cell in row]
            if any(cells):
                found.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise CheckpointError(
            f"{label}, line {line}: not a table ({error}). Look for a quote that is never closed."
        ) from error
    return found
