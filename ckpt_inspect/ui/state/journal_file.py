"""The autosave file: one line of JSON for each change. A target's last line applies.

In version 1 a line is a list of entries. In version 2 it is an object:

    reverted   targets that are again as the workbench found them; applied first
    entries    as in a mapping file, with the `derived` tensors that they need
    followed   those of the entries that the matcher changed, and not the user
    retyped    those whose dtype is not the target's; the others follow the target's
    dropped    every source that is unused on purpose
    pending    whether the rest had yet to be proposed again
"""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from ...checkpoint import Checkpoint
from ...entries.derived import with_described
from ...errors import CheckpointError
from ...exports import json_file
from ...mapping import Derived, Entry, Mapping

VERSION = 2


class Saved(NamedTuple):
    """`edited` are the targets that the user changed. The mapping's others followed those."""

    mapping: Mapping
    edited: frozenset[str]
    dropped: frozenset[str]
    pending: bool


def line(
    mapping: Mapping,
    target: Checkpoint,
    names: Sequence[str],
    followed: Sequence[str],
    reverted: Sequence[str],
    dropped: Collection[str],
    pending: bool,
) -> str:
    needed = mapping.derivation(source for name in names for source in mapping[name].sources)
    fields = {
        "version": VERSION,
        "reverted": reverted,
        "derived": [json_file.derived_fields(one, mapping) for one in needed],
        "entries": [json_file.entry_fields(mapping[name], mapping) for name in names],
        "followed": followed,
        "retyped": [name for name in names if mapping[name].dtype != target[name].dtype],
        "dropped": sorted(dropped),
        "pending": pending,
    }
    return json.dumps({key: value for key, value in fields.items() if value})


def read(text: bytes, source: Checkpoint, target: Checkpoint) -> Saved:
    """What a file holds in the end, as far as it fits this pair."""
    entries: dict[str, Entry] = {}
    derived: dict[str, Derived] = {}
    edited, dropped, pending = set[str](), frozenset[str](), False
    for written in text.splitlines():
        with suppress(ValueError, TypeError, KeyError, CheckpointError):  # truncated by a crash
            fields = _fields(json.loads(written))
            rows, steps = ([(r, None) for r in fields.get(k, ())] for k in ("entries", "derived"))
            found = json_file.from_rows(rows, "", steps)
            for name in fields.get("reverted", ()):
                entries.pop(name, None)
            retyped, followed = (set(fields.get(key, ())) for key in ("retyped", "followed"))
            for entry in found["entries"]:
                name = entry.target
                dtype = entry.dtype if name in retyped else target[name].dtype
                entries[name] = replace(entry, dtype=dtype)
                (edited.discard if name in followed else edited.add)(name)
            derived |= {one.name: one for one in found["derived"]}
            dropped, pending = frozenset(fields.get("dropped", ())), bool(fields.get("pending"))
    mapping = Mapping(entries.values(), derived=derived.values())
    taken = mapping.stored_sources(name for entry in entries.values() for name in entry.sources)
    tensors = with_described({n: source[n] for n in taken if n in source}, mapping.derived.values())
    fitting = (entry for entry in entries.values() if not entry.problem(tensors, suggest=False))
    mapping = Mapping(fitting, derived=derived.values())
    return Saved(mapping, frozenset(edited.intersection(mapping)), dropped, pending)


def _fields(saved: Any) -> dict[str, Any]:
    fields = {"entries": saved} if isinstance(saved, list) else dict(saved)
    if "version" in fields:
        return fields
    # Version 1 does not say whose dtype was edited. Only an import can edit one, and only an
    # import or an undo saves an entry that is not settled.
    imported = [row["target"] for row in fields["entries"] if row["status"] in ("sure", "review")]
    return fields | {"retyped": imported, "pending": True}
