"""Live models. A framework is looked at only if the user has imported it already."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any, cast

import numpy as np

from ..checkpoint import Checkpoint, Tensor
from ..dtypes import Array, dtype_name
from ..errors import CheckpointError
from ..storage import Computed
from .protocol import Framework, Slot, Undo

__all__ = ["Framework", "Slot", "Undo", "framework_of", "is_array", "live_checkpoint", "to_array"]

_FILES = {"torch": "pytorch", "mindspore": "mindspore"}


def _imported() -> Iterator[Framework]:
    for package, file in _FILES.items():
        if sys.modules.get(package) is not None:
            module = sys.modules.get(f"{__name__}.{file}") or import_module(f".{file}", __name__)
            yield cast(Framework, module)


def framework_of(model: object) -> Framework:
    for framework in _imported():
        if framework.is_model(model):
            return framework
    raise CheckpointError(
        f"A live model is needed here (a torch Module or a MindSpore Cell), "
        f"not a {type(model).__name__}."
    )


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or any(f.is_tensor(value) for f in _imported())


def to_array(value: Any) -> Array:
    """A tensor of any framework as a NumPy array, which may share the tensor's memory."""
    for framework in _imported():
        if framework.is_tensor(value):
            return framework.to_array(value)
    return np.asarray(value)


def live_checkpoint(model: object) -> Checkpoint | None:
    """A model's tensors, read when asked for. None if it is not a live model."""
    framework = next((f for f in _imported() if f.is_model(model)), None)
    if framework is None:
        return None
    tensors = (
        Tensor(
            name,
            tuple(tensor.shape),
            dtype_name(tensor.dtype),
            Computed(partial(_copy_of, tensor)) if framework.has_values(tensor) else None,
        )
        for name, (tensor, _) in framework.slots(model).items()
    )
    return Checkpoint(tensors, label=type(model).__name__, framework=framework.NAME, format="live")


def _copy_of(tensor: Any) -> Array:
    return np.array(to_array(tensor), order="C")
