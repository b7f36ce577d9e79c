"""No entry is `sure` while it takes only a part of its source layer.

This needs no knowledge of an encoding, so it also holds for those that `encodings` lacks.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice

from ...checkpoint import Checkpoint
from ...dtypes import holds_codes, is_float
from ...entries import Derived, Doubt, Entry
from ...entries.derived import reached
from ...naming.families import split_leaf
from ...naming.parts import Part
from ...tensor import Tensor
from .. import vocabulary
from ..layer import Side
from ..peeking import is_constant
from .decoded_sides import DecodedSides

_WORD = re.compile("[a-z]+")
_NAMES_SHOWN = 3


def doubt_incomplete(
    entries: Collection[Entry],
    sides: DecodedSides,
    target: Side,
    source: Side,
    derived: Mapping[str, Derived],
) -> Iterator[Entry]:
    decoded = sides.source_weights()
    taken = {
        entry.target: _weights_behind(entry, source, decoded, derived)
        for entry in entries
        if entry.sources
    }
    unused = _unused_by_owner(entries, source, taken)
    empty = [t.name for layer in source.layers for t in layer.tensors.values() if not t.size]
    waiting = {e.size: e.target for e in entries if e.status == "unmapped" and e.size > 1}
    for entry in entries:
        if entry.is_settled or target.parts.get(entry.target, Part("weights")).kind != "weights":
            continue
        if empty and entry.status == "unmapped" and entry.size:
            yield replace(
                entry, why=_placeholder(entry.target if entry.target in empty else empty[0])
            )
        doubted = entry
        for text in _gaps(entry, sides.stored_source, taken.get(entry.target, ()), unused):
            doubted = doubted.doubted(Doubt("encoding", text))
        if waiting and (text := _part_awaited(entry, sides, waiting)):
            doubted = doubted.doubted(Doubt("encoding", text))
        if doubted is not entry:
            yield doubted


def _part_awaited(entry: Entry, sides: DecodedSides, waiting: Mapping[int, str]) -> str:
    """A target that stores its weights in parts too, under names that no scheme knows."""
    for step in (step for name in entry.sources for step in sides.source_steps(name)):
        for part in filter(None, map(sides.stored_source.get, list(step.parts.values())[1:])):
            if empty := waiting.get(part.size):
                return f"It has {part.name} worked in, but the empty {empty} may be meant for that."
    return ""


def _placeholder(name: str) -> str:
    return (
        f"The source holds empty placeholders, such as {name}. ZeRO-3 and FSDP save those "
        "where the values lie in the ranks' own files: open the folder of those."
    )


def _gaps(
    entry: Entry, stored: Checkpoint, taken: Iterable[str], unused: Mapping[str, list[str]]
) -> Iterator[str]:
    if left := list(dict.fromkeys(name for one in taken for name in unused.get(one, ()))):
        shown = ", ".join(left[:_NAMES_SHOWN]) + " and more" * (len(left) > _NAMES_SHOWN)
        yield f"Its source layer also holds {shown}, which nothing takes, so outputs can differ."
    for tensor in filter(None, map(stored.get, entry.sources)):
        if holds_codes(tensor.dtype) and is_float(entry.dtype) and not holds_codes(entry.dtype):
            yield f"{tensor.name} holds {tensor.dtype} codes, and no scale for them was found."
            break
    pieces = (t.incomplete for name in (*entry.sources, *taken) if (t := stored.get(name)))
    yield from islice(filter(None, pieces), 1)


def _weights_behind(
    entry: Entry, source: Side, decoded: Mapping[str, str], derived: Mapping[str, Derived]
) -> list[str]:
    """The tensors of the decoded source that an entry takes, itself or through folds."""
    names = reached(entry.sources, derived) if derived else entry.sources
    parts = ((name, source.parts.get(name)) for name in (decoded.get(n, n) for n in names))
    return [(part.kind == "ema" and part.owner) or name for name, part in parts if part]


def _unused_by_owner(
    entries: Iterable[Entry], source: Side, taken: Mapping[str, list[str]]
) -> dict[str, list[str]]:
    """For each used tensor, the learned tensors of its layer that are unused and do something."""
    takers = {name: entry for entry in entries for name in taken.get(entry.target, ())}
    unused = [t for t in source.checkpoint.values() if t.name not in takers and t.size]
    if not unused:
        return {}
    modules: dict[str, list[str]] = {}
    for name in takers:
        if source.parts[name].kind == "weights":
            modules.setdefault(_module(name), []).append(name)
    layers = source.layers_by_tensor()
    found: dict[str, list[str]] = {}
    for tensor in unused:
        if source.parts[tensor.name].kind not in ("weights", "adapter", "mask", "counter"):
            continue
        module = _module(tensor.name)
        while module and module not in modules:
            module = _module(module[:-1])
        neighbours = modules.get(module, [])
        owners = [
            name for name in neighbours if _stem(name) and tensor.name.startswith(_stem(name))
        ]
        mains = [name for name in neighbours if module and _is_main(name, takers[name])]
        if not owners and mains:
            owners = neighbours
        for layer in layers.get(tensor.name, ())[:1]:
            owners += [t.name for t in layer.tensors.values() if t.name in takers]
        kernels = [source.checkpoint[name] for name in owners]
        if (
            owners
            and _is_learned(tensor, source, kernels)
            and not _is_inert(source.checkpoint, tensor)
        ):
            for name in owners:
                found.setdefault(name, []).append(tensor.name)
    return found


def _module(name: str) -> str:
    """peft keeps a layer's own tensors one level down, beside its adapters."""
    return split_leaf(name)[0].removesuffix("base_layer.")


def _stem(name: str) -> str:
    """What the names of a tensor's companions start with: `W_` for `W` and for `W_quantized`."""
    return re.sub(vocabulary.CODES_ENDING, "", name) + "_"


def _is_main(name: str, taker: Entry) -> bool:
    """Whether a module's tensor is a kernel or a scale, so that the module is one layer."""
    leaves = (re.sub(r":\d+$", "", split_leaf(n)[1]).lower() for n in (name, taker.target))
    return any(
        vocabulary.PARAMS.get(leaf, vocabulary.PARAMS.get(leaf.rpartition("_")[2]))
        in ("weight", "scale", "table")
        for leaf in leaves
    )


def _is_learned(tensor: Tensor, source: Side, beside: list[Tensor]) -> bool:
    """Masks and counters are rebuilt by the model, unless they belong to the weights."""
    kind = source.parts[tensor.name].kind
    if kind == "mask":
        return any(tensor.shape == other.shape for other in beside)
    return kind != "counter" or "zero" in tensor.name


def _is_inert(source: Checkpoint, tensor: Tensor) -> bool:
    words = _WORD.findall(split_leaf(tensor.name)[1].lower())
    neutral = [vocabulary.INERT_AT[word] for word in words if word in vocabulary.INERT_AT]
    return bool(neutral) and is_constant(source, tensor, neutral[-1])
