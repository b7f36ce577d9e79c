"""How a side stores what no shape shows, as far as its own description says."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...formats import gguf_conventions
from .. import vocabulary
from ..layer import Side


class Conventions(NamedTuple):
    """Each is relative to Transformers' layout of the same model, and None where it is unknown."""

    pairs_rotary: bool | None = None
    groups_qkv: bool | None = None
    stated_by: str = ""


def conventions(side: Side) -> Conventions:
    description = side.checkpoint.description
    if architecture := description.gguf_architecture:
        if written := gguf_conventions.ARCHITECTURES.get(architecture):
            return Conventions(written.pairs_rotary, written.groups_qkv, f"GGUF's {architecture}")
    elif has_transformers_names(side):
        return Conventions(False, False, "Transformers")
    elif _has_name(side, vocabulary.REFERENCE_QUERY) and "n_heads" in description.config:
        return Conventions(True, None, "the reference code of params.json")
    return Conventions()


def stated_head_size(sides: Sequence[Side]) -> int:
    """0 unless a description gives head counts that fit the layers, and none gives others."""
    sizes = set()
    for side in sides:
        description = side.checkpoint.description
        if heads := description.head_count:
            layers = [layer for layer in side.layers if layer.kind == "dense"]
            shared = description.key_value_head_count or heads
            counts = {"is_q": heads, "is_k": shared, "is_qkv": heads + 2 * shared}
            sizes |= {
                x.shape[0] / n for role, n in counts.items() for x in layers if role in x.roles
            }
    size = sizes.pop() if len(sizes) == 1 else 0.0
    return int(size) if size.is_integer() else 0


def has_transformers_names(side: Side) -> bool:
    return _has_name(side, vocabulary.TRANSFORMERS_NAMES)


def _has_name(side: Side, pattern: str) -> bool:
    one_of_each = {layer.family: layer for layer in side.layers}.values()
    return any(re.search(pattern, layer.main.name) for layer in one_of_each)
