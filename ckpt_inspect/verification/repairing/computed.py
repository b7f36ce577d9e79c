"""The strategy for weights that the source holds as factors, codes or folds."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ...entries.derived import beside, renamed
from ...mapping import Entry, Mapping
from ...ops import describe
from .alternatives import Alternative, Draft, Suspect, filled


def left_out_parts(draft: Draft, layer: Suspect) -> Iterator[Alternative]:
    """For a layer whose source has a tensor that nothing uses, such as a scale or a mask."""
    return as_computed(draft, layer) if draft.unused_near(layer) else iter(())


def as_computed(draft: Draft, layer: Suspect) -> Iterator[Alternative]:
    """Compute the layer's tensors as the matcher would, and what else it computes from them."""
    if (proposal := draft.proposal) is None:
        return
    ours = draft.mapping
    own = {entry.target for entry in layer.entries}
    spare = set(draft.unused_near(layer))
    edits = [
        new
        for new in proposal.entries
        if new.is_filled and new.target in ours and new.recipe != ours[new.target].recipe
        if proposal.derivation(new.sources) or ours.derivation(ours[new.target].sources)
        if new.target in own or not spare.isdisjoint(proposal.stored_sources(new.sources))
    ]
    for group in ([new for new in edits if new.target in own], edits):
        if group:
            largest = max(group, key=lambda entry: entry.size)
            entries = tuple(filled(ours[new.target], *new.recipe) for new in group)
            yield Alternative(_cause(ours, ours[largest.target], largest), entries)


def _cause(mapping: Mapping, old: Entry, new: Entry) -> str:
    had, needed = (mapping.stored_sources(entry.sources) for entry in (old, new))
    right = " and ".join(new.sources) or describe(new.ops)
    if not old.is_filled:
        return f"{old.target} is unloaded: it has no source, and must take {right}."
    if set(had) != set(needed):
        lacking = [name for name in needed if name not in had]
        what = f"leaves out {' and '.join(lacking)}" if lacking else "takes too much"
        what = "has the wrong source" if set(had).isdisjoint(needed) else what
        return f"{old.target} {what}: it must take {right}."
    was, must = (_steps(mapping, entry) for entry in (old, new))
    for one, other in zip(was, must, strict=False):
        if one != other:
            return f"{old.target} is computed wrongly: it has '{one}' where it needs '{other}'."
    return f"{old.target} is computed wrongly: it must take {right}."


def _steps(mapping: Mapping, entry: Entry) -> list[str]:
    chains = [*(one.ops for one in mapping.derivation(entry.sources)[::-1]), entry.ops]
    return [op.describe() for ops in chains for op in ops]


def rivalling(proposal: Mapping, mapping: Mapping) -> Mapping:
    """The proposal, with another name for each derived tensor that the mapping defines otherwise.

    Both definitions can then stand in one mapping, and a repair is only a change of entries.
    """
    added = beside(mapping.all_derived, proposal.derived.values())
    entries = (replace(entry, sources=renamed(entry.sources, added)) for entry in proposal.entries)
    return proposal.with_derived(added.values()).with_entries(entries)
