"""What a writer defines. It describes a file as a list of parts, and `conversion` writes them.

The length of each part is known before any value is read, so threads can write in parallel.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ..module_states import ModuleStates
from ..tensor import Tensor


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
    modules: ModuleStates = field(default_factory=ModuleStates)


@dataclass(frozen=True)
class Writer:
    """An output format.

    Attributes:
        suffixes: The file endings that choose it, in lower case, with the usual one first.
        dtypes: The dtypes that it can store.
        lay_out: Gives the parts of one file, in order.
        default_for: The frameworks whose files are written in this format unless the user chooses.
        has_header: Metadata is stored apart from the tensors, so a strict load ignores it.
        cannot_hold: Gives the reason why a tensor must be left out, or None.
        with_crc: Adds the format's optional checksum to a file's parts.
        encrypts: The format can be encrypted in MindSpore's way.
        is_state_dict: It keeps the versions and the extra state of torch modules.
    """

    suffixes: tuple[str, ...]
    dtypes: Collection[str]
    lay_out: Callable[[Contents], list[Part]]
    default_for: tuple[str, ...] = ()
    has_header: bool = False
    cannot_hold: Callable[[Tensor], str | None] = lambda tensor: None
    with_crc: Callable[[list[Part]], list[Part]] | None = None
    encrypts: bool = False
    is_state_dict: bool = False

    @property
    def suffix(self) -> str:
        return self.suffixes[0]
