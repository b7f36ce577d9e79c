"""Shorten a chain of ops without changing what it does, and tell whether two chains agree."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from ..dtypes import Shape
from .chain import KINDS, evaluate, result_shape
from .fitting import squeezed
from .op import Op, OpError, Ops

MOST_COMPARED = 1 << 25  # elements; larger chains agree only if they are written alike


@lru_cache(maxsize=4096)
def simplified(shape: Shape, ops: Ops) -> Ops:
    """For ops on one source: neighbours merge, slices come first, and what does nothing goes."""
    while True:
        shorter = _step(shape, ops)
        if shorter is None:
            return ops
        ops = shorter


def _step(shape: Shape, ops: Ops) -> Ops | None:
    for index, op in enumerate(ops):
        before, after = result_shape([shape], ops[:index]), result_shape([shape], ops[: index + 1])
        start, rest = ops[:index], ops[index + 1 :]
        names = [other.name for other in (op, *rest[:2])]
        if op.name == "transpose":
            moved = [axis for axis in op["axes"] if before[axis] != 1]
            if moved == sorted(moved):
                return (*start, Op("reshape", shape=after), *rest)
        if op.name in ("reshape", "slice") and before == after:
            return start + rest
        if names[:2] == ["reshape", "reshape"]:
            return start + rest
        if names[:2] == ["transpose", "transpose"]:
            merged = Op("transpose", axes=[op["axes"][axis] for axis in rest[0]["axes"]])
            return (*start, merged, *rest[1:])
        if names[:2] == ["transpose", "slice"]:
            cut = Op(**{**rest[0], "axis": op["axes"][rest[0]["axis"]]})
            return (*start, cut, op, *rest[1:])
        if names == ["transpose", "reshape", "transpose"]:
            between, end = (result_shape([after], rest[:count]) for count in (1, 2))
            if squeezed(between) == squeezed(after):
                long = [axis for axis in op["axes"] if before[axis] != 1]
                label = dict(zip((a for a, n in enumerate(between) if n != 1), long, strict=True))
                axes = [label[axis] for axis in rest[1]["axes"] if axis in label]
                axes += [axis for axis in op["axes"] if before[axis] == 1]
                return (*start, Op("transpose", axes=axes), Op("reshape", shape=end), *rest[2:])
    return None


@lru_cache(maxsize=4096)
def agree(shapes: tuple[Shape, ...], one: Ops, other: Ops) -> bool:
    """Whether two chains of layout ops take every element from the same place."""
    sizes = [math.prod(shape) for shape in shapes]
    if one == other or any(KINDS[op.name].changes_values for op in (*one, *other)):
        return one == other
    if sum(sizes) > MOST_COMPARED:
        return False
    flat = np.split(np.arange(sum(sizes), dtype=np.int32), np.cumsum(sizes)[:-1])
    places = [part.reshape(shape) for part, shape in zip(flat, shapes, strict=True)]
    try:
        return bool(np.array_equal(evaluate(places, one), evaluate(places, other)))
    except OpError:
        return False
