"""The sorted key-value table that both versions of TensorFlow's checkpoint are built on."""

from __future__ import annotations

from collections.abc import Iterator

from ...errors import CheckpointError
from ...storage import ByteSource, Checksum, Extent, damaged, read_bytes
from .. import limits
from ..containers.cursor import Cursor
from ..regions import Region

_MAGIC = bytes.fromhex("57fb808b247547db")
_FOOTER = 48


def is_table(source: ByteSource) -> bool:
    return source.size >= _FOOTER and read_bytes(source, source.size - 8, 8) == _MAGIC


def checked(source: ByteSource, offset: int, size: int, masked: int) -> Region:
    """A region with TensorFlow's checksum: CRC-32C, rotated and offset."""
    rotated = (masked - 0xA282EAD8) & 0xFFFFFFFF
    expected = (rotated >> 17 | rotated << 15) & 0xFFFFFFFF
    return Region(source, offset, size, (Checksum(source, Extent(offset, size), expected, _crc),))


def _crc(data: memoryview, value: int) -> int:
    import google_crc32c

    step = 1 << 20  # it takes only bytes, and small copies stay in the cache
    for start in range(0, len(data), step):
        value = google_crc32c.extend(value, bytes(data[start : start + step]))
    return value


def entries(cursor: Cursor, lazily_checked_above: int) -> Iterator[tuple[bytes, Region]]:
    """Each key with its value. Blocks up to the given size are checked now, others when read."""
    cursor.seek(cursor.source.size - _FOOTER)
    *_metaindex, offset, size = (cursor.varint() for _ in range(4))
    end = 0
    for _, handle in _block(cursor, offset, size, limits.HEADER.most):
        cursor.seek(handle.offset)
        offset, size = cursor.varint(), cursor.varint()
        if offset < end:
            raise damaged(cursor.label, "two blocks of its index overlap")
        end = offset + size
        yield from _block(cursor, offset, size, lazily_checked_above)


def _block(cursor: Cursor, offset: int, size: int, eager: int) -> list[tuple[bytes, Region]]:
    cursor.seek(offset + size - 4)
    restarts, compression, crc = cursor.number("<I"), cursor.number("B"), cursor.number("<I")
    block = checked(cursor.source, offset, size + 1, crc)
    if size <= eager:
        block.checksums[0].verify()
        block = Region(cursor.source, offset, size)
    if compression:
        raise CheckpointError(
            f"{cursor.label} has a compressed index. Save it again with TensorFlow 1.0 or later."
        )
    cursor.seek(offset)
    key, found = b"", []
    while cursor.position < offset + size - 4 * (restarts + 1):
        shared, own, length = cursor.varint(), cursor.varint(), cursor.varint()
        key = key[:shared] + cursor.take(own)
        limits.NAME.check(len(key), cursor.label)
        cursor.allow()
        cursor.spend(10 + len(key) // 32)
        found.append((key, block.part(cursor.skip(length) - offset, length)))
    return found
