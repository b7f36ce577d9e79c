"""A remote safetensors file that is opened from its header, and downloaded only when needed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ...errors import CheckpointError
from ...storage import ByteSource, LocalFile, read_bytes
from .. import limits
from ..input_file import HEAD_BYTES
from ..readers.safetensors import starts_like_safetensors
from .requesting import StatusError, UnreachableError, content_range, get, shown, version_of

# Values are read by range up to 1/16 of the file or 256 requests. Then it is downloaded.
_RANGED_SHARE, _RANGED_READS = 16, 256


@dataclass(frozen=True)
class Probe:
    """A remote file's size, version and first bytes, from one range request.

    `headers` is called for each request, so that no token is kept or sent to a worker.
    """

    url: str = field(repr=False)
    headers: Callable[[], Mapping[str, str]] = field(repr=False)
    size: int = 0
    version: str | None = None
    head: bytes = field(default=b"", repr=False)  # empty if the server ignores ranges

    @classmethod
    def of(cls, url: str, headers: Callable[[], Mapping[str, str]]) -> Probe:
        try:
            with get(url, {**headers(), "Range": f"bytes=0-{HEAD_BYTES - 1}"}) as answer:
                first, size = content_range(answer) or (None, answer.length or 0)
                head = answer.read(HEAD_BYTES) if first == 0 else b""
                return cls(url, headers, size, version_of(answer), head)
        except StatusError as error:
            if error.status != 416:  # an empty file has no first byte
                raise
        return cls(url, headers)

    def opened(self, download: Callable[[], LocalFile]) -> ByteSource:
        """Read safetensors by range. Download other formats, whose index is not in one place."""
        if not starts_like_safetensors(self.head):
            return download()
        end = min(8 + int.from_bytes(self.head[:8], "little"), self.size)
        limits.HEADER.check(end, shown(self.url))
        return RemoteFile(self, self.head + self.range(len(self.head), end), download)

    def range(self, start: int, stop: int) -> bytes:
        if stop <= start:
            return b""
        with get(self.url, {**self.headers(), "Range": f"bytes={start}-{stop - 1}"}) as answer:
            if (content_range(answer), version_of(answer)) != ((start, self.size), self.version):
                raise changed(self.url)
            data = answer.read(stop - start)
        if len(data) < stop - start:
            raise broke_off(self.url, len(data), stop - start)
        return data


@dataclass(eq=False)
class RemoteFile:
    probe: Probe
    header: bytes = field(repr=False)
    download: Callable[[], LocalFile] = field(repr=False)
    _reads: list[int] = field(default_factory=list, repr=False)
    _copy: LocalFile | None = field(default=None, repr=False)

    @property
    def label(self) -> str:
        return shown(self.probe.url)

    @property
    def size(self) -> int:
        return self.probe.size

    def read_into(self, offset: int, buffer: memoryview) -> None:
        if offset + len(buffer) <= len(self.header):
            buffer[:] = self.header[offset : offset + len(buffer)]
            return
        if self._copy is None or not self._copy.path.exists():  # a worker has its own cache
            self._reads.append(len(buffer))
            if len(self._reads) <= _RANGED_READS and sum(self._reads) <= self.size // _RANGED_SHARE:
                buffer[:] = self.probe.range(offset, offset + len(buffer))
                return
            self._copy = self._same_file(self.download())
        self._copy.read_into(offset, buffer)

    def _same_file(self, copy: LocalFile) -> LocalFile:
        if copy.size != self.size or read_bytes(copy, 0, len(self.header)) != self.header:
            raise changed(self.probe.url)
        return copy


def changed(url: str) -> CheckpointError:
    return CheckpointError(f"{shown(url)} changed after it was opened. Open it again.")


def broke_off(url: str, done: int, size: int) -> CheckpointError:
    return UnreachableError(
        f"The download of {shown(url)} broke off after {done:,} of {size:,} bytes, and was not "
        "kept. Check the connection and try again."
    )
