"""Which sources the entries take. All edits of a mapping share one, which counts only changes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import compress, filterfalse
from operator import is_not
from typing import Any

from ..tensor import Tensor
from .derived import Derived
from .entry import Entry


class Usage:
    def __init__(self, sources: Mapping[str, Tensor], derived: Mapping[str, Derived]) -> None:
        self._sources, self._derived = sources, derived
        # Replaced whole and never changed, since several threads may ask about several edits.
        self._counted: tuple[Sequence[Entry], dict[str, int]] = (), {}
        self._listed: tuple[Sequence[Entry] | None, list[str]] = None, []

    def __reduce__(self) -> tuple[Any, ...]:
        return Usage, (self._sources, self._derived)

    @cached_property
    def stored(self) -> dict[str, Tensor]:
        return {name: t for name, t in self._sources.items() if name not in self._derived}

    @cached_property
    def sorted_names(self) -> list[str]:
        return sorted(self.stored)

    def used(self, entries: Sequence[Entry]) -> Collection[str]:
        """The sources of these entries, and all that those are derived from."""
        before, takers = self._counted
        if before is not entries:
            takers = dict(takers)
            replaced = list(map(is_not, before, entries)) if before else [True] * len(entries)
            self._count(takers, compress(entries, replaced), 1)
            self._count(takers, compress(before, replaced), -1)
            self._counted = entries, takers
        return takers

    def unused(self, entries: Sequence[Entry]) -> list[str]:
        before, names = self._listed
        if before is not entries:
            names = list(filterfalse(self.used(entries).__contains__, self.stored))
            self._listed = entries, names
        return names

    def _count(self, takers: dict[str, int], entries: Iterable[Entry], step: int) -> None:
        """A derived tensor takes its own sources for as long as anything takes it."""
        names = [name for entry in entries for name in entry.sources]
        for name in names:
            was = takers.pop(name, 0)
            if now := was + step:
                takers[name] = now
            if not (was and now) and name in self._derived:
                names += self._derived[name].sources
