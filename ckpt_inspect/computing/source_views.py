"""The views that a chain of ops starts from: a tensor in a file, or an array in memory."""

from __future__ import annotations

import math
import tempfile
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..dtypes import Array, Shape, numpy_dtype
from ..ops.tiles import first_long_axis, place, tiles
from ..ops.views import Box, Joined, Steps, View, along, run_start, shape_of, whole_box, with_side
from ..storage import byte_view
from ..workspace import workspace

READ_BYTES = 1 << 20  # read at once, to stay in the processor's cache
CALL_BYTES = 128 << 10  # reading this many needless bytes costs as much as one more call
MOST_PASSES = 12  # beyond this many passes over a tensor, regrouping it on disk is cheaper
REGROUP_BYTES = 32 << 20

ReadInto = Callable[[int, memoryview], None]


@dataclass(frozen=True)
class Scratch:
    """The folder for temporary copies of huge tensors, and a call that raises on cancellation."""

    folder: Path
    check: Callable[[], None]


class InMemory(View):
    """An array that can only be loaded whole. The first thread to need it loads it."""

    def __init__(self, shape: Shape, dtype: str, load: Callable[[], Array]) -> None:
        self.shape, self.dtype, self._load = shape, dtype, load
        self._lock = threading.Lock()
        self._array: Array | None = None

    def fill(self, box: Box, out: Array, steps: Steps = ()) -> None:
        with self._lock:
            if self._array is None:
                self._array = self._load()
        for tile, part in tiles(box, out, self._array.itemsize):
            place(self._array[(*tile, ...)], part, steps)


class Stored(View):
    """Values in C order that can be read at any offset."""

    def __init__(
        self, shape: Shape, dtype: str, read: ReadInto, scratch: Scratch | None = None
    ) -> None:
        self.shape, self.dtype, self._dtype = shape, dtype, numpy_dtype(dtype)
        self._read, self._scratch = read, scratch
        self._lock = threading.Lock()
        self._regrouped: View | None = None

    def reshaped(self, shape: Shape) -> View:
        return Stored(shape, self.dtype, self._read, self._scratch)

    def sliced(self, axis: int, start: int, stop: int) -> View:
        if axis:
            return super().sliced(axis, start, stop)
        read = _shifted(self._read, start * math.prod(self.shape[1:]) * self._dtype.itemsize)
        return Stored((stop - start, *self.shape[1:]), self.dtype, read, self._scratch)

    def fill(self, box: Box, out: Array, steps: Steps = ()) -> None:
        if not steps and out.flags.c_contiguous and run_start(self.shape, box) is not None:
            self._gather(box, out)
        elif regrouped := self._regrouped_for(box):
            regrouped.fill(box, out, steps)
        else:
            for tile, part in tiles(box, out, self._dtype.itemsize):
                place(self._gather(tile, workspace("tile", part.shape, self._dtype)), part, steps)

    def _gather(self, box: Box, out: Array) -> Array:
        if (start := run_start(self.shape, box)) is not None:
            self._read(start * out.itemsize, byte_view(out))
            return out
        axis = first_long_axis(box)
        first, rows = box[axis].start, out.shape[axis]
        row_bytes = math.prod(self.shape[axis + 1 :]) * out.itemsize
        if row_bytes > min(READ_BYTES, out.nbytes // rows + CALL_BYTES):
            for i in range(rows):
                row = with_side(box, axis, first + i, first + i + 1)
                self._gather(row, along(out, axis, i, i + 1))
            return out
        full = (*box[: axis + 1], *whole_box(self.shape[axis + 1 :]))
        for i in range(0, rows, step := READ_BYTES // row_bytes):
            band = with_side(full, axis, first + i, first + min(i + step, rows))
            values = self._gather(band, workspace("band", shape_of(band), self._dtype))
            along(out, axis, i, i + step)[...] = values[(..., *box[axis + 1 :])]
        return out

    def _regrouped_for(self, box: Box) -> View | None:
        """A copy in strips as wide as this box, if reading such strips in place is too slow."""
        # Without the size test, the narrow last strip of a small tensor would trigger a copy.
        small = math.prod(self.shape) * self._dtype.itemsize < MOST_PASSES * REGROUP_BYTES
        if small or self._scratch is None or run_start(self.shape, box) is not None:
            return None
        sides, axis = shape_of(box), first_long_axis(box)
        row_bytes = math.prod(self.shape[axis + 1 :]) * self._dtype.itemsize
        wanted = math.prod(sides[axis + 1 :]) * self._dtype.itemsize
        with self._lock:
            if (
                self._regrouped is None
                and min(row_bytes, wanted + CALL_BYTES) > MOST_PASSES * wanted
                and sides[: axis + 1] == self.shape[: axis + 1]
                and wanted * sides[axis] >= REGROUP_BYTES // 2
            ):
                thin = min(range(axis + 1, len(sides)), key=lambda a: sides[a] / self.shape[a])
                self._regrouped = self._regroup(self._scratch, axis, thin, sides[thin])
            return self._regrouped

    def _regroup(self, scratch: Scratch, axis: int, thin: int, width: int) -> View:
        file = _ScratchFile(scratch.folder)
        everything, length = whole_box(self.shape), self.shape[thin]
        step = max(1, REGROUP_BYTES // (math.prod(self.shape[axis + 1 :]) * self._dtype.itemsize))
        strips = [(at, min(at + width, length)) for at in range(0, length, width)]
        rows = self.shape[axis]
        slab = math.prod(self.shape) // length // rows * self._dtype.itemsize
        memory = np.empty(shape_of(with_side(everything, axis, 0, min(step, rows))), self._dtype)
        for row in range(0, rows, step):
            scratch.check()
            band = with_side(everything, axis, row, min(row + step, rows))
            values = self._gather(band, along(memory, axis, 0, rows - row))
            for start, stop in strips:
                offset = (start * rows + row * (stop - start)) * slab
                file.write(offset, np.ascontiguousarray(along(values, thin, start, stop)))
        shapes = [shape_of(with_side(everything, thin, *strip)) for strip in strips]
        reads = [_shifted(file.read_into, start * rows * slab) for start, _ in strips]
        return Joined([Stored(s, self.dtype, r) for s, r in zip(shapes, reads, strict=True)], thin)


class _ScratchFile:
    """An anonymous temporary file, which even a killed process does not leave behind."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def write(self, offset: int, values: Array) -> None:
        self._file.seek(offset)
        self._file.write(byte_view(values))

    def read_into(self, offset: int, buffer: memoryview) -> None:
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(buffer)


def _shifted(read: ReadInto, by: int) -> ReadInto:
    return lambda offset, buffer: read(offset + by, buffer)
