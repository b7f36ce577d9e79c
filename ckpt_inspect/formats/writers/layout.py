"""A file described as a list of parts, so that every offset is known before a value is read."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ...checkpoint import Tensor


@dataclass(frozen=True)
class Values:
    """Elements `start` to `stop` of a tensor, in C order and little-endian."""

    tensor: Tensor
    start: int
    stop: int

    @classmethod
    def of(cls, tensor: Tensor) -> Values:
        return cls(tensor, 0, tensor.size)

    def __len__(self) -> int:
        return self.tensor.nbytes // max(self.tensor.size, 1) * (self.stop - self.start)


@dataclass(frozen=True)
class Crc32:
    """Four bytes, filled in last: the CRC-32 of the parts at these positions in the list."""

    parts: range
    byteorder: Literal["little", "big"] = "little"

    def __len__(self) -> int:
        return 4


Part = bytes | Values | Crc32


@dataclass(frozen=True)
class Contents:
    """What goes into one file. `metadata` holds JSON values."""

    tensors: Sequence[Tensor]
    metadata: Mapping[str, Any]
    framework: str


@dataclass(frozen=True)
class Writer:
    """`has_header` says that metadata is kept apart, where no loader takes it for a tensor."""

    suffixes: tuple[str, ...]
    dtypes: Collection[str]
    lay_out: Callable[[Contents], list[Part]]
    has_header: bool = False
    cannot_hold: Callable[[Tensor], str | None] = lambda tensor: None
