"""What a few values show about rank files, which store neither whole shapes nor offsets."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from ...dtypes import NAMES, Array, is_float
from ...tensor import Tensor

WINDOW = 128  # values read at once
# Each rank keeps these for its own batches, so their replicas differ in a sound run.
_PER_RANK = re.compile(r"(^|\.)(accu_grads\.|(moving|running)_(mean|var|variance)$)")

T = TypeVar("T")


def is_comparable(tensor: Tensor) -> bool:
    return tensor.size > 1 and tensor.dtype in NAMES and not _PER_RANK.search(tensor.name)


def are_copies(tensors: Sequence[Tensor]) -> bool | None:
    """None if the values show nothing, since slices of a constant tensor are equal too."""
    first = tensors[0]
    if any((t.shape, t.dtype) != (first.shape, first.dtype) for t in tensors):
        return False
    if first.dtype not in NAMES or not first.size:
        return None
    last = max(first.size - WINDOW, 0)
    for start in dict.fromkeys((last // 2, 0, last)):
        values = _window(first, start)
        if any(_window(t, start).tobytes() != values.tobytes() for t in tensors[1:]):
            return False
        if values.tobytes() != values[:1].tobytes() * values.size:
            return True
    return None


def are_unrelated(one: Tensor, other: Tensor) -> bool | None:
    """Whether supposed replicas differ as two slices would, not as a damaged copy would."""
    if not is_float(one.dtype):
        return None
    start = max(one.size - WINDOW, 0) // 2
    with np.errstate(all="ignore"):
        a, b = (_window(tensor, start).astype(np.float64) for tensor in (one, other))
        if (a == a[0]).all() and (a == b).all():
            return None
        return bool(np.median(abs(a - b)) > a.std() / 8)


def spread(items: Sequence[T], most: int) -> list[T]:
    """At most so many, evenly spaced, with the first and the last."""
    count = min(len(items), most)
    return [items[i * (len(items) - 1) // max(count - 1, 1)] for i in range(count)]


def _window(tensor: Tensor, start: int) -> Array:
    return tensor.read_flat(start, min(start + WINDOW, tensor.size))
