"""The lazy tensor and its container."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .dtypes import NAMES, Array, Shape, numpy_dtype
from .errors import CheckpointError, UnknownNameError, nearest
from .storage import CHUNK_BYTES, Checksum, Computed, RawBytes, Storage, byte_view

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Tensor:
    """A name, a shape and a dtype. The values stay in the file until they are read."""

    name: str
    shape: Shape
    dtype: str
    storage: Storage | None = field(default=None, repr=False, compare=False)
    checksums: tuple[Checksum, ...] = field(default=(), repr=False, compare=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """Bytes in memory; 0 for a dtype that is only listed, such as a quantised one."""
        return self.size * numpy_dtype(self.dtype).itemsize if self.dtype in NAMES else 0

    def read(self) -> Array:
        """All values, in C order, once the checksums that cover them have passed."""
        if isinstance(self.storage, Computed):
            values = np.asarray(self.storage.load(), order="C")
        else:
            values = self.read_flat(0, self.size).reshape(self.shape)
        for checksum in self.checksums:
            if self.storage == RawBytes(checksum.source, (checksum.extent,)):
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


class Checkpoint(Mapping[str, Tensor]):
    """A read-only mapping of name to tensor, in file order.

    `framework` is whose layouts the tensors follow ("torch", "mindspore", "tensorflow", "keras",
    "flax", "paddle", "darknet", "numpy", "onnx", "gguf"), or "unknown". `files` is every local
    file that it reads, which no output may replace.
    """

    def __init__(
        self,
        tensors: Iterable[Tensor],
        *,
        label: str = "checkpoint",
        framework: str = "unknown",
        format: str = "memory",
        metadata: Mapping[str, Any] | None = None,
        files: Iterable[Path] = (),
    ) -> None:
        self.label = label
        self.framework = framework
        self.format = format
        self.metadata = dict(metadata or {})
        self.files = tuple(files)
        self._tensors: dict[str, Tensor] = {}
        for tensor in tensors:
            if self._tensors.setdefault(tensor.name, tensor) is not tensor:
                raise CheckpointError(
                    f"{label} holds two tensors named {tensor.name!r}, so either could be meant. "
                    "Save it again with unique names."
                )

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._tensors:
            raise UnknownNameError(
                f"{self.label} has no tensor {name!r}.{nearest(str(name), self._tensors)}"
            )
        return self._tensors[name]

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        return f"<Checkpoint {self.label}: {len(self):,} tensors, {self.framework}, {self.format}>"

    def _repr_html_(self) -> str:
        from .render import checkpoint_html

        return checkpoint_html(self)

    def get(self, name: str, default: Any = None) -> Any:
        return self._tensors.get(name, default)  # without the cost of suggesting a name

    @property
    def has_values(self) -> bool:
        return all(tensor.storage is not None for tensor in self._tensors.values())

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        rows = [(t.name, t.shape, t.dtype, t.size, t.nbytes) for t in self.values()]
        return pd.DataFrame(rows, columns=["name", "shape", "dtype", "elements", "bytes"])
