"""Join the slices that tensor-parallel ranks hold into one lazy tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from ..dtypes import Array, numpy_dtype
from ..ops import Op, OpError, result_shape
from ..storage import Computed, Extent, RawBytes, Storage, byte_view
from ..tensor import Tensor

Stretch = tuple[int, int, int]  # a rank, and a start and a stop along the axis in its piece


def joined(pieces: Sequence[Tensor], axis: int, shares: Sequence[int] = (1,)) -> Tensor:
    """`shares` are the proportions of the blocks in a fused piece, such as its q, k and v."""
    first = pieces[0]
    shape = result_shape([piece.shape for piece in pieces], [Op("concat", axis=axis)])
    axis %= len(shape)
    if len({piece.dtype for piece in pieces}) > 1:
        raise OpError("its pieces differ in dtype")
    cuts = [_cuts(piece.shape[axis], shares) for piece in pieces]
    stretches = [
        (rank, a, b) for block in zip(*cuts, strict=True) for rank, (a, b) in enumerate(block)
    ]
    raw = tuple(piece.storage for piece in pieces if isinstance(piece.storage, RawBytes))
    storage: Storage | None = None
    if len(raw) == len(pieces):
        unit = math.prod(shape[axis + 1 :]) * numpy_dtype(first.dtype).itemsize
        spans = tuple((rank, start * unit, stop * unit) for rank, start, stop in stretches)
        widths = tuple(piece.shape[axis] * unit for piece in pieces)
        source = _Interleaved(first.name, sum(piece.nbytes for piece in pieces), raw, widths, spans)
        storage = RawBytes(source, (Extent(0, source.size),))
    elif all(piece.storage is not None for piece in pieces):
        storage = Computed(partial(_concatenated, tuple(pieces), axis, stretches))
    checksums = tuple(dict.fromkeys(checksum for piece in pieces for checksum in piece.checksums))
    return Tensor(first.name, shape, first.dtype, storage, checksums)


def _cuts(length: int, shares: Sequence[int]) -> list[tuple[int, int]]:
    if any(length * share % sum(shares) for share in shares):
        raise OpError(f"{length} items cannot be cut in the proportions {list(shares)}")
    return list(pairwise(length * end // sum(shares) for end in accumulate(shares, initial=0)))


def _concatenated(pieces: Sequence[Tensor], axis: int, stretches: Sequence[Stretch]) -> Array:
    arrays = [piece.read() for piece in pieces]
    before = (slice(None),) * axis
    return np.concatenate([arrays[r][(*before, slice(a, b))] for r, a, b in stretches], axis)


@dataclass(frozen=True)
class _Interleaved:
    """The joined bytes. Each of its rows is made of spans of the same row of every piece."""

    label: str
    size: int
    pieces: tuple[RawBytes, ...]
    widths: tuple[int, ...]
    spans: tuple[Stretch, ...]

    def read_into(self, offset: int, buffer: memoryview) -> None:
        width, out = sum(self.widths), np.frombuffer(buffer, np.uint8)
        while out.size:
            row, column = divmod(offset, width)
            if not column and out.size >= 2 * width:
                count = out.size // width * width
                self._read_rows(row, out[:count].reshape(-1, width))
            else:
                count = self._read_span(row, column, out)
            offset, out = offset + count, out[count:]

    def _read_rows(self, first: int, out: Array) -> None:
        blocks = [np.empty((len(out), width), np.uint8) for width in self.widths]
        for piece, block in zip(self.pieces, blocks, strict=True):
            piece.read_into(first * block.shape[1], byte_view(block))
        np.concatenate([blocks[rank][:, a:b] for rank, a, b in self.spans], axis=1, out=out)

    def _read_span(self, row: int, column: int, out: Array) -> int:
        for rank, start, stop in self.spans:
            if column < stop - start:
                part = out[: stop - start - column]
                self.pieces[rank].read_into(row * self.widths[rank] + start + column, part.data)
                return part.size
            column -= stop - start
        raise AssertionError("the spans fill a row")
