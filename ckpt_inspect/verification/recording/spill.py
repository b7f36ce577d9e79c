"""Keep large arrays in temporary files, and work on them in blocks, so that little is resident."""

from __future__ import annotations

import ctypes
import math
import mmap
import sys
import tempfile
import weakref
from collections.abc import Iterator

import numpy as np

from ...dtypes import Array, Shape
from ...errors import CheckpointError

IN_MEMORY = 24 << 20  # bytes that one store keeps before it starts a file
SMALLEST = 64 << 10  # smaller arrays always stay in memory
FILE_SIZE = 1 << 30  # the files are sparse, and gone once no array refers to them
BLOCK = 1 << 20  # elements

_maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


class Store:
    """Makes copies in C order: in memory at first, then mapped from a file."""

    def __init__(self) -> None:
        self._room, self._untrimmed, self._used = IN_MEMORY, 0, 0
        self._map: mmap.mmap | None = None

    def copy(self, array: Array) -> Array:
        if array.nbytes < SMALLEST or array.nbytes <= self._room:
            self._room -= array.nbytes
            return np.array(array, order="C")
        try:
            return self._written(array)
        except OSError as error:
            raise CheckpointError(
                f"The values of this run do not fit in {tempfile.gettempdir()}: {error.strerror}. "
                "Give a smaller batch, or set TMPDIR to a larger disk."
            ) from error

    def _written(self, array: Array) -> Array:
        # Written through the file: a full disk is then an error, and not a signal.
        if self._map is None or self._used + array.nbytes > len(self._map):
            self._file, self._used = tempfile.TemporaryFile(), 0  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            self._file.truncate(size := max(FILE_SIZE, array.nbytes))
            self._map = mmap.mmap(self._file.fileno(), size)
            _maps.add(self._map)
        start = self._used
        self._file.seek(start)
        for block in blocks(array.shape):
            self._file.write(np.ascontiguousarray(array[block]).reshape(-1).view(np.uint8).data)
        self._file.flush()
        self._untrimmed += array.nbytes
        if self._untrimmed > IN_MEMORY:
            self._untrimmed = 0
            trim_heap()
        self._used += -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        return np.frombuffer(self._map, array.dtype, array.size, start).reshape(array.shape)


def release() -> None:
    """Drop what was read of the files from memory. The arrays stay valid."""
    if _maps and hasattr(mmap, "MADV_DONTNEED"):
        for mapped in list(_maps):
            mapped.madvise(mmap.MADV_DONTNEED)


def trim_heap() -> None:
    """glibc keeps the freed activations of a large run, since small objects lie between them."""
    if _maps and sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def blocks(shape: Shape) -> Iterator[tuple[slice, ...]]:
    """Indices that cover an array in C order, and keep its rank. Each is released after its use."""
    axis = next((a for a in range(len(shape)) if math.prod(shape[a + 1 :]) <= BLOCK), 0)
    if math.prod(shape) <= BLOCK:
        yield (slice(None),) * len(shape)
        return
    step, rest = BLOCK // math.prod(shape[axis + 1 :]), (slice(None),) * (len(shape) - axis - 1)
    for lead in np.ndindex(*shape[:axis]):
        for start in range(0, shape[axis], step):
            yield (*(slice(i, i + 1) for i in lead), slice(start, start + step), *rest)
            release()


def are_equal(one: Array, other: Array) -> bool:
    """Bit for bit."""
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        return False
    if one.size and one.flat[0].tobytes() != other.flat[0].tobytes():
        return False
    return all(one[block].tobytes() == other[block].tobytes() for block in blocks(one.shape))
