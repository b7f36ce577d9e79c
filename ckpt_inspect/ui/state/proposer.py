"""Propose the unsettled entries again, and keep of each proposal only what it changed."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from ...checkpoint import Checkpoint
from ...errors import MappingError
from ...mapping import OPEN_STATUSES, Advisor, Candidate, Derived, Entry, Mapping
from ...mapping.mapping import NO_ADVICE
from ...mapping.questions import Choice
from ...matcher import propose
from ...ops import Ops


class Proposer:
    """Also the advisor of every mapping in the history: a proposal's own is far larger than they.

    `basis` stands for the mapping that the latest proposal was made from.
    """

    def __init__(self, source: Checkpoint, target: Checkpoint, hints: dict[str, Any]) -> None:
        self._source, self._target, self._hints = source, target, hints
        self.latest: Advisor | None = None
        self.basis: object = None
        self._derived: list[Derived] = []
        self._own: tuple[Mapping, list[str]] | None = None

    def candidates(self, entry: Entry) -> list[Candidate]:
        return self._need_latest().candidates(entry)

    def choice(self, entry: Entry) -> Choice | None:
        return self._need_latest().choice(entry)

    def ops_for(self, entry: Entry, sources: tuple[str, ...]) -> Ops | None:
        return self.latest.ops_for(entry, sources) if self.latest else None

    def _need_latest(self) -> Advisor:
        if self.latest is None:
            raise MappingError(NO_ADVICE)
        return self.latest

    def propose(self, start: Mapping | None, basis: object) -> Mapping:
        proposed = propose(self._source, self._target, start=start, **self._hints)
        self._derived = list(proposed.all_derived.values())
        self.latest, self.basis = proposed.advisor, basis
        return proposed.with_advisor(self)

    def with_spare_derived(self, mapping: Mapping) -> Mapping:
        """With the derived tensors that candidates name: a file saves none of those."""
        known = mapping.all_derived
        spare = [one for one in self._derived if one.name not in known]
        return mapping.with_derived(spare) if spare else mapping

    def own_entries(self, given: Mapping, basis: object) -> list[str]:
        """Where a mapping that the user gave differs from the matcher's proposal."""
        if self._own is None or self._own[0] is not given:
            self._own = given, given.changes(self.propose(given, basis))
        return self._own[1]

    def updated(
        self, mapping: Mapping, pinned: Collection[str], has_new_recipes: bool, basis: object
    ) -> Mapping:
        """The entries that did not change are shared with `mapping`."""
        proposed = self.propose(mapping, basis)
        retyped = (e for e in proposed.entries if e.dtype != mapping[e.target].dtype)
        proposed = proposed.with_entries(replace(e, dtype=mapping[e.target].dtype) for e in retyped)
        taken = {name for entry in mapping.entries if entry.is_settled for name in entry.sources}
        names = [
            name
            for name in proposed.differing(mapping)
            if name not in pinned or mapping[name].status == "unmapped"
            if _may_change(mapping[name], proposed[name], taken, has_new_recipes)
        ]
        updated = mapping.with_entries_of(proposed, names) if names else mapping
        known, dropped = mapping.reasons, mapping.dropped
        reasons = {
            name: why
            for name, why in proposed.reasons.items()
            if known.get(name) != why and name not in dropped
        }
        return self.with_spare_derived(updated.with_reasons(reasons) if reasons else updated)


def _may_change(old: Entry, new: Entry, taken: set[str], has_new_recipes: bool) -> bool:
    """The matcher sees less of the pair once layers are settled, which is no reason to change."""
    if old.is_settled:
        return False
    if new.status == "unmapped" != old.status:
        return not taken.isdisjoint(old.sources)
    return has_new_recipes or old.status in OPEN_STATUSES or old.recipe == new.recipe
