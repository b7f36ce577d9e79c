"""One tensor of a checkpoint, read on demand."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from .dtypes import NAMES, Array, Shape, numpy_dtype
from .errors import CheckpointError
from .storage import CHUNK_BYTES, Check, Checksum, Computed, RawBytes, Storage, byte_view


@dataclass(frozen=True)
class Tensor:
    """A name, a shape and a dtype. The values stay in the file until they are read.

    `incomplete` is empty, unless this is only one rank's share of a checkpoint. Then it says so,
    and what to open instead.
    """

    name: str
    shape: Shape
    dtype: str
    storage: Storage | None = field(default=None, repr=False, compare=False)
    checksums: tuple[Check, ...] = field(default=(), repr=False, compare=False)
    incomplete: str = field(default="", repr=False, compare=False)
    stored_bytes: int = field(default=0, repr=False, compare=False)  # of a dtype that NumPy lacks
    is_int4_pairs: bool = field(default=False, repr=False, compare=False)  # int8, MindSpore's Int4

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """Bytes in memory. For a dtype that is only listed, bytes in the file, or 0 if unknown."""
        if self.dtype not in NAMES:
            return self.stored_bytes
        return self.size * numpy_dtype(self.dtype).itemsize

    def read(self) -> Array:
        """All values, in C order, once the checksums that cover them have passed."""
        if isinstance(self.storage, Computed):
            values = np.asarray(self.storage.load(), order="C")
        else:
            values = self.read_flat(0, self.size).reshape(self.shape)
        for checksum in self.checksums:
            if type(checksum) is Checksum and self.storage == RawBytes(
                checksum.source, (checksum.extent,)
            ):
                checksum.compare(checksum.update(byte_view(values), 0))
            else:
                checksum.verify()
        return values

    def read_flat(self, start: int, stop: int) -> Array:
        """Elements `start` to `stop` in C order. Raw storage reads no more than that."""
        if self.storage is None:
            raise CheckpointError(
                f"{self.name!r} comes from a listing, which holds no values. "
                "Open the checkpoint itself."
            )
        if isinstance(self.storage, Computed):
            return self.read().reshape(-1)[start:stop]
        values = np.empty(stop - start, numpy_dtype(self.dtype))
        self.storage.read_into(start * values.itemsize, byte_view(values))
        return values

    def chunks(self, elements: int = CHUNK_BYTES // 8) -> Iterator[Array]:
        """The flat values in pieces of `elements`, so that memory stays bounded."""
        whole = self.read().reshape(-1) if isinstance(self.storage, Computed) else None
        for start in range(0, self.size, elements):
            stop = min(start + elements, self.size)
            yield self.read_flat(start, stop) if whole is None else whole[start:stop]
