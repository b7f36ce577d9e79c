"""A checkpoint with its weights decoded, under their plain names, as `ci.open` gives it."""

from __future__ import annotations

import warnings
from collections.abc import Collection
from dataclasses import replace

from ..checkpoint import Checkpoint
from ..errors import MappingError
from ..storage import Computed
from ..tensor import Tensor
from .decoding import decode
from .encoded import Stage
from .schemes.unknown_quantisation import undecoded


def dequantized(checkpoint: Checkpoint) -> Checkpoint:
    """Codes that stay undecoded are an error, and a checkpoint without any gets a warning."""
    plain = decoded(checkpoint, ["quantised"])
    if problems := list(undecoded(plain, checkpoint.description)):
        raise MappingError(f"The weights of {checkpoint.label} cannot be computed:", problems)
    is_same = len(plain) == len(checkpoint) and list(plain.values()) == list(checkpoint.values())
    if is_same and not _was_decoded_by_reader(checkpoint):
        message = f"{checkpoint.label} holds no quantised weights, so dequantize changes nothing."
        warnings.warn(message, stacklevel=3)
    return plain


def _was_decoded_by_reader(checkpoint: Checkpoint) -> bool:
    """GGUF and torch have dtypes of their own for codes, which their readers compute."""
    return checkpoint.format.endswith(("gguf", "torch")) and any(
        tensor.dtype == "float32" and isinstance(tensor.storage, Computed)
        for tensor in checkpoint.values()
    )


def decoded(checkpoint: Checkpoint, stages: Collection[Stage]) -> Checkpoint:
    """Nobody reviews the result, so a weight that rests on a guess is refused too."""
    decoding = decode(checkpoint, checkpoint.description, stages)
    problems = [encoded.problem for encoded in decoding.refused]
    for name, steps in decoding.steps.items():
        problems += [f"{name}: {doubt.text}" for step in steps for doubt in step.doubts]
    if problems:
        raise MappingError(f"The weights of {checkpoint.label} cannot be computed:", problems)
    plain = Checkpoint(
        (_as_read(_renamed(tensor, name), stages) for name, tensor in decoding.tensors.items()),
        label=checkpoint.label,
        framework=checkpoint.framework,
        format=checkpoint.format,
        metadata=checkpoint.metadata,
        files=checkpoint.files,
        description=checkpoint.description,
    )
    plain.step, plain.adapter = checkpoint.step, checkpoint.adapter
    return plain


def _renamed(tensor: Tensor, name: str) -> Tensor:
    return tensor if tensor.name == name else replace(tensor, name=name)


def _as_read(tensor: Tensor, stages: Collection[Stage]) -> Tensor:
    """A listing of a GGUF or torch file gets the dtypes that the file's reader would give."""
    is_listed = tensor.storage is None and "quantised" in stages
    is_codes = is_listed and tensor.dtype.startswith(("q", "iq", "tq", "mxfp", "nvfp"))
    return replace(tensor, dtype="float32") if is_codes else tensor
