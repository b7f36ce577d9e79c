"""Live MindSpore models."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import mindspore as ms
import numpy as np

from ..dtypes import Array, numpy_dtype
from .protocol import Slot, Undo

NAME = "mindspore"
FORWARD = "construct"
STRIP = 64  # columns of a transposed matrix to copy at once, so that they stay in the cache


def is_model(thing: object) -> bool:
    return isinstance(thing, ms.nn.Cell)


def is_tensor(thing: object) -> bool:
    return isinstance(thing, ms.Tensor)


def has_values(tensor: Any) -> bool:
    return not tensor.is_meta


def is_trainable(tensor: Any) -> bool:
    return isinstance(tensor, ms.Parameter) and bool(tensor.requires_grad)


def to_array(tensor: Any) -> Array:
    array = tensor.asnumpy()
    # MindSpore registers a bfloat16 of its own with NumPy.
    return array.view(numpy_dtype("bfloat16")) if tensor.dtype == ms.bfloat16 else array


def to_tensor(array: Array, model: Any = None, *, borrow: bool = False) -> Any:
    if array.dtype.name == "bfloat16":
        return ms.Tensor(np.asarray(array, np.float32, order="C"), ms.bfloat16)
    if array.ndim < 2 or not array.size:
        return ms.Tensor(np.asarray(array, order="C"))
    if borrow and array.flags.c_contiguous:
        return ms.Tensor.from_numpy(array)
    copy = np.empty(array.shape, array.dtype)
    step = STRIP if array.ndim == 2 and not array.flags.c_contiguous else array.shape[1]
    for start in range(0, array.shape[1], step):
        copy[:, start : start + step] = array[:, start : start + step]
    return ms.Tensor.from_numpy(copy)


def modules(model: Any) -> dict[str, Any]:
    return dict(model.cells_and_names())


def slots(model: Any) -> dict[str, Slot]:
    """Checkpoints hold a parameter's own name, which need not be its attribute path."""
    owners: dict[int, list[str]] = {}
    for path, cell in model.cells_and_names():
        for _, tensor in (
            *cell.parameters_and_names(expand=False),
            *cell.named_buffers(recurse=False),
        ):
            owners.setdefault(id(tensor), []).append(path)
    by_path = dict(model.parameters_and_names())
    tensors = {parameter.name: parameter for parameter in by_path.values()}
    if len(tensors) < len(by_path):  # MindSpore renames them like this on the first call
        tensors = by_path
    saved = model.state_dict()
    tensors |= {name: buffer for name, buffer in model.named_buffers() if name in saved}
    return {name: Slot(tensor, tuple(owners[id(tensor)])) for name, tensor in tensors.items()}


def replace(tensor: Any, array: Array, *, borrow: bool = False) -> Undo:
    assign = tensor.assign_value
    if isinstance(tensor, ms.Parameter):
        tensor.init_data()
        assign = tensor.set_data
    old = ms.Tensor(tensor)
    assign(to_tensor(array, borrow=borrow))
    return lambda: assign(old)


@contextmanager
def running() -> Iterator[None]:
    """Hooks see nothing inside a compiled graph, so graph mode and `jit` are both turned off."""
    with ExitStack() as undo:
        undo.callback(ms.set_rng_state, ms.get_rng_state())
        if (mode := ms.get_context("mode")) != ms.PYNATIVE_MODE:
            undo.callback(ms.set_context, mode=mode)
            ms.set_context(mode=ms.PYNATIVE_MODE)
        if "MS_JIT" in os.environ:
            undo.callback(os.environ.update, MS_JIT=os.environ["MS_JIT"])
        else:
            undo.callback(os.environ.pop, "MS_JIT")
        os.environ["MS_JIT"] = "0"
        yield
