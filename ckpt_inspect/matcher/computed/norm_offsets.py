"""Add or subtract 1 where only one side applies its norms as 1 + scale."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...dtypes import Array, is_float
from ...entries import Doubt, Entry
from ...formats import gguf_conventions
from ...ops import Op
from .. import settings
from ..layer import KERNELS, Layer, Pair, Side
from ..parse.conventions import has_transformers_names
from ..peeking import first_values


class Centre(NamedTuple):
    """The stored value at which a side's norms change nothing: 0 or 1."""

    value: int
    evidence: str
    is_shown: bool = True


def with_norm_offsets(
    target: Side, source: Side, pairs: Sequence[Pair], entries: Mapping[str, Entry]
) -> Iterator[Entry]:
    norms = [pair for pair in pairs if _is_norm(pair.target) and _is_norm(pair.source)]
    if not norms:
        return
    sides = [(target, [p.target for p in norms]), (source, [p.source for p in norms])]
    centres = [_stated(side) or _initial(side, layers) for side, layers in sides]
    if centres == [None, None]:
        return
    is_renamed = any(pair.target.templates[-2:] != pair.source.templates[-2:] for pair in norms)
    ours, theirs = (
        centre or _inferred(*sides[at], sides[1 - at][0], known, is_renamed)
        for at, centre in enumerate(centres)
        for known in [centre or centres[1 - at]]
        if known
    )
    offset = ours.value - theirs.value
    doubts = [Doubt("encoding", c.evidence) for c in (ours, theirs) if not c.is_shown]
    formula = f"It is the source {'plus' if offset > 0 else 'minus'} 1."
    evidence = " ".join(c.evidence for c in (theirs, ours) if c.is_shown and c.evidence)
    for pair in norms if offset or doubts else ():
        entry = entries.get(pair.target.main.name)
        if entry is None or not entry.sources:
            continue
        for doubt in doubts:
            entry = entry.doubted(doubt)
        if offset:
            entry = replace(entry, ops=(*entry.ops, Op("scale", offset=offset)))
        yield entry.noted(f"{evidence} {formula}" if offset else evidence)


def _is_norm(layer: Layer) -> bool:
    """A layer norm or an RMS norm of the language model. A vision tower has its own convention."""
    is_other = "mean" in layer.tensors or layer.has("vision") or "weight" not in layer.tensors
    return layer.kind == "vector" and layer.has("norm") and not is_other


def _adds_one(architecture: str) -> bool | None:
    written = gguf_conventions.ARCHITECTURES.get(architecture)
    return written.adds_one if written else None


def _stated(side: Side) -> Centre | None:
    description = side.checkpoint.description
    if architecture := description.gguf_architecture:
        added = f"GGUF holds the norms of {architecture} plus 1." if _adds_one(architecture) else ""
        return Centre(1, added)
    adds_one = _adds_one(gguf_conventions.architecture_of(description.model_type))
    if adds_one is None or not has_transformers_names(side):
        return None
    centred = f"Transformers centres the norms of {description.model_type} on 0."
    return Centre(0, centred) if adds_one else Centre(1, "")


def _initial(side: Side, norms: Sequence[Layer]) -> Centre | None:
    """An untrained model's norms change nothing. Arrays that are all alike are placeholders."""
    values = _sample(side, norms)
    for value in (0, 1):
        if values and all((part == value).all() for part in values):
            kernels = [layer for layer in side.layers if layer.kind in KERNELS]
            if any(part.min() < part.max() for part in _sample(side, kernels)):
                return Centre(value, f"The norms of {side.checkpoint.label} start at {value}.")
    return None


def _inferred(
    side: Side, norms: Sequence[Layer], other: Side, known: Centre, is_renamed: bool
) -> Centre:
    """For a side that does not say. Equal names are taken to mean an equal convention."""
    if not is_renamed:
        return known._replace(evidence="")
    label, description = side.checkpoint.label, other.checkpoint.description
    values = [part for part in _sample(side, norms) if part.min() < part.max()]
    is_near_zero = bool(values) and all(
        np.sqrt(np.mean(part**2)) < settings.ZERO_CENTRED_NORM for part in values
    )
    if _adds_one(description.gguf_architecture):
        is_shown = has_transformers_names(side)
        how = "as Transformers' names show" if is_shown else "but some implementations do not"
        return Centre(0, f"This architecture usually centres its norms on 0, {how}.", is_shown)
    if is_near_zero:
        near = f"The norms of {label} lie near 0, so they seem to be applied as 1 + scale."
        return Centre(0, near, is_shown=known.value == 0)
    if known.value == 0:
        unknown = f"Nothing shows whether the norms of {label} are applied as 1 + scale too."
        return Centre(0 if description.model_type else 1, unknown, is_shown=False)
    return Centre(1, "")


def _sample(side: Side, layers: Sequence[Layer]) -> list[Array]:
    step = -(-len(layers) // settings.VALUE_PROBES) or 1
    tensors = [layer.main for layer in layers[::step] if is_float(layer.main.dtype)]
    found = (first_values(side.checkpoint, tensor) for tensor in tensors)
    return [values for values in found if values is not None and values.size]
