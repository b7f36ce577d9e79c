"""The CRCs that a file holds of its own parts, put together from the work of several threads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from zlib_ng.zlib_ng import crc32, crc32_combine

from ...formats.writer import Crc32, Part


class Sums:
    """For a run of a file: the CRC of each part so far, and the gaps that wait for one."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts = parts
        self._seen: dict[int, tuple[int, int]] = {}  # position -> CRC and length
        self._gaps: dict[int, Crc32] = {}

    def add(self, index: int, data: memoryview) -> None:
        crc, length = self._seen.get(index, (0, 0))
        self._seen[index] = crc32(data, crc), length + len(data)

    def leave_gap(self, offset: int, part: Crc32) -> None:
        self._gaps[offset] = part

    def extend(self, following: Sums) -> None:
        for index, (more, count) in following._seen.items():
            crc, length = self._seen.get(index, (0, 0))
            self._seen[index] = crc32_combine(crc, more, count), length + count
        self._gaps |= following._gaps

    def settle(self) -> Iterator[tuple[int, bytes]]:
        """The offset and the bytes for each gap whose parts have been seen whole."""
        for offset, gap in list(self._gaps.items()):
            total = 0
            for index in gap.parts:
                crc, length = self._seen.get(index, (0, 0))
                if length < len(self._parts[index]):
                    break
                total = crc32_combine(total, crc, length)
            else:
                del self._gaps[offset]
                yield offset, total.to_bytes(4, gap.byteorder)
