"""Read a few values as evidence. Listings, remote files and damaged tensors give none."""

from __future__ import annotations

import numpy as np

from ..checkpoint import Checkpoint
from ..dtypes import Array
from ..errors import CheckpointError
from ..storage import RawBytes
from ..tensor import Tensor
from . import settings


def is_remote(side: Checkpoint) -> bool:
    return "://" in side.label and not side.files


def first_values(side: Checkpoint, tensor: Tensor) -> Array | None:
    is_cheap = isinstance(tensor.storage, RawBytes) or tensor.size <= settings.PROBED_ELEMENTS
    if is_remote(side) or not is_cheap:
        return None
    try:
        return tensor.read_flat(0, min(tensor.size, settings.PEEKED_ELEMENTS)).astype(np.float32)
    except CheckpointError:  # damage is reported when the tensor is converted
        return None


def is_constant(side: Checkpoint, tensor: Tensor, value: int, start: int = 0) -> bool:
    """Whether every element from `start` on is shown to have this value."""
    if is_remote(side):
        return False
    try:
        chunks = [tensor.read_flat(start, tensor.size)] if start else tensor.chunks()
        return all((chunk == value).all() for chunk in chunks)
    except CheckpointError:
        return False
