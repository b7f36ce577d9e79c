"""Compute each tensor once, and write its slices to the files of the ranks that hold them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from zlib_ng.zlib_ng import crc32

from ...atomic import sync_file
from ...computing.casting import Losses
from ...computing.source_views import Scratch
from ...dtypes import Array, Shape, numpy_dtype
from ...formats.mindspore.layout import Layout
from ...formats.mindspore.strategy import Strategy
from ...formats.writer import Crc32, Part, Values
from ...ops.views import Box, boxes_of, shape_of
from ...storage import CHUNK_BYTES, byte_view
from ...tensor import Tensor
from .spans import Span
from .streaming import THREADS, Advance, Workers, filled

_WHOLE = Layout((1,), ())


class _Record(NamedTuple):
    """Elements `start` to `stop` of a slice lie at `offset` in a rank's file."""

    start: int
    stop: int
    offset: int


_Records = dict[str, list[_Record]]
_Writes = dict[int, list[tuple[int, Array]]]  # by rank: an offset in its file, and the values


def scatter(
    tensors: Sequence[Tensor],
    strategy: Strategy,
    paths: Sequence[Path],
    layouts: Sequence[Sequence[Part]],
    advance: Advance,
) -> Losses:
    """Write and fsync each rank's parts to its path. A thread has one file open at a time."""
    records = {id(parts): _records(parts) for parts in {id(p): p for p in layouts}.values()}
    for path, parts in zip(paths, layouts, strict=True):
        advance(_write_frame(path, parts))
    by_rank = [records[id(parts)] for parts in layouts]
    # The workers count the bytes that they compute, and replicas multiply those.
    with closing(Workers(lambda _: advance(0))) as workers:
        scratch = Scratch(paths[0].parent, workers.check)
        spans = workers.spans([Values.of(tensor) for tensor in tensors], scratch)
        make = partial(_write_span, workers, strategy, paths, by_rank)
        for count in workers.run(make, spans, ahead=2 * THREADS):
            advance(count)
    for path, parts in zip(paths, layouts, strict=True):
        if isinstance(parts[-1], Crc32):
            _write_crc(path, parts, parts[-1], advance)
        sync_file(path)
        advance(0)
    return workers.losses


def _records(parts: Sequence[Part]) -> _Records:
    found: _Records = {}
    offset = 0
    for part in parts:
        if isinstance(part, Values):
            found.setdefault(part.tensor.name, []).append(_Record(part.start, part.stop, offset))
        offset += len(part)
    return found


def _write_frame(path: Path, parts: Sequence[Part]) -> int:
    """Write all but the values, and return how many bytes that is."""
    offset = count = 0
    with path.open("xb") as file:
        for part in parts:
            if not isinstance(part, Values):
                file.seek(offset)
                count += file.write(part if isinstance(part, bytes) else bytes(len(part)))
            offset += len(part)
        file.truncate(offset)
    return count


def _write_span(
    workers: Workers,
    strategy: Strategy,
    paths: Sequence[Path],
    records: Sequence[_Records],
    span: Span,
) -> int:
    writes: _Writes = {}
    made = filled(workers, span, workers.buffer()[: span.length])
    for piece, (_, data) in zip(span.pieces, made, strict=True):
        assert isinstance(piece.content, Values)
        name = piece.content.tensor.name
        for ranks, start, values in _slices(piece.content, data, strategy):
            for rank in ranks:
                writes.setdefault(rank, []).extend(_placed(records[rank][name], start, values))
    count = 0
    for rank, own in writes.items():
        workers.check()
        with paths[rank].open("r+b") as file:
            for offset, values in own:
                file.seek(offset)
                count += file.write(byte_view(values))
    return count


def _slices(
    run: Values, data: memoryview, strategy: Strategy
) -> Iterator[tuple[list[int], int, Array]]:
    """For each slice that a run of elements meets: its ranks, where in it, and the flat values."""
    tensor = run.tensor
    flat = np.frombuffer(data, f"V{numpy_dtype(tensor.dtype).itemsize}")
    flat = flat.view(f"u{flat.itemsize}") if flat.itemsize <= 8 else flat
    for ranks, layout in list(strategy.holders(tensor.name)) or [(range(strategy.ranks), _WHOLE)]:
        if not layout.is_cut:
            yield list(ranks), run.start, flat
            continue
        holders: dict[Shape, list[int]] = {}
        for rank in ranks:
            holders.setdefault(layout.tile_of(rank), []).append(rank)
        done = 0
        for box in boxes_of(tensor.shape, run.start, run.stop):
            sides = shape_of(box)
            values = flat[done : (done := done + math.prod(sides))].reshape(sides)
            for tile, own in holders.items():
                if met := _meeting(box, values, *layout.place(tensor.shape, tile)):
                    yield own, *met


def _meeting(box: Box, values: Array, offset: Shape, shape: Shape) -> tuple[int, Array] | None:
    """A box that is one run of the whole meets a slice in one run of that slice."""
    start, inner = 0, []
    for side, at, size in zip(box, offset, shape, strict=True):
        low, high = max(side.start, at), min(side.stop, at + size)
        if low >= high:
            return None
        start = start * size + low - at
        inner.append(slice(low - side.start, high - side.start))
    return start, np.ascontiguousarray(values[tuple(inner)]).reshape(-1)


def _placed(records: list[_Record], start: int, values: Array) -> Iterator[tuple[int, Array]]:
    for record in records:
        low, high = max(start, record.start), min(start + values.size, record.stop)
        if low < high:
            offset = record.offset + (low - record.start) * values.itemsize
            yield offset, values[low - start : high - start]


def _write_crc(path: Path, parts: Sequence[Part], field: Crc32, advance: Advance) -> None:
    """The file's last bytes: the sum of its first parts, which are read back."""
    left, crc = sum(len(parts[index]) for index in field.parts), 0
    with path.open("r+b") as file:
        while data := file.read(min(left, CHUNK_BYTES)):
            left, crc = left - len(data), crc32(data, crc)
            advance(0)
        file.seek(-len(field), 2)
        file.write(crc.to_bytes(len(field), field.byteorder))
