"""The mapping as a CSV table that survives a spreadsheet."""

from __future__ import annotations

import csv
import io
import json
import re
from typing import Any

from ..dtypes import dtype_name
from ..entries import Contents
from ..errors import CheckpointError, MappingError
from ..tables import Record, records
from ..tensor import Tensor
from . import json_file

UNUSED = "unused"  # the status of a row that lists a source which no target takes
DERIVED = "derived"  # of a row that computes a source, named in the target column
# The ops too: were their column overlooked, a square matrix would fit and be wrong.
_NEEDED = ("target", "shape", "dtype", "sources", "ops", "status")
_FRAMEWORKS = ("source_framework", "target_framework")
_ADAPTER = "source_adapter"  # a column only where there is one
_SIDES = (*_FRAMEWORKS, _ADAPTER)
_STATE = ("decided_by", "doubts")
_COLUMNS = (*_NEEDED, "why", "source_shapes", "source_dtypes", *_FRAMEWORKS, *_STATE, _ADAPTER)
_SPELLINGS = {"source": "sources", "op": "ops", "targets": "target"}
_BETWEEN_NAMES = re.compile(r"[,;|\n]|\s\+\s")
# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
_NOT_TEXT = re.compile(
    r"[=+\-@'#]|(?:true|false)$|(?=.*\d)(?!\[)(?:[\W\d]|e|[ap]m|"
    r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"[a-z]*(?![a-z]))+$",
    re.IGNORECASE,
)
_CURLY_QUOTES = str.maketrans("\u201c\u201d\u201e\u2018\u2019'", '""""""')


def to_csv(mapping: Contents) -> str:
    """UTF-8 with a byte order mark, without which Excel misreads names outside ASCII."""
    rows = [_cells(json_file.entry_fields(entry, mapping)) for entry in mapping.entries]
    for derived in mapping.derived.values():
        fields = json_file.derived_fields(derived, mapping)
        rows.append(_cells({"target": fields.pop("name"), "status": DERIVED, **fields}))
    for name, why in mapping.unused.items():
        tensor = mapping.source_tensors[name]
        known = {"source_shapes": [tensor.shape], "source_dtypes": [tensor.dtype]}
        rows.append(_cells({"sources": [name], "status": UNUSED, "why": why, **known}))
    for row in rows[:1]:
        row.update({side: _as_text(getattr(mapping, side)) for side in _SIDES})
    out = io.StringIO()
    writer = csv.DictWriter(
        out, _COLUMNS if mapping.source_adapter else _COLUMNS[:-1], extrasaction="ignore"
    )
    writer.writeheader()
    writer.writerows(rows)
    return "\ufeff" + out.getvalue().encode("utf-8", "backslashreplace").decode()


def _cells(fields: dict[str, Any]) -> dict[str, str]:
    cells = {}
    for column, value in fields.items():
        if column in ("target", "sources", "source_dtypes", "doubts"):
            value = _names_cell([value] if column == "target" else value)
        elif not isinstance(value, str):
            value = "" if column == "ops" and not value else json.dumps(value)
        cells[column] = _as_text(value)
    return cells


def _names_cell(names: list[str]) -> str:
    """Names with commas between, or a JSON list if they would not read back from that."""
    plain = ", ".join(names)
    if plain.isprintable() and not plain.startswith("[") and _names(plain) == names:
        return plain
    return json.dumps(names)


def _as_text(cell: str) -> str:
    return f"'{cell}" if _NOT_TEXT.match(cell.lstrip()) else cell


def from_csv(text: str, label: str) -> dict[str, Any]:
    """Columns can come in any order and case. Other columns, and titles above, are passed over."""
    columns, body = _below_header(records(text.removeprefix("\ufeff"), label, _NEEDED), label)
    rows: list[tuple[Any, int | None]] = []
    derived: list[tuple[Any, int | None]] = []
    unused: dict[Tensor, str] = {}
    sides: dict[str, str] = {}
    problems = []
    for line, written in body:
        cells = {c: cell.removeprefix("'") for c, cell in zip(columns, written, strict=False) if c}
        sides |= {side: cells[side] for side in _SIDES if cells.get(side)}
        if [_column(cell) for cell in written] == columns or _is_comment(written):
            continue
        try:
            if any(written[len(columns) :]):
                raise CheckpointError("more cells than columns. Put quotes around a cell's commas")
            fields = _fields(cells)
            if cells.get("status", "").lower() == UNUSED and not cells.get("target"):
                unused |= dict.fromkeys(_described(fields), fields["why"])
            elif cells.get("status", "").lower() == DERIVED:
                derived.append((fields | {"name": _target(cells)}, line))
            elif not cells.get("dtype"):
                raise CheckpointError(f"{_target(cells)}: the dtype is empty")
            else:
                rows.append((fields | {"target": _target(cells), "shape": _shape(cells)}, line))
        except CheckpointError as error:
            problems.append(f"line {line}: {error}")
    try:
        found = json_file.from_rows(rows, label, derived)
    except MappingError as error:
        problems += error.problems
    if problems:
        raise MappingError(f"{label} has mistakes:", problems)
    # An unused row knows a source better than a row into which its name was just typed.
    found["source_tensors"] |= {tensor.name: tensor for tensor in unused}
    found["reasons"] = {tensor.name: why for tensor, why in unused.items()}
    return found | sides


