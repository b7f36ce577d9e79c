"""Compare the copies of a piece that several ranks hold."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ..errors import CheckpointError
from ..storage import Extent, RawBytes
from ..tensor import Tensor
from .assembly import Assembly
from .piece import Piece, resolved


def same_values(a: Tensor, b: Tensor) -> bool:
    """Bit for bit. It stops at the first chunk that differs."""
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    pairs = zip(resolved(a).chunks(), resolved(b).chunks(), strict=True)
    return all(x.tobytes() == y.tobytes() for x, y in pairs)


def differing_replicas(assembly: Assembly) -> list[tuple[str, str]]:
    """The file of each copy that differs, after the file of the copy that is read."""
    return [
        (first.file, other.file)
        for first, *others in assembly.replicas
        for other in others
        if not same_values(_alone(first, assembly), _alone(other, assembly))
    ]


def _alone(piece: Piece, assembly: Assembly) -> Tensor:
    if piece.part is None:
        return piece.tensor
    moved = Piece(piece.tensor, (0,) * len(piece.offset), piece.file, piece.part)
    part = Assembly(assembly.label, piece.shape, assembly.dtype, [moved], [], assembly.is_flat)
    return Tensor("", piece.shape, assembly.dtype, RawBytes(part, (Extent(0, part.size),)))


@dataclass(frozen=True, eq=False)
class EqualReplicas:
    """A check for ranks whose equal copies are the only sign that they belong together."""

    assembly: Assembly

    def verify(self, each_piece: Callable[[], None] = lambda: None) -> None:
        each_piece()
        for first, other in differing_replicas(self.assembly):
            raise CheckpointError(
                f"The copies of {self.assembly.label} differ between {first} and {other}. Check "
                "that all files come from one save, or choose a copy with ci.combine's `axes`."
            )
