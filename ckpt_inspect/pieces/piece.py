"""One stored piece of a tensor, and its place in the whole."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ..dtypes import Array, Shape
from ..ops.views import Box, shape_of
from ..storage import Computed
from ..tensor import Tensor


@dataclass(frozen=True, slots=True)
class Piece:
    """`tensor` lies at `offset` in the whole, and comes from `file`, which errors name.

    `part` is the box of `tensor` that is meant, if it is not all of it.
    """

    tensor: Tensor
    offset: Shape
    file: str
    part: Box | None = None

    @property
    def shape(self) -> Shape:
        return self.tensor.shape if self.part is None else shape_of(self.part)


class Deferred:
    """A stored tensor whose own header is parsed only when its values are needed."""

    __slots__ = ("_find", "_found")

    def __init__(self, find: Callable[[], Tensor]) -> None:
        self._find = find
        self._found: Tensor | None = None

    def tensor(self, name: str, shape: Shape, dtype: str) -> Tensor:
        """`find` must give this shape and dtype, or raise."""
        return Tensor(name, shape, dtype, Computed(self), (self,))

    def found(self) -> Tensor:
        if self._found is None:
            self._found = self._find()
        return self._found

    def __call__(self) -> Array:
        return self.found().read()

    def verify(self, each_piece: Callable[[], None] = lambda: None) -> None:
        for checksum in self.found().checksums:
            checksum.verify(each_piece)


def resolved(tensor: Tensor) -> Tensor:
    load = tensor.storage.load if isinstance(tensor.storage, Computed) else None
    return load.found() if isinstance(load, Deferred) else tensor
