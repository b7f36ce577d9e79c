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
from ...entries.derived import with_described
from ...errors import CheckpointError
from ...exports import json_file
from ...mapping import Entry, Mapping

# Jupyter's own folder for recovery files, which projects already keep out of version control.
DEFAULT_FOLDER = Path(".ipynb_checkpoints")


class Journal:
    """One file for each workbench, one line for each edit; a target's last entry applies.

    A line is a list of entries, or an object that also holds the derived tensors that they need.
    Files are keyed by the pair's tensor names and shapes, so moving a checkpoint loses nothing.
    """

    def __init__(self, folder: Path, source: Checkpoint, target: Checkpoint) -> None:
        prefix = f"workbench-{_fingerprint(source, target)}"
        folder = folder.expanduser().absolute()
        self._path = folder / f"{prefix}-{time.time_ns()}-{uuid.uuid4().hex[:6]}.jsonl"
        self._written: set[str] = set()
        self._is_behind = False
        self._earlier_files = sorted(folder.glob(f"{prefix}-*.jsonl"))
        self._earlier: dict[str, tuple[Entry, Mapping]] = {}  # each with the edit that made it
        for edit in (edit for path in self._earlier_files for edit in _read(path)):
            stored = {n: source[n] for n in _stored_sources(edit) if n in source}
            tensors = with_described(stored, edit.all_derived.values())
            fitting = [
                replace(entry, dtype=target[name].dtype)
                for name, entry in edit.items()
                if name in target and not entry.problem(tensors, suggest=False)
            ]
            edit = edit.with_entries(fitting)
            self._earlier |= {entry.target: (entry, edit) for entry in fitting}

    def record(self, mapping: Mapping, targets: Sequence[str]) -> str:
        """Append these targets' entries. A failed write returns a warning instead of raising."""
        self._written.update(targets)
        is_behind, self._is_behind = self._is_behind, True
        try:
            # Another workbench on the same pair may have taken this file over and removed it.
            names = sorted(self._written) if is_behind or not self._path.exists() else targets
            self._path.parent.mkdir(parents=True, exist_ok=True)
            rows = [json_file.entry_fields(mapping[name], mapping) for name in names]
            needed = mapping.derivation(source for n in names for source in mapping[n].sources)
            derived = [json_file.derived_fields(one, mapping) for one in needed]
            line = {"derived": derived, "entries": rows} if derived else rows
            with self._path.open("a", encoding="ascii") as handle:
                handle.write(f"\n{json.dumps(line)}")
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
            for name, (entry, edit) in self._earlier.items()
            if name not in self._written
            if entry.decision != mapping[name].decision
            or edit.derivation(entry.sources) != mapping.derivation(entry.sources)
        ]

    def restored(self, mapping: Mapping) -> Mapping:
        by_edit: dict[int, list[str]] = {}
        for entry in self.restorable(mapping):
            by_edit.setdefault(id(self._earlier[entry.target][1]), []).append(entry.target)
        for targets in by_edit.values():
            mapping = mapping.with_entries_of(self._earlier[targets[0]][1], targets)
        return mapping

    def discard_earlier(self) -> None:
        for path in self._earlier_files:
            with suppress(OSError):
                path.unlink()
        self._earlier_files, self._earlier = [], {}


def _fingerprint(*checkpoints: Checkpoint) -> str:
    described = [sorted((t.name, t.shape) for t in side.values()) for side in checkpoints]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:16]


def _stored_sources(edit: Mapping) -> list[str]:
    return edit.stored_sources(name for entry in edit.entries for name in entry.sources)


def _read(path: Path) -> list[Mapping]:
    """Each edit as a mapping of the targets that it changed."""
    try:
        lines = path.read_bytes().splitlines()
    except OSError:
        return []
    edits: list[Mapping] = []
    for line in lines:
        with suppress(ValueError, TypeError, KeyError, CheckpointError):  # truncated by a crash
            saved = json.loads(line)
            parts = saved if isinstance(saved, dict) else {"entries": saved, "derived": []}
            rows, derived = ([(row, None) for row in parts[key]] for key in ("entries", "derived"))
            edits.append(Mapping(**json_file.from_rows(rows, "", derived)))
    return edits
