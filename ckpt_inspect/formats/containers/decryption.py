"""MindSpore's encrypted files, decrypted at any offset without holding a block in memory."""

from __future__ import annotations

import struct
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...errors import CheckpointError
from ...storage import CHUNK_BYTES, ByteSource, cut_short, damaged, read_bytes
from .. import limits
from .cursor import Cursor

MODES = {0x7F3A5ED8: "AES-GCM", 0x7F3A5ED9: "AES-CBC", 0x7F3A5EDA: "SM4-CBC"}
KEY_LENGTHS = {"AES-GCM": (16, 24, 32), "AES-CBC": (16, 24, 32), "SM4-CBC": (16,)}
_UNIT = 16
_MOST_BLOCKS = limits.Limit(16_384, "encrypted blocks")  # a terabyte, at 64 MiB each


def is_encrypted(head: bytes) -> bool:
    return int.from_bytes(head[:4], "little") in MODES


def wrong_key(label: str) -> CheckpointError:
    return CheckpointError(
        f"{label} cannot be decrypted: the key is wrong, or the file is damaged. "
        "Give the exact bytes that were passed as enc_key when it was saved."
    )


class _Block(NamedTuple):
    offset: int
    stored: int
    iv: bytes
    tag: bytes
    size: int


@dataclass(frozen=True, eq=False)
class Decrypted:
    """With `authenticates`, an AES-GCM block is checked once, before any of it is given out."""

    source: ByteSource
    mode: str
    key: bytes = field(repr=False)
    blocks: list[_Block] = field(default_factory=list, repr=False)
    authenticates: bool = True
    authentic: set[int] = field(default_factory=set, repr=False)

    @classmethod
    def of(cls, source: ByteSource, key: bytes | None) -> Decrypted:
        cursor = Cursor(source)
        magic = cursor.number("<I")
        plain = cls(source, MODES[magic], _checked_key(key, MODES[magic], source.label))
        cursor.seek(0)
        # A file saved with both a key and a CRC ends in an unused CRC trailer.
        while cursor.position < source.size and (start := cursor.take(4)) != b"crc_":
            tag = cursor.take(_UNIT) if plain.mode == "AES-GCM" else b""
            total, iv_size, iv, stored = struct.unpack("<II16sI", cursor.take(28))
            if (start, total, iv_size) != (struct.pack("<I", magic), stored + 24, _UNIT):
                raise damaged(source.label, "an encrypted block has a broken header")
            block = _Block(cursor.skip(stored), stored, iv, tag, stored)
            plain.blocks.append(block if tag else plain._without_padding(block))
            _MOST_BLOCKS.check(len(plain.blocks), source.label)
        plain._authenticate(min(plain.blocks, key=lambda block: block.size))  # checks the key
        return plain

    @property
    def label(self) -> str:
        return self.source.label

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    def read_into(self, offset: int, buffer: memoryview) -> None:
        for block in self.blocks:
            while buffer and offset < block.size:
                if self.authenticates:
                    self._authenticate(block)
                count = min(len(buffer), block.size - offset, CHUNK_BYTES)
                buffer[:count] = self._decrypt(block, offset, count)
                offset, buffer = offset + count, buffer[count:]
            offset -= block.size
        if buffer:
            raise cut_short(self.label, self.size + len(buffer), self.size)

    def _decrypt(self, block: _Block, offset: int, count: int) -> memoryview:
        from cryptography.hazmat.primitives.ciphers import modes

        start = offset - offset % _UNIT
        stop = min(block.stored, -(-(offset + count) // _UNIT) * _UNIT)
        mode: Any
        if block.tag:  # GCM is counter mode, starting from 2
            mode = modes.CTR(block.iv[:12] + (2 + start // _UNIT).to_bytes(4, "big"))
        else:
            before = block.offset + start - _UNIT
            mode = modes.CBC(read_bytes(self.source, before, _UNIT) if start else block.iv)
        data = self._decryptor(mode).update(
            read_bytes(self.source, block.offset + start, stop - start)
        )
        return memoryview(data)[offset - start :][:count]

    def _without_padding(self, block: _Block) -> _Block:
        if not block.stored or block.stored % _UNIT:
            raise damaged(self.label, "an encrypted block has an impossible length")
        last = bytes(self._decrypt(block, block.stored - _UNIT, _UNIT))
        if not 1 <= last[-1] <= _UNIT or not last.endswith(last[-1:] * last[-1]):
            raise wrong_key(self.label)
        return block._replace(size=block.stored - last[-1])

    def _authenticate(self, block: _Block) -> None:
        if not block.tag or block.offset in self.authentic:
            return
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers import modes

        decryptor = self._decryptor(modes.GCM(block.iv[:12], block.tag))
        for start in range(0, block.stored, CHUNK_BYTES):
            count = min(CHUNK_BYTES, block.stored - start)
            decryptor.update(read_bytes(self.source, block.offset + start, count))
        try:
            decryptor.finalize()
        except InvalidTag:
            if not self.authentic:
                raise wrong_key(self.label) from None
            raise damaged(self.label, "an encrypted block fails its checksum") from None
        self.authentic.add(block.offset)

    def _decryptor(self, mode: Any) -> Any:
        from cryptography.hazmat.primitives.ciphers import Cipher, algorithms

        algorithm = algorithms.SM4 if self.mode == "SM4-CBC" else algorithms.AES
        return Cipher(algorithm(self.key), mode).decryptor()


def _checked_key(key: bytes | None, mode: str, label: str) -> bytes:
    if key is None:
        raise CheckpointError(
            f"{label} is encrypted with {mode}. Give its key: key=b'...' in Python, or a key file "
            "or environment variable on the command line (see --help)."
        )
    lengths = KEY_LENGTHS[mode]
    if len(key) not in lengths:
        raise CheckpointError(
            f"The key is wrong for {label}: {mode} takes {' or '.join(map(str, lengths))} bytes, "
            f"not {len(key)}. If it is written in hex, pass bytes.fromhex(...)."
        )
    return key
