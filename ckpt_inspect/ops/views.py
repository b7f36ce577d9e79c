"""Lazy views, which let `convert` stream a chain of ops.

A view fills any box (a range on each axis) of its result by asking its input for the matching box,
so no array is made between the file and the output buffer.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..dtypes import Array, Shape, numpy_dtype

Box = tuple[slice, ...]
Steps = tuple[Callable[[Array], Array], ...]


class NeedsWholeError(Exception):
    """This op cannot be done box by box, so the tensor is computed whole."""


class View:
    shape: Shape
    dtype: str
    inputs: Sequence[View] = ()

    def fill(self, box: Box, out: Array, steps: Steps = ()) -> None:
        """Put a box that is not empty into `out`, passing each value through the steps."""
        raise NotImplementedError

    def read(self, box: Box) -> Array:
        values = np.empty(shape_of(box), numpy_dtype(self.dtype))
        self.fill(box, values)
        return values

    def fill_flat(self, start: int, out: Array, steps: Steps = ()) -> None:
        """Likewise for a run of elements in C order."""
        done = 0
        for box in boxes_of(self.shape, start, start + out.size):
            shape = shape_of(box)
            self.fill(box, out[done : (done := done + math.prod(shape))].reshape(shape), steps)

    @property
    def scatters(self) -> bool:
        """Whether a run of the result comes from all over the source, so long runs pay."""
        return any(view.scatters for view in self.inputs)

    @property
    def runs_only(self) -> bool:
        """Whether it can fill only boxes that are one run of elements."""
        return any(view.runs_only for view in self.inputs)

    def run_length(self, limit: int) -> int:
        """The most elements up to `limit` that make whole rows, since each box costs a pass."""
        sizes = (math.prod(self.shape[axis:]) for axis in range(len(self.shape) + 1))
        row = next(size for size in sizes if size <= limit)
        return limit // row * row

    def reshaped(self, shape: Shape) -> View:
        return Reshaped(self, shape)

    def transposed(self, axes: Sequence[int]) -> View:
        return Transposed(self.for_any_box(), axes)

    def flipped(self, axis: int) -> View:
        return Flipped(self.for_any_box(), axis)

    def sliced(self, axis: int, start: int, stop: int) -> View:
        return Sliced(self.for_any_box() if axis else self, axis, start, stop)

    def for_any_box(self) -> View:
        if self.runs_only:
            raise NeedsWholeError
        return self


def shape_of(box: Box) -> Shape:
    return tuple(side.stop - side.start for side in box)


def whole_box(shape: Shape) -> Box:
    return tuple(slice(0, n) for n in shape)


def with_side(box: Box, axis: int, start: int, stop: int) -> Box:
    return (*box[:axis], slice(start, stop), *box[axis + 1 :])


def along(array: Array, axis: int, start: int, stop: int) -> Array:
    return array[(slice(None),) * axis + (slice(start, stop),)]


def boxes_of(shape: Shape, start: int, stop: int) -> Iterator[Box]:
    """The boxes that make up a run of elements, in order."""
    if not shape:
        yield ()
    row = math.prod(shape[1:])
    while shape and start < stop:
        index, within = divmod(start, row)
        if rows := 0 if within else (stop - start) // row:
            yield (slice(index, index + rows), *whole_box(shape[1:]))
            start += rows * row
        else:
            end = min(row, within + stop - start)
            yield from ((slice(index, index + 1), *b) for b in boxes_of(shape[1:], within, end))
            start += end - within


def run_start(shape: Shape, box: Box) -> int | None:
    """Where a box begins in C order, if its elements are one run."""
    first = last = 0
    for length, side in zip(shape, box, strict=True):
        first, last = first * length + side.start, last * length + side.stop - 1
    return first if last - first + 1 == math.prod(shape_of(box)) else None


class Zeros(View):
    def __init__(self, shape: Shape, dtype: str) -> None:
        self.shape, self.dtype = shape, dtype

    def fill(self, box: Box, out: Array, steps: Steps = ()) -> None:
        values = np.zeros((), numpy_dtype(self.dtype))
        for step in steps:
            values = step(np.broadcast_to(values, out.shape))
        out[...] = values


class Wrapper(View):
    def __init__(self, inner: View, shape: Shape | None = None) -> None:
        self.inner, self.inputs, self.dtype = inner, [inner], inner.dtype
        self.shape = inner.shape if shape is None else shape


class Transposed(Wrapper):
    def __init__(self, inner: View, axes: Sequence[int]) -> None:
        super().__init__(inner, tuple(inner.shape[axis] for axis in axes))
        self.axes = [axis % len(axes) for axis in axes]
        self._back = [self.axes.index(axis) for axis in range(len(axes))]

    def fill(self, box: Box, out: Array, steps: Steps = ()) -> None:
        self.inner.fill(tuple(box[axis] for axis in self._back), out.transpose(self._back), steps)

    @property
    def scatters(self) -> bool:
        return True

    def reshaped(self, shape: Shape) -> View:
        if groups := merged_axes(shape, self.shape):  # axes can as well be split beforehand
            labels = [(a, i) for a, g in zip(self.axes, groups, strict=True) for i in range(len(g))]
            before = sorted(range(len(shape)), key=labels.__getitem__)
            inner = self.inner.reshaped(tuple(shape[axis] for axis in before))
            if not inner.runs_only:
                return Transposed(inner, [before.index(axis) for axis in range(len(shape))])
        return super().reshaped(shape)


class Flipped(Wrapper):
    def __init__(self, inner: View, axis: int) -> None:
        super().__init__(inner)
        self._axis = axis % len(inner.shape)

    def fill(self, box: Box, out: Array, steps: Steps = ()) -> None:
        side, length = box[self._axis], self.shape[self._axis]
        mirrored = with_side(box, self._axis, length - side.stop, length - side.start)
        self.inner.fill(mirrored, np.flip(out, self._axis), steps)


class Sliced(Wrapper):
    def __init__(self, inner: View, axis: int, start: int, stop: int) -> None:
        super().__init__(inner, shape_of(with_side(whole_box(inner.shape), axis, start, stop)))
        self._axis, self._start = axis, start

    def fill(self, box: Box, out: Array, steps: Steps = ()) -> None:
        side = box[self._axis]
        moved = with_side(box, self._axis, side.start + self._start, side.stop + self._start)
        self.inner.fill(moved, out, steps)


class Stepped(Wrapper):
    """An elementwise step. It commutes with moving values, so it runs where they are read."""

    def __init__(self, inner: View, step: Callable[[Array], Array], dtype: str) -> None:
        super().__init__(inner)
        self._step, self.dtype = step, dtype

    def fill(self, box: Box, out: Array, steps: Steps = ()) -> None:
        self.inner.fill(box, out, (self._step, *steps))

    def fill_flat(self, start: int, out: Array, steps: Steps = ()) -> None:
        self.inner.fill_flat(start, out, (self._step, *steps))

    def run_length(self, limit: int) -> int:
        return self.inner.run_length(limit)


class Joined(View):
    def __init__(self, inputs: Sequence[View], axis: int) -> None:
        self._axis, self.dtype = axis % len(inputs[0].shape), inputs[0].dtype
        if any(view.dtype != self.dtype for view in inputs):
            raise NeedsWholeError
        self.inputs = [view.for_any_box() if self._axis else view for view in inputs]
        length = sum(view.shape[axis] for view in inputs)
        self.shape = shape_of(with_side(whole_box(inputs[0].shape), self._axis, 0, length))

    def fill(self, box: Box, out: Array, steps: Steps = ()) -> None:
        axis, side, begin = self._axis, box[self._axis], 0
        for view in self.inputs:
            first, last = max(side.start, begin), min(side.stop, begin + view.shape[axis])
            if first < last:
                part = along(out, axis, first - side.start, last - side.start)
                view.fill(with_side(box, axis, first - begin, last - begin), part, steps)
            begin += view.shape[axis]


class Reshaped(Wrapper):
    def __init__(self, inner: View, shape: Shape) -> None:
        super().__init__(inner, shape)
        self._merged = merged_axes(inner.shape, shape)

    def fill(self, box: Box, out: Array, steps: Steps = ()) -> None:
        start = run_start(self.shape, box)
        if start is not None and out.flags.c_contiguous:
            self.inner.fill_flat(start, out.reshape(-1), steps)
            return
        assert self._merged is not None, "planning asks this view only for runs"
        sides = map(_unmerged, self._merged, box)
        for chosen in itertools.product(*sides):
            inner = tuple(side for _, sides in chosen for side in sides)
            part = out[tuple(place for place, _ in chosen)]
            self.inner.fill(inner, part.reshape(shape_of(inner)), steps)  # a split never copies

    @property
    def runs_only(self) -> bool:
        return self._merged is None or self.inner.runs_only

    def run_length(self, limit: int) -> int:
        return self.inner.run_length(limit)


def merged_axes(fine: Shape, coarse: Shape) -> list[Shape] | None:
    """For each axis of `coarse`, the axes of `fine` that it is made of; None if there are none."""
    groups: list[Shape] = []
    for length in coarse:
        counts = (n for n in range(len(fine) + 1) if math.prod(fine[:n]) == length)
        if (count := next(counts, None)) is None:
            return None
        groups.append(fine[:count])
        fine = fine[count:]
    return [*groups[:-1], groups[-1] + fine] if groups else None


def _unmerged(group: Shape, side: slice) -> Iterator[tuple[slice, Box]]:
    """A range of a merged axis as boxes of its parts, each with its place in the range."""
    done = 0
    for box in boxes_of(group, side.start, side.stop):
        yield slice(done, done := done + math.prod(shape_of(box))), box
