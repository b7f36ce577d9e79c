"""Cut the parameters out of the flat buffers that ZeRO's ranks hold."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from ...dtypes import Shape
from ...errors import CheckpointError
from ...pieces import Piece, assembled_flat
from ...tensor import Tensor

Shapes = dict[str, Shape]


class Buffer(NamedTuple):
    values: Tensor
    file: str


class Run:
    """Flat buffers, one after another."""

    def __init__(self, buffers: Sequence[Buffer]) -> None:
        self.buffers = buffers
        self._starts = list(accumulate((buffer.values.size for buffer in buffers), initial=0))
        self.size = self._starts[-1]

    def pieces(self, start: int, count: int, offset: int) -> Iterator[Piece]:
        """`count` values from `start`, as pieces that begin at `offset` in their tensor."""
        stop = min(start + count, self.size)
        while start < stop:
            index = bisect_right(self._starts, start) - 1
            first, end = self._starts[index], min(stop, self._starts[index + 1])
            values, file = self.buffers[index]
            yield Piece(values, (offset,), file, (slice(start - first, end - first),))
            start, offset = end, offset + end - start


def from_group(shapes: Shapes, paddings: Sequence[int], run: Run, label: str) -> Iterator[Tensor]:
    """Stages 1 and 2: a group's parameters lie one after another, across all ranks."""
    sizes = [math.prod(shape) for shape in shapes.values()]
    starts = list(accumulate(map(sum, zip(sizes, paddings, strict=True)), initial=0))
    alignment = 2 * len(run.buffers)
    if run.size < starts[-1] or -(-starts[-1] // alignment) != -(-run.size // alignment):
        usual = run.buffers[0].values.size
        odd = next((buffer for buffer in run.buffers if buffer.values.size != usual), None)
        raise _misfit(
            (odd or run.buffers[0]).file, "and the other ranks hold", run.size, starts[-1]
        )
    for (name, shape), start, size in zip(shapes.items(), starts, sizes, strict=False):
        yield _tensor(name, shape, list(run.pieces(start, size, 0)), run, label)


def from_shares(shapes: Shapes, runs: Sequence[Run], label: str) -> Iterator[Tensor]:
    """Stage 3: each rank holds an equal share of every parameter, padded at the end."""
    shares = [-(-math.prod(shape) // len(runs)) for shape in shapes.values()]
    for run in runs:
        if run.size != sum(shares):
            raise _misfit(run.buffers[0].file, "holds", run.size, sum(shares))
    starts = accumulate(shares, initial=0)
    for (name, shape), start, share in zip(shapes.items(), starts, shares, strict=False):
        size = math.prod(shape)
        pieces = [
            piece
            for run, offset in zip(runs, range(0, size, share or 1), strict=False)
            for piece in run.pieces(start, min(share, size - offset), offset)
        ]
        yield _tensor(name, shape, pieces, runs[0], label)


def _tensor(name: str, shape: Shape, pieces: list[Piece], run: Run, label: str) -> Tensor:
    values, file = run.buffers[0]  # gives an empty parameter its dtype
    return assembled_flat(name, shape, pieces or [Piece(values, (0,), file, (slice(0, 0),))], label)


def _misfit(file: str, verb: str, found: int, needed: int) -> CheckpointError:
    return CheckpointError(
        f"{file} {verb} {found:,} values where the model's parameters take {needed:,}. "
        "Check that all files come from one save."
    )
