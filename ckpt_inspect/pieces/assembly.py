"""The bytes of a whole tensor, read at any offset from its pieces."""

from __future__ import annotations

import math
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..dtypes import Array, Shape, numpy_dtype
from ..ops.tiles import tiles
from ..ops.views import Box, boxes_of
from ..storage import RawBytes, byte_view
from ..tensor import Tensor
from .piece import Piece, resolved

# Only these keep loaded pieces, so that reading a little of many tensors does not fill memory.
_RECENT: deque[weakref.ref[Assembly]] = deque()
_MOST_RECENT = 4
_RECENT_LOCK = threading.Lock()


class Assembly:
    """A byte source. Each of `replicas` is one of `pieces`, followed by its other copies.

    With `is_flat`, the pieces are ranges of the flattened tensor, and `shape` has one axis.
    """

    def __init__(
        self,
        label: str,
        shape: Shape,
        dtype: str,
        pieces: Sequence[Piece],
        replicas: Sequence[Sequence[Piece]],
        is_flat: bool,
    ) -> None:
        self.label, self.shape, self.dtype, self.is_flat = label, shape, dtype, is_flat
        self.pieces, self.replicas = pieces, replicas
        self._lock = threading.Lock()
        self._loaded: dict[int, tuple[Array, int]] = {}  # values, and how many are still unread

    def __reduce__(self) -> tuple[Any, ...]:
        given = self.label, self.shape, self.dtype, self.pieces, self.replicas, self.is_flat
        return Assembly, given

    @property
    def size(self) -> int:
        return math.prod(self.shape) * numpy_dtype(self.dtype).itemsize

    def read_into(self, offset: int, buffer: memoryview) -> None:
        width = numpy_dtype(self.dtype).itemsize
        if offset % width or len(buffer) % width:
            first, last = offset // width * width, -(-(offset + len(buffer)) // width) * width
            self.read_into(first, aligned := memoryview(bytearray(last - first)))
            buffer[:] = aligned[offset - first :][: len(buffer)]
            return
        # As plain integers, every dtype takes NumPy's fast loops.
        out = np.frombuffer(buffer, f"u{width}" if width <= 8 else self.dtype)
        start = offset // width
        for box in boxes_of(self.shape, start, start + out.size) if out.size else ():
            sides = [side.stop - side.start for side in box]
            self._fill(box, out[: math.prod(sides)].reshape(sides))
            out = out[math.prod(sides) :]

    @cached_property
    def _corners(self) -> tuple[Array, Array]:
        starts = np.array([piece.offset for piece in self.pieces], np.int64)
        return starts, starts + np.array([piece.shape for piece in self.pieces], np.int64)

    def _fill(self, box: Box, out: Array) -> None:
        starts, stops = self._corners
        lows = np.maximum(starts, np.array([side.start for side in box], np.int64))
        highs = np.minimum(stops, np.array([side.stop for side in box], np.int64))
        for index in np.flatnonzero((lows < highs).all(1)).tolist():
            piece = self.pieces[index]
            sides = list(zip(lows[index].tolist(), highs[index].tolist(), strict=True))
            place = _moved(sides, [-side.start for side in box])
            skipped = [side.start for side in piece.part] if piece.part else [0] * len(box)
            inner = _moved(sides, [a - b for a, b in zip(skipped, piece.offset, strict=True)])
            tensor, part = resolved(piece.tensor), out[(*place, ...)]
            if isinstance(tensor.storage, RawBytes):
                _read_box(tensor.storage, self._stored_shape(tensor), inner, part)
            else:
                part[...] = self._values(index, tensor, part.size)[(*inner, ...)].view(out.dtype)

    def _stored_shape(self, tensor: Tensor) -> Shape:
        return (tensor.size,) if self.is_flat else tensor.shape

    def _values(self, index: int, tensor: Tensor, count: int) -> Array:
        """A piece that can only be loaded whole. It is kept until all of it has been read."""
        with self._lock:
            kept = self._loaded.pop(index, None)
            values: Array = kept[0] if kept else tensor.read().reshape(self._stored_shape(tensor))
            unread = kept[1] if kept else math.prod(self.pieces[index].shape)
            if unread > count:
                self._loaded[index] = values, unread - count
                self._note_use()
        return values

    def _note_use(self) -> None:
        with _RECENT_LOCK:
            if (own := weakref.ref(self)) in _RECENT:
                _RECENT.remove(own)
            _RECENT.append(own)
            if len(_RECENT) > _MOST_RECENT and (oldest := _RECENT.popleft()()):
                oldest._loaded.clear()


def _moved(sides: Sequence[tuple[int, int]], by: Sequence[int]) -> Box:
    return tuple(slice(low + n, high + n) for (low, high), n in zip(sides, by, strict=True))


def _read_box(storage: RawBytes, shape: Shape, box: Box, out: Array) -> None:
    strides = [math.prod(shape[axis + 1 :]) * out.itemsize for axis in range(len(shape))]
    for tile, part in tiles(box, out, out.itemsize):
        first = sum(side.start * n for side, n in zip(tile, strides, strict=True))
        last = sum((side.stop - 1) * n for side, n in zip(tile, strides, strict=True))
        span = last - first + out.itemsize
        if span == part.nbytes and part.flags.c_contiguous:
            storage.read_into(first, byte_view(part))
        else:  # not in a workspace: the piece may be an assembly, which would take the same one
            stored = np.empty(span, np.uint8)
            storage.read_into(first, stored.data)
            part[...] = np.ndarray(part.shape, out.dtype, stored.data, strides=strides)
