"""Ops that combine tensors value by value: multiply, subtract and a batch norm's factor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from ...dtypes import Array, Shape, numpy_dtype
from ...workspace import workspace
from ..arguments import NUMBER, WHOLE
from ..fitting import squeezed
from ..op import Op, OpError, axis_in
from ..tiles import Tiled
from ..views import Box, View, shape_of, whole_box


def floats(arrays: Sequence[Any]) -> list[Any]:
    """All as float32, unless one of them needs a wider type."""
    wide = [array.dtype for array in arrays if array.dtype.kind in "fc" and array.itemsize > 4]
    return [array.astype(np.result_type(np.float32, *wide), copy=False) for array in arrays]


def spread(vector: Any, rank: int, axis: int | None) -> Any:
    """The vector shaped to broadcast along one axis. Without an axis it stays as it is."""
    if axis is None:
        return vector
    return vector.reshape([-1 if a == axis % rank else 1 for a in range(rank)])


def check_vector(shape: Shape, axis: int, vector: Shape, role: str) -> None:
    length = shape[axis_in(len(shape), axis)]
    if squeezed(vector) != squeezed((length,)):
        raise OpError(f"{role} must hold one value for each of the {length} items of axis {axis}")


def vector_part(vector: View, side: slice) -> Array:
    """A range of a tensor that has at most one long axis."""
    box = tuple(side if n > 1 else slice(0, 1) for n in vector.shape)
    return vector.read(box).reshape(-1)


def tile_reader(view: View, dtype: str) -> Callable[[Box], Array]:
    """Reads into memory that its next call reuses: a new array costs more than the arithmetic."""
    purpose = f"operand {_depth(view)}"  # the views within it have memory of their own

    def read(box: Box) -> Array:
        values = workspace(purpose, shape_of(box), numpy_dtype(view.dtype))
        view.fill(box, values)
        if view.dtype == dtype:
            return values
        np.copyto(wide := workspace(f"wide {purpose}", values.shape, dtype), values, "unsafe")
        return wide

    return read


def _depth(view: View) -> int:
    return 1 + max(map(_depth, view.inputs), default=0)


class FloatJoin(Op):
    """Computes one tensor from a fixed number of sources, in at least float32."""

    takes = "all"
    changes_values = True
    version = 2
    roles: ClassVar[tuple[str, ...]]

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        if len(shapes) != len(self.roles):
            raise OpError(f"it takes {len(self.roles)} sources: {', '.join(self.roles)}")
        self.check(*shapes)
        return shapes[0]

    def check(self, *shapes: Shape) -> None:
        """Raises an OpError if the sources do not fit each other."""
        raise NotImplementedError

    def result_dtype(self, dtypes: Sequence[str]) -> str:
        wide = [name for name in dtypes if name in ("float64", "complex64", "complex128")]
        return np.result_type(np.float32, *wide).name


class _Broadcasting(FloatJoin):
    """The second source has the first one's shape, or is a vector along `axis`."""

    optional = {"axis": WHOLE}
    roles = ("a tensor", "a tensor or vector")

    def check(self, *shapes: Shape) -> None:
        if "axis" in self:
            check_vector(shapes[0], self["axis"], shapes[1], "the second source")
        elif shapes[0] != shapes[1]:
            raise OpError("without an axis, the sources must have one shape")

    def describe(self) -> str:
        return self.name + (f" along axis {self['axis']}" if "axis" in self else "")

    def view(self, views: Sequence[View]) -> View:
        first, second = views

        def compute(box: Box) -> Array:
            other = vector_part(second, box[self["axis"]]) if "axis" in self else second.read(box)
            return self.apply([first.read(box), other])

        return Tiled(views, first.shape, self.result_dtype([v.dtype for v in views]), compute)


class Multiply(_Broadcasting):
    name = "multiply"

    def apply(self, arrays: Sequence[Array]) -> Array:
        first, second = floats(arrays)
        return np.asarray(first * spread(second, first.ndim, self.get("axis")))


class Subtract(_Broadcasting):
    name = "subtract"

    def apply(self, arrays: Sequence[Array]) -> Array:
        first, second = floats(arrays)
        return np.asarray(first - spread(second, first.ndim, self.get("axis")))


class BatchNormFactor(FloatJoin):
    """gamma / sqrt(variance + epsilon). A norm without gamma gives only the variance."""

    name = "batch_norm_factor"
    required = {"epsilon": NUMBER}

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        if len(shapes) > 2 or shapes[0] != shapes[-1]:
            raise OpError("it takes the variance, and then gamma of the same shape if there is one")
        if self["epsilon"] < 0:
            raise OpError("epsilon cannot be negative")
        return shapes[0]

    def apply(self, arrays: Sequence[Array]) -> Array:
        variance, *gamma = floats(arrays)
        deviation = np.sqrt(variance + variance.dtype.type(self["epsilon"]))
        return np.asarray((gamma[0] if gamma else np.ones_like(variance)) / deviation)

    def describe(self) -> str:
        return f"batch norm factor with epsilon {self['epsilon']:g}"


def read_whole(view: View) -> Array:
    return view.read(whole_box(view.shape))
