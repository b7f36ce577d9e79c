"""The mapping file: one entry to a line, the same bytes for the same mapping."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from itertools import repeat
from typing import Any

from ..dtypes import Shape, dtype_name
from ..entries import STATUSES, Contents, Derived, Entry
from ..entries.reasons import DECIDERS, DOUBT_KINDS, Decider, Status
from ..errors import CheckpointError, MappingError, nearest
from ..ops import parse_ops
from ..ops.arguments import WHOLES
from ..tensor import Tensor
from ..text import lower_keys, parse_json

Rows = Sequence[tuple[Any, int | None]]  # JSON objects, each with its line if that is known
FORMAT = "ckpt-inspect-mapping"
VERSIONS = (1, 2)  # 2 adds derived tensors and their ops, and is written only where they occur
_REQUIRED = ("target", "shape", "dtype", "sources", "status")
_KEYS = (*_REQUIRED, "ops", "why", "source_shapes", "source_dtypes", "decided_by", "doubts")
# Files without "decided_by" name these two deciders only through the exact sentences below.
_FORMER_SENTENCES: dict[Decider, re.Pattern[str]] = {
    "rule": re.compile(
        r"A new head: it has [\d,]+ outputs, and .+ has [\d,]+\."
        r"|It is .+, and keeps its own value\."
    ),
    "repair": re.compile(r"Repaired by a run[:,] .+"),
}


def dumps(mapping: Contents) -> str:
    derived = [derived_fields(one, mapping) for one in mapping.derived.values()]
    versions = (op.version for entry in mapping.entries for op in entry.ops)
    head = {
        "format": FORMAT,
        "version": 2 if derived or mapping.source_adapter else max(versions, default=1),
    }
    head |= {"source_framework": mapping.source_framework}
    head |= {"target_framework": mapping.target_framework}
    head |= {"source_adapter": mapping.source_adapter} if mapping.source_adapter else {}
    entries = [entry_fields(entry, mapping) for entry in mapping.entries]
    unused = [
        {"source": t.name, "shape": list(t.shape), "dtype": t.dtype, "why": why}
        for name, why in mapping.unused.items()
        for t in [mapping.source_tensors[name]]
    ]
    lists = ({"derived": derived} if derived else {}) | {"entries": entries, "unused": unused}
    parts = [_line(head)[:-1], *(f'"{key}": {_rows(rows)}' for key, rows in lists.items())]
    return ",\n".join(parts) + "}\n"


def derived_fields(derived: Derived, mapping: Contents) -> dict[str, Any]:
    ops = [op.to_json() for op in derived.ops]
    fields = {"name": derived.name, "sources": list(derived.sources), "ops": ops}
    return fields | _source_fields(derived.sources, mapping)


def entry_fields(entry: Entry, mapping: Contents) -> dict[str, Any]:
    fields = {
        "target": entry.target,
        "shape": list(entry.shape),
        "dtype": entry.dtype,
        "sources": list(entry.sources),
        "ops": [op.to_json() for op in entry.ops],
        "status": entry.status,
        "why": entry.why,
    }
    if {DECIDERS[entry.status][0], _decider(None, entry.status, entry.why)} != {entry.decided_by}:
        fields["decided_by"] = entry.decided_by
    if entry.doubts:
        fields["doubts"] = list(entry.doubts)
    return fields | _source_fields(entry.sources, mapping)


def _source_fields(names: Sequence[str], mapping: Contents) -> dict[str, Any]:
    known = mapping.source_tensors
    if not names or not all(name in known for name in names):
        return {}
    return {
        "source_shapes": [list(known[name].shape) for name in names],
        "source_dtypes": [known[name].dtype for name in names],
    }


def _line(fields: dict[str, Any]) -> str:
    # Lone surrogates, which names from odd files can hold, have no UTF-8 form but a JSON one.
    return json.dumps(fields, ensure_ascii=False).encode("utf-8", "backslashreplace").decode()


def _rows(rows: list[dict[str, Any]]) -> str:
    return "[\n" + ",\n".join(map(_line, rows)) + "\n]" if rows else "[]"


def loads(text: str, label: str) -> dict[str, Any]:
    """The arguments of the Mapping that the text describes."""
    document = parse_json(text, label)
    document = lower_keys(document) if isinstance(document, dict) else {}
    _check_header(document, label)
    derived = document.get("derived") or [] if _has_derived(document) else []
    if not isinstance(derived, list):
        raise MappingError(f'{label} needs a list under "derived".')
    rows = _with_lines(document["entries"], text, "target")
    arguments = from_rows(rows, label, _with_lines(derived, text, "name"))
    reasons = {}
    for row in document["unused"] if isinstance(document.get("unused"), list) else []:
        row = lower_keys(row) if isinstance(row, dict) else {}
        if isinstance(row.get("source"), str) and WHOLES.accepts(row.get("shape")):
            tensor = Tensor(row["source"], tuple(row["shape"]), dtype_name(row.get("dtype")))
            arguments["source_tensors"][tensor.name] = tensor
            reasons[tensor.name] = str(row.get("why", ""))
    sides = {k: str(document.get(k, "unknown")) for k in ("source_framework", "target_framework")}
    sides["source_adapter"] = str(document.get("source_adapter") or "")
    return {**arguments, "reasons": reasons, **sides}


def _check_header(document: dict[str, Any], label: str) -> None:
    if str(document.get("format")).strip().lower() != FORMAT:
        looks = " It is a listing: open it as a checkpoint." if "tensors" in document else ""
        raise MappingError(f'{label} is not a mapping: it lacks "format": "{FORMAT}".{looks}')
    version = document.get("version")
    if isinstance(version, int | float) and version > VERSIONS[-1]:
        raise MappingError(
            f"{label} is a version {version} mapping, newer than this ckpt-inspect reads "
            f"(version {VERSIONS[-1]}). Upgrade ckpt-inspect."
        )
    if isinstance(version, bool) or version not in (*VERSIONS, *map(str, VERSIONS)):
        raise MappingError(f'{label} needs "version": 1 or 2, not {version!r}.')
    if not isinstance(document.get("entries"), list):
        raise MappingError(f'{label} needs a list under "entries".')


def _has_derived(document: dict[str, Any]) -> bool:
    """In version 1 the key is free for notes, but rows like ours there are meant as ours."""
    rows = document.get("derived")
    first = rows[0] if isinstance(rows, list) and rows else None
    return int(document["version"]) > 1 or (isinstance(first, dict) and "ops" in lower_keys(first))


def _with_lines(rows: list[Any], text: str, key: str) -> Rows:
    """Each row with the line on which its `key` stands, if each row has it once."""
    lines, line, position = [], 1, 0
    for match in re.finditer(rf'(?<!\\)"\s*{key}\s*"\s*:', text, re.IGNORECASE) if rows else ():
        line, position = line + text.count("\n", position, match.start()), match.start()
        lines.append(line)
    return list(zip(rows, lines if len(lines) == len(rows) else repeat(None), strict=False))


def from_rows(rows: Rows, label: str, derived_rows: Rows = ()) -> dict[str, Any]:
    """Entries and recorded sources from JSON objects with their lines. Lists every mistake."""
    entries: dict[str, Entry] = {}
    recorded: dict[str, list[Tensor]] = {}
    derived, problems = [], []
    for number, (row, line) in enumerate(derived_rows, 1):
        try:
            derived.append(one := _derived(row, line))
            for tensor in _recorded_sources(lower_keys(row), one.sources):
                recorded.setdefault(tensor.name, []).append(tensor)
        except CheckpointError as error:
            problems.append(f"line {line}: {error}" if line else f"derived {number}: {error}")
    for number, (row, line) in enumerate(rows, 1):
        try:
            if not isinstance(row, dict):
                raise CheckpointError("an entry must be an object in braces")
            row = lower_keys(row)
            entry = _entry(row, line)
            if entries.setdefault(entry.target, entry) is not entry:
                raise CheckpointError(f"{entry.target!r} has an entry already; remove one")
            for tensor in _recorded_sources(row, entry.sources):
                recorded.setdefault(tensor.name, []).append(tensor)
        except CheckpointError as error:
            problems.append(f"line {line}: {error}" if line else f"entry {number}: {error}")
    if problems:
        raise MappingError(f"{label} has mistakes:", problems)
    # Records disagree when a source was retyped by hand; then the checkpoint decides.
    sources = {name: seen[0] for name, seen in recorded.items() if len(set(seen)) == 1}
    return {"entries": list(entries.values()), "source_tensors": sources, "derived": derived}


def _derived(row: Any, line: int | None) -> Derived:
    row = lower_keys(row) if isinstance(row, dict) else {}
    if missing := [key for key in ("name", "sources", "ops") if key not in row]:
        raise CheckpointError(f"the derived tensor lacks {', '.join(map(repr, missing))}")
    if not isinstance(row["name"], str):
        raise CheckpointError('"name" must be text in quotes')
    try:
        return Derived(row["name"], _names(row["sources"]), parse_ops(row["ops"] or []), line)
    except CheckpointError as error:
        raise CheckpointError(f"{row['name']}: {error}") from None


def _names(written: Any) -> tuple[str, ...]:
    names = [written] if isinstance(written, str) else written
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise CheckpointError('"sources" must be a list of names')
    return tuple(names)


def _entry(row: dict[str, Any], line: int | None) -> Entry:
    for key in row:  # other keys are the user's notes, unless one looks like a mistyped one
        if key not in _KEYS and (hint := nearest(key, (k for k in _KEYS[:7] if k not in row))):
            raise CheckpointError(f"{key!r} is not a key of an entry.{hint}")
    if missing := [key for key in _REQUIRED if key not in row]:
        raise CheckpointError(f"the entry lacks {', '.join(map(repr, missing))}")
    target, status = row["target"], str(row["status"]).strip().lower()
    if not isinstance(target, str) or not isinstance(row["dtype"], str):
        raise CheckpointError('"target" and "dtype" must be text in quotes')
    if status not in STATUSES:
        hint = nearest(status, STATUSES) or f" Use one of {', '.join(STATUSES)}."
        raise CheckpointError(f"{target}: {row['status']!r} is not a status.{hint}")
    try:
        sources = _names(row["sources"])
        shape, ops = _shape(row["shape"]), parse_ops(row.get("ops") or [])
    except CheckpointError as error:
        raise CheckpointError(f"{target}: {error}") from None
    why, dtype = str(row.get("why") or ""), dtype_name(row["dtype"])
    known_status = STATUSES[STATUSES.index(status)]
    by = _decider(row.get("decided_by"), known_status, why)
    listed = row["doubts"] if isinstance(row.get("doubts"), list) else []
    doubts = tuple(kind for kind in listed if kind in DOUBT_KINDS)
    return Entry(target, shape, dtype, sources, ops, known_status, why, line, by, doubts)


def _decider(written: object, status: Status, why: str) -> Decider:
    """Anything but a decider of this status is a user's note, or was outdated by their edit."""
    possible = DECIDERS[status]
    named = (by for by in possible if by == str(written).strip().lower())
    former = (
        by for by, text in _FORMER_SENTENCES.items() if by in possible and text.fullmatch(why)
    )
    return next(named, None) or next(former, possible[0])


def _shape(written: Any) -> Shape:
    if not WHOLES.accepts(written) or any(n < 0 for n in written):
        raise CheckpointError(f"a shape is a list of sizes such as [10, 512], not {written!r}")
    return tuple(written)


def _recorded_sources(row: dict[str, Any], names: Sequence[str]) -> list[Tensor]:
    shapes, dtypes = row.get("source_shapes"), row.get("source_dtypes")
    if not (isinstance(shapes, list) and isinstance(dtypes, list)):
        return []
    if not len(shapes) == len(dtypes) == len(names):
        return []
    described = zip(names, shapes, dtypes, strict=True)
    return [Tensor(name, _shape(shape), dtype_name(dtype)) for name, shape, dtype in described]
