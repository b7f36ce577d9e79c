"""Read an index piece by piece from any byte source."""

from __future__ import annotations

import io
import struct
from typing import Any

from ...storage import ByteSource, cut_short, damaged
from .. import limits

_VARINT_SHIFTS = tuple(range(0, 64, 7))


class _Stream(io.RawIOBase):
    def __init__(self, source: ByteSource) -> None:
        self._source = source
        self._size = source.size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("seek before the start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")[: max(0, self._size - self._position)]
        if view:
            self._source.read_into(self._position, view)
        self._position += len(view)
        return len(view)


def stream(source: ByteSource) -> io.BufferedReader:
    """The source as a file object, for libraries that want one."""
    return io.BufferedReader(_Stream(source))


class Cursor:
    """A position in a source. It checks every length before use, and limits the items read.

    The limits grow with each record of a tensor that is met, up to `records` of them.
    """

    def __init__(
        self, source: ByteSource, position: int = 0, records: limits.Limit = limits.TENSORS
    ) -> None:
        self.source = source
        self.label = source.label
        self.stream = stream(source)
        self._size = source.size
        self._steps = 0
        self._taken = 0
        self._records_left = records.most
        self.seek(position)

    @property
    def position(self) -> int:
        return self.stream.tell()

    def seek(self, position: int) -> None:
        if not 0 <= position <= self._size:
            raise cut_short(self.label, position, self._size)
        self.stream.seek(position)

    def skip(self, length: int) -> int:
        """Pass over bytes, and return where they start."""
        if length < 0:
            raise damaged(self.label, "it gives a negative length")
        start = self.stream.tell()
        self.seek(start + length)
        return start

    def take(self, length: int) -> bytes:
        self._taken += length
        if length < 0 or self._taken > limits.HEADER.most:
            self.skip(length)
            raise limits.HEADER.passed(self.label)
        data = self.stream.read(length)
        if len(data) < length:
            raise cut_short(self.label, self._size + length - len(data), self._size)
        return data

    def number(self, layout: str) -> Any:
        """One value, by its `struct` layout."""
        return struct.unpack(layout, self.take(struct.calcsize(layout)))[0]

    def varint(self) -> int:
        value = 0
        for shift in _VARINT_SHIFTS:
            byte = self.stream.read(1)
            if not byte:
                raise cut_short(self.label, self._size + 1, self._size)
            value |= (byte[0] & 0x7F) << shift
            if byte[0] < 0x80:
                return value
        raise damaged(self.label, f"the number before byte {self.position:,} never ends")

    def allow(self, records: int = 1) -> None:
        records = min(records, self._records_left)
        self._records_left -= records
        self._steps -= records * limits.STEPS_PER_TENSOR
        self._taken -= records * limits.BYTES_PER_TENSOR

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > limits.STEPS.most:
            raise limits.STEPS.passed(self.label)
