"""Write a mapping in the form that a suffix names, and read one back by its content."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..atomic import write_text
from ..entries import Contents
from ..errors import CheckpointError, MappingError
from ..formats.registry import readable_suffixes
from ..overwriting import MAPPING
from ..text import read_text
from . import json_file
from .report import report_html
from .script import script_text
from .table import from_csv, to_csv

_WRITERS: dict[str, Callable[[Contents], str]] = {
    ".json": json_file.dumps,
    ".csv": to_csv,
    ".html": report_html,
    ".py": script_text,
}
SUFFIXES = tuple(_WRITERS)
_OTHER_DOCUMENTS = (".xlsx", ".tsv", ".yaml", ".yml", ".md", ".pdf", ".ipynb")
LARGEST_BYTES = 500_000_000  # twice a mapping of a million tensors


def dumps(mapping: Contents, suffix: str) -> str:
    if suffix.lower() not in _WRITERS:
        raise CheckpointError(f"A mapping is saved as {', '.join(SUFFIXES)}, not as {suffix!r}.")
    return _WRITERS[suffix.lower()](mapping)


def export(mapping: Contents, path: str | os.PathLike[str]) -> Path:
    """Write whole or not at all. A suffix that names no format gets JSON."""
    path = _as_path(path)
    known = (*SUFFIXES, *_OTHER_DOCUMENTS, *readable_suffixes())
    suffix = path.suffix if path.suffix.lower() in known else ".json"
    return write_text(path, dumps(mapping, suffix), MAPPING)


def parse(text: str, label: str) -> dict[str, Any]:
    """The arguments of the Mapping that JSON or CSV text describes."""
    start = text.lstrip()
    if not start or start.startswith("{"):
        return json_file.loads(text, label)
    if start.startswith(("<", '"""')):
        raise MappingError(f"{label} is a report or a script. Only JSON and CSV can be read back.")
    return from_csv(text, label)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    file = _as_path(path)
    if file.is_file() and file.stat().st_size > LARGEST_BYTES:
        raise MappingError(f"{path} is too large to be a mapping. Is it the checkpoint?")
    return parse(read_text(file), str(path))


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise CheckpointError(f"A mapping's file is named by a path, not a {type(path).__name__}.")
    return Path(path).expanduser()
