"""Tensors that are not weights: counters, masks, optimizer slots and moving averages."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace

from ..checkpoint import Tensor
from ..mapping import Entry, Status
from ..naming.families import natural_key
from ..ops import KINDS, Op
from ..ops.fitting import squeezed
from .layer import Side

REASONS = {
    "ema": "a moving average of the weights",
    "optimizer": "optimizer state",
    "counter": "a counter",
    "mask": "a constant that the model rebuilds",
    "adapter": "an adapter, which is not merged into the weights",
    "training": "training state",
}


_ASK_FOR_COPY = (
    "The source also holds a moving average of it, often the better weights. "
    "Settle one entry, and the others follow."
)


def follow(target: Side, source: Side, entries: Mapping[str, Entry]) -> Iterator[Entry]:
    """An entry for each target tensor that has none: it follows a weight, or it is kept."""
    rest = [tensor for tensor in target.checkpoint.values() if tensor.name not in entries]
    if not rest:
        return
    slots = {(p.kind, p.owner, p.slot): name for name, p in source.parts.items() if p.owner}
    modules = {_split(e.target)[0]: e for e in entries.values() if e.sources}
    alike = _alike(rest, source)
    # A step count without the optimizer's slots would spoil its bias correction.
    has_slots = [
        any(p.kind == "optimizer" and p.owner for p in s.parts.values()) for s in (target, source)
    ]
    starts_afresh = has_slots[0] and not has_slots[1]
    for tensor in rest:
        part = target.parts[tensor.name]
        kept = Entry(tensor.name, tensor.shape, tensor.dtype, status="keep")
        kept = replace(kept, why=f"It is {REASONS[part.kind]}, and keeps its own value.")
        module, leaf = _split(tensor.name)
        neighbour = modules.get(module)
        beside = (
            source.checkpoint.get(_split(neighbour.sources[0])[0] + leaf) if neighbour else None
        )
        if part.kind == "training" and starts_afresh:
            yield kept
            continue
        if part.kind == "counter" and not beside and module:
            yield kept
            continue
        if part.owner and part.owner in entries:
            owner = entries[part.owner]
            names = [slots.get((part.kind, name, part.slot)) for name in owner.sources]
            why = f"It follows {part.owner}."
            if names and None not in names:
                yield replace(
                    owner,
                    target=tensor.name,
                    dtype=tensor.dtype,
                    sources=tuple(filter(None, names)),
                    status=_inherited(owner),
                    why=why,
                )
            elif part.kind == "ema" and owner.is_filled:
                why = "The source has no moving average, so it starts from the weights."
                yield replace(
                    owner, target=tensor.name, dtype=tensor.dtype, status="review", why=why
                )
            else:
                yield kept
        elif (twin := beside or alike.get(tensor.name)) and squeezed(twin.shape) == squeezed(
            tensor.shape
        ):
            ops = () if twin.shape == tensor.shape else (Op("reshape", shape=tensor.shape),)
            yield replace(
                kept,
                sources=(twin.name,),
                ops=ops,
                status=_inherited(neighbour),
                why=f"It is {REASONS[part.kind]}, and both sides have it.",
            )
        else:
            yield kept


def _inherited(owner: Entry | None) -> Status:
    if owner is None:
        return "sure"
    changes_values = any(KINDS[op.name].changes_values and op.name != "cast" for op in owner.ops)
    return "review" if owner.status == "review" or changes_values else "sure"


def _split(name: str) -> tuple[str, str]:
    cut = max(name.rfind("."), name.rfind("/")) + 1
    return name[:cut], name[cut:]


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
            leaf = re.sub(r":[0-9]+$", "", _split(tensor.name)[1])
            found.setdefault((leaf, squeezed(tensor.shape)), []).append(tensor)
    result = {t.name: source.checkpoint[t.name] for t in rest if t.name in source.checkpoint}
    for key, ours in groups[0].items():
        theirs = groups[1].get(key, [])
        if len(ours) == len(theirs):
            result = {a.name: b for a, b in zip(ours, theirs, strict=True)} | result
    return result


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
            ask = _ASK_FOR_COPY
            entries[name] = replace(
                entry,
                status="review",
                why=f"{entry.why} {ask}" if entry.status == "review" else ask,
            )
