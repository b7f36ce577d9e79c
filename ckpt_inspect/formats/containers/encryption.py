"""Encrypt a .ckpt in blocks, as `mindspore.save_checkpoint(enc_key=...)` does."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ...errors import CheckpointError
from .decryption import KEY_LENGTHS, MODES

BLOCK_BYTES = 64 << 20
_MAGICS = {cipher: magic for magic, cipher in MODES.items()}


@dataclass(frozen=True)
class Encryption:
    key: bytes = field(repr=False)
    cipher: str = "AES-GCM"

    def __post_init__(self) -> None:
        if self.cipher not in MODES.values():
            raise CheckpointError(f"cipher must be one of {', '.join(_MAGICS)}.")
        if not isinstance(self.key, bytes) or len(self.key) not in KEY_LENGTHS[self.cipher]:
            *others, last = map(str, KEY_LENGTHS[self.cipher])
            lengths = f"{', '.join(others)} or {last}" if others else last
            raise CheckpointError(f"A key for {self.cipher} is a bytes object of {lengths} bytes.")

    def blocks(self, plain: Iterable[memoryview]) -> Iterator[bytes]:
        block = None
        for data in plain:
            while data:
                block = block or _Block(self)
                data = block.take(data)
                if block.plain_bytes == BLOCK_BYTES:
                    yield from block.finished()
                    block = None
        if block:
            yield from block.finished()


class _Block:
    def __init__(self, encryption: Encryption) -> None:
        from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

        self.plain_bytes = 0
        self._cipher, self._iv = encryption.cipher, os.urandom(16)
        self._authenticated = self._cipher == "AES-GCM"
        algorithm = algorithms.SM4 if self._cipher == "SM4-CBC" else algorithms.AES
        mode = modes.GCM(self._iv[:12]) if self._authenticated else modes.CBC(self._iv)
        self._encryptor: Any = Cipher(algorithm(encryption.key), mode).encryptor()
        self._pieces: list[bytes] = []

    def take(self, data: memoryview) -> memoryview:
        """Encrypt as much as fits, and return the rest."""
        fits = data[: BLOCK_BYTES - self.plain_bytes]
        self._pieces.append(self._encryptor.update(fits))
        self.plain_bytes += len(fits)
        return data[len(fits) :]

    def finished(self) -> list[bytes]:
        padding = 0 if self._authenticated else 16 - self.plain_bytes % 16
        last = self._encryptor.update(bytes([padding]) * padding) + self._encryptor.finalize()
        tag, length = (
            self._encryptor.tag if self._authenticated else b"",
            self.plain_bytes + padding,
        )
        sizes = struct.pack("<2I16sI", length + 24, 16, self._iv, length)
        return [struct.pack("<I", _MAGICS[self._cipher]) + tag + sizes, *self._pieces, last]
