"""MindSpore's .ckpt: protobuf records back to back."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...dtypes import Shape, numpy_dtype
from ...tensor import Tensor
from ..writer import Contents, Crc32, Part, Values, Writer

# Protobuf cannot hold a field of 2 GiB, so MindSpore cuts tensors into records of this size.
RECORD_BYTES = 512 << 20
_TYPES = {
    **{f"float{bits}": f"Float{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"Int{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"UInt{bits}" for bits in (8, 16, 32, 64)},
    **{"bfloat16": "BFloat16", "bool": "Bool"},
}


def _with_crc(parts: list[Part]) -> list[Part]:
    """Add the trailer that `load_checkpoint(crc_check=True)` looks for."""
    return [*parts, b"crc_num" + bytes(6), Crc32(range(len(parts)), "big")]


def _lay_out(contents: Contents) -> list[Part]:
    parts = [part for tensor in contents.tensors for part in _records(tensor)]
    return parts + [_appended(name, value) for name, value in contents.metadata.items()]


def _records(tensor: Tensor) -> Iterator[Part]:
    step = RECORD_BYTES // numpy_dtype(tensor.dtype).itemsize
    for start in range(0, max(tensor.size, 1), step):
        values = Values(tensor, start, min(start + step, tensor.size))
        kind = "Int4" if tensor.is_int4_pairs else _TYPES[tensor.dtype]
        yield _record_head(tensor.name, tensor.shape, kind, len(values))
        yield values


def _appended(name: str, value: Any) -> bytes:
    """A plain value, stored as `append_dict` would. Lists and dicts become JSON text."""
    if isinstance(value, float) or (isinstance(value, int) and -(2**63) <= value < 2**63):
        number = np.asarray(value, np.int64 if type(value) is int else None)
        return _record_head(name, (), _TYPES[number.dtype.name], number.nbytes) + number.tobytes()
    text = value if isinstance(value, str) else json.dumps(value)
    data = (text or "\0").encode("utf-32-le")  # NumPy has no string type of length 0
    return _record_head(name, (0,), "str", len(data)) + data


def _record_head(name: str, shape: Shape, kind: str, length: int) -> bytes:
    dims = b"".join(b"\x08" + _varint(n) for n in shape)
    tensor = dims + _field(2, kind.encode()) + _field(3, b"", length)
    return _field(1, _field(1, name.encode()) + _field(2, tensor, length), length)


def _field(number: int, head: bytes, still_to_come: int = 0) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(head) + still_to_come) + head


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])


def _cannot_hold(tensor: Tensor) -> str | None:
    return "it is empty, and MindSpore would read it as a scalar" if tensor.shape == (0,) else None


WRITER = Writer(
    (".ckpt",),
    _TYPES,
    _lay_out,
    default_for=("mindspore",),
    cannot_hold=_cannot_hold,
    with_crc=_with_crc,
    encrypts=True,
)
