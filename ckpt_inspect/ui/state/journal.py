"""Autosave: each edit is appended to a file, so that a kernel restart loses none."""

from __future__ import annotations

import hashlib
import json
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...checkpoint import Checkpoint
from ...errors import CheckpointError
from ...exports import json_file
from ...mapping import Entry, Mapping

# Jupyter's own folder for recovery files, which projects already keep out of version control.
DEFAULT_FOLDER = Path(".ipynb_checkpoints")


class Journal:
    """One file for each workbench, one line for each edit; a target's last entry applies.

    Files are keyed by the pair's tensor names and shapes, so moving a checkpoint loses nothing.
    """

    def __init__(self, folder: Path, source: Checkpoint, target: Checkpoint) -> None:
        prefix = f"workbench-{_fingerprint(source, target)}"
        folder = folder.expanduser().absolute()
        self._path = folder / f"{prefix}-{time.time_ns()}-{uuid.uuid4().hex[:6]}.jsonl"
        self._written: set[str] = set()
        self._is_behind = False
        self._earlier_files = sorted(folder.glob(f"{prefix}-*.jsonl"))
        self._earlier = {
            entry.target: replace(entry, dtype=target[entry.target].dtype)
            for path in self._earlier_files
            for entry in _read(path)
            if entry.target in target and not entry.problem(source, suggest=False)
        }

    def record(self, mapping: Mapping, targets: Sequence[str]) -> str:
        """Append these targets' entries. A failed write returns a warning instead of raising."""
        self._written.update(targets)
        is_behind, self._is_behind = self._is_behind, True
        try:
            # Another workbench on the same pair may have taken this file over and removed it.
            names = sorted(self._written) if is_behind or not self._path.exists() else targets
            self._path.parent.mkdir(parents=True, exist_ok=True)
            rows = [json_file.entry_fields(mapping[name], mapping) for name in names]
            with self._path.open("a", encoding="ascii") as handle:
                handle.write(f"\n{json.dumps(rows)}")
        except OSError as error:
            return (
                f"Edits cannot be saved in {self._path.parent}: {error.strerror}. "
                "Export the mapping, or give the workbench another folder with autosave=."
            )
        self._is_behind = False
        if not self.restorable(mapping):
            self.discard_earlier()
        return ""

    def restorable(self, mapping: Mapping) -> list[Entry]:
        """Edits from earlier workbenches that the mapping lacks."""
        return [
            entry
            for name, entry in self._earlier.items()
            if name not in self._written and entry.decision != mapping[name].decision
        ]

    def discard_earlier(self) -> None:
        for path in self._earlier_files:
            with suppress(OSError):
                path.unlink()
        self._earlier_files, self._earlier = [], {}


def _fingerprint(*checkpoints: Checkpoint) -> str:
    described = [sorted((t.name, t.shape) for t in side.values()) for side in checkpoints]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:16]


def _read(path: Path) -> list[Entry]:
    try:
        lines = path.read_bytes().splitlines()
    except OSError:
        return []
    entries: list[Entry] = []
    for line in lines:
        with suppress(ValueError, TypeError, CheckpointError):  # truncated by a crash
            entries += json_file.from_rows([(row, None) for row in json.loads(line)], "")["entries"]
    return entries
