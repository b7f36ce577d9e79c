"""Make one lazy tensor of its pieces, and say how it was cut."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

from ..dtypes import NAMES, Shape
from ..errors import CheckpointError
from ..ops import Op, OpError, result_shape
from ..ops.views import whole_box, with_side
from ..storage import Extent, RawBytes
from ..tensor import Tensor
from . import coverage
from .assembly import Assembly
from .piece import Piece


def assembled(name: str, shape: Shape, pieces: Iterable[Piece], label: str) -> Tensor:
    """The tensor that these boxes make. Pieces with the same place are replicas: the first is read.

    A gap, an overlap and a piece that does not fit are refused. `label` names the checkpoint.
    """
    return _tensor(name, shape, list(pieces), label, is_flat=False)


def assembled_flat(name: str, shape: Shape, pieces: Iterable[Piece], label: str) -> Tensor:
    """Likewise for ranges of the flattened tensor. Each `offset` and `part` has one axis."""
    ranges = [
        Piece(p.tensor, p.offset, p.file, p.part or (slice(0, p.tensor.size),)) for p in pieces
    ]
    return _tensor(name, shape, ranges, label, is_flat=True)


def concatenated(
    tensors: Sequence[Tensor], files: Sequence[str], axis: int, shares: Sequence[int] = (1,)
) -> Tensor:
    """The ranks' slices, one after another along an axis. Raises an OpError if they do not fit.

    `shares` are the proportions of the blocks in each slice of a fused tensor, such as q, k and v.
    """
    shape = result_shape([tensor.shape for tensor in tensors], [Op("concat", axis=axis)])
    axis %= len(shape)
    if len({tensor.dtype for tensor in tensors}) > 1:
        raise OpError("its pieces differ in dtype")
    pieces, at = [], 0
    for block in zip(*(_blocks(tensor.shape[axis], shares) for tensor in tensors), strict=True):
        for tensor, file, (start, stop) in zip(tensors, files, block, strict=True):
            offset = tuple(at * (i == axis) for i in range(len(shape)))
            part = with_side(whole_box(tensor.shape), axis, start, stop)
            pieces.append(Piece(tensor, offset, file, part))
            at += stop - start
    return assembled(tensors[0].name, shape, pieces, files[0])


def _blocks(length: int, shares: Sequence[int]) -> list[tuple[int, int]]:
    if any(length * share % sum(shares) for share in shares):
        raise OpError(f"{length} items cannot be cut in the proportions {list(shares)}")
    return list(pairwise(length * end // sum(shares) for end in accumulate(shares, initial=0)))


def _tensor(name: str, shape: Shape, given: list[Piece], label: str, is_flat: bool) -> Tensor:
    if not given:
        raise CheckpointError(f"{label} holds no piece of {name!r}. Copy all of its files.")
    dtype = given[0].tensor.dtype
    places: dict[tuple[Shape, Shape], list[Piece]] = {}
    for piece in given:
        if piece.tensor.dtype != dtype:
            raise CheckpointError(
                f"{name!r} is {dtype} in {given[0].file}, but {piece.tensor.dtype} in "
                f"{piece.file}. Check that all files come from one save."
            )
        if 0 not in piece.shape:
            places.setdefault((piece.offset, piece.shape), []).append(piece)
    pieces = [copies[0] for copies in places.values()]
    covered = (math.prod(shape),) if is_flat else shape
    coverage.check(name, covered, pieces, label)
    if dtype not in NAMES:  # only listed: reading any piece says why
        return Tensor(name, shape, dtype, given[0].tensor.storage)
    if any(piece.tensor.storage is None for piece in pieces):
        return Tensor(name, shape, dtype)
    replicas = [copies for copies in places.values() if len(copies) > 1]
    source = Assembly(f"{name!r} in {label}", covered, dtype, pieces, replicas, is_flat)
    checksums = {id(check): check for piece in pieces for check in piece.tensor.checksums}
    storage = RawBytes(source, (Extent(0, source.size),))
    return Tensor(name, shape, dtype, storage, tuple(checksums.values()))


def assembly_of(tensor: Tensor) -> Assembly | None:
    source = tensor.storage.source if isinstance(tensor.storage, RawBytes) else None
    return source if isinstance(source, Assembly) else None


def cut_of(tensor: Tensor) -> str:
    """Such as "axis 0 in 4, 2 copies"; empty for a tensor that is stored once and whole."""
    if (assembly := assembly_of(tensor)) is None:
        return ""
    pieces = assembly.pieces
    counts = [len({piece.offset[axis] for piece in pieces}) for axis in range(len(assembly.shape))]
    if assembly.is_flat:
        words = [f"flat in {len(pieces)}"] * (len(pieces) > 1)
    elif math.prod(counts) == len(pieces):
        words = [f"axis {axis} in {count}" for axis, count in enumerate(counts) if count > 1]
    else:
        words = [f"{len(pieces)} pieces"] * bool(pieces)
    copies = max(map(len, assembly.replicas), default=1)
    return ", ".join(words + [f"{copies} copies"] * (copies > 1))
