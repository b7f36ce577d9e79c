"""Repeat a confirmed entry's ops and sources in the same layer of the other blocks."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from ...entries import Doubt, Entry
from ...mapping.siblings import repeat, with_ops_of
from ...naming.families import Family, families, family_of
from ...tensor import Tensor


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
            example = example.proposed(f"It follows {example.target}.", by="answer")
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
            if entry := moved.get(sibling.target):
                overrules = sibling.status == "sure"
                entry = entry.doubted(Doubt("conflict", entry.why)) if overrules else entry
                yield _asking_for_values(entry, sibling, example)
        elif sibling.decided_by != "answer" or sibling.doubts:
            for learned in with_ops_of(example, sibling, source):
                if "pairing" in sibling.doubts:  # the ops do not show which layer it is
                    yield replace(sibling, ops=learned.ops)
                elif sibling.decision != learned.decision:
                    yield _asking_for_values(learned, sibling, example)


def _asking_for_values(learned: Entry, sibling: Entry, example: Entry) -> Entry:
    """A layout holds for all blocks alike. A scale or a fill may be meant for one alone."""
    new, old = ([op for op in e.ops if op.changes_values] for e in (learned, sibling))
    text = f"Its values are changed as those of {example.target} are. Confirm if that is meant."
    return learned if new == old else learned.doubted(Doubt("conflict", text))


def _source_kinds(entry: Entry) -> Hashable:
    return tuple(map(family_of, entry.sources))
