"""Shorten a chain of ops without changing what it does, and tell whether two chains agree."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from ..dtypes import Shape
from .chain import evaluate, result_shape
from .op import OpError, Ops

MOST_COMPARED = 1 << 25  # elements; larger chains agree only if they are written alike


@lru_cache(maxsize=4096)
def simplified(shape: Shape, ops: Ops) -> Ops:
    """For ops on one source: neighbours merge, slices come first, and what does nothing goes."""
    for index, op in enumerate(ops):
        shorter = op.shortened(result_shape([shape], ops[:index]), ops[index + 1 :])
        if shorter is not None:
            return simplified(shape, ops[:index] + shorter)
    return ops


@lru_cache(maxsize=4096)
def agree(shapes: tuple[Shape, ...], one: Ops, other: Ops) -> bool:
    """Whether two chains of layout ops take every element from the same place."""
    sizes = [math.prod(shape) for shape in shapes]
    if one == other or any(op.changes_values for op in (*one, *other)):
        return one == other
    if sum(sizes) > MOST_COMPARED:
        return False
    flat = np.split(np.arange(sum(sizes), dtype=np.int32), np.cumsum(sizes)[:-1])
    places = [part.reshape(shape) for part, shape in zip(flat, shapes, strict=True)]
    try:
        return bool(np.array_equal(evaluate(places, one), evaluate(places, other)))
    except OpError:
        return False
