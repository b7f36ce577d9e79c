"""Live models: one adapter for each framework, in one file of this package."""

from __future__ import annotations

import os
import pkgutil
import threading
from abc import ABCMeta
from collections.abc import Iterator
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ..checkpoint import Checkpoint
from ..description import Description
from ..dtypes import Array
from ..errors import CheckpointError
from ..storage import Computed
from ..tensor import Tensor
from .protocol import Adapter, Arguments, Module, TargetAdapter

__all__ = [
    "MODEL_LOCK",
    "Adapter",
    "Arguments",
    "Module",
    "TargetAdapter",
    "adapter_for",
    "adapter_named",
    "adapters",
    "incomplete",
    "is_array",
    "is_model",
    "is_model_file",
    "live_checkpoint",
    "target_adapter_for",
    "to_array",
]


# Runs add hooks, swap weights and set modes of the whole process, so only one may be under way.
MODEL_LOCK = threading.RLock()


@cache
def adapters() -> dict[str, type[Adapter]]:
    """Every adapter in this package, by its framework's name. No framework is imported.

    They are asked in the order of their files. So Keras gets its models that are torch Modules too.
    """
    files = (import_module(f".{file.name}", __name__) for file in pkgutil.iter_modules(__path__))
    return {
        found.name: found
        for file in files
        for found in vars(file).values()
        if issubclass(type(found), ABCMeta)  # in Python 3.10, an alias passes for an instance
        and issubclass(found, Adapter)
        and "name" in vars(found)
        and found.__module__ == file.__name__
    }


def adapter_named(framework: str) -> type[Adapter]:
    """For a framework without an adapter, the base class, which holds the default conventions."""
    return adapters().get(framework, Adapter)


def _in_use() -> Iterator[type[Adapter]]:
    """No object can belong to a framework that the user has not imported."""
    return (kind for kind in adapters().values() if kind.is_imported())


def is_model(thing: object) -> bool:
    return any(kind.is_model(thing) for kind in _in_use())


def _loader_of(thing: object) -> type[Adapter] | None:
    suffix = Path(thing).suffix.lower() if isinstance(thing, str | os.PathLike) else ""
    return next((k for k in adapters().values() if suffix and k.model_suffix == suffix), None)


def is_model_file(thing: object) -> bool:
    """Whether it is the path of a model that can be run, by its suffix."""
    return _loader_of(thing) is not None


def adapter_for(model: Any, argument: str = "model") -> Adapter:
    """For a live model or a model's file. `argument` names the caller's parameter in the error."""
    if loader := _loader_of(model):
        if not (path := Path(model).expanduser()).is_file():
            raise CheckpointError(f"There is no file {model}. A model to run must be a local file.")
        adapter = loader(loader.load_model(path))
        adapter.label = path.name
        return adapter
    for kind in _in_use():
        if kind.is_model(model):
            return kind(model)
    known = ", ".join(kind.model_kind for kind in adapters().values())
    files = " or ".join(filter(None, (kind.model_suffix for kind in adapters().values())))
    raise CheckpointError(
        f"{argument} must be a live model ({known}) or a {files} file, "
        f"not a {type(model).__name__}."
    )


def target_adapter_for(model: object, argument: str = "model") -> TargetAdapter:
    adapter = adapter_for(model, argument)
    if not isinstance(adapter, TargetAdapter):
        raise CheckpointError(
            f"{argument} is {adapter.model_kind}, whose weights cannot be changed. "
            "It can only be a source."
        )
    return adapter


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or any(kind.is_tensor(value) for kind in _in_use())


def to_array(value: Any) -> Array:
    """A tensor of any framework as a NumPy array, which may share the tensor's memory."""
    for kind in _in_use():
        if kind.is_tensor(value):
            return kind.to_array(value)
    return np.asarray(value)


def incomplete(value: Any) -> str:
    """What a live tensor is, if it is only one rank's share of one; otherwise empty."""
    return next((kind.incomplete(value) for kind in _in_use() if kind.is_tensor(value)), "")


def live_checkpoint(model: object) -> Checkpoint | None:
    """A model's tensors, read when asked for. None if it is not a live model."""
    if not is_model(model):
        return None
    adapter = adapter_for(model)
    tensors = (
        Tensor(
            name,
            slot.shape,
            slot.dtype,
            Computed(partial(_copy_of, type(adapter), slot.tensor)) if slot.has_values else None,
            is_int4_pairs=slot.is_int4_pairs,
            incomplete=adapter.incomplete(slot.tensor),
        )
        for name, slot in adapter.slots.items()
    )
    checkpoint = Checkpoint(
        tensors,
        label=adapter.label,
        framework=adapter.name,
        format="live",
        description=Description(documents=adapter.documents()),
    )
    checkpoint.former_names = adapter.former_names()
    return checkpoint


def _copy_of(kind: type[Adapter], tensor: Any) -> Array:
    return np.array(kind.to_array(tensor), order="C")
