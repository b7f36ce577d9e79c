"""Put each tensor of a PEFT folder in its place in the base, or say why it has none."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath

from ...checkpoint import Checkpoint
from ...computing import stored_as
from ...description import Description
from ...errors import CheckpointError, MappingError
from ...tensor import Tensor
from ..decoding import decode
from ..encoded import Stage
from ..lora.config import FILE, Config
from ..lora.layers import Layer, lora_layers, other_method
from ..lora.merging import BY_PEFT
from ..lora.orientation import shown_by_shapes
from ..plain import decoded, dequantized
from . import tied
from .base_names import BaseNames, model_name

_INNER: tuple[Stage, ...] = ("quantised", "reparametrised")
_CHANGES_THE_BASE = ("pissa", "olora", "corda", "astra", "loftq", "lora_ga")
_TASK_HEADS = ("classifier", "score", "qa_outputs")  # peft saves them without being asked


def with_adapter(base: Checkpoint, adapter: Checkpoint) -> Checkpoint:
    """Reads no weights. A base whose adapted weights are encoded is decoded first."""
    config = _checked_config(adapter)
    layers = lora_layers(adapter)
    wanted = {model_name(key) for key in adapter} | {n for x in layers for n in _weight_names(x)}
    inner = decode(base, base.description, _INNER)
    names = BaseNames(inner.tensors.keys() | {one.name for one in inner.refused}, wanted)
    touched = {names.find(name) for name in wanted}
    if not touched.isdisjoint((*inner.steps, *(one.name for one in inner.refused))):
        is_quantised = bool(decode(base, base.description, _INNER[:1]).steps)
        base = decoded(dequantized(base) if is_quantised else base, _INNER)
    merge = _Merge(base, adapter, config, BaseNames(base, wanted))
    merge.replace_whole_tensors(layers)
    merge.add_factors(layers)
    if merge.problems:
        trained_on = config.options.get("base_model_name_or_path")
        origin = f" It was trained on {trained_on!r}." if trained_on else ""
        headline = f"The adapter {adapter.label} cannot be merged into {base.label}.{origin}"
        raise MappingError(headline, merge.problems)
    description = merge.untie()
    merged = base.with_tensors(replace(tensor, name=name) for name, tensor in merge.tensors.items())
    merged.files, merged.description = (*base.files, *adapter.files), description
    merged.adapter = " and ".join(filter(None, (base.adapter, _short_name(adapter))))
    return merged


def _short_name(adapter: Checkpoint) -> str:
    path = PurePath(adapter.files[0].absolute() if adapter.files else adapter.label)
    return (path.parent.name if path.name.startswith("adapter_model") else path.name) or "adapter"


def _checked_config(adapter: Checkpoint) -> Config:
    config = Config(adapter.description)
    start = str(config.options.get("init_lora_weights")).lower()
    if config.unsupported:
        cause = f"is {config.unsupported}, and only LoRA and DoRA are merged. {BY_PEFT}"
    elif start.startswith(_CHANGES_THE_BASE):
        cause = (
            f"was initialised by {start}, which changes the base's weights too. {BY_PEFT} If this "
            f'base holds the changed weights, set "init_lora_weights": true in {FILE}.'
        )
    elif config.options.get("trainable_token_indices"):
        cause = f"has trainable_token_indices, which cannot be merged. {BY_PEFT}"
    elif not adapter or not (config.options or lora_layers(adapter)):
        cause = f"is no PEFT adapter. Name the folder that holds {FILE} and adapter_model."
    else:
        return config
    raise CheckpointError(f"{adapter.label} {cause}")


def _weight_names(layer: Layer) -> list[str]:
    return [model_name(layer.prefix + end) for end in ("weight", "in_proj_weight")]


class _Merge:
    def __init__(
        self, base: Checkpoint, adapter: Checkpoint, config: Config, names: BaseNames
    ) -> None:
        self.base, self.adapter, self.options, self.names = base, adapter, config.options, names
        self.tensors, self.problems = dict(base.items()), list[str]()
        self.embedding = tied.tied_embedding(base, base.description.config)
        self.shared = base.get(self.embedding or "")  # what the head and the embedding start from

    def replace_whole_tensors(self, layers: list[Layer]) -> None:
        """Trained biases, `modules_to_save`, and embeddings that were saved for their new rows."""
        factors = {key for layer in layers for key in layer.keys}
        for key, tensor in self.adapter.items():
            if key in factors:
                continue
            name = model_name(key)
            found, is_saved = self.names.find(name), self._is_saved_module(name)
            was = self.base[found].shape if found else None
            may_grow = tied.is_vocabulary(re.sub(r"bias$", "weight", name))
            fits = was == tensor.shape or (
                may_grow and (was or tensor.shape)[1:] == tensor.shape[1:]
            )
            if not found and (method := next(filter(None, map(other_method, _ends(name))), "")):
                self.problems.append(f"{key!r} belongs to {method}, which cannot be merged.")
            elif is_saved or fits:
                self.tensors[found or self.names.new(name)] = tensor
                if found and found == self.embedding and not is_saved:
                    self.shared = tensor
            else:
                there = f"{found!r} is {list(was or ())}" if found else f"it has no {name!r}"
                self.problems.append(f"{key!r} is {list(tensor.shape)}, but in the base {there}.")
        head = tied.head_in(self.base)
        if head and self.shared and self.tensors[head] is self.base[head]:
            is_new = self.shared is not self.base[self.embedding or ""]
            self.tensors[head] = self.shared if is_new else self.base[head]

    def _is_saved_module(self, name: str) -> bool:
        listed = self.options.get("modules_to_save")
        saved = [*(map(str, listed) if isinstance(listed, list) else ())]
        saved += _TASK_HEADS * bool(re.search("CLS|ANS", str(self.options.get("task_type"))))
        return any(f"{module}." in name for module in saved)

    def add_factors(self, layers: list[Layer]) -> None:
        """The scheme gets the adapter with the base's weights under the adapter's names."""
        given: dict[str, Tensor] = {}
        places: dict[str, str] = {}  # by the name in the trained model
        for layer in layers:
            if (found := self._weight(layer)) is None:
                wanted = _weight_names(layer)[0]
                self.problems.append(f"{layer.keys[0]!r} is for {wanted!r}, which the base lacks.")
                continue
            place, weight = found
            bias = f"{place.removesuffix('weight')}bias"
            if problem := self._misfit(layer, place, weight, self.tensors.get(bias)):
                self.problems.append(problem)
                continue
            given |= {key: self.adapter[key] for key in layer.keys}
            for role, at, tensor in (
                ("weight", place, weight),
                ("bias", bias, self.tensors.get(bias)),
            ):
                places[model_name(layer.prefix + role)] = at
                if tensor is not None:
                    given[layer.prefix + role] = replace(tensor, name=at)
        decoding = decode(given, self.adapter.description, ["adapted"])
        self.problems += [encoded.problem for encoded in decoding.refused]
        for name, (*_, step) in decoding.steps.items():
            self.problems += [f"{name}: {doubt.text}" for doubt in step.doubts]
            if "base" in step.parts or step.derived:
                place, like = places[model_name(name)], given[next(iter(step.parts.values()))]
                self.tensors[place] = stored_as(decoding.tensors[name], place, like.dtype)
        if not self.problems:
            self.problems += self._left_out(set(places.values()))

    def _weight(self, layer: Layer) -> tuple[str, Tensor] | None:
        names = _weight_names(layer)
        place = next(filter(None, map(self.names.find, names)), self.names.new(names[0]))
        weight = self.tensors.get(place, self.shared if tied.is_vocabulary(place) else None)
        return None if weight is None else (place, weight)

    def _misfit(self, layer: Layer, place: str, weight: Tensor, bias: Tensor | None) -> str:
        """A transposed fit alone does not show that this is the adapter's base."""
        roles = next(iter(layer.adapters.values()))
        if layer.is_embedding or not {"up", "down"} <= roles.keys():
            return ""
        up, down = self.adapter[roles["up"]], self.adapter[roles["down"]]
        is_said = bias.shape == up.shape[:1] if bias else self.options.get("fan_in_fan_out")
        if shown_by_shapes(weight, up, down) and not is_said:
            return (
                f"{up.name!r} and {down.name!r} make {list(weight.shape[::-1])}, but {place!r} is "
                f'{list(weight.shape)}. If it is stored [in, out], set "fan_in_fan_out": true.'
            )
        return ""

    def _left_out(self, adapted: set[str]) -> Iterator[str]:
        """An adapter for a base with fewer blocks fits in all that it has."""
        targets = self.options.get("target_modules")
        if not isinstance(targets, list) or self.options.get("exclude_modules"):
            return
        if self.options.get("layers_to_transform") not in (None, []):
            return
        kinds = {_any_block(name) for name in adapted}
        ends = tuple(f".{target}.weight" for target in targets)
        for name, tensor in self.tensors.items():
            is_left = (
                name not in adapted and tensor is self.base.get(name) and len(tensor.shape) > 1
            )
            if is_left and f".{name}".endswith(ends) and _any_block(name) in kinds:
                yield (
                    f"{name!r} is among the target_modules, but the adapter has nothing for it. "
                    f"If that is meant, list the adapted blocks as layers_to_transform in {FILE}."
                )

    def untie(self) -> Description:
        """Where only one of a tied pair has changed, the head becomes a tensor of its own."""
        description, embedding = self.base.description, self.embedding
        if embedding is None or self.shared is None:
            return description
        head = tied.head_in(self.tensors)
        if self.tensors[embedding] is self.shared:
            own = self.tensors.get(head or "")
            if own is None or own is self.base.get(head or "") or own is self.shared:
                return description
        elif head is None:
            if not tied.predicts_tokens(description.config, self.options):
                return description
            self.tensors[tied.HEAD] = self.shared
        return description.with_config({**description.config, "tie_word_embeddings": False})


def _ends(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[start:]) for start in range(len(parts))]


def _any_block(name: str) -> str:
    return re.sub(r"(?<![^.])\d+\.", "#.", name, count=1)
