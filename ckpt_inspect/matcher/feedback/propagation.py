"""Repeat a confirmed entry's ops and sources in the same layer of the other blocks."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from ...checkpoint import Tensor
from ...mapping import Entry, Status
from ...mapping.siblings import repeat, with_ops_of
from ...naming.families import Family, families, family_of
from ..emit.entries import ANSWERED, GUESSED


def propagate(
    entries: dict[str, Entry], settled: Mapping[str, Entry], source: Mapping[str, Tensor]
) -> None:
    examples: dict[Family, dict[Hashable, list[Entry]]] = {}
    for entry in settled.values():
        if entry.status == "confirmed":
            by_kind = examples.setdefault(family_of(entry.target), {})
            by_kind.setdefault(_source_kinds(entry), []).append(entry)
    if not examples:
        return
    target_families, source_families = families(entries), families(source)
    for family, by_kind in examples.items():
        siblings = [entries[name] for name in target_families[family]]
        unsettled = [sibling for sibling in siblings if sibling.target not in settled]
        for example, *others in by_kind.values() if unsettled else ():
            if any(other.shape == example.shape and other.ops != example.ops for other in others):
                continue  # the confirmed entries disagree, so there is no rule
            example = replace(example, status="sure", why=f"It follows {example.target}.")
            repeated = (
                repeat(example, siblings, source, source_families) if len(by_kind) == 1 else ()
            )
            moved = {entry.target: entry for entry in repeated}
            entries |= {e.target: e for e in _learned(example, unsettled, moved, source)}


def _learned(
    example: Entry,
    siblings: Sequence[Entry],
    moved: Mapping[str, Entry],
    source: Mapping[str, Tensor],
) -> Iterator[Entry]:
    for sibling in siblings:
        if not sibling.is_filled or _source_kinds(sibling) != _source_kinds(example):
            if sibling.target in moved:  # overruling a sure entry deserves a look
                status: Status = "review" if sibling.status == "sure" else "sure"
                yield replace(moved[sibling.target], status=status)
        elif not sibling.why.startswith(ANSWERED):
            for learned in with_ops_of(example, sibling, source):
                if sibling.why.startswith(GUESSED):  # which layer it is stays in doubt
                    yield replace(sibling, ops=learned.ops)
                elif (sibling.status, sibling.ops) != ("sure", learned.ops):
                    yield learned


def _source_kinds(entry: Entry) -> Hashable:
    return tuple(map(family_of, entry.sources))
