"""Keras 3 models as sources, on any backend."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..description import Document
from ..dtypes import Array, dtype_name
from ..errors import CheckpointError
from ..naming import keras_names
from . import keras_archive
from .module_tree import is_plain, reporting, shadow
from .protocol import Adapter, Arguments, Module, Observer, Slot
from .pytorch import Torch

_SETTINGS = {"pool_size": "kernel_size", "dilation_rate": "dilation"}
_KINDS = {"AveragePooling": "AvgPool", "GlobalAveragePooling": "AdaptiveAvgPool"}
_ENDS_IN_ACTIVATION = ("Dense", "Conv")  # parts of class names


class Keras(Adapter):
    name = package = "keras"
    model_kind = "a Keras model"
    model_suffix = ".keras"
    dense_output_axis = kernel_output_axis = -1

    @classmethod
    def is_imported(cls) -> bool:
        return hasattr(sys.modules.get("keras"), "KerasTensor")  # which Keras 2 lacks

    @classmethod
    def is_model(cls, thing: object) -> bool:
        return isinstance(thing, cls.library().Layer)

    @classmethod
    def load_model(cls, path: Path) -> Any:
        return keras_archive.load(path)

    @classmethod
    def is_tensor(cls, thing: object) -> bool:
        keras = cls.library()
        return isinstance(thing, keras.Variable) or keras.ops.is_tensor(thing)

    @classmethod
    def incomplete(cls, tensor: Any) -> str:
        return Torch.incomplete(tensor) if cls.library().config.backend() == "torch" else ""

    @classmethod
    def to_array(cls, tensor: Any) -> Array:
        keras = cls.library()
        tensor = tensor.value if isinstance(tensor, keras.Variable) else tensor
        if keras.config.backend() == "torch":
            return Torch.to_array(tensor)
        return np.asarray(keras.ops.convert_to_numpy(tensor))

    def to_tensor(self, array: Array) -> Any:
        return self.library().ops.convert_to_tensor(np.array(array, order="C"), array.dtype.name)

    @cached_property
    def _stored(self) -> dict[str, Any]:
        """Each layer, by the group that a weights file keeps it in."""
        if not self.model.built:
            raise CheckpointError(f"{self.model.name} is not built yet. Call it once.")
        found = _saved(self.model, "", set())
        return {group: one for group, one in found if self.is_model(one)}

    @cached_property
    def _layer_names(self) -> dict[str, str]:
        return {group: layer.name for group, layer in self._stored.items()}

    @cached_property
    def _paths(self) -> dict[str, str]:
        """For each group, the start of its tensors' names."""
        paths = {group: keras_names.layer_path(group, self._layer_names) for group in self._stored}
        return paths if len(set(paths.values())) == len(paths) else {g: g for g in paths}

    @cached_property
    def _watched(self) -> dict[str, Any]:
        """What a loop calls may see no values, only symbols, so the loop's layer is one call."""
        kinds = self.library().layers
        loops = (kinds.RNN, kinds.TimeDistributed)
        inside = tuple(f"{group}/" for group, one in self._stored.items() if isinstance(one, loops))
        return {
            self._paths[group]: layer
            for group, layer in self._stored.items()
            if group and not group.startswith(inside) and not isinstance(layer, kinds.InputLayer)
        }

    @cached_property
    def _variables(self) -> dict[str, Slot]:
        """By the path that a weights file keeps each at."""
        slots: dict[str, Slot] = {}
        for group, layer in self._stored.items():
            layer.save_own_variables(store := dict[str, Any]())
            for key, value in store.items():
                if self.is_tensor(value):
                    dtype = self.library().backend.standardize_dtype(value.dtype)
                    slot = Slot(value, tuple(value.shape), dtype_name(dtype), (self._paths[group],))
                    slots[f"{group}/vars/{key}".lstrip("/")] = slot
        return slots

    def read_slots(self) -> dict[str, Slot]:
        names = keras_names.readable(self._variables, self._layer_names)
        return {names[path]: slot for path, slot in self._variables.items()}

    def former_names(self) -> dict[str, str]:
        return keras_names.former(self._variables, self._layer_names)

    def describe(self) -> dict[str, Module]:
        modules = {"": Module(self.label)}
        for path, layer in self._watched.items():
            kind, own = type(layer).__name__, vars(layer).items()
            settings = {_SETTINGS.get(k, k): v for k, v in own if k[0] != "_" and is_plain(v)}
            settings.pop("training", None)  # a torch Module's, which Keras pays no heed to
            if kind == "Activation":
                kind = _name_of(layer.activation)
            modules[path] = Module(_KINDS.get(kind[:-2], kind), settings, _is_standard(layer))
            if activation := _fused_activation(layer):
                modules[f"{path}/activation"] = Module(_name_of(activation), {}, True)
        return modules

    def documents(self) -> dict[str, Document]:
        norms = {p: one for p, one in self._watched.items() if hasattr(one, "epsilon")}
        return {"modules": {path: {"eps": float(norm.epsilon)} for path, norm in norms.items()}}

    def record(self, arguments: Arguments, observer: Observer) -> Any:
        with ExitStack() as undo:
            for path, layer in self._watched.items():
                if activation := _fused_activation(layer):
                    undo.callback(shadow(layer, "activation", lambda value: value))
                method = "quantized_call" if layer.quantization_mode else "call"
                call = self._reporting(getattr(layer, method), path, observer, activation)
                undo.callback(shadow(layer, method, call))
            if self.library().config.backend() == "torch":
                undo.enter_context(Torch(self.model).running())
            args, kwargs = self._arranged(arguments)
            return self.model(*args, **kwargs)

    def _arranged(self, arguments: Arguments) -> Arguments:
        """A Functional or Sequential model takes all its inputs as one argument."""
        keras = self.library()
        if not getattr(self.model, "inputs", None):
            return arguments
        wanted = getattr(self.model, "_inputs_struct", self.model.inputs[0])
        is_dict = isinstance(wanted, Mapping)
        names = list(wanted) if is_dict else [one.name for one in keras.tree.flatten(wanted)]
        args, kwargs = arguments[0], dict(arguments[1])
        options = {key: kwargs.pop(key) for key in {"training", "mask"} & kwargs.keys() - {*names}}
        if len(args) == 1 and isinstance(args[0], tuple | list):
            args = tuple(args[0])
        given = self.by_input_name((args, kwargs), names)
        ordered = [given[name] for name in names]
        return (given if is_dict else keras.tree.pack_sequence_as(wanted, ordered),), options

    def _reporting(
        self, call: Callable[..., Any], path: str, observer: Observer, activation: Any
    ) -> Callable[..., Any]:
        """An activation is reported as a layer of its own, which it is in other frameworks."""

        def reported(*args: Any, **kwargs: Any) -> Any:
            is_seen = not any(map(_is_symbolic, self.library().tree.flatten((args, kwargs))))
            output = (reporting(call, path, observer) if is_seen else call)(*args, **kwargs)
            if activation and is_seen:
                return reporting(activation, f"{path}/activation", observer)(output)
            return activation(output) if activation else output

        return reported


