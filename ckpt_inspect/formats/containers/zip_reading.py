"""The members of a zip file as regions, each with its checksum."""

from __future__ import annotations

import io
import struct
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from ...errors import CheckpointError
from ...storage import ByteSource, Checksum, Extent, damaged, read_bytes
from .. import limits
from ..regions import InMemory, Region
from .cursor import stream

_MAGIC = b"PK\x03\x04"
_DIRECTORY_ENTRY = b"PK\x01\x02"
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_OTHER_MEMBERS = 16  # beside the tensors: a pickle, a version and the like
_PIECE = 1 << 16


class Archive:
    def __init__(self, source: ByteSource) -> None:
        self._source, self.label = source, source.label
        try:
            members = zipfile.ZipFile(_BoundedReader(source)).infolist()
        except (zipfile.BadZipFile, NotImplementedError, OSError) as error:
            raise damaged(
                source.label, "it starts as a zip file but is cut short or has no sound directory"
            ) from error
        limits.check_expansion(source.size, sum(m.file_size for m in members), source.label)
        self.members: dict[str, zipfile.ZipInfo] = {}
        for member in members:
            if self.members.setdefault(member.filename, member) is not member:
                raise damaged(source.label, f"it holds two members named {member.filename!r}")

    def region(self, name: str) -> Region:
        label = self._source.label
        if name not in self.members:
            raise damaged(label, f"its member {name!r} is missing")
        member = self.members[name]
        if member.flag_bits & 1 or member.compress_type not in (0, zipfile.ZIP_DEFLATED):
            raise CheckpointError(
                f"{name!r} in {label} has a password or an unusual compression. "
                "Unpack the archive and zip it again with the default settings."
            )
        # Only the local header knows the padding before the data.
        header = read_bytes(self._source, member.header_offset, _LOCAL_HEADER.size)
        magic, *lengths = _LOCAL_HEADER.unpack(header)
        if magic != _MAGIC:
            raise damaged(label, f"{name!r} is not where the directory puts it")
        extent = Extent(member.header_offset + len(header) + sum(lengths), member.compress_size)
        if member.compress_type:
            limits.check_expansion(extent.length, member.file_size, f"{name!r} in {label}")
            packed = Region(self._source, *extent)
            inflated = Inflated(packed, member.file_size, member.CRC, f"{name!r} in {label}")
            return Region(inflated, 0, inflated.size, packed=max(packed.size, 1))
        # torch can be told to skip checksums, and then writes 0.
        checksums = (Checksum(self._source, extent, member.CRC),) if member.CRC else ()
        return Region(self._source, *extent, checksums)

    def index(self, name: str) -> Region:
        """A member that is about to be parsed: unpacked, and checked unless it is huge."""
        region = self.region(name)
        if region.packed:
            return Region.of(InMemory(region.read_header(), region.label))
        if region.size > limits.HEADER.most:
            return region
        for checksum in region.checksums:
            checksum.verify()
        return Region(region.source, region.offset, region.size)


class _BoundedReader(io.BufferedReader):
    """`zipfile` reads the directory in one call, so its size is limited here."""

    def __init__(self, source: ByteSource) -> None:
        super().__init__(stream(source).detach())
        self._label = source.label

    def read(self, size: int | None = -1, /) -> bytes:
        limits.HEADER.check(size or 0, self._label)
        data = super().read(size)
        limits.TENSORS.check(data.count(_DIRECTORY_ENTRY) - _OTHER_MEMBERS, self._label)
        return data


@dataclass(frozen=True)
class Inflated:
    """A compressed member. Every read unpacks and checks all of it."""

    packed: Region
    size: int
    crc: int
    label: str

    def start(self, length: int) -> bytes:
        """The first bytes, unchecked."""
        data = b""
        for piece in self._pieces():
            data += piece
            if len(data) >= length:
                break
        return data[:length]

    def read_into(self, offset: int, buffer: memoryview) -> None:
        position = crc = 0
        for piece in self._pieces():
            first, last = max(offset, position), min(offset + len(buffer), position + len(piece))
            if first < last:
                buffer[first - offset : last - offset] = piece[first - position : last - position]
            position, crc = position + len(piece), zlib.crc32(piece, crc)
            if position > self.size:
                break
        if (position, crc) != (self.size, self.crc):
            raise damaged(self.label, "it fails its checksum")

    def _pieces(self) -> Iterator[bytes]:
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        try:
            for start in range(0, self.packed.size, _PIECE):
                data = read_bytes(self.packed, start, min(_PIECE, self.packed.size - start))
                while data and not inflater.eof:
                    yield inflater.decompress(data, _PIECE)
                    data = inflater.unconsumed_tail
            yield inflater.flush()
        except zlib.error as error:
            raise damaged(self.label, "it cannot be unpacked") from error
