"""Compute the CRC fields of an output file by combining the partial CRCs of several threads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from zlib_ng.zlib_ng import crc32, crc32_combine

from ...formats.writer import Crc32, Part


class PartialCrcs:
    """For a range of a file: the CRC of each part so far, and the CRC fields still to be filled."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts = parts
        self._seen: dict[int, tuple[int, int]] = {}  # position -> CRC and length
        self._fields: dict[int, Crc32] = {}

    def add(self, index: int, data: memoryview) -> None:
        crc, length = self._seen.get(index, (0, 0))
        self._seen[index] = crc32(data, crc), length + len(data)

    def add_field(self, offset: int, part: Crc32) -> None:
        self._fields[offset] = part

    def extend(self, following: PartialCrcs) -> None:
        for index, (more, count) in following._seen.items():
            crc, length = self._seen.get(index, (0, 0))
            self._seen[index] = crc32_combine(crc, more, count), length + count
        self._fields |= following._fields

    def completed(self) -> Iterator[tuple[int, bytes]]:
        """Yield the offset and bytes of each CRC field whose parts are complete, and forget it."""
        for offset, field in list(self._fields.items()):
            total = 0
            for index in field.parts:
                crc, length = self._seen.get(index, (0, 0))
                if length < len(self._parts[index]):
                    break
                total = crc32_combine(total, crc, length)
            else:
                del self._fields[offset]
                yield offset, total.to_bytes(4, field.byteorder)
