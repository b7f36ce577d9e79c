"""LoRA keeps W and adds scale * B A to it. DoRA then gives each output a learned norm."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ...description import Description
from ...tensor import Tensor
from ..encoded import Encoded, Stage
from ..lora.layers import lora_layers, other_method, unwrapped, wrappers
from ..lora.merging import BY_PEFT, Merger

STAGE: Stage = "adapted"


def find(tensors: Mapping[str, Tensor], description: Description) -> Iterator[Encoded]:
    layers = lora_layers(tensors)
    wrapped = [key for key in tensors if "base_layer." in key]
    if not layers and not wrapped:
        return
    others = _other_methods(tensors, wrapped)
    merger = Merger(tensors, description, layers)
    found = [one for layer in layers if layer.prefix not in others for one in merger.merged(layer)]
    yield from others.values()
    yield from found
    taken = {key for encoded in (*found, *others.values()) for key in encoded.parts.values()}
    adapted = {layer.prefix for layer in layers} - others.keys()
    for key in wrapped:
        if key not in taken and adapted.issuperset(wrappers(key)):
            yield Encoded(unwrapped(key), "a part of an adapted layer", {"base": key})


def _other_methods(tensors: Mapping[str, Tensor], wrapped: list[str]) -> dict[str, Encoded]:
    """By prefix, the layers that hold another method's tensors beside their `base_layer`."""
    bases = {wrappers(key)[-1]: key for key in reversed(wrapped) if wrappers(key)}
    found: dict[str, dict[str, str]] = {}
    for key in tensors if bases else ():
        for start in (0, *(at + 1 for at, letter in enumerate(key) if letter == ".")):
            if key[:start] in bases and (method := other_method(key[start:])):
                found.setdefault(key[:start], {})[key] = method
    refused = {}
    for prefix, methods in found.items():
        key, method = next(iter(methods.items()))
        parts = {"base": bases[prefix]} | {name[len(prefix) :]: name for name in methods}
        problem = f"{key!r} belongs to {method}, and only LoRA and DoRA are merged. {BY_PEFT}"
        refused[prefix] = Encoded(unwrapped(bases[prefix]), method, parts, problem=problem)
    return refused
