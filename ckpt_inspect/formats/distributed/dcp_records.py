"""Read one record of a `.distcp` file. Each is a whole torch file."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ...dtypes import Array, Shape
from ...errors import CheckpointError
from ...pieces import Deferred
from ...storage import ByteSource, Computed, Extent, RawBytes, damaged
from ...tensor import Tensor
from .. import limits, registry
from ..containers.cursor import stream
from ..containers.zip_reading import Archive
from ..regions import InMemory, Region
from ..tree import flatten
from .dcp_index import Record

_ZSTD = "stream.zstd/1"
_ZIP_OVERHEAD = 1 << 20


@dataclass(frozen=True, slots=True)
class StoredRecord:
    source: ByteSource
    record: Record
    name: str

    def tensor(self, shape: Shape, dtype: str) -> Tensor:
        """Nothing is read until its values are."""
        size = Tensor(self.name, shape, dtype).nbytes
        limits.check_expansion(self.record.length, size, self.record.file)
        if not self.record.transforms:
            return Deferred(partial(self._found, shape, dtype)).tensor(self.name, shape, dtype)
        return Tensor(self.name, shape, dtype, Computed(partial(self._unpacked, shape, dtype)))

    def contents(self) -> tuple[list[Tensor], dict[str, Any]]:
        """A value that is no tensor, which can still hold some."""
        from ..readers.torch import zip_records  # layouts are imported for every file

        with registry.parsing(self.source.label):
            root, objects = zip_records(Archive(self._region(limits.HEADER.most)))
            return flatten({self.name: root}, objects, self.source.label)

    def _unpacked(self, shape: Shape, dtype: str) -> Array:
        return self._found(shape, dtype).read()

    def _found(self, shape: Shape, dtype: str) -> Tensor:
        from ..readers.torch import zip_records  # layouts are imported for every file

        expected = Tensor(self.name, shape, dtype)
        with registry.parsing(self.source.label):
            region = self._region(expected.nbytes + _ZIP_OVERHEAD)
            root, objects = zip_records(Archive(region))
            found = objects(self.name, root)
        if found != expected or found.storage is None:
            raise CheckpointError(
                f"{self.source.label} does not hold the {dtype} {list(shape)} of {self.name!r} "
                f"that the index puts at byte {self.record.offset:,}. Check that all files come "
                "from one save, and of plain tensors."
            )
        if not isinstance(found.storage, RawBytes) or found.storage.source is not region:
            return found
        extents = tuple(Extent(region.offset + at, size) for at, size in found.storage.extents)
        return replace(found, storage=RawBytes(region.source, extents))

    def _region(self, most: int) -> Region:
        region = Region(self.source, self.record.offset, self.record.length)
        return _decompressed(region, most) if self.record.transforms else region


def refuse_unknown_transforms(record: Record, label: str) -> None:
    if record.transforms not in ((), (_ZSTD,)):
        raise CheckpointError(
            f"{label} was saved through the extension {' and '.join(record.transforms)[:200]!r}, "
            "which cannot be undone here. Load it with torch, and save it without extensions."
        )


def _decompressed(region: Region, most: int) -> Region:
    try:
        import zstandard
    except ImportError:
        raise CheckpointError(
            f"{region.label} is compressed with zstd. Run: pip install 'ckpt-inspect[zstd]'"
        ) from None
    limits.check_expansion(region.size, most, region.label)
    try:
        reader = zstandard.ZstdDecompressor().stream_reader(stream(region), read_across_frames=True)
        return Region.of(InMemory(reader.read(most), region.label))
    except zstandard.ZstdError as error:
        raise damaged(region.label, f"a record cannot be unpacked ({error})") from error
