"""An adapter that goes into another adapter must keep its effect, whatever their alphas."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from ...checkpoint import Checkpoint
from ...encodings.lora.config import Config, live_module
from ...encodings.lora.layers import lora_layers
from ...entries import Doubt, Entry
from ...errors import CheckpointError
from ...ops import Op


def with_adapter_scales(
    entries: Mapping[str, Entry], target: Checkpoint, source: Checkpoint
) -> Iterator[Entry]:
    ours = _scales(target)
    theirs = _scales(source) if ours else {}
    for name, scale in ours.items():
        entry = entries[name]
        other = theirs.get(entry.sources[0]) if len(entry.sources) == 1 else None
        if other is None or entry.is_settled or not scale or math.isclose(other, scale):
            continue
        why = (
            f"The source scales its adapter by {other:g} and the target by {scale:g}, so this is "
            f"multiplied by {other / scale:g}. Confirm, or give the target the source's alpha."
        )
        scaled = replace(entry, ops=(*entry.ops, Op("scale", factor=other / scale)))
        yield scaled.doubted(Doubt("encoding", why))


def _scales(side: Checkpoint) -> dict[str, float]:
    """For each matrix B and its bias, the scale that a live model or a configuration states."""
    found: dict[str, float] = {}
    for layer in lora_layers(side):
        live = live_module(side.description, layer.path).get("scaling", {})
        for adapter, roles in layer.adapters.items():
            with suppress(CheckpointError, KeyError, IndexError):  # nothing states it
                rank = side[roles["down"]].shape[0]
                scale = live.get(adapter) or Config(side.description, adapter).scale(
                    layer.path, rank
                )
                found |= {roles[role]: float(scale) for role in ("up", "bias") if role in roles}
    return found
