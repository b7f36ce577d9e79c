"""One entry asks whether to take the weights or their moving average. The others follow it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..entries import Contents, Doubt, Entry
from ..naming.parts import classify

_COMPUTED = Doubt("average", "It is computed from the weights, not their average. Propose again.")


def following_average(mapping: Contents, answer: Entry) -> Iterator[Entry]:
    """The other entries with their averages, if `answer` is the asking entry with its own."""
    asking = mapping[answer.target]
    if "average" not in asking.doubts or answer.sources == asking.sources:
        return
    parts = classify(mapping.source_tensors)
    averages = {part.owner: name for name, part in parts.items() if part.kind == "ema"}
    if not all(parts[name].kind == "ema" for name in answer.sources if name in parts):
        return
    for entry in mapping.entries:
        if entry.is_settled or entry.target == answer.target:
            continue
        entry = replace(entry, sources=tuple(averages.get(name, name) for name in entry.sources))
        is_stale = not averages.keys().isdisjoint(mapping.stored_sources(entry.sources))
        yield entry.doubted(_COMPUTED) if is_stale else entry
