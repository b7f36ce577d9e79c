"""An uncompressed zip archive. `zipfile` writes only in sequence, so it cannot be used."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence

from ..writer import Crc32, Part

# From here on sizes and offsets move to the Zip64 field.
ZIP64_FROM = 0xFFFFFFFF
_ALIGNMENT = 64  # so that a mapped tensor starts on a cache line
_IN_ZIP64 = 0xFFFFFFFF
_VERSION = 45
# Version needed, UTF-8 names, stored, and midnight of 1980-01-01 for reproducible output.
_COMMON = struct.pack("<5H", _VERSION, 0x800, 0, 0, 0x21)


def archive(members: Iterable[tuple[str, Sequence[Part]]]) -> list[Part]:
    parts: list[Part] = []
    directory: list[Part] = []
    offset = count = 0
    for name, content in members:
        size, encoded = sum(map(len, content)), name.encode()
        first = len(parts) + 3
        crc = Crc32(range(first, first + len(content)))
        header: list[Part] = [b"PK\3\4" + _COMMON, crc, _local_rest(encoded, size, offset)]
        parts += [*header, *content]
        directory += [b"PK\1\2" + struct.pack("<H", _VERSION) + _COMMON, crc]
        directory.append(_central_rest(encoded, size, offset))
        offset, count = offset + sum(map(len, header)) + size, count + 1
    return [*parts, *directory, _end(count, sum(map(len, directory)), offset)]


def _zip64(*numbers: int) -> bytes:
    large = [n for n in numbers if n >= ZIP64_FROM]
    return struct.pack(f"<2H{len(large)}Q", 1, 8 * len(large), *large) if large else b""


def _short(number: int) -> int:
    return number if number < ZIP64_FROM else _IN_ZIP64


def _local_rest(name: bytes, size: int, offset: int) -> bytes:
    extra = _zip64(size, size)
    padding = -(offset + 30 + len(name) + len(extra) + 4) % _ALIGNMENT
    extra += b"FB" + struct.pack("<H", padding) + bytes(padding)
    return struct.pack("<2I2H", _short(size), _short(size), len(name), len(extra)) + name + extra


def _central_rest(name: bytes, size: int, offset: int) -> bytes:
    extra = _zip64(size, size, offset)
    sizes = struct.pack("<2I2H", _short(size), _short(size), len(name), len(extra))
    return sizes + struct.pack("<3H2I", 0, 0, 0, 0, _short(offset)) + name + extra


def _end(count: int, size: int, offset: int) -> bytes:
    few = min(count, 0xFFFF)
    end = b"PK\5\6" + struct.pack("<4H2IH", 0, 0, few, few, _short(size), _short(offset), 0)
    if count < 0xFFFF and offset + size < ZIP64_FROM:
        return end
    record = struct.pack("<Q2H2I4Q", 44, _VERSION, _VERSION, 0, 0, count, count, size, offset)
    return b"PK\6\6" + record + b"PK\6\7" + struct.pack("<IQI", 0, offset + size, 1) + end
