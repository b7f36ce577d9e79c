"""Check that pieces cover a tensor exactly once."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ..dtypes import Shape
from ..errors import CheckpointError
from .piece import Piece

MOST_IRREGULAR = 10_000  # pieces that form no grid are compared in pairs


class GapError(CheckpointError):
    """No piece holds some of a tensor's values."""


def check(name: str, shape: Shape, pieces: Sequence[Piece], label: str) -> None:
    """The pieces are not empty, and no two have the same place."""
    for piece in pieces:
        fits = len(piece.offset) == len(piece.shape) == len(shape) and all(
            0 <= start <= whole - size
            for start, size, whole in zip(piece.offset, piece.shape, shape, strict=True)
        )
        if not fits:
            raise CheckpointError(
                f"{piece.file} holds a piece of {name!r} that does not fit: {list(piece.shape)} at "
                f"{list(piece.offset)} of {list(shape)}. Check that all files come from one save."
            )
    if not _on_a_grid(pieces, len(shape)):
        _refuse_overlap(name, pieces, label)
    if sum(math.prod(piece.shape) for piece in pieces) < math.prod(shape):
        gap = _first_gap(shape, pieces)
        before = max((p for p in pieces if p.offset < gap), key=lambda p: p.offset, default=None)
        after = f", after the piece in {before.file}" if before else ""
        raise GapError(
            f"{label} has a gap in {name!r} {list(shape)}: no file holds the values at "
            f"{list(gap)}{after}. A rank's file is probably missing: copy it, or save again."
        )


def _on_a_grid(pieces: Sequence[Piece], rank: int) -> bool:
    for axis in range(rank if len(pieces) > 1 else 0):
        sides = sorted({(piece.offset[axis], piece.shape[axis]) for piece in pieces})
        if any(start + size > following for (start, size), (following, _) in pairwise(sides)):
            return False
    return True


def _refuse_overlap(name: str, pieces: Sequence[Piece], label: str) -> None:
    if len(pieces) > MOST_IRREGULAR:
        raise CheckpointError(
            f"{name!r} in {label} is past the limit of {MOST_IRREGULAR:,} pieces that form no grid."
        )
    starts = np.array([piece.offset for piece in pieces]).T.copy()
    stops = starts + np.array([piece.shape for piece in pieces]).T
    for i, piece in enumerate(pieces):
        meets = ((starts[:, :i] < stops[:, i, None]) & (starts[:, i, None] < stops[:, :i])).all(0)
        if meets.any():
            other = pieces[meets.argmax()]
            raise CheckpointError(
                f"The pieces of {name!r} overlap: {other.file} holds {list(other.shape)} at "
                f"{list(other.offset)}, and {piece.file} holds {list(piece.shape)} at "
                f"{list(piece.offset)}. Check that all files come from one save."
            )


def _first_gap(shape: Shape, pieces: Sequence[Piece]) -> Shape:
    """Axis by axis, the first slab that the pieces do not fill."""
    gap = []
    for axis in range(len(shape)):
        changes = Counter({0: 0})
        for piece in pieces:
            area = math.prod(piece.shape[axis + 1 :])
            changes[piece.offset[axis]] += area
            changes[piece.offset[axis] + piece.shape[axis]] -= area
        filled = 0
        for at in sorted(changes):
            if (filled := filled + changes[at]) < math.prod(shape[axis + 1 :]):
                break
        gap.append(at)
        pieces = [p for p in pieces if 0 <= at - p.offset[axis] < p.shape[axis]]
    return tuple(gap)
