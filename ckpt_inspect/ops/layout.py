"""Ops that move values and never change them."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from ..dtypes import Array, Shape
from .op import BOUND, SIZES, TEXT, WHOLE, WHOLES, Kind, Op, OpError, axis_in


def _transposed(shape: Shape, op: Op) -> Shape:
    axes = [axis_in(len(shape), axis) for axis in op["axes"]]
    if sorted(axes) != list(range(len(shape))):
        raise OpError(f"axes must name each of the {len(shape)} axes once")
    return tuple(shape[axis] for axis in axes)


def _flipped(shape: Shape, op: Op) -> Shape:
    if len({axis_in(len(shape), axis) for axis in op["axes"]}) != len(op["axes"]):
        raise OpError("an axis is named twice")
    return shape


def _reshaped(shape: Shape, op: Op) -> Shape:
    wanted, count = list(op["shape"]), math.prod(shape)
    known = math.prod(n for n in wanted if n != -1)
    if wanted.count(-1) == 1 and known > 0:
        wanted[wanted.index(-1)] = count // known
    if any(n < 0 for n in wanted) or math.prod(wanted) != count:
        raise OpError(f"{count:,} elements cannot take the shape {list(op['shape'])}")
    return tuple(wanted)


def slice_range(shape: Shape, op: Op) -> tuple[int, int, int]:
    """A slice's axis, start and stop, none negative. Unlike NumPy, it refuses to clip."""
    axis = axis_in(len(shape), op["axis"])
    length = shape[axis]
    start, stop = (
        default if bound is None else bound + length * (bound < 0)
        for bound, default in ((op.get("start"), 0), (op.get("stop"), length))
    )
    if not 0 <= start <= stop <= length:
        raise OpError(f"axis {axis} has {length} items, so {start}:{stop} is outside it")
    return axis, start, stop


def _sliced(shape: Shape, op: Op) -> Shape:
    axis, start, stop = slice_range(shape, op)
    return (*shape[:axis], stop - start, *shape[axis + 1 :])


def _slice(array: Array, op: Op) -> Array:
    axis, start, stop = slice_range(array.shape, op)
    return array[(slice(None),) * axis + (slice(start, stop),)]


def _describe_slice(op: Op) -> str:
    start, stop = ("" if op.get(key) is None else op[key] for key in ("start", "stop"))
    return f"slice {start}:{stop} of axis {op['axis']}"


def _concatenated(shapes: list[Shape], op: Op) -> Shape:
    first = shapes[0]
    axis = axis_in(len(first), op["axis"])
    if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
        raise OpError(f"the sources may differ only along axis {axis}")
    return (*first[:axis], sum(shape[axis] for shape in shapes), *first[axis + 1 :])


def _stacked(shapes: list[Shape], op: Op) -> Shape:
    if len(set(shapes)) > 1:
        raise OpError("the sources must have one shape")
    axis = axis_in(len(shapes[0]) + 1, op["axis"])
    return (*shapes[0][:axis], len(shapes), *shapes[0][axis:])


def _reordered(shape: Shape, op: Op) -> Shape:
    axis, order = axis_in(len(shape), op["axis"]), op["order"]
    if not order or sorted(order) != list(range(len(order))):
        raise OpError("order must name each block once, counting from 0")
    if shape[axis] % len(order):
        raise OpError(f"axis {axis} cannot be cut into {len(order)} equal blocks")
    return shape


def _reorder(array: Array, op: Op) -> Array:
    blocks = np.split(array, len(op["order"]), op["axis"])
    return np.concatenate([blocks[index] for index in op["order"]], op["axis"])


def _rearrange(array: Array, op: Op) -> Array:
    import einops

    return einops.rearrange(array, op["pattern"], **op.get("sizes", {}))


@lru_cache(maxsize=4096)
def _rearranged(shape: Shape, op: Op) -> Shape:
    import einops

    try:  # an array without strides is never copied, whatever its size
        return tuple(_rearrange(np.broadcast_to(np.int8(0), shape), op).shape)
    except (einops.EinopsError, ValueError, TypeError, ZeroDivisionError) as error:
        raise OpError(str(error).strip().splitlines()[-1].strip().rstrip(".")) from error


def _describe_rearrange(op: Op) -> str:
    sizes = "".join(f", {name}={size}" for name, size in op.get("sizes", {}).items())
    return f"rearrange {op['pattern']}{sizes}"


LAYOUT_KINDS = (
    Kind(
        "transpose",
        _transposed,
        lambda array, op: array.transpose(op["axes"]),
        lambda op: "transpose" if op["axes"] == (1, 0) else f"transpose {list(op['axes'])}",
        {"axes": WHOLES},
    ),
    Kind(
        "flip",
        _flipped,
        lambda array, op: np.flip(array, op["axes"]) if op["axes"] else array,
        lambda op: f"flip {list(op['axes'])}",
        {"axes": WHOLES},
    ),
    Kind(
        "reshape",
        _reshaped,
        lambda array, op: array.reshape(op["shape"]),
        lambda op: f"reshape {list(op['shape'])}",
        {"shape": WHOLES},
    ),
    Kind(
        "slice", _sliced, _slice, _describe_slice, {"axis": WHOLE}, {"start": BOUND, "stop": BOUND}
    ),
    Kind(
        "concat",
        _concatenated,
        lambda arrays, op: np.concatenate(arrays, op["axis"]),
        lambda op: f"concat on axis {op['axis']}",
        {"axis": WHOLE},
        takes="all",
    ),
    Kind(
        "stack",
        _stacked,
        lambda arrays, op: np.stack(arrays, op["axis"]),
        lambda op: f"stack on axis {op['axis']}",
        {"axis": WHOLE},
        takes="all",
    ),
    Kind(
        "rearrange",
        _rearranged,
        _rearrange,
        _describe_rearrange,
        {"pattern": TEXT},
        {"sizes": SIZES},
    ),
    Kind(
        "reorder",
        _reordered,
        _reorder,
        lambda op: f"reorder blocks of axis {op['axis']} to {list(op['order'])}",
        {"axis": WHOLE, "order": WHOLES},
    ),
)
