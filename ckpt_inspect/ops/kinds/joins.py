"""Ops that make one tensor of several: concat, stack and sum."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ...dtypes import Array, Shape, numpy_dtype
from ..arguments import WHOLE
from ..chain import describe
from ..fitting import plain_fits
from ..op import Choice, Draft, Op, OpError, Ops, axis_in, widened
from ..views import Joined, View


class _AlongAxis(Op):
    required = {"axis": WHOLE}
    takes = "all"
    menu = "Join"

    def describe(self) -> str:
        return f"{self.name} on axis {self['axis']}"

    @classmethod
    def choices(cls, draft: Draft) -> Iterator[Choice]:
        for way in plain_fits(draft.shapes, draft.want):
            if way and isinstance(way[0], cls):
                yield Choice(describe(way), way)


class Concat(_AlongAxis):
    name = "concat"

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        first = shapes[0]
        axis = axis_in(len(first), self["axis"])
        if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
            raise OpError(f"the sources may differ only along axis {axis}")
        return (*first[:axis], sum(shape[axis] for shape in shapes), *first[axis + 1 :])

    def apply(self, arrays: Sequence[Array]) -> Array:
        return np.concatenate(arrays, self["axis"])

    def view(self, views: Sequence[View]) -> View:
        return Joined(views, self["axis"])

    def expression(self, operands: Sequence[str]) -> str:
        return f"np.concatenate([{', '.join(operands)}], axis={self['axis']})"

    def extraction(self, shapes: Sequence[Shape], index: int) -> Ops:
        axis = self["axis"] % len(shapes[0])
        start = sum(shape[axis] for shape in shapes[:index])
        return (Op("slice", axis=axis, start=start, stop=start + shapes[index][axis]),)


class Stack(_AlongAxis):
    name = "stack"

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        shape = _common(shapes)
        axis = axis_in(len(shape) + 1, self["axis"])
        return (*shape[:axis], len(shapes), *shape[axis:])

    def apply(self, arrays: Sequence[Array]) -> Array:
        return np.stack(arrays, self["axis"])

    def view(self, views: Sequence[View]) -> View:
        one = self.result_shape([views[0].shape])
        return Joined([view.reshaped(one) for view in views], self["axis"] % len(one))

    def expression(self, operands: Sequence[str]) -> str:
        return f"np.stack([{', '.join(operands)}], axis={self['axis']})"

    def extraction(self, shapes: Sequence[Shape], index: int) -> Ops:
        cut = Op("slice", axis=self["axis"] % (len(shapes[0]) + 1), start=index, stop=index + 1)
        return cut, Op("reshape", shape=shapes[index])


class Sum(Op):
    name = "sum"
    takes = "all"
    changes_values = True
    menu = "Join"

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return _common(shapes)

    def result_dtype(self, dtypes: Sequence[str]) -> str:
        return self.apply([np.zeros(0, numpy_dtype(name)) for name in dtypes]).dtype.name

    def apply(self, arrays: Sequence[Array]) -> Array:
        first, *rest = (a if a.dtype.kind in "iu" else widened(a) for a in arrays)
        return np.asarray(sum(rest, first))

    def extraction(self, shapes: Sequence[Shape], index: int) -> Ops:
        raise OpError("a sum loses its terms")

    def overflows(self, arrays: Sequence[Array], result: Array) -> int:
        if result.dtype.kind not in "iu":
            return super().overflows(arrays, result)
        # Wrapping moves a sum by the whole range, which float64 shows despite its rounding.
        unwrapped = sum(array.astype(np.float64) for array in arrays)
        return int(np.count_nonzero(np.abs(unwrapped - result) > np.iinfo(result.dtype).max))

    @classmethod
    def choices(cls, draft: Draft) -> Iterator[Choice]:
        for way in plain_fits(draft.shapes[:1], draft.want) if len(draft.shapes) > 1 else ():
            ops = (Op("sum"), *way)
            yield Choice(describe(ops), ops)


def _common(shapes: Sequence[Shape]) -> Shape:
    if len(set(shapes)) > 1:
        raise OpError("the sources must have one shape")
    return shapes[0]