def _column(heading: str) -> str:
    name = re.sub(r"[\s-]+", "_", heading.lower())
    return _SPELLINGS.get(name, name if name in _COLUMNS else "")


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith(("#", "```")) and not any(cells[1:])


def _below_header(rows: list[Record], label: str) -> tuple[list[str], list[Record]]:
    for index, (line, cells) in enumerate(rows):
        columns = [_column(cell) for cell in cells]
        if len(set(columns) & set(_NEEDED)) < 2:
            continue
        for name in _COLUMNS:
            if columns.count(name) > 1:
                raise MappingError(f"{label}, line {line}: two columns are {name!r}. Remove one.")
            if name in _NEEDED and name not in columns:
                raise MappingError(
                    f"{label}, line {line}: no column is named {name!r}. A mapping needs "
                    f"{', '.join(_NEEDED)}; names alone go to propose as `rename`."
                )
        return columns, rows[index + 1 :]
    raise MappingError(
        f"{label} is not a mapping: it is not JSON, and no row names the columns "
        f"{', '.join(_NEEDED)}."
    )


def _fields(cells: dict[str, str]) -> dict[str, Any]:
    fields: dict[str, Any] = {k: cells.get(k, "") for k in ("dtype", "status", "why", "decided_by")}
    fields |= {key: _names(cells.get(key, "")) for key in ("sources", "source_dtypes")}
    fields["doubts"] = re.findall(r"\w+", cells.get("doubts", "").lower())
    fields["source_shapes"] = _json(cells.get("source_shapes", ""))
    ops = cells.get("ops", "")
    fields["ops"] = (
        {"op": "transpose", "axes": [1, 0]} if ops.lower() == "transpose" else _json(ops)
    )
    return fields


def _described(fields: dict[str, Any]) -> list[Tensor]:
    try:
        known = zip(
            fields["sources"], fields["source_shapes"], fields["source_dtypes"], strict=True
        )
        return [Tensor(name, tuple(map(int, shape)), dtype_name(t)) for name, shape, t in known]
    except (TypeError, ValueError, OverflowError):
        return []  # only a note on a tensor that nothing takes


def _target(cells: dict[str, str]) -> str:
    names = _names(cells.get("target", ""))
    if len(names) != 1:
        raise CheckpointError(f"a row needs one target, not {len(names)}")
    return names[0]


def _shape(cells: dict[str, str]) -> list[int]:
    """`[10, 512]`, `(10, 512)` or `10x512`."""
    cell = cells.get("shape", "")
    sizes = [size for size in re.split(r"[\s,;x*\u00d7]+", cell.strip("[]()")) if size]
    if not cell or not all(re.fullmatch("[0-9]{1,18}", size) for size in sizes):
        raise CheckpointError(f"a shape is a list of sizes such as [10, 512], not {cell!r}")
    return [int(size) for size in sizes]


def _names(cell: str) -> list[str]:
    if not cell.startswith("["):
        return [name.strip() for name in _BETWEEN_NAMES.split(cell) if name.strip()]
    names = _json(cell)
    if not all(isinstance(name, str) for name in names):
        raise CheckpointError(f"{cell!r} is not a list of names")
    return names


def _json(cell: str) -> Any:
    for attempt in (cell or "[]", cell.translate(_CURLY_QUOTES)):
        try:
            return json.loads(attempt)
        except (ValueError, RecursionError):
            continue
    raise CheckpointError(
        f'{cell[:80]!r} is not JSON. Ops look like [{{"op": "transpose", "axes": [1, 0]}}]'
    )
