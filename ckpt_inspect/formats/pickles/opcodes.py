"""Write pickle opcodes. `pickle` would need the framework's classes and all values in memory."""

from __future__ import annotations

import pickle
import struct
from collections.abc import Mapping
from typing import Any


def named(module: str, name: str) -> bytes:
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()


def call(function: bytes, *arguments: Any) -> bytes:
    return function + pickled(arguments) + pickle.REDUCE


def items(fields: Mapping[str, Any]) -> bytes:
    """Set items of the dict on top of the stack."""
    return b"".join(pickled(key) + pickled(item) + pickle.SETITEM for key, item in fields.items())


def pickled(value: Any) -> bytes:
    """A JSON value or a tuple, in protocol 2. Bytes are opcodes already."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, str):
        data = value.encode()
        return pickle.BINUNICODE + struct.pack("<I", len(data)) + data
    if isinstance(value, tuple):
        return pickle.MARK + b"".join(map(pickled, value)) + pickle.TUPLE
    if isinstance(value, list):
        return pickle.EMPTY_LIST + b"".join(pickled(item) + pickle.APPEND for item in value)
    if isinstance(value, dict):
        return pickle.EMPTY_DICT + items(value)
    return pickle.dumps(value, 2)[2:-1]
