"""Ops on whole axes: transpose, flip, reshape and slice."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ...dtypes import Array, Shape
from ..arguments import BOUND, WHOLE, WHOLES
from ..chain import describe, result_shape
from ..fitting import plain_fits, squeezed
from ..op import Choice, Draft, Op, OpError, Ops, axis_in, inverse_order
from ..views import View

MOST_PARTS = 16  # that the editor offers to split a tensor into


class Transpose(Op):
    name = "transpose"
    required = {"axes": WHOLES}
    menu = "Transpose"

    def result_shape(self, shape: Shape) -> Shape:
        axes = [axis_in(len(shape), axis) for axis in self["axes"]]
        if sorted(axes) != list(range(len(shape))):
            raise OpError(f"axes must name each of the {len(shape)} axes once")
        return tuple(shape[axis] for axis in axes)

    def apply(self, array: Array) -> Array:
        return array.transpose(self["axes"])

    def describe(self) -> str:
        return "transpose" if self["axes"] == (1, 0) else f"transpose {list(self['axes'])}"

    def view(self, view: View) -> View:
        return view.transposed(self["axes"])

    def expression(self, operand: str) -> str:
        return operand + (".T" if self["axes"] == (1, 0) else f".transpose({self['axes']})")

    def inverse(self, shape: Shape) -> Ops:
        return (Op("transpose", axes=inverse_order([a % len(shape) for a in self["axes"]])),)

    def shortened(self, shape: Shape, rest: Ops) -> Ops | None:
        axes, after = self["axes"], self.result_shape(shape)
        long = [axis for axis in axes if shape[axis] != 1]
        if long == sorted(long):
            return (Op("reshape", shape=after), *rest)
        match rest:
            case (Transpose() as second, *others):
                return (Op("transpose", axes=[axes[axis] for axis in second["axes"]]), *others)
            case (Slice() as cut, *others):
                return (Op(**{**cut, "axis": axes[cut["axis"]]}), self, *others)
            case (Reshape() as reshape, Transpose() as second, *others):
                between = reshape.result_shape(after)
                if squeezed(between) == squeezed(after):
                    kept = (axis for axis, n in enumerate(between) if n != 1)
                    origin = dict(zip(kept, long, strict=True))
                    merged = [origin[axis] for axis in second["axes"] if axis in origin]
                    merged += [axis for axis in axes if shape[axis] == 1]
                    end = Op("reshape", shape=second.result_shape(between))
                    return (Op("transpose", axes=merged), end, *others)
        return None

    @classmethod
    def choices(cls, draft: Draft) -> Iterator[Choice]:
        shapes, ops, want = draft
        if len(shapes) == 1:
            yield from (Choice(describe(way) or "none", way) for way in plain_fits(shapes, want))
        if len(want) == 2 and want[0] == want[1] and ops and ops != (TRANSPOSE,):
            if ops[-1] == TRANSPOSE:
                yield Choice("drop the transpose", ops[:-1])
            else:
                yield Choice("transpose the result", (*ops, TRANSPOSE))


TRANSPOSE = Op("transpose", axes=(1, 0))


class Flip(Op):
    name = "flip"
    required = {"axes": WHOLES}
    menu = "Transpose"

    def result_shape(self, shape: Shape) -> Shape:
        if len({axis_in(len(shape), axis) for axis in self["axes"]}) != len(self["axes"]):
            raise OpError("an axis is named twice")
        return shape

    def apply(self, array: Array) -> Array:
        return np.flip(array, self["axes"]) if self["axes"] else array

    def describe(self) -> str:
        return f"flip {list(self['axes'])}"

    def view(self, view: View) -> View:
        for axis in self["axes"]:
            view = view.flipped(axis)
        return view

    def expression(self, operand: str) -> str:
        return f"np.flip({operand}, {self['axes']})"

    def inverse(self, shape: Shape) -> Ops:
        return (self,)

    @classmethod
    def choices(cls, draft: Draft) -> Iterator[Choice]:
        if math.prod(draft.want[2:]) > 1:
            flip = Op("flip", axes=tuple(range(2, len(draft.want))))
            yield Choice("flip the kernel", (*draft.ops, flip))


class Reshape(Op):
    name = "reshape"
    required = {"shape": WHOLES}

    def result_shape(self, shape: Shape) -> Shape:
        wanted, count = list(self["shape"]), math.prod(shape)
        known = math.prod(n for n in wanted if n != -1)
        if wanted.count(-1) == 1 and known > 0:
            wanted[wanted.index(-1)] = count // known
        if any(n < 0 for n in wanted) or math.prod(wanted) != count:
            raise OpError(f"{count:,} elements cannot take the shape {list(self['shape'])}")
        return tuple(wanted)

    def apply(self, array: Array) -> Array:
        return array.reshape(self["shape"])

    def describe(self) -> str:
        return f"reshape {list(self['shape'])}"

    def view(self, view: View) -> View:
        return view.reshaped(self.result_shape(view.shape))

    def expression(self, operand: str) -> str:
        return f"{operand}.reshape({self['shape']})"

    def inverse(self, shape: Shape) -> Ops:
        return (Op("reshape", shape=shape),)

    def refitted(self, old: Shape, new: Shape, want: Shape | None) -> Op:
        return self if want is None or 0 in want else Op("reshape", shape=want)

    def shortened(self, shape: Shape, rest: Ops) -> Ops | None:
        is_overruled = bool(rest) and isinstance(rest[0], Reshape)
        return rest if is_overruled or self.result_shape(shape) == shape else None

    def open_along(self, axis: int) -> Op:
        """The same reshape for any length of one axis."""
        return Op("reshape", shape=[-1 if a == axis else n for a, n in enumerate(self["shape"])])


class Slice(Op):
    name = "slice"
    required = {"axis": WHOLE}
    optional = {"start": BOUND, "stop": BOUND}
    menu = "Split"

    def bounds(self, shape: Shape) -> tuple[int, int, int]:
        """The axis, start and stop, none negative. Unlike NumPy, it refuses to clip."""
        axis = axis_in(len(shape), self["axis"])
        length = shape[axis]
        start, stop = (
            default if bound is None else bound + length * (bound < 0)
            for bound, default in ((self.get("start"), 0), (self.get("stop"), length))
        )
        if not 0 <= start <= stop <= length:
            raise OpError(f"axis {axis} has {length} items, so {start}:{stop} is outside it")
        return axis, start, stop

    def result_shape(self, shape: Shape) -> Shape:
        axis, start, stop = self.bounds(shape)
        return (*shape[:axis], stop - start, *shape[axis + 1 :])

    def apply(self, array: Array) -> Array:
        axis, start, stop = self.bounds(array.shape)
        return array[(slice(None),) * axis + (slice(start, stop),)]

    def describe(self) -> str:
        return f"slice {self._span} of axis {self['axis']}"

    def view(self, view: View) -> View:
        return view.sliced(*self.bounds(view.shape))

    def expression(self, operand: str) -> str:
        axis, span = self["axis"], self._span
        index = [":"] * axis + [span] if axis >= 0 else ["...", span] + [":"] * (-axis - 1)
        return f"{operand}[{', '.join(index)}]"

    def refitted(self, old: Shape, new: Shape, want: Shape | None) -> Op | None:
        """The same share of the axis."""
        axis, *bounds = self.bounds(old)
        if any(bound * new[axis] % old[axis] for bound in bounds):
            return None
        start, stop = (bound * new[axis] // old[axis] for bound in bounds)
        return Op("slice", axis=axis, start=start, stop=stop)

    def shortened(self, shape: Shape, rest: Ops) -> Ops | None:
        return rest if self.result_shape(shape) == shape else None

    @property
    def _span(self) -> str:
        return ":".join("" if self.get(k) is None else str(self[k]) for k in ("start", "stop"))

    @classmethod
    def choices(cls, draft: Draft) -> Iterator[Choice]:
        shapes, _, want = draft
        if len(shapes) != 1 or 0 in want:
            return
        for axis in range(len(shapes[0])):
            for label, cut in _cuts(shapes[0], axis, math.prod(want)).items():
                for way in plain_fits([result_shape(shapes, [cut])], want):
                    after = f", then {describe(way)}" if way else ""
                    yield Choice(f"{label} of axis {axis}{after}", (cut, *way))


def part(length: int, axis: int, index: int, count: int) -> Op:
    """Part `index` of an axis cut into `count` equal parts."""
    size = length // count
    return Op("slice", axis=axis, start=index * size, stop=(index + 1) * size)


def first_slice(ops: Sequence[Op]) -> int:
    """The place of the first slice in a chain, or its length if there is none."""
    return next((index for index, op in enumerate(ops) if isinstance(op, Slice)), len(ops))


def _cuts(shape: Shape, axis: int, elements: int) -> dict[str, Op]:
    """The usual slices of an axis that leave this many elements."""
    length = shape[axis]
    count, rest = divmod(math.prod(shape), elements)
    if not rest and 1 < count <= MOST_PARTS and length % count == 0:
        return {f"part {i + 1} of {count}": part(length, axis, i, count) for i in range(count)}
    # With grouped queries, q comes first and the smaller k and v last.
    size = elements * length // max(math.prod(shape), 1)
    starts = {"first": 0, "last but one": length - 2 * size, "last": length - size}
    return {
        f"{label} {size}": Op("slice", axis=axis, start=start, stop=start + size)
        for label, start in starts.items()
        if 0 < size < length and (start > 0 or label == "first")
    }
