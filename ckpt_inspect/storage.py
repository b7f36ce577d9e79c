"""Where a tensor's values are stored, and how to read some or all of them.

Everything here can be pickled and used from several threads at once.
"""

from __future__ import annotations

import os
import platform
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from io import FileIO
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from zlib_ng.zlib_ng import crc32

from .dtypes import Array
from .errors import CheckpointError, unreadable

_HOST = platform.node()
CHUNK_BYTES = 8 << 20
_SAMPLE_BYTES = 1024
_CACHED_BYTES = 1 << 20  # stays in the processor's cache between reading and summing


class ByteSource(Protocol):
    """Bytes that can be read at any offset: a file, a decrypted view of one, or a URL."""

    @property
    def label(self) -> str: ...

    @property
    def size(self) -> int: ...

    def read_into(self, offset: int, buffer: memoryview) -> None:
        """Fill the whole buffer, or raise a CheckpointError."""


def read_bytes(source: ByteSource, offset: int, length: int) -> bytes:
    """Bounds are checked first, so a false length in a header allocates nothing."""
    if offset < 0 or length < 0 or offset + length > source.size:
        raise cut_short(source.label, offset + length, source.size)
    buffer = bytearray(length)
    source.read_into(offset, memoryview(buffer))
    return bytes(buffer)


def damaged(label: str, cause: str) -> CheckpointError:
    return CheckpointError(f"{label} is damaged: {cause}. Download, copy or save it again.")


def cut_short(label: str, needed: int, size: int) -> CheckpointError:
    return CheckpointError(
        f"{label} is cut short or damaged: it has {size:,} bytes but needs at least {needed:,}. "
        "Download or copy it again."
    )


class _Identity(NamedTuple):
    """What tells a file from another of its size and date, which `cp -p` or tar put there."""

    host: str
    inode: int
    changed_ns: int
    attributes: tuple[int, ...]  # setting one of these moves the change time too
    sample: int | None

    @classmethod
    def of(cls, path: Path, status: os.stat_result) -> _Identity:
        sample = None
        if stat.S_ISREG(status.st_mode):
            with suppress(OSError), FileIO(path) as handle:  # the first read gives the error
                sample = _sample(handle, status.st_size)
        return cls(_HOST, status.st_ino, status.st_ctime_ns, _attributes(status), sample)

    def is_replaced(self, handle: FileIO, status: os.stat_result) -> bool:
        is_here = self.host == _HOST
        if is_here and (status.st_ino, status.st_ctime_ns) == (self.inode, self.changed_ns):
            return False
        # A worker may have its own copy. Mounted stores give no change time, and no fixed inode.
        is_telling = is_here and status.st_ctime_ns != status.st_mtime_ns
        if is_telling and (status.st_ino != self.inode or _attributes(status) == self.attributes):
            return True
        return self.sample not in (None, _sample(handle, status.st_size))


def _attributes(status: os.stat_result) -> tuple[int, ...]:
    return status.st_mode, status.st_nlink, status.st_uid, status.st_gid


