"""Autosave: each change is appended to a file, so that a kernel restart loses none."""

from __future__ import annotations

import hashlib
import json
import time
import uuid
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from ...checkpoint import Checkpoint
from ...mapping import Mapping
from . import journal_file
from .journal_file import Saved

# Jupyter's own folder for recovery files, which projects already keep out of version control.
DEFAULT_FOLDER = Path(".ipynb_checkpoints")


class Journal:
    """One file for each workbench, with what differs from the mapping that it began with.

    Files are keyed by the pair's tensor names and shapes, so moving a checkpoint loses nothing.
    """

    def __init__(self, folder: Path, source: Checkpoint, target: Checkpoint) -> None:
        prefix = f"workbench-{_fingerprint(source, target)}"
        self._target = target
        self._folder = folder.expanduser().absolute()
        self._path = self._folder / f"{prefix}-{time.time_ns()}-{uuid.uuid4().hex[:6]}.jsonl"
        self._own: dict[str, bool] = {}  # each changed target, and whether the user changed it
        self._state: tuple[Collection[str], bool] = frozenset(), False
        self._is_behind = self._are_earlier_removed = False
        self._earlier_files: dict[Path, bytes] = {}
        for path in sorted(self._folder.glob(f"{prefix}-*.jsonl")):
            with suppress(OSError):
                self._earlier_files[path] = path.read_bytes()
        read = (journal_file.read(text, source, target) for text in self._earlier_files.values())
        self._earlier = [saved for saved in read if saved.edited or saved.dropped]

    def record(
        self,
        mapping: Mapping,
        first: Mapping,
        touched: Iterable[str],
        *,
        edited: Collection[str],
        dropped: Collection[str],
        pending: bool,
        offers_earlier: bool,
    ) -> str:
        """Append the `touched` targets. A failed write returns a warning instead of raising."""
        names, reverted = [], []
        for name in touched:
            if not mapping.is_like(first, name):
                self._own[name] = name in edited
                names.append(name)
            elif self._own.pop(name, None) is not None:
                reverted.append(name)
        is_behind, self._is_behind = self._is_behind, True
        try:
            # Another workbench on the same pair may have taken this file over and removed it.
            exists = self._path.exists()
            if is_behind or not exists:
                names, reverted = list(self._own), [n for n in first if is_behind and exists]
            is_news = (dropped, pending) != self._state or is_behind or not exists
            if names or reverted or (is_news and (exists or dropped)):
                followed = [name for name in names if not self._own[name]]
                line = journal_file.line(
                    mapping, self._target, names, followed, reverted, dropped, pending
                )
                self._folder.mkdir(parents=True, exist_ok=True)
                with self._path.open("a", encoding="ascii") as handle:
                    handle.write(f"\n{line}")
        except OSError as error:
            return (
                f"Edits cannot be saved in {self._folder}: {error.strerror}. "
                "Export the mapping, or give the workbench another folder with autosave=."
            )
        self._is_behind, self._state = False, (dropped, pending)
        is_needed = any(
            not all(map(self._own.get, saved.edited)) or saved.dropped.difference(dropped)
            for saved in self._earlier
        )
        self._keep_earlier(offers_earlier and is_needed)
        return ""

    def restorable(self, mapping: Mapping) -> list[str]:
        """The targets that were edited earlier, and the sources that were dropped, if not here."""
        edits = {name: saved.mapping for saved in self._earlier for name in saved.edited}
        targets = [
            name
            for name, saved in edits.items()
            if not self._own.get(name) and not mapping.is_like(saved, name)
        ]
        dropped = {name for saved in self._earlier for name in saved.dropped}
        return [*targets, *(sorted(dropped - mapping.dropped) if dropped else ())]

    def restored(self, mapping: Mapping) -> Saved:
        """The mapping with the earlier changes. An edit wins over what followed another."""
        edited = frozenset(name for saved in self._earlier for name in saved.edited)
        for saved in self._earlier:
            names = (n for n in saved.mapping if n in saved.edited or n not in edited)
            mapping = mapping.with_entries_of(
                saved.mapping, (name for name in names if not self._own.get(name))
            )
        dropped = frozenset(name for saved in self._earlier for name in saved.dropped)
        is_mixed = bool(self._own) or len(self._earlier) > 1
        pending = is_mixed or any(saved.pending for saved in self._earlier)
        return Saved(mapping.with_dropped(dropped), edited, dropped, pending)

    def _keep_earlier(self, is_needed: bool) -> None:
        """Remove the earlier files, or put them back. One that has grown since is in use."""
        if is_needed != self._are_earlier_removed:
            return
        self._are_earlier_removed = not is_needed
        for path, text in self._earlier_files.items():
            with suppress(OSError):
                if is_needed and not path.exists():
                    path.write_bytes(text)
                elif not is_needed and path.stat().st_size == len(text):
                    path.unlink()


def _fingerprint(*checkpoints: Checkpoint) -> str:
    described = [sorted((t.name, t.shape) for t in side.values()) for side in checkpoints]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:16]
