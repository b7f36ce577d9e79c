"""peft trains a copy of each module in `modules_to_save`, and keeps the original beside it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from ...description import Description
from ...entries import Doubt
from ...tensor import Tensor
from ..encoded import Encoded, Stage
from ..lora.config import active_adapters
from ..lora.layers import lora_layers

STAGE: Stage = "adapted"
ORDER = -1  # before LoRA takes away the names of the adapters

_COPY = re.compile(r"(|.*\.)modules_to_save\.([^.]+)\.(.+)")


def find(tensors: Mapping[str, Tensor], description: Description) -> Iterator[Encoded]:
    copies: dict[tuple[str, str], dict[str, str]] = {}
    for key in tensors:
        if "modules_to_save." in key and (match := _COPY.fullmatch(key)):
            copies.setdefault((match[1], match[3]), {})[match[2]] = key
    if not copies:
        return
    groups = [list(layer.adapters) for layer in lora_layers(tensors)]
    groups += map(list, copies.values())
    names = list(dict.fromkeys(name for group in groups for name in group))
    for (prefix, rest), by_adapter in copies.items():
        active, question = active_adapters(description, prefix.removesuffix("."), names)
        original = f"{prefix}original_module.{rest}"
        keys = [key for key in (original, *by_adapter.values()) if key in tensors]
        taken = next((by_adapter[name] for name in active if name in by_adapter), keys[0])
        yield Encoded(
            prefix + rest,
            "a module that the adapter replaces",
            {"copy": taken},
            unneeded=tuple(key for key in keys if key != taken),
            doubts=(Doubt("encoding", question),) * bool(question),
        )
