"""Write a mapping in the form that a suffix names, and read one back by its content."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from ..atomic import write_text
from ..errors import CheckpointError, MappingError
from ..mapping import Mapping
from ..text import read_text
from .report import report_html
from .script import script_text
from .table import from_csv, to_csv

_WRITERS: dict[str, Callable[[Mapping], str]] = {
    ".json": Mapping.dumps,
    ".csv": to_csv,
    ".html": report_html,
    ".py": script_text,
}
SUFFIXES = tuple(_WRITERS)
_OTHER_FORMATS = (
    *(".ckpt", ".pth", ".pt", ".bin", ".safetensors", ".pdparams", ".npz", ".npy", ".h5"),
    *(".xlsx", ".tsv", ".yaml", ".yml", ".md", ".pdf", ".ipynb"),
)
LARGEST_BYTES = 500_000_000  # twice a mapping of a million tensors


def dumps(mapping: Mapping, suffix: str) -> str:
    if suffix.lower() not in _WRITERS:
        raise CheckpointError(f"A mapping is saved as {', '.join(SUFFIXES)}, not as {suffix!r}.")
    return _WRITERS[suffix.lower()](mapping)


def export(mapping: Mapping, path: str | os.PathLike[str]) -> Path:
    """Write whole or not at all. A suffix that names no format gets JSON."""
    path = Path(path).expanduser()
    suffix = path.suffix if path.suffix.lower() in (*SUFFIXES, *_OTHER_FORMATS) else ".json"
    return write_text(path, dumps(mapping, suffix))


def loads(text: str, label: str = "The mapping") -> Mapping:
    start = text.lstrip()
    if not start or start.startswith("{"):
        return Mapping.loads(text, label)
    if start.startswith(("<", '"""')):
        raise MappingError(f"{label} is a report or a script. Only JSON and CSV can be read back.")
    return from_csv(text, label)


def load(path: str | os.PathLike[str]) -> Mapping:
    file = Path(path).expanduser()
    if file.is_file() and file.stat().st_size > LARGEST_BYTES:
        raise MappingError(f"{path} is too large to be a mapping. Is it the checkpoint?")
    return loads(read_text(file), str(path))
