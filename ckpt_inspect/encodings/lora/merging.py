"""The steps that merge the adapters of one layer into its weight and bias."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from ...description import Description
from ...dtypes import is_float
from ...entries import Derived, Doubt
from ...errors import CheckpointError
from ...ops import Op
from ...tensor import Tensor
from ..encoded import Encoded
from .config import Config, active_adapters, live_module
from .layers import Layer, unwrapped
from .orientation import Neighbours, shown_by_shapes

SCHEME = "LoRA"
BY_PEFT = "Merge it with peft's merge_and_unload, and save the model again."

_ROLES = {"down", "up", "bias", "magnitude"}


@dataclass
class _Merge:
    """The steps that lead from a stored weight or bias to the merged one."""

    name: str
    current: str | None
    parts: dict[str, str]
    steps: list[Derived] = field(default_factory=list)
    formula: str = "W"
    doubts: list[str] = field(default_factory=list)

    def add(self, word: str, sources: tuple[str | None, ...], *ops: Op) -> str:
        name = f"{self.name}:{word}"
        if any(step.name == name for step in self.steps):
            name += str(len(self.steps) + 1)
        self.steps.append(Derived(name, tuple(filter(None, sources)), ops))
        return name

    def encoded(self, scheme: str, unneeded: tuple[str, ...] = ()) -> Encoded:
        doubts = (Doubt("encoding", " ".join(dict.fromkeys(self.doubts))),) * bool(self.doubts)
        formula = self.formula if self.steps else ""
        return Encoded(self.name, scheme, self.parts, tuple(self.steps), formula, unneeded, doubts)


class Merger:
    def __init__(
        self, tensors: Mapping[str, Tensor], description: Description, layers: list[Layer]
    ) -> None:
        self.tensors, self.neighbours = tensors, Neighbours(layers, tensors)
        self.adapters = list(dict.fromkeys(name for layer in layers for name in layer.adapters))
        self.description, self.config = description, cache(partial(Config, description))

    def live(self, layer: Layer) -> Mapping[str, Any]:
        """What the layer of a live model says of itself."""
        return live_module(self.description, layer.path)

    def merged(self, layer: Layer) -> Iterator[Encoded]:
        key = layer.weight_in(self.tensors)
        active, question = active_adapters(self.description, layer.path, self.adapters)
        active = [name for name in active if name in layer.adapters]
        if problem := self._problem(layer, key, active):
            parts = {k.removeprefix(layer.prefix): k for k in filter(None, (key, *layer.keys))}
            yield Encoded(unwrapped(key or f"{layer.prefix}weight"), SCHEME, parts, problem=problem)
            return
        assert key is not None
        weight = _Merge(unwrapped(key), self.tensors[key].name, {"base": key})
        weight.doubts += [question] * bool(question)
        bias = self._bias(key)
        kinds = []
        for name in active:
            roles, suffix = layer.adapters[name], f" of {name}" * (len(active) > 1)
            scale, rank = self._add_product(weight, layer, name, self.tensors[key])
            for role, part in roles.items():
                (bias if role == "bias" else weight).parts[role + suffix] = part
            if "bias" in roles:
                own, times = self.tensors[roles["bias"]].name, Op("scale", factor=scale)
                scaled = bias.add("adapter", (own,), times)
                bias.current = bias.current and bias.add(
                    "merged", (bias.current, scaled), Op("sum")
                )
                bias.current = bias.current or scaled
                bias.formula, bias.doubts = f"{bias.formula} + {scale:g} * B's bias", weight.doubts
            kinds.append(f"{'DoRA' if 'magnitude' in roles else SCHEME} of rank {rank}")
        if len(kinds) > 1 and any(kind.startswith("DoRA") for kind in kinds):
            weight.doubts.append(
                "DoRA and another adapter are active. They were merged in turn, as peft merges "
                "them, which is not what the model computes. Activate only one."
            )
        scheme = " and ".join(kinds) or f"{SCHEME} that is off or already merged"
        idle = (k for n, roles in layer.adapters.items() if n not in active for k in roles.values())
        yield weight.encoded(scheme, tuple(idle))
        if bias.steps:
            yield bias.encoded(scheme)

    def _problem(self, layer: Layer, key: str | None, active: list[str]) -> str:
        if key is None:
            return (
                f"{layer.keys[0]!r} belongs to a LoRA adapter, but {layer.prefix + 'weight'!r} is "
                "not here. Open the base model with the adapter: ci.open(BASE, adapter=FOLDER)."
            )
        for name in active:
            roles, config = layer.adapters[name], self.config(name)
            some = next(iter(roles.values()))
            odd = next((roles[role] for role in roles.keys() - _ROLES), None)
            if method := config.unsupported or (odd and "a variant of LoRA"):
                return f"{odd or some!r} belongs to {method}, which cannot be merged. {BY_PEFT}"
            needed = ("down", "up", *["magnitude"] * bool(config.options.get("use_dora")))
            if missing := next((role for role in needed if role not in roles), None):
                what = {"down": "matrix A", "up": "matrix B"}.get(missing, "DoRA magnitude")
                return f"The adapter of {key!r} has {some!r}, but lacks its {what}."
            factors = (self.tensors[roles[role]] for role in ("down", "up"))
            if flat := next((t for t in factors if len(t.shape) < 2 or not t.size), None):
                return f"{flat.name!r} is {list(flat.shape)}, which is no matrix of an adapter."
            if not is_float(dtype := self.tensors[key].dtype) or dtype.startswith("float8"):
                return f"{key!r} holds {dtype} codes without a scale, so {some!r} cannot be added."
        return ""

    def _bias(self, weight: str) -> _Merge:
        key = f"{weight.removesuffix('weight')}bias"
        if key in self.tensors:
            return _Merge(unwrapped(key), self.tensors[key].name, {"base": key}, formula="b")
        return _Merge(unwrapped(key), None, {}, formula="0")

    def _add_product(
        self, merge: _Merge, layer: Layer, adapter: str, weight: Tensor
    ) -> tuple[float, int]:
        roles = layer.adapters[adapter]
        up, down = self.tensors[roles["up"]], self.tensors[roles["down"]]
        if up.shape[1] != down.shape[0] and up.shape[0] == down.shape[1]:
            up, down = down, up  # Paddle's are [in, rank] and [rank, out]
        # loralib's factors of a kernel are two matrices, with its width in each of their sizes.
        product = (up.shape[0], down.shape[1])
        is_flat = len(down.shape) == 2 < len(weight.shape) and math.prod(product) == weight.size
        rank = max(1, down.shape[0] // (weight.shape[-1] if is_flat and layer.is_loralibs else 1))
        scale = self._scale(merge, layer, adapter, rank)
        transposed = layer.is_embedding or self._is_transposed(
            merge, layer, adapter, weight, up, down
        )
        op = Op("add_product", scale=scale, **{"transposed": True} if transposed else {})
        if is_flat:
            merge.current = merge.add("matrix", (merge.current,), Op("reshape", shape=product))
        back = [Op("reshape", shape=weight.shape)] * is_flat
        merge.current = merge.add("merged", (merge.current, up.name, down.name), op, *back)
        merge.formula += f" + {scale:g} * {'(B A)^T' if transposed else 'B A'}"
        if magnitude := roles.get("magnitude"):
            sources = (merge.current, self.tensors[magnitude].name)
            merge.current = merge.add("rescaled", sources, Op("weight_norm", axis=int(transposed)))
            merge.formula = f"m * V / |V| with V = {merge.formula}"
        return scale, rank

    def _scale(self, merge: _Merge, layer: Layer, adapter: str, rank: int) -> float:
        if adapter in (scaling := self.live(layer).get("scaling", {})):
            return float(scaling[adapter])
        if layer.is_loralibs:
            merge.doubts.append(
                "loralib adds its adapter to the weight in eval mode. If the model was saved in "
                f"that mode, take {merge.parts['base']} as it is; else confirm."
            )
        try:
            return self.config(adapter).scale(layer.path, rank)
        except CheckpointError as error:
            merge.doubts.append(f"{error} Until then, alpha is taken to equal the rank.")
            return 1.0

    def _is_transposed(
        self, merge: _Merge, layer: Layer, adapter: str, weight: Tensor, up: Tensor, down: Tensor
    ) -> bool:
        if (shown := shown_by_shapes(weight, up, down)) is not None:
            return shown
        config = self.config(adapter).options
        for said in (
            self.live(layer).get("fan_in_fan_out"),
            self.neighbours.are_transposed(layer),
            config.get("fan_in_fan_out", False) if "lora_alpha" in config else None,
        ):
            if said is not None:
                return bool(said)
        merge.doubts.append(
            'If this square weight is stored [in, out], add "fan_in_fan_out": true to that file.'
        )
        return False
