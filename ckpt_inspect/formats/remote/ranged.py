"""A remote safetensors file that is opened from its header, and downloaded only when needed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import dataclass, field

from ...storage import ByteSource, LocalFile, read_bytes
from .. import limits
from ..readers.safetensors import starts_like_safetensors
from .failures import changed, retried, shown

# Values are read by range up to 1/16 of the file or 256 requests. Then it is downloaded.
_RANGED_SHARE, _RANGED_READS = 16, 256


@dataclass(frozen=True)
class Resource(ABC):
    """One version of a remote file. `head` is its first bytes, if it can be read by range."""

    url: str = field(repr=False)
    size: int
    version: str | None
    head: bytes = field(repr=False)

    @abstractmethod
    def pieces(self, start: int = 0, stop: int | None = None) -> Generator[bytes, None, None]:
        """Raises if they break off, or are of another version."""

    def range(self, start: int, stop: int) -> bytes:
        return retried(lambda: b"".join(self.pieces(start, stop))) if start < stop else b""

    def opened(self, download: Callable[[], LocalFile]) -> ByteSource:
        """Read safetensors by range. Download other formats, whose index is not in one place."""
        if not starts_like_safetensors(self.head):
            return download()
        end = min(8 + int.from_bytes(self.head[:8], "little"), self.size)
        limits.HEADER.check(end, shown(self.url))
        return RemoteFile(self, self.head + self.range(len(self.head), end), download)


@dataclass(eq=False)
class RemoteFile:
    resource: Resource
    header: bytes = field(repr=False)
    download: Callable[[], LocalFile] = field(repr=False)
    _reads: list[int] = field(default_factory=list, repr=False)
    _copy: LocalFile | None = field(default=None, repr=False)

    @property
    def label(self) -> str:
        return shown(self.resource.url)

    @property
    def size(self) -> int:
        return self.resource.size

    def read_into(self, offset: int, buffer: memoryview) -> None:
        if offset + len(buffer) <= len(self.header):
            buffer[:] = self.header[offset : offset + len(buffer)]
            return
        if self._copy is None or not self._copy.path.exists():  # a worker has its own cache
            self._reads.append(len(buffer))
            if len(self._reads) <= _RANGED_READS and sum(self._reads) <= self.size // _RANGED_SHARE:
                buffer[:] = self.resource.range(offset, offset + len(buffer))
                return
            self._copy = self._same_file(self.download())
        self._copy.read_into(offset, buffer)

    def _same_file(self, copy: LocalFile) -> LocalFile:
        if copy.size != self.size or read_bytes(copy, 0, len(self.header)) != self.header:
            raise changed(self.resource.url)
        return copy
