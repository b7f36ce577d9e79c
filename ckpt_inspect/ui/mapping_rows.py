"""How entries look in the table, and which of them may share a folded row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence

from ..mapping import STATUSES, Entry, Mapping
from ..naming.families import family_of, folded, split_indices
from ..ops import describe
from ..render.units import plural
from .outline import Row, split_by
from .pane import Data, form_of

_MOST_URGENT_FIRST = ("unmapped", "review", "sure", "confirmed", "keep")
_SOURCES_NAMED = 3


def alike(mapping: Mapping, names: list[str]) -> list[list[str]]:
    """Siblings share a row when they are made the same way, from sources in the same order."""

    def signature(name: str) -> Hashable:
        entry = mapping[name]
        return entry.status, entry.dtype, entry.ops, *map(family_of, entry.sources)

    return [part for group in split_by(signature)(names) for part in _in_order(mapping, group)]


def _in_order(mapping: Mapping, names: list[str]) -> list[list[str]]:
    """Two swapped layers would look right inside `{0..11}`, so they get rows of their own."""
    indices = [[split_indices(source)[1] for source in mapping[name].sources] for name in names]
    rising = sorted(indices)
    if indices in (rising, rising[::-1]):
        return [names]
    strays = min(
        (
            {name for name, a, b in zip(names, indices, order, strict=True) if a != b}
            for order in (rising, rising[::-1])
        ),
        key=len,
    )
    rest = [name for name in names if name not in strays]
    return ([rest] if rest else []) + [[name] for name in names if name in strays]


def describe_row(mapping: Mapping, row: Row) -> Data:
    entries = [mapping[name] for name in row.names]
    if row.module is not None:
        statuses = {entry.status for entry in entries}
        status = next(status for status in _MOST_URGENT_FIRST if status in statuses)
        return {"badge": status, "note": tally(entries), "cells": []}
    first, known = entries[0], mapping.source_tensors
    columns = list(zip(*(entry.sources for entry in entries), strict=True))
    named = " + ".join(folded(column) for column in columns[:_SOURCES_NAMED])
    more = f" + {len(columns) - _SOURCES_NAMED} more" if len(columns) > _SOURCES_NAMED else ""
    source = {"text": "keeps its own value" if first.status == "keep" else "no source"}
    if columns:
        form = form_of(known[name] for column in columns for name in column)
        source = {"name": named + more, "note": form}
    return {
        "badge": first.status,
        "note": form_of(entries),
        "cells": [source, {"text": describe(first.ops)}],
    }


def tally(entries: Sequence[Entry]) -> str:
    counts = Counter(entry.status for entry in entries)
    parts = ", ".join(f"{counts[status]:,} {status}" for status in STATUSES if counts[status])
    return f"{plural(len(entries), 'tensor')}: {parts}"


def in_words(entry: Entry, *, status: bool = True) -> str:
    made = ", ".join(filter(None, [" + ".join(entry.sources), describe(entry.ops)]))
    return f"{made} ({entry.status})" if made and status else made or entry.status
