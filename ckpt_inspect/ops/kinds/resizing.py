"""Ops that give a tensor another size: resize, interpolate and regrid."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ...dtypes import Array, Shape
from ..arguments import WHOLE, WHOLES, one_of
from ..fitting import shape_after
from ..op import KINDS, Choice, Draft, Op, OpError, axis_in, widened
from ..views import Joined, View, Zeros


class _Resizing(Op):
    changes_values = True
    menu = "Resize"

    def result_shape(self, shape: Shape) -> Shape:
        if len(self["shape"]) != len(shape):
            raise OpError(f"the new shape must have {len(shape)} axes too")
        if any(n < 1 for n in (*shape, *self["shape"])):
            raise OpError("every size must be at least 1")
        return tuple(self["shape"])

    @classmethod
    def between(cls, have: Shape, want: Shape) -> Iterator[tuple[str, Op]]:
        """This op's ways from one shape to another of the same rank, each with a label."""
        raise NotImplementedError

    @classmethod
    def choices(cls, draft: Draft) -> Iterator[Choice]:
        kept = tuple(op for op in draft.ops if not isinstance(op, _Resizing))
        for label, ops in resizes(shape_after(draft.shapes, kept), draft.want):
            if isinstance(ops[0], cls):
                yield Choice(label, kept + ops)


def resizes(have: Shape, want: Shape) -> Iterator[Choice]:
    """Every way to stretch or cut one shape to another of the same rank."""
    if len(have) == len(want) and have != want and 0 not in have + want:
        for kind in KINDS.values():
            if issubclass(kind, _Resizing):
                yield from (Choice(label, (op,)) for label, op in kind.between(have, want))


class Resize(_Resizing):
    name = "resize"
    required = {"shape": WHOLES}
    optional = {"fill": one_of("zeros", "mean", "tile")}

    def result_dtype(self, dtype: str) -> str:
        return dtype

    def apply(self, array: Array) -> Array:
        fill = self.get("fill", "zeros")
        array = array[tuple(slice(n) for n in self["shape"])]
        for axis, wanted in enumerate(self["shape"]):
            length = array.shape[axis]
            if wanted > length and fill == "tile":
                array = array.take(np.arange(wanted) % length, axis)
            elif wanted > length:
                extra = np.zeros_like(array.take([0], axis))
                if fill == "mean":
                    extra[...] = widened(array).mean(axis, keepdims=True, dtype=np.float64)
                array = np.concatenate([array, extra.repeat(wanted - length, axis)], axis)
        return array

    def describe(self) -> str:
        return f"resize to {list(self['shape'])} with {self.get('fill', 'zeros')}"

    def view(self, view: View) -> View:
        if self.get("fill") == "mean":
            return super().view(view)
        for axis, wanted in enumerate(self["shape"]):
            length = view.shape[axis]
            if wanted > length and self.get("fill") == "tile":
                view = Joined([view] * -(-wanted // length), axis)
            elif wanted > length:
                extra = (*view.shape[:axis], wanted - length, *view.shape[axis + 1 :])
                view = Joined([view, Zeros(extra, view.dtype)], axis)
            if wanted < view.shape[axis]:
                view = view.sliced(axis, 0, wanted)
        return view

    @classmethod
    def between(cls, have: Shape, want: Shape) -> Iterator[tuple[str, Op]]:
        if all(old >= new for old, new in zip(have, want, strict=True)):
            yield "crop", Op("resize", shape=want)
            return
        labels = {"zeros": "pad with zeros", "mean": "pad with the mean", "tile": "tile"}
        yield from ((label, Op("resize", shape=want, fill=fill)) for fill, label in labels.items())


class Interpolate(_Resizing):
    name = "interpolate"
    required = {"shape": WHOLES}

    def apply(self, array: Array) -> Array:
        array = widened(array)
        for axis, wanted in enumerate(self["shape"]):
            array = stretched(array, axis, wanted)
        return array

    def describe(self) -> str:
        return f"interpolate to {list(self['shape'])}"

    @classmethod
    def between(cls, have: Shape, want: Shape) -> Iterator[tuple[str, Op]]:
        yield "interpolate", Op("interpolate", shape=want)


class Regrid(_Resizing):
    name = "regrid"
    required = {"axis": WHOLE, "old": WHOLES, "new": WHOLES}
    optional = {"prefix": WHOLE}

    def result_shape(self, shape: Shape) -> Shape:
        axis, prefix = axis_in(len(shape), self["axis"]), self.get("prefix", 0)
        old, new, length = self["old"], self["new"], shape[axis]
        if len(old) != 2 or len(new) != 2 or min(*old, *new) < 1 or prefix < 0:
            raise OpError("old and new must each be a height and a width")
        if prefix + old[0] * old[1] != length:
            raise OpError(f"axis {axis} has {length} items, not {prefix} and {old[0]}x{old[1]}")
        return (*shape[:axis], prefix + new[0] * new[1], *shape[axis + 1 :])

    def apply(self, array: Array) -> Array:
        rows, prefix = np.moveaxis(widened(array), self["axis"], 0), self.get("prefix", 0)
        grid = rows[prefix:].reshape(*self["old"], *rows.shape[1:])
        for axis, wanted in enumerate(self["new"]):
            grid = stretched(grid, axis, wanted)
        joined = np.concatenate([rows[:prefix], grid.reshape(-1, *rows.shape[1:])])
        return np.moveaxis(joined, 0, self["axis"])

    def describe(self) -> str:
        return f"regrid {list(self['old'])} to {list(self['new'])}"

    @classmethod
    def between(cls, have: Shape, want: Shape) -> Iterator[tuple[str, Op]]:
        changed = [axis for axis in range(len(have)) if have[axis] != want[axis]]
        for prefix in (0, 1, 2) if len(changed) == 1 else ():
            cells = [shape[changed[0]] - prefix for shape in (have, want)]
            old, new = (math.isqrt(max(count, 0)) for count in cells)
            if [old * old, new * new] == cells and min(old, new) > 1:
                op = Op("regrid", axis=changed[0], old=(old, old), new=(new, new), prefix=prefix)
                yield f"interpolate a {old}x{old} grid to {new}x{new}", op


def stretched(array: Array, axis: int, wanted: int) -> Array:
    """Linear, between pixel centres: torch's `align_corners=False`."""
    length = array.shape[axis]
    if wanted == length:
        return array
    at = np.clip((np.arange(wanted) + 0.5) * length / wanted - 0.5, 0, length - 1)
    below = at.astype(np.int64)
    share = (at - below).astype(array.dtype).reshape([-1] + [1] * (array.ndim - axis - 1))
    above = np.minimum(below + 1, length - 1)
    return array.take(below, axis) * (1 - share) + array.take(above, axis) * share