def _sample(handle: FileIO, size: int) -> int:
    """A checksum of three short stretches, the last at the end. The position is kept."""
    position, value = handle.tell(), 0
    for third in (1, 2, 3):
        handle.seek(max(size * third // 3 - _SAMPLE_BYTES, 0))
        value = crc32(handle.read(_SAMPLE_BYTES), value)
    handle.seek(position)
    return value


@dataclass(frozen=True)
class LocalFile:
    """A file on disk. It keeps no handle open, and a read fails if the file has changed."""

    path: Path
    size: int
    modified_ns: int
    identity: _Identity

    @classmethod
    def at(cls, path: Path) -> LocalFile:
        try:
            status = path.stat()
        except OSError as error:
            raise unreadable(path, error) from error
        return cls(path.absolute(), status.st_size, status.st_mtime_ns, _Identity.of(path, status))

    @property
    def label(self) -> str:
        return str(self.path)

    @contextmanager
    def opened(self) -> Iterator[FileIO]:
        try:
            handle = FileIO(self.path)
        except OSError as error:
            raise unreadable(self.path, error) from error
        with handle:
            self._refuse_if_changed(handle)
            yield handle
            self._refuse_if_changed(handle)

    def read_into(self, offset: int, buffer: memoryview) -> None:
        done = 0
        try:  # not through `opened`, which costs more than the small reads of an index
            with FileIO(self.path) as handle:
                handle.seek(offset)
                while done < len(buffer) and (count := handle.readinto(buffer[done:])):
                    done += count
                self._refuse_if_changed(handle)
        except OSError as error:
            raise unreadable(self.path, error) from error
        if done < len(buffer):
            raise cut_short(self.label, offset + len(buffer), self.size)

    def _refuse_if_changed(self, handle: FileIO) -> None:
        status = os.fstat(handle.fileno())
        looks_alike = (status.st_size, status.st_mtime_ns) == (self.size, self.modified_ns)
        if not looks_alike or self.identity.is_replaced(handle, status):
            raise CheckpointError(f"{self.path} changed after it was opened. Open it again.")


class Extent(NamedTuple):
    offset: int
    length: int


class Check(Protocol):
    """A checksum, or something that finds checksums when it is asked."""

    def verify(self, each_piece: Callable[[], None] = ...) -> None: ...


@dataclass(frozen=True)
class Checksum:
    """The stored checksum of a byte range. Tensors in the same range share it."""

    source: ByteSource
    extent: Extent
    expected: int
    update: Callable[[memoryview, int], int] = crc32
    _passed: list[bool] = field(default_factory=list, init=False, repr=False, compare=False)

    def verify(self, each_piece: Callable[[], None] = lambda: None) -> None:
        """Read the range and compare, unless it has passed before. `each_piece` may cancel."""
        if self._passed:
            return
        offset, left = self.extent
        buffer, value = memoryview(bytearray(min(left, _CACHED_BYTES))), 0
        while left:
            each_piece()
            piece = buffer[: min(left, len(buffer))]
            self.source.read_into(offset, piece)
            value = self.update(piece, value)
            offset, left = offset + len(piece), left - len(piece)
        self.compare(value)

    def compare(self, found: int) -> None:
        if found != self.expected:
            offset, length = self.extent
            raise CheckpointError(
                f"{self.source.label} is damaged: bytes {offset:,} to {offset + length:,} fail "
                "their checksum. Download or copy it again."
            )
        self._passed[:] = [True]


@dataclass(frozen=True)
class RawBytes:
    """Values stored as they are in memory, C order and little-endian, in one or more pieces."""

    source: ByteSource
    extents: tuple[Extent, ...]

    def extents_of(self, start: int, stop: int) -> Iterator[Extent]:
        """Where bytes `start` to `stop` of the tensor lie in the source."""
        for offset, length in self.extents:
            first, last = max(start, 0), min(stop, length)
            if first < last:
                yield Extent(offset + first, last - first)
            start, stop = start - length, stop - length

    def read_into(self, start: int, buffer: memoryview) -> None:
        done = 0
        for offset, length in self.extents_of(start, start + len(buffer)):
            self.source.read_into(offset, buffer[done : done + length])
            done += length
        if done != len(buffer):
            raise damaged(self.source.label, "a tensor lacks some bytes")


@dataclass(frozen=True)
class Computed:
    """Values that can only be read whole: strided, compressed, pickled or held by a live model."""

    load: Callable[[], Array]


Storage = RawBytes | Computed


def byte_view(array: Array) -> memoryview:
    """The bytes of a C-contiguous array without a copy, for dtypes that lack a buffer too."""
    if not array.flags.c_contiguous:
        raise ValueError("only a C-contiguous array has a byte view")
    return array.reshape(-1).view(np.uint8).data
