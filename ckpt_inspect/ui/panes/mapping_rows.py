"""How entries look in the table, and which of them may share a folded row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from itertools import chain, takewhile

from ...mapping import STATUSES, Entry, Mapping
from ...naming.families import folded, split_indices
from ...ops import describe
from ...render.mapping_view import derivation_form
from ..frontend.board import Data
from ..state.outline import Row, name_parts, split_by
from .pane import form_of

_MOST_URGENT_FIRST = ("unmapped", "review", "sure", "confirmed", "keep")
_SOURCES_NAMED = 4
Indices = tuple[tuple[int, ...], ...]  # of each source of an entry


class Grouping:
    """Siblings share a row when they are made the same way, from sources in the same order."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._forms: dict[str, int] = {}
        self._indices: dict[str, Indices] = {}

    def note(self, mapping: Mapping, targets: Iterable[str]) -> None:
        """Take in these targets' entries, so that an edit need not look at its siblings again."""
        for name in targets:
            entry = mapping[name]
            sources = [split_indices(source) for source in entry.sources]
            made = entry.ops, derivation_form(mapping, entry), *(family for family, _ in sources)
            form = entry.status, entry.doubts, entry.dtype, made
            self._forms[name] = self._numbers.setdefault(form, len(self._numbers))
            self._indices[name] = tuple(indices for _, indices in sources)

    def split(self, names: list[str]) -> list[list[str]]:
        groups = split_by(self._forms.__getitem__)(names)
        for split in (_evenly_shared, _in_order):
            groups = [p for g in groups for p in split(g, list(map(self._indices.__getitem__, g)))]
        return groups


def _evenly_shared(names: list[str], indices: list[Indices]) -> list[list[str]]:
    """Split off entries that share a source while others do not, since a label names it once."""
    if len(set(indices)) == len(names):
        return [names]
    takers = Counter(indices)
    usual = Counter(takers.values()).most_common(1)[0][0]
    keys = {
        name: own if takers[own] != usual else None
        for name, own in zip(names, indices, strict=True)
    }
    return split_by(keys.__getitem__)(names)


def _in_order(names: list[str], indices: list[Indices]) -> list[list[str]]:
    """Split off entries whose source indices are out of order, which `{0..11}` would hide."""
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
    if row.module is not None:
        counts: Counter[str] = Counter()
        for group in row.groups:
            counts[mapping[group.names[0]].status] += len(group.names)
        status = next(status for status in _MOST_URGENT_FIRST if counts[status])
        return {"badge": status, "note": tally(counts), "cells": []}
    entries = mapping.entries_of(row.names)
    first, known = entries[0], mapping.source_tensors
    columns = [[entry.sources[at] for entry in entries] for at in range(len(first.sources))]
    source = {"text": "keeps its own value" if first.status == "keep" else "no source"}
    if columns:
        form = form_of(map(known.__getitem__, chain.from_iterable(columns)))
        if 1 < len(columns) <= _SOURCES_NAMED and len({entry.shape for entry in entries}) == 1:
            shapes = " + ".join(str(list(known[name].shape)) for name in first.sources)
            form = f"{shapes} {', '.join(dict.fromkeys(known[n].dtype for n in first.sources))}"
        source = {
            "name": joined([folded(column, in_order=True) for column in columns]),
            "note": form,
        }
    steps = dict.fromkeys(op for one in mapping.derivation(first.sources)[::-1] for op in one.ops)
    return {
        "badge": first.status,
        "note": form_of(entries),
        "cells": [source, {"text": describe((*steps, *first.ops))}],
    }


def searchable(mapping: Mapping, entry: Entry) -> str:
    """The target's name, and that of every tensor that goes into it."""
    inner = (name for one in mapping.derivation(entry.sources) for name in one.sources)
    return " ".join((entry.target, *entry.sources, *inner))


def joined(names: Sequence[str]) -> str:
    """The sources of a fusion, with what they share written once: `attn.{q + k + v}.weight`."""
    if len(set(names)) == 1:
        return " + ".join(names[:_SOURCES_NAMED])
    parts = [name_parts(name) for name in names]
    start = _shared(parts)
    end = _shared([each[start:][::-1] for each in parts])
    own = ["".join(each[start : len(each) - end]) for each in parts]
    last = own[0][-1:] if end else ""  # the separator before what follows
    own = [text.removesuffix(last) for text in own]
    shown = own if len(own) <= _SOURCES_NAMED else [own[0], "…", own[-1]]
    before, after = parts[0][:start], parts[0][len(parts[0]) - end :]
    return "".join([*before, "{", " + ".join(shown), "}", last, *after])


def _shared(parts: list[list[str]]) -> int:
    """How many leading parts all have in common, leaving each at least one."""
    columns = zip(*(each[:-1] for each in parts), strict=False)
    return len(list(takewhile(lambda column: len(set(column)) == 1, columns)))


def tally(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[status]:,} {status}" for status in STATUSES if counts[status])


def in_words(entry: Entry, *, status: bool = True) -> str:
    made = ", ".join(filter(None, [" + ".join(entry.sources), describe(entry.ops)]))
    return f"{made} ({entry.status})" if made and status else made or entry.status
