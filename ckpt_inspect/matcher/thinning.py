"""Match only the first members of long series, such as experts, and repeat the result.

A model of 140,000 tensors is then matched as one of about a thousand."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ..checkpoint import Checkpoint
from ..entries import Candidate, Entry
from ..ops import Ops
from . import settings
from .emit.candidates import CandidateFinder

_MEMBER = re.compile(r"(.*[./])([0-9]{1,9})([./].*)")  # around the last bare number
_KEPT = 2


class Thinned:
    """One side without the later members of each series of these lengths."""

    def __init__(self, whole: Checkpoint, series: Mapping[str, int], lengths: set[int]) -> None:
        self._series = {start: count for start, count in series.items() if count in lengths}
        self.checkpoint = whole.with_tensors(
            t for t in whole.values() if self.index(t.name) < _KEPT
        )

    def index(self, name: str) -> int:
        """Which member of a thinned series holds a tensor; -1 for any other tensor."""
        found = _MEMBER.fullmatch(name)
        return int(found[2]) if found and found[1] in self._series else -1

    def length(self, name: str) -> int:
        return self._series[_around(name)[0]]


def thinned(target: Checkpoint, source: Checkpoint) -> tuple[Thinned, Thinned] | None:
    """None unless both sides are large, and have as many series of one length."""
    if min(len(target), len(source)) < settings.THINNED_TENSORS:
        return None
    ours, theirs = _series(target), _series(source)
    counts = Counter(ours.values()), Counter(theirs.values())
    lengths = {length for length, count in counts[0].items() if counts[1][length] == count}
    return (Thinned(target, ours, lengths), Thinned(source, theirs, lengths)) if lengths else None


def _series(side: Checkpoint) -> dict[str, int]:
    """The length of each long series whose members count from 0, are alike and hold no series."""
    forms: dict[str, Counter[object]] = {}
    indices: dict[str, set[str]] = {}
    for name, tensor in side.items():
        if found := _MEMBER.fullmatch(name):
            start, index, end = found.groups()
            if start not in forms:
                forms[start], indices[start] = Counter(), set()
            forms[start][end, tensor.shape, tensor.dtype] += 1
            indices[start].add(index)
    outer = {_around(start)[0] for start in indices if _MEMBER.fullmatch(start)}
    return {
        start: len(found)
        for start, found in indices.items()
        if start not in outer
        if len(found) >= settings.THINNED_MEMBERS and found == set(map(str, range(len(found))))
        if set(forms[start].values()) == {len(found)}
    }


def _around(name: str) -> tuple[str, str]:
    found = _MEMBER.fullmatch(name)
    assert found
    return found[1], found[3]


def _at(name: str, index: int) -> str:
    return str(index).join(_around(name))


def repeated(entries: Mapping[str, Entry], target: Thinned, source: Thinned) -> list[Entry] | None:
    """Entries for the members that were left out. None unless the kept ones are all `sure`, each
    of the member of its own number and in the same way, and leave nothing unused."""
    used = {name for entry in entries.values() for name in entry.sources}
    if any(source.index(name) >= 0 and name not in used for name in source.checkpoint):
        return None
    found = []
    for entry in entries.values():
        index = target.index(entry.target)
        if any(source.index(name) != index for name in entry.sources):
            return None
        if index != 0:
            continue
        length = target.length(entry.target)
        if not all(n in source.checkpoint and source.length(n) == length for n in entry.sources):
            return None
        second = entries[_at(entry.target, 1)]
        wanted = (tuple(_at(name, 1) for name in entry.sources), entry.ops)
        if entry.status != "sure" or second.decision != (wanted, "sure"):
            return None
        own, *taken = map(_around, (entry.target, *entry.sources))
        for number in map(str, range(_KEPT, length)):
            sources = tuple([number.join(around) for around in taken])
            found.append(replace(second, target=number.join(own), sources=sources))
    return found


class RepeatingFinder(CandidateFinder):
    """Offers each member that was left out what the first one is offered."""

    def __init__(self, thin: tuple[Thinned, Thinned], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._ours, self._theirs = thin

    def candidates(self, entry: Entry) -> list[Candidate]:
        found = super().candidates(entry)
        if (index := self._ours.index(entry.target)) >= _KEPT:
            first = super().candidates(self._by_names[_at(entry.target, 0)])
            moved = (replace(way, sources=self._moved(way.sources, 0, index)) for way in first)
            known = {way.recipe for way in found}
            found += [way for way in moved if way.recipe not in known]
        return found

    def ops_for(self, entry: Entry, sources: tuple[str, ...]) -> Ops | None:
        if self._ours.index(entry.target) >= _KEPT:
            entry = replace(entry, target=_at(entry.target, 0))
        return super().ops_for(entry, self._moved(sources, self._theirs.index(sources[0]), 0))

    def _moved(self, names: Iterable[str], old: int, new: int) -> tuple[str, ...]:
        return tuple(_at(n, new) if self._theirs.index(n) == old >= 0 else n for n in names)