def _saved(thing: Any, group: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """What Keras saves, with its group: an attribute by its name, an item by its class."""
    from keras.src.saving.keras_saveable import KerasSaveable
    from keras.src.saving.saving_lib import _walk_saveable
    from keras.src.utils.naming import to_snake_case

    containers = (list, dict, tuple)
    if isinstance(thing, KerasSaveable) and id(thing) not in seen:
        seen.add(id(thing))
        yield group, thing
        for attribute, child in _walk_saveable(thing):
            yield from _saved(child, f"{group}/{attribute}".lstrip("/"), seen)
    elif isinstance(thing, containers):
        counts: Counter[str] = Counter()
        for item in thing.values() if isinstance(thing, dict) else thing:
            kind = (
                "container" if isinstance(item, containers) else to_snake_case(type(item).__name__)
            )
            yield from _saved(
                item, f"{group}/{kind}" + f"_{counts[kind]}" * bool(counts[kind]), seen
            )
            counts[kind] += 1


def _is_standard(layer: Any) -> bool:
    return type(layer).__module__.partition(".")[0] == "keras"


def _name_of(activation: Any) -> str:
    return getattr(activation, "__name__", type(activation).__name__)


def _fused_activation(layer: Any) -> Any:
    kind, activation = type(layer).__name__, vars(layer).get("activation")
    is_last = any(part in kind for part in _ENDS_IN_ACTIVATION) and "LSTM" not in kind
    return (
        activation if is_last and _is_standard(layer) and _name_of(activation) != "linear" else None
    )


def _is_symbolic(value: Any) -> bool:
    """As inside a loop or a function that the backend compiles."""
    return type(value).__name__.endswith(("Tracer", "SymbolicTensor"))
