"""Find the adapted layers of a checkpoint, in the spellings of peft, loralib and their kin."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

# The layer, the factor, peft's name for the adapter, and the parameter.
_FACTOR = re.compile(
    r"(|.*\.)(?:mindpet_delta_)?lora_(embedding_[AB]|[ABab]|down|up|magnitude_vector)"
    r"(?:\.(?!(?:weight|bias)$)([^.]+))?(?:\.(weight|bias))?"
)
_ROLES = {"a": "down", "b": "up", "magnitude_vector": "magnitude"}
_WEIGHTS = (
    *("base_layer.weight", "base_layer.in_proj_weight", "weight", "in_proj_weight"),
    *("conv.weight", "linear.weight", "embedding_table"),
)
_WRAPPER = re.compile(r"(?<![^.])base_layer\.")
_METHODS = {
    "lora_E": "AdaLoRA",
    "ia3_l": "IA3",
    "hada_": "LoHa",
    "lokr_": "LoKr",
    "oft_": "OFT",
    "boft_": "BOFT",
    "vera_": "VeRA",
    "vblora_": "VB-LoRA",
    "randlora_": "RandLoRA",
    "fourierft_": "FourierFT",
    "hra_": "HRA",
    "ln_tuning_": "LN tuning",
    "trainable_tokens_": "trainable tokens",
    "lora_": "a variant of LoRA",
}


@dataclass
class Layer:
    """`prefix` ends in a dot. `adapters` has, by peft's name for each or "", its keys by role."""

    prefix: str
    adapters: dict[str, dict[str, str]] = field(default_factory=dict)
    is_embedding: bool = False
    is_loralibs: bool = False  # its factors are bare parameters

    @property
    def path(self) -> str:
        return self.prefix.removesuffix(".")

    @property
    def keys(self) -> list[str]:
        return [key for roles in self.adapters.values() for key in roles.values()]

    def weight_in(self, keys: Collection[str]) -> str | None:
        return next((self.prefix + end for end in _WEIGHTS if self.prefix + end in keys), None)


def lora_layers(keys: Iterable[str]) -> list[Layer]:
    layers: dict[str, Layer] = {}
    for key in keys:
        if "lora_" in key and (match := _FACTOR.fullmatch(key)):
            prefix, factor, adapter, parameter = match.groups()
            role = factor.removeprefix("embedding_").lower()
            role = _ROLES.get(role, role)
            if parameter == "bias":
                role = "bias" if role == "up" else f"{role} bias"
            layer = layers.setdefault(prefix, Layer(prefix))
            layer.adapters.setdefault(adapter or "", {})[role] = key
            layer.is_embedding |= factor.startswith("embedding_")
            layer.is_loralibs |= key.endswith((".lora_A", ".lora_B")) or key == "lora_A"
    return list(layers.values())


def unwrapped(key: str) -> str:
    """The name that the tensor has in a model without adapters."""
    return _WRAPPER.sub("", key)


def wrappers(key: str) -> list[str]:
    """The prefixes of the layers whose `base_layer` holds this tensor, outermost first."""
    return [key[: match.start()] for match in _WRAPPER.finditer(key)]


def other_method(name: str) -> str:
    """The PEFT method that a layer's attribute belongs to, if it is not a factor of LoRA."""
    if _FACTOR.fullmatch(name):
        return ""
    known = (method for start, method in _METHODS.items() if name.startswith(start))
    attribute, *rest = name.split(".")
    return next(known, f"the PEFT method of {attribute}" if rest[:1] == ["default"] else "")
