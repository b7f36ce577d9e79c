"""Recognise the empty tensors that ZeRO-3 leaves in a model in place of its parameters."""

from __future__ import annotations

from dataclasses import replace

from ..checkpoint import Checkpoint
from ..dtypes import is_float
from ..tensor import Tensor

ADVICE = (
    "The weights are empty placeholders, as DeepSpeed ZeRO-3 leaves them when they are not "
    "gathered. Open the run's global_step folder, or save with save_16bit_model()."
)


def with_placeholders_marked(checkpoint: Checkpoint) -> Checkpoint:
    """Some buffers are empty by design, so it takes an empty `weight` to mark any."""
    empty = (tensor.name for tensor in checkpoint.values() if _is_empty(tensor))
    if not any(name.rpartition(".")[2] == "weight" for name in empty):
        return checkpoint
    return checkpoint.with_tensors(map(marked_if_empty, checkpoint.values()))


def marked_if_empty(tensor: Tensor) -> Tensor:
    return replace(tensor, incomplete=ADVICE) if _is_empty(tensor) else tensor


def _is_empty(tensor: Tensor) -> bool:
    return tensor.shape == (0,) and is_float(tensor.dtype) and not tensor.incomplete
