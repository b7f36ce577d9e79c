"""Choose between a source's weights and their moving average."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ..mapping import Entry
from .layer import Side

_ASK_FOR_COPY = (
    "The source also holds a moving average of it, often the better weights. "
    "Settle one entry, and the others follow."
)


def choose_copy(
    entries: dict[str, Entry], target: Side, source: Side, settled: Mapping[str, Entry]
) -> None:
    """A source that holds the weights and their average needs a person to say which is meant."""
    averages = source.averages
    if not averages or target.averages:
        return
    chosen = [name for entry in settled.values() for name in entry.sources]
    wants_average = any(source.parts[name].kind == "ema" for name in chosen if name in source.parts)
    if not wants_average and any(name in averages for name in chosen):
        return
    for name, entry in entries.items():
        if name in settled or not any(s in averages for s in entry.sources):
            continue
        if wants_average:
            entries[name] = replace(entry, sources=tuple(averages.get(s, s) for s in entry.sources))
        else:
            earlier = f"{entry.why} " if entry.status == "review" else ""
            entries[name] = replace(entry, status="review", why=earlier + _ASK_FOR_COPY)
