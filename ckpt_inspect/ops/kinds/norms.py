"""Ops that need a norm of the whole tensor. Their views find it in a first pass, tile by tile."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...dtypes import Array, Shape
from ..arguments import WHOLE
from ..op import Op, OpError, Ops, axis_in
from ..tiles import Tiled, tiles
from ..views import Box, View, whole_box
from .arithmetic import FloatJoin, check_vector, floats, read_whole, spread, tile_reader


def squares(array: Any, axis: int | None) -> Any:
    """The sum of squares of each item of an axis, or of everything."""
    array = np.abs(array) if array.dtype.kind == "c" else floats([array])[0]
    axes = list(range(array.ndim))
    kept = [] if axis is None else [axis % array.ndim]
    return np.einsum(array, axes, array, axes, kept, dtype=np.float64)


def rescaled(array: Any, wanted: Any, norms: Any, axis: int | None, out: Any = None) -> Any:
    """Times `wanted` over `norms`. What has the norm 0 stays 0."""
    factors = wanted.reshape(norms.shape) / np.where(norms == 0, 1, norms)
    return np.asarray(
        np.multiply(array, spread(factors.astype(array.dtype), array.ndim, axis), out)
    )


def bilinear(array: Any, left: Any, right: Any, axis: int) -> Any:
    """`left` runs along the axis, and `right` along all the others."""
    rows = np.moveaxis(array, axis, 0).reshape(left.size, -1)
    return np.einsum("ij,j->i", rows, right.reshape(-1), dtype=np.float64) @ left.reshape(-1)


class _Once:
    """The first thread to need the value computes it, and the others wait."""

    def __init__(self, compute: Callable[[], Any]) -> None:
        self._compute, self._lock = compute, threading.Lock()
        self._value: Any = None

    def __call__(self) -> Any:
        with self._lock:
            if self._value is None:
                self._value = self._compute()
            return self._value


def _boxes(view: View) -> Iterator[Box]:
    return (box for box, _ in tiles(whole_box(view.shape), np.broadcast_to(0, view.shape), 4))


def _side(box: Box, axis: int | None) -> Any:
    return ... if axis is None else box[axis]


def _norms(view: View, axis: int | None) -> _Once:
    def compute() -> Array:
        total = np.zeros(() if axis is None else view.shape[axis])
        read = tile_reader(view, view.dtype)
        for box in _boxes(view):
            total[_side(box, axis)] += squares(read(box), axis)
        return np.asarray(np.sqrt(total))

    return _Once(compute)


def _of_what(op: Op) -> str:
    return f"each item of axis {op['axis']}" if "axis" in op else "the whole"


class Norm(Op):
    """The Euclidean norm of each item of `axis`, as a vector, or of the whole, as a scalar."""

    name = "norm"
    optional = {"axis": WHOLE}
    changes_values = True
    version = 2

    def result_shape(self, shape: Shape) -> Shape:
        return (shape[axis_in(len(shape), self["axis"])],) if "axis" in self else ()

    def result_dtype(self, dtype: str) -> str:
        return "float64" if dtype in ("float64", "complex128") else "float32"

    def apply(self, array: Array) -> Array:
        dtype = floats([array])[0].real.dtype
        return np.asarray(np.sqrt(squares(array, self.get("axis"))), dtype)

    def describe(self) -> str:
        return f"norm of {_of_what(self)}"

    def view(self, view: View) -> View:
        norms, dtype = _norms(view, self.get("axis")), self.result_dtype(view.dtype)
        shape = self.result_shape(view.shape)
        return Tiled([view], shape, dtype, lambda box: norms()[(*box, ...)].astype(dtype))


class Direction(Op):
    """The tensor, with ones in each item whose norm is 0, since weight norm divides by it."""

    name = "direction"
    optional = {"axis": WHOLE}
    version = 2

    def result_shape(self, shape: Shape) -> Shape:
        if "axis" in self:
            axis_in(len(shape), self["axis"])
        return shape

    def apply(self, array: Array) -> Array:
        is_zero = spread(squares(array, self.get("axis")) == 0, array.ndim, self.get("axis"))
        return np.where(is_zero, np.ones_like(array), array)

    def describe(self) -> str:
        return f"direction of {_of_what(self)}"

    def view(self, view: View) -> View:
        axis = self.get("axis")
        norms = _norms(view, axis)

        def compute(box: Box) -> Array:
            values = view.read(box)
            np.copyto(values, 1, "unsafe", spread(norms()[_side(box, axis)] == 0, len(box), axis))
            return values

        return Tiled([view], view.shape, view.dtype, compute)

    def inverse(self, shape: Shape) -> Ops:
        raise OpError("a direction is the weight only together with its magnitude")


class WeightNorm(FloatJoin):
    """g * v / |v|, with one norm for each item of `axis`, or one for the whole."""

    name = "weight_norm"
    optional = {"axis": WHOLE}
    roles = ("the direction", "the magnitude")

    def check(self, *shapes: Shape) -> None:
        if "axis" in self:
            check_vector(shapes[0], self["axis"], shapes[1], "the magnitude")
        elif math.prod(shapes[1]) != 1:
            raise OpError("without an axis, the magnitude must be one value")

    def apply(self, arrays: Sequence[Array]) -> Array:
        direction, magnitude = floats(arrays)
        norms = np.sqrt(squares(direction, self.get("axis")))
        return rescaled(direction, magnitude, norms, self.get("axis"))

    def describe(self) -> str:
        return f"set the norm of {_of_what(self)}"

    def view(self, views: Sequence[View]) -> View:
        (direction, magnitude), axis = views, self.get("axis")
        norms = _norms(direction, axis)
        dtype = self.result_dtype([view.dtype for view in views])
        wanted = _Once(lambda: read_whole(magnitude).reshape(-1).astype(dtype))
        read = tile_reader(direction, dtype)

        def compute(box: Box) -> Array:
            side = _side(box, axis)
            has_whole_items = axis == 0 and box[1:] == whole_box(direction.shape[1:])
            found = None if has_whole_items else norms()[side]  # first: it reuses the memory
            values = read(box)
            found = np.sqrt(squares(values, axis)) if found is None else found
            return rescaled(values, wanted()[side], found, axis, values)

        return Tiled(views, direction.shape, dtype, compute)


class SpectralNorm(FloatJoin):
    """W / (u . W v), where the rows of W are the items of `axis`."""

    name = "spectral_norm"
    required = {"axis": WHOLE}
    roles = ("the weight", "u", "v")

    def check(self, *shapes: Shape) -> None:
        weight, left, right = shapes
        check_vector(weight, self["axis"], left, "u")
        if math.prod(left) * math.prod(right) != math.prod(weight):
            raise OpError(f"v must hold one value for each value in an item of axis {self['axis']}")

    def apply(self, arrays: Sequence[Array]) -> Array:
        weight, left, right = floats(arrays)
        return weight / weight.dtype.type(bilinear(weight, left, right, self["axis"]))

    def describe(self) -> str:
        return f"divide by the spectral norm along axis {self['axis']}"

    def view(self, views: Sequence[View]) -> View:
        weight, axis = views[0], self["axis"] % len(views[0].shape)
        dtype = self.result_dtype([view.dtype for view in views])

        def first_pass() -> Any:
            left, right = (read_whole(view).astype(dtype).reshape(-1) for view in views[1:])
            right = right.reshape(weight.shape[:axis] + weight.shape[axis + 1 :])
            total = 0
            for box in _boxes(weight):
                values, others = weight.read(box).astype(dtype), box[:axis] + box[axis + 1 :]
                total += bilinear(values, left[box[axis]], right[(*others, ...)], axis)
            return np.dtype(dtype).type(total)

        sigma = _Once(first_pass)
        return Tiled(views, weight.shape, dtype, lambda b: weight.read(b).astype(dtype) / sigma())
