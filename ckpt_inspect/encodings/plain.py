"""A checkpoint with its weights decoded, under their plain names, as `ci.open` gives it."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from ..checkpoint import Checkpoint
from ..errors import MappingError
from .decoding import decode
from .encoded import Stage


def dequantized(checkpoint: Checkpoint) -> Checkpoint:
    return decoded(checkpoint, ["quantised"])


def decoded(checkpoint: Checkpoint, stages: Collection[Stage]) -> Checkpoint:
    """Nobody reviews the result, so a weight that rests on a guess is refused too."""
    decoding = decode(checkpoint, checkpoint.description, stages)
    problems = [encoded.problem for encoded in decoding.refused]
    for name, steps in decoding.steps.items():
        problems += [f"{name}: {doubt.text}" for step in steps for doubt in step.doubts]
    if problems:
        raise MappingError(f"The weights of {checkpoint.label} cannot be computed:", problems)
    return Checkpoint(
        (replace(tensor, name=name) for name, tensor in decoding.tensors.items()),
        label=checkpoint.label,
        framework=checkpoint.framework,
        format=checkpoint.format,
        metadata=checkpoint.metadata,
        files=checkpoint.files,
        description=checkpoint.description,
    )
