"""The zarr arrays of Orbax and T5X, in folders or in an OCDBT tree, through tensorstore."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product
from typing import Any

import numpy as np

from ..dtypes import NAMES, Array, Shape, dtype_name, numpy_dtype
from ..errors import CheckpointError, require
from ..pieces import Piece, assembled
from ..storage import Computed, LocalFile, damaged
from ..tensor import Tensor
from . import limits
from .folders import LocalFolder, confine_name
from .input_file import Folder
from .regions import UNSUPPORTED, listed_tensor

MANIFEST = "manifest.ocdbt"
_DRIVERS = {".zarray": "zarr", "zarr.json": "zarr3"}
_CHUNKS = limits.Limit(2_000_000, "chunks")


def _tensorstore() -> Any:
    return require("tensorstore", "orbax", "Reading Orbax and T5X")


@contextmanager
def _reading(label: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, IndexError) as error:
        raise damaged(label, str(error).split(" [")[0][:400]) from error


@dataclass(frozen=True, eq=False)
class _Location:
    """Only a local path ever reaches tensorstore, never a spec from a file."""

    folder: str
    is_ocdbt: bool

    def kvstore(self) -> dict[str, Any]:
        files = {"driver": "file", "path": f"{self.folder}/"}
        return {"driver": "ocdbt", "base": files} if self.is_ocdbt else files


@dataclass(frozen=True)
class _Array:
    location: _Location
    key: str
    driver: str
    dtype: str
    has_every_chunk: bool


@lru_cache(maxsize=16)
def _opened(array: _Array) -> Any:
    spec: dict[str, Any] = {
        "driver": array.driver,
        "kvstore": array.location.kvstore(),
        "path": array.key,
    }
    spec["fill_missing_data_reads"] = not array.has_every_chunk
    return _tensorstore().open(spec, read=True, write=False).result()


@dataclass(frozen=True)
class _Chunk:
    array: _Array
    offset: Shape
    shape: Shape
    index: LocalFile  # saving again rewrites it, so it tells that the folder was replaced

    def __call__(self) -> Array:
        box = tuple(slice(at, at + n) for at, n in zip(self.offset, self.shape, strict=True))
        with self.index.opened(), _reading(f"{self.array.key!r} in {self.array.location.folder}"):
            values = _opened(self.array)[box].read().result()
        return np.asarray(values).view(numpy_dtype(self.array.dtype))


class Store:
    """The arrays of one folder. Opening it lists the keys, and reads no chunk."""

    def __init__(self, folder: Folder) -> None:
        if not isinstance(folder, LocalFolder):
            raise CheckpointError(
                f"{folder.label} is an Orbax or T5X checkpoint, which is read from disk only. "
                "Download the folder, and open that."
            )
        self._folder, self.label = folder, folder.label
        self._location = _Location(str(folder.path.resolve()), MANIFEST in folder.names())
        with _reading(self.label):
            self._store = _tensorstore().KvStore.open(self._location.kvstore()).result()
            keys = [key.decode() for key in self._store.list().result()]
        halves = [key.rpartition("/") for key in keys]
        self._indexes = {array: last for array, _, last in halves if last in _DRIVERS}
        self._chunks = Counter(self._array_of(key) for key in keys if _is_chunk(key))
        self._total = 0

    def _array_of(self, key: str) -> str:
        while key and key not in self._indexes:
            key = key.rpartition("/")[0]
        return key

    def tensor(self, name: str, key: str, *, stores_zeros: bool, uint16: str = "uint16") -> Tensor:
        """`stores_zeros`: the writer left out no chunk. `uint16` is what that dtype stands for."""
        confine_name(key, self.label)
        if not self._location.is_ocdbt:
            self._folder.confine(key, self.label)
        if key not in self._indexes:
            raise CheckpointError(
                f"{self.label} needs the array {key!r}, which is missing. Copy the whole folder."
            )
        label, driver = f"{key!r} in {self.label}", _DRIVERS[self._indexes[key]]
        with _reading(label):
            text = self._store.read(f"{key}/{self._indexes[key]}").result().value
        index = limits.bounded_json(text, label)
        shape = limits.checked_shape(index["shape"], key, self.label)
        if driver == "zarr":
            sizes, kind = index["chunks"], index["dtype"]
            stores_zeros |= index["fill_value"] is None
        else:
            sizes, kind = index["chunk_grid"]["configuration"]["chunk_shape"], index["data_type"]
        dtype = np.dtype(kind).name if kind[0] in "<>|" else dtype_name(kind)
        if dtype not in NAMES:
            return listed_tensor(name, shape, dtype, UNSUPPORTED)
        sizes = limits.checked_shape(sizes, key, self.label)
        starts = [range(0, whole, size) for whole, size in zip(shape, sizes, strict=True)]
        count = math.prod(map(len, starts))
        self._total += count
        _CHUNKS.check(self._total, self.label)
        if stores_zeros and self._chunks[key] < count:
            raise CheckpointError(
                f"{label} has {self._chunks[key]:,} of its {count:,} chunks. Copy the whole "
                "folder, or open a step that was saved to the end."
            )
        dtype = uint16 if dtype == "uint16" else dtype
        array = _Array(self._location, key, driver, dtype, stores_zeros)
        index_file = MANIFEST if self._location.is_ocdbt else f"{key}/{self._indexes[key]}"
        chunk_at = partial(_Chunk, array, index=LocalFile.at(self._folder.path / index_file))
        pieces = []
        for offset in product(*starts):
            own = tuple(min(n, w - at) for n, w, at in zip(sizes, shape, offset, strict=True))
            chunk = Tensor(name, own, dtype, Computed(chunk_at(offset, own)))
            pieces.append(Piece(chunk, offset, label))
        if not pieces:
            return Tensor(name, shape, dtype, Computed(chunk_at((0,) * len(shape), shape)))
        return assembled(name, shape, pieces, self.label) if pieces[1:] else pieces[0].tensor


def _is_chunk(key: str) -> bool:
    last = key.rpartition("/")[2]
    return last == "c" or last.replace(".", "").isdigit()
