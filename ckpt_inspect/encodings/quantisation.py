"""What the quantised schemes share: their settings, their names and their last step."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..description import Description, Document
from ..dtypes import Array
from ..entries import Derived, Doubt
from ..ops import Op, Ops
from ..ops.kinds.dequantize import EXTRAS
from ..tensor import Tensor
from .encoded import Encoded

Tensors = Mapping[str, Tensor]
CONFIG_KEYS = ("quantization_config", "compression_config", "quantization")
CONFIG_FILES = {  # with the method that each implies
    "quantize_config.json": "gptq",
    "quant_config.json": "awq",
    "hf_quant_config.json": "modelopt",
    "quantization_config.json": "",
}
# Beside a weight, for the layer's inputs and outputs, or for the cache of keys and values.
_FOR_ACTIVATIONS = (
    *("input_scale", "input_zero_point", "input_global_scale", "input_scale_ub", "scale_input"),
    *("output_scale", "output_zero_point", "activation_scale", "act_scale", "k_scale", "v_scale"),
    *("input_quantizer._amax", "weight_quantizer._amax", "_weight_act_quant_scale"),
)
_FOR_ATTENTION = ("q_scale", "k_scale", "v_scale", "kv_scale", "k_zero_point", "v_zero_point")
# These multiply a layer's input, so its weight alone is not the plain model's.
_SMOOTHING = ("pre_quant_scale", "input_quantizer._pre_quant_scale", "smooth_scale")


@dataclass(frozen=True)
class Settings:
    """A model's `quantization_config`, which is empty if it has none."""

    method: str
    fields: Document

    def text(self, *keys: str) -> str:
        """The first of these that is set, in lower case."""
        return str(next(filter(None, map(self.fields.get, keys)), "")).lower()

    def size(self, *keys: str) -> int | None:
        return next((n for n in map(self.fields.get, keys) if is_size(n)), None)


def is_size(value: Any) -> bool:
    return type(value) is int and (value > 0 or value == -1)


def section(document: Any, key: str) -> Document:
    found = document.get(key) if isinstance(document, Mapping) else None
    return found if isinstance(found, Mapping) else {}


def settings_of(description: Description) -> Settings:
    for fields, implied in _sections(description):
        if fields:
            is_bnb = fields.get("load_in_4bit") or fields.get("load_in_8bit")
            method = fields.get("quant_method") or ("bitsandbytes" if is_bnb else implied)
            if not method and {"bits", "group_size"} <= fields.keys():
                method = "gptq" if "desc_act" in fields else "mlx"
            return Settings(str(method).lower(), fields)
    return Settings("", {})


def _sections(description: Description) -> Iterator[tuple[Document, str]]:
    for config in (description.config, section(description.config, "text_config")):
        yield from ((section(config, key), "") for key in CONFIG_KEYS)
    for name, method in CONFIG_FILES.items():
        document = description.document(name)
        yield section(document, "quantization") or document, method


def weight_settings(settings: Settings) -> list[Document]:
    """Those of each group of layers, as compressed-tensors writes them."""
    groups = section(settings.fields, "config_groups").values()
    return [weights for group in groups if (weights := section(group, "weights"))]


def is_asymmetric(settings: Settings) -> bool:
    """Whether every group of layers has zero points."""
    groups = weight_settings(settings)
    return bool(groups) and all(weights.get("symmetric") is False for weights in groups)


def layer_of(key: str) -> str:
    """With its dot, so that a part's name can follow."""
    return key[: key.rfind(".") + 1]


def present(tensors: Tensors, **keys: str) -> dict[str, str]:
    return {role: key for role, key in keys.items() if key in tensors}


def activation_scales(tensors: Tensors, name: str) -> tuple[str, ...]:
    layer = layer_of(name)
    keys = [layer + end for end in _FOR_ACTIVATIONS]
    if not name.endswith("weight"):  # stacked experts
        keys += [f"{name}_input_scale", f"{name}_activation_scale"]
    elif layer.endswith(("k_proj.", "qkv_proj.", "kv_b_proj.")):
        keys += [layer_of(layer[:-1]) + end for end in _FOR_ATTENTION]
    return tuple([key for key in keys if key in tensors])


def first_values(tensor: Tensor, count: int) -> Array | None:
    """For the small tensors that describe a weight. A listing gives None."""
    return None if tensor.storage is None else tensor.read_flat(0, min(count, tensor.size))


def shown(tensor: Tensor) -> str:
    return f"{tensor.name!r} ({tensor.dtype} {list(tensor.shape)})"


def refusal(name: str, scheme: str, parts: Mapping[str, str], problem: str) -> Encoded:
    return Encoded(name, scheme, parts, problem=problem)


def lacking(name: str, scheme: str, parts: Mapping[str, str], key: str) -> Encoded:
    codes = next(iter(parts.values()))
    return refusal(name, scheme, parts, f"{codes!r} holds {scheme} codes, but {key!r} is missing.")


def misfit(name: str, scheme: str, parts: Mapping[str, str], tensors: Tensors) -> Encoded:
    listed = ", ".join(shown(tensors[key]) for key in parts.values())
    return refusal(name, scheme, parts, f"These do not fit together as {scheme}: {listed}.")


def unsupported(name: str, scheme: str, parts: Mapping[str, str]) -> Encoded:
    problem = (
        f"{next(iter(parts.values()))!r} is stored as {scheme}, which is not supported. "
        "Dequantise it with the library that wrote it."
    )
    return refusal(name, scheme, parts, problem)


@lru_cache(maxsize=1024)
def op(name: str, **arguments: Any) -> Op:
    """Shared between the layers. Arguments that are None are left out."""
    return Op(name, **{key: value for key, value in arguments.items() if value is not None})


TRANSPOSE = op("transpose", axes=(1, 0))


@lru_cache(maxsize=1024)
def _formula(step: Op) -> str:
    return step.describe().removeprefix("dequantize as ")


class Steps:
    """Collects the derived tensors of one weight. `parts` has the keys of its tensors, by role."""

    def __init__(self, name: str, parts: Mapping[str, str], tensors: Tensors) -> None:
        self.name, self.parts, self.tensors = name, parts, tensors
        self.sources = {role: tensors[key].name for role, key in parts.items()}
        self.derived: list[Derived] = []

    def change(self, role: str, *ops: Op, others: Sequence[str] = ()) -> None:
        """From here on, the role stands for what the ops make of it and of the other roles."""
        sources = tuple(self.sources[one] for one in (role, *others))
        self.sources[role] = name = f"{self.name}:{role}"
        self.derived.append(Derived(name, sources, ops))

    def dequantized(
        self,
        scheme: str,
        block: Sequence[int],
        *,
        then: Ops = (),
        doubt: str = "",
        unneeded: Sequence[str] = (),
        **arguments: Any,
    ) -> Encoded:
        for end in _SMOOTHING:
            if (key := layer_of(self.name) + end) in self.tensors:
                return unsupported(self.name, f"{scheme}, and {key!r}", self.parts)
        extras = tuple([role for role in EXTRAS if role in self.sources])
        step = op("dequantize", block=tuple(block), **{"with": extras or None}, **arguments)
        sources = tuple([self.sources[role] for role in ("codes", "scale", *extras)])
        return Encoded(
            self.name,
            scheme,
            self.parts,
            (*self.derived, Derived(f"{self.name}:dequantized", sources, (step, *then))),
            _formula(step),
            (*unneeded, *activation_scales(self.tensors, self.name)),
            (Doubt("encoding", doubt),) if doubt else (),
        )
