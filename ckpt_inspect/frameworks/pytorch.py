"""Live torch models."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch

from ..dtypes import Array, dtype_name, numpy_dtype
from ..errors import CheckpointError
from .protocol import Slot, Undo

NAME = "torch"
FORWARD = "forward"

# torch and NumPy share no bfloat16 or float8, so those cross as integers of the same width.
_CARRIERS = {1: "uint8", 2: "int16"}


def _needs_carrier(dtype: str) -> bool:
    return dtype.startswith(("bfloat", "float8"))


def is_model(thing: object) -> bool:
    return isinstance(thing, torch.nn.Module)


def is_tensor(thing: object) -> bool:
    return isinstance(thing, torch.Tensor)


def has_values(tensor: Any) -> bool:
    return not tensor.is_meta


def is_trainable(tensor: Any) -> bool:
    return isinstance(tensor, torch.nn.Parameter)


def to_array(tensor: Any) -> Array:
    if tensor.is_meta:
        raise CheckpointError("A tensor on the meta device has no values. Load the model first.")
    tensor = tensor.detach()
    if tensor.is_nested:
        tensor = tensor.to_padded_tensor(0.0)
    elif tensor.is_quantized:
        tensor = tensor.dequantize()
    elif tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    tensor, dtype = tensor.cpu().resolve_conj().resolve_neg(), dtype_name(tensor.dtype)
    if _needs_carrier(dtype):
        carrier = getattr(torch, _CARRIERS[tensor.element_size()])
        return tensor.view(carrier).numpy().view(numpy_dtype(dtype))
    return tensor.numpy()


def _shared(array: Array) -> Any:
    if not array.flags.writeable or any(stride < 0 for stride in array.strides):
        array = np.array(array, order="C")
    if _needs_carrier(array.dtype.name):
        carried = torch.from_numpy(array.view(_CARRIERS[array.itemsize]))
        return carried.view(getattr(torch, array.dtype.name))
    return torch.from_numpy(array)


def to_tensor(array: Array, model: Any) -> Any:
    first = next(chain(model.parameters(), model.buffers()), None)
    device = "cpu" if first is None else first.device
    return _shared(array).to(device, copy=True, memory_format=torch.contiguous_format)


def modules(model: Any) -> dict[str, Any]:
    return dict(model.named_modules())


def slots(model: Any) -> dict[str, Slot]:
    owners: dict[int, list[str]] = {}
    for path, module in model.named_modules():
        for tensor in chain(module.parameters(recurse=False), module.buffers(recurse=False)):
            if torch.nn.parameter.is_lazy(tensor):
                raise CheckpointError(
                    f"{path or 'The model'} is a lazy module without shapes. Run the model once."
                )
            owners.setdefault(id(tensor), []).append(path)
    return {
        name: Slot(tensor, tuple(owners.get(id(tensor), ())))
        for name, tensor in model.state_dict(keep_vars=True).items()
        if is_tensor(tensor)
    }


def replace(tensor: Any, array: Array, *, borrow: bool = False) -> Undo:
    old, new = tensor.data, _shared(array)
    fits = borrow and old.is_cpu and old.stride() == new.stride()
    tensor.data = new if fits else torch.empty_like(old).copy_(new)
    return lambda: setattr(tensor, "data", old)


@contextmanager
def running() -> Iterator[None]:
    # The fast path of the transformer layers passes ragged tensors, or skips their children.
    attention = getattr(torch.backends, "mha", None)
    was_fast = attention and attention.get_fastpath_enabled()
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        if attention:
            attention.set_fastpath_enabled(False)
        with torch.no_grad(), torch.random.fork_rng(list(devices)):
            yield
    finally:
        if attention:
            attention.set_fastpath_enabled(was_fast)
