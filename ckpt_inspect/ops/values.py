"""Ops that change values. Arithmetic is done in at least float32 and is not rounded back."""

from __future__ import annotations

import numpy as np

from ..dtypes import NAMES, Array, Shape, numpy_dtype
from .op import NUMBER, WHOLE, WHOLES, Argument, Kind, Op, OpError, axis_in

RESIZE_FILLS = ("zeros", "mean", "tile")
_DTYPE = Argument("a dtype such as float16", lambda v: isinstance(v, str) and v in NAMES)
_FILL = Argument(f"one of {', '.join(RESIZE_FILLS)}", lambda v: v in RESIZE_FILLS)


def _widened(array: Array) -> Array:
    if array.dtype.kind in "iub":
        return array.astype(np.float64)
    return array if array.itemsize >= 4 else array.astype(np.float32)


def _cast(array: Array, op: Op) -> Array:
    with np.errstate(all="ignore"):
        return array.astype(numpy_dtype(op["dtype"]), copy=False)


def _summed(shapes: list[Shape], op: Op) -> Shape:
    if len(set(shapes)) > 1:
        raise OpError("the sources must have one shape")
    return shapes[0]


def _sum(arrays: list[Array], op: Op) -> Array:
    first, *rest = (a if a.dtype.kind in "iu" else _widened(a) for a in arrays)
    return np.asarray(sum(rest, first))


def _scale(array: Array, op: Op) -> Array:
    wide = _widened(array)
    factor, offset = (wide.dtype.type(op.get(k, d)) for k, d in (("factor", 1), ("offset", 0)))
    return np.asarray(wide * factor + offset)


def _filled(shapes: list[Shape], op: Op) -> Shape:
    if any(n < 0 for n in op["shape"]):
        raise OpError("a size cannot be negative")
    return tuple(op["shape"])


def _resized(shape: Shape, op: Op) -> Shape:
    if len(op["shape"]) != len(shape):
        raise OpError(f"the new shape must have {len(shape)} axes too")
    if any(n < 1 for n in (*shape, *op["shape"])):
        raise OpError("every size must be at least 1")
    return tuple(op["shape"])


def _resize(array: Array, op: Op) -> Array:
    fill = op.get("fill", "zeros")
    array = array[tuple(slice(n) for n in op["shape"])]
    for axis, wanted in enumerate(op["shape"]):
        length = array.shape[axis]
        if wanted > length and fill == "tile":
            array = array.take(np.arange(wanted) % length, axis)
        elif wanted > length:
            extra = np.zeros_like(array.take([0], axis))
            if fill == "mean":
                extra[...] = _widened(array).mean(axis, keepdims=True, dtype=np.float64)
            array = np.concatenate([array, extra.repeat(wanted - length, axis)], axis)
    return array


def _stretched(array: Array, axis: int, wanted: int) -> Array:
    """Linear, between pixel centres: torch's `align_corners=False`."""
    length = array.shape[axis]
    if wanted == length:
        return array
    at = np.clip((np.arange(wanted) + 0.5) * length / wanted - 0.5, 0, length - 1)
    below = at.astype(np.int64)
    share = (at - below).astype(array.dtype).reshape([-1] + [1] * (array.ndim - axis - 1))
    above = np.minimum(below + 1, length - 1)
    return array.take(below, axis) * (1 - share) + array.take(above, axis) * share


def _interpolate(array: Array, op: Op) -> Array:
    array = _widened(array)
    for axis, wanted in enumerate(op["shape"]):
        array = _stretched(array, axis, wanted)
    return array


def _regridded(shape: Shape, op: Op) -> Shape:
    axis, prefix = axis_in(len(shape), op["axis"]), op.get("prefix", 0)
    old, new = op["old"], op["new"]
    if len(old) != 2 or len(new) != 2 or min(*old, *new) < 1 or prefix < 0:
        raise OpError("old and new must each be a height and a width")
    if prefix + old[0] * old[1] != shape[axis]:
        raise OpError(f"axis {axis} has {shape[axis]} items, not {prefix} and {old[0]}x{old[1]}")
    return (*shape[:axis], prefix + new[0] * new[1], *shape[axis + 1 :])


def _regrid(array: Array, op: Op) -> Array:
    rows, prefix = np.moveaxis(_widened(array), op["axis"], 0), op.get("prefix", 0)
    grid = rows[prefix:].reshape(*op["old"], *rows.shape[1:])
    for axis, wanted in enumerate(op["new"]):
        grid = _stretched(grid, axis, wanted)
    joined = np.concatenate([rows[:prefix], grid.reshape(-1, *rows.shape[1:])])
    return np.moveaxis(joined, 0, op["axis"])


VALUE_KINDS = (
    Kind(
        "cast",
        lambda shape, op: shape,
        _cast,
        lambda op: f"cast to {op['dtype']}",
        {"dtype": _DTYPE},
        changes_values=True,
    ),
    Kind("sum", _summed, _sum, lambda op: "sum", takes="all", changes_values=True),
    Kind(
        "scale",
        lambda shape, op: shape,
        _scale,
        lambda op: f"times {op.get('factor', 1):g} plus {op.get('offset', 0):g}",
        optional={"factor": NUMBER, "offset": NUMBER},
        changes_values=True,
    ),
    Kind(
        "fill",
        _filled,
        lambda arrays, op: np.broadcast_to(np.asarray(op["value"]), op["shape"]),
        lambda op: f"fill with {op['value']:g}",
        {"value": NUMBER, "shape": WHOLES},
        takes="none",
        changes_values=True,
    ),
    Kind(
        "resize",
        _resized,
        _resize,
        lambda op: f"resize to {list(op['shape'])} with {op.get('fill', 'zeros')}",
        {"shape": WHOLES},
        {"fill": _FILL},
        changes_values=True,
    ),
    Kind(
        "interpolate",
        _resized,
        _interpolate,
        lambda op: f"interpolate to {list(op['shape'])}",
        {"shape": WHOLES},
        changes_values=True,
    ),
    Kind(
        "regrid",
        _regridded,
        _regrid,
        lambda op: f"regrid {list(op['old'])} to {list(op['new'])}",
        {"axis": WHOLE, "old": WHOLES, "new": WHOLES},
        {"prefix": WHOLE},
        changes_values=True,
    ),
)
