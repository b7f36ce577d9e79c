"""Scratch arrays that each thread reuses, to avoid the page faults of new allocations."""

from __future__ import annotations

import math
import threading

import numpy as np
import numpy.typing as npt

from .dtypes import Array, Shape

_OWN = threading.local()


def workspace(purpose: str, shape: Shape, dtype: npt.DTypeLike) -> Array:
    """An uninitialised array, valid until this thread asks for the same purpose again."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = getattr(_OWN, purpose, None)
    if memory is None or memory.size < size:
        setattr(_OWN, purpose, memory := np.empty(size, np.uint8))
    return memory[:size].view(dtype).reshape(shape)
