"""Entries for counters, masks, optimizer slots and moving averages."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace

from ...entries import Doubt, Entry
from ...naming.families import natural_key, split_leaf
from ...naming.parts import Part
from ...ops import Cast, Op
from ...ops.fitting import squeezed
from ...tensor import Tensor
from ..layer import Side

REASONS = {
    "ema": "a moving average of the weights",
    "optimizer": "optimizer state",
    "counter": "a counter",
    "mask": "a constant that the model rebuilds",
    "adapter": "an adapter, which is not merged into the weights",
    "training": "training state",
}
ASK_FOR_COPY = (
    "The source also holds a moving average of its weights, often the better copy. This entry "
    "answers for all: confirm it, or choose its average, and the others take the same copy."
)


def choose_raw_or_average(
    entries: dict[str, Entry], target: Side, source: Side, settled: Mapping[str, Entry]
) -> None:
    """Apply the user's choice between raw and averaged weights to all entries, or ask for it."""
    averages = source.averages
    if not averages or target.averages:
        return
    chosen = [name for entry in settled.values() for name in entry.sources]
    wants_average = any(source.parts[name].kind == "ema" for name in chosen if name in source.parts)
    if not wants_average and any(name in averages for name in chosen):
        return
    concerned = [
        entry
        for name in target.checkpoint
        if (entry := entries.get(name)) and name not in settled
        if any(source_name in averages for source_name in entry.sources)
    ]
    for entry in concerned if wants_average else ():
        sources = tuple(averages.get(name, name) for name in entry.sources)
        entries[entry.target] = replace(entry, sources=sources)
    if concerned and not wants_average:
        asking = max(concerned, key=lambda e: (e.status == "sure", len(e.sources) == 1))
        entries[asking.target] = asking.doubted(Doubt("average", ASK_FOR_COPY))


def state_entries(target: Side, source: Side, entries: Mapping[str, Entry]) -> Iterator[Entry]:
    """An entry for each remaining target: mapped as its weight is, copied by name, or kept."""
    rest = [tensor for tensor in target.checkpoint.values() if tensor.name not in entries]
    if not rest:
        return
    slots = {part: name for name, part in source.parts.items() if part.owner}
    modules = {split_leaf(entry.target)[0]: entry for entry in entries.values() if entry.sources}
    alike = _alike(rest, source)
    # A step count without the optimizer's slots would spoil its bias correction.
    starts_afresh = _has_slots(target) and not _has_slots(source)
    for tensor in rest:
        part = target.parts[tensor.name]
        found = None
        if part.owner and part.owner in entries:
            found = _after_owner(tensor, part, entries[part.owner], slots)
        elif not (part.kind == "training" and starts_afresh):
            module, leaf = split_leaf(tensor.name)
            neighbour = modules.get(module)
            twin = alike.get(tensor.name) if part.kind != "counter" or not module else None
            if neighbour:
                twin = source.checkpoint.get(split_leaf(neighbour.sources[0])[0] + leaf, twin)
            found = _copied(tensor, part, twin, neighbour)
        why = f"It is {REASONS[part.kind]}, and keeps its own value."
        yield found or Entry(tensor.name, tensor.shape, tensor.dtype).kept("rule", why)


def _has_slots(side: Side) -> bool:
    return any(part.kind == "optimizer" and part.owner for part in side.parts.values())


def _after_owner(tensor: Tensor, part: Part, owner: Entry, slots: dict[Part, str]) -> Entry | None:
    if tensor.shape != owner.shape or not owner.sources:
        return None
    entry = replace(owner, target=tensor.name, dtype=tensor.dtype)
    names = tuple(slots.get(part._replace(owner=name), "") for name in owner.sources)
    if all(names):
        return _as_sure_as(owner, replace(entry, sources=names), f"It follows {part.owner}.")
    why = "The source has no moving average, so it starts from the weights."
    return entry.proposed("", [Doubt("average", why)]) if part.kind == "ema" else None


def _copied(tensor: Tensor, part: Part, twin: Tensor | None, weight: Entry | None) -> Entry | None:
    if twin is None or squeezed(twin.shape) != squeezed(tensor.shape):
        return None
    ops = () if twin.shape == tensor.shape else (Op("reshape", shape=tensor.shape),)
    why = f"It is {REASONS[part.kind]}, and both sides have it."
    entry = Entry(tensor.name, tensor.shape, tensor.dtype, (twin.name,), ops)
    return _as_sure_as(weight, entry, why) if weight else entry.proposed(why)


def _as_sure_as(weight: Entry, entry: Entry, why: str) -> Entry:
    """State is in doubt if its weight is, or if the weight's ops change values."""
    changes_values = any(op.changes_values and not isinstance(op, Cast) for op in weight.ops)
    in_doubt = weight.status == "review" or changes_values
    return entry.proposed(why, [Doubt("source", why)] if in_doubt else [])


def _alike(rest: list[Tensor], source: Side) -> dict[str, Tensor]:
    """Buffers of one last name and shape pair up in order, if both sides have as many."""
    spare = [
        t
        for t in source.checkpoint.values()
        if source.parts[t.name].kind != "weights" and not source.parts[t.name].owner
    ]
    groups: list[dict[Hashable, list[Tensor]]] = [{}, {}]
    for found, tensors in zip(groups, (rest, spare), strict=True):
        for tensor in sorted(tensors, key=lambda tensor: natural_key(tensor.name)):
            leaf = re.sub(r":[0-9]+$", "", split_leaf(tensor.name)[1])
            found.setdefault((leaf, squeezed(tensor.shape)), []).append(tensor)
    result = {t.name: source.checkpoint[t.name] for t in rest if t.name in source.checkpoint}
    for key, ours in groups[0].items():
        theirs = groups[1].get(key, [])
        if len(ours) == len(theirs):
            result = {a.name: b for a, b in zip(ours, theirs, strict=True)} | result
    return result
