"""Flax's msgpack. The msgpack library would load every array, so the maps are walked here."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ...checkpoint import Checkpoint
from ...dtypes import NAMES
from ...errors import CheckpointError
from ...storage import damaged
from .. import limits, zarr
from ..containers.cursor import Cursor
from ..input_file import InputFile
from ..pickles.machine import key_text
from ..regions import Region, raw_tensor
from ..tree import Opaque, flatten

SUFFIXES = (".msgpack",)
GUESSES = True
_START = re.compile(rb"(?s)([\x81-\x8f]|\xde..|\xdf....)([\xa1-\xbf]|\xd9.)[^\0-\x1f]")
_CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}
_NUMBERS = dict(zip(range(0xCA, 0xD4), "fdBHIQbhiq", strict=True))
_SIZED = {
    **{0xC4: ("bytes", "B"), 0xC5: ("bytes", "H"), 0xC6: ("bytes", "I")},
    **{0xC7: ("extension", "B"), 0xC8: ("extension", "H"), 0xC9: ("extension", "I")},
    **{0xD9: ("text", "B"), 0xDA: ("text", "H"), 0xDB: ("text", "I")},
    **{0xDC: ("list", "H"), 0xDD: ("list", "I"), 0xDE: ("map", "H"), 0xDF: ("map", "I")},
}
_ARRAY, _SCALAR = 1, 3
_PLACEHOLDER = "PLACEHOLDER://"


@dataclass(frozen=True)
class _Placeholder:
    key: str


@dataclass(frozen=True)
class _Array:
    shape: Any
    dtype: str
    data: Region
    is_scalar: bool


def recognises(file: InputFile) -> bool:
    return bool(_START.match(file.head))


def read(file: InputFile) -> Checkpoint:
    cursor = Cursor(file.source)
    root = _value(cursor, 0)
    if cursor.position != file.source.size:
        raise damaged(file.label, "bytes follow the end of its msgpack")
    beside = _ArraysBeside(file)
    tensors, metadata = flatten(root, beside.interpret, file.label)
    if not tensors:
        raise CheckpointError(f"{file.label} is msgpack that holds no arrays. Open the weights.")
    return file.checkpoint(tensors, beside.format, "flax", metadata)


class _ArraysBeside:
    """T5X and early Orbax keep large arrays in zarr, and only point to them from the tree."""

    def __init__(self, file: InputFile) -> None:
        self._file, self.format = file, "msgpack"

    @cached_property
    def _store(self) -> zarr.Store:
        return zarr.Store(self._file.folder)

    def interpret(self, name: str, node: Any) -> Any:
        if isinstance(node, _Placeholder):
            self.format = "orbax"
            return self._store.tensor(name, node.key, stores_zeros=False)
        if isinstance(node, dict) and node.keys() >= {"driver", "kvstore", "metadata"}:
            self.format = "t5x"
            path = node.get("path") or node["kvstore"]["path"]
            key = path.rstrip("/").rpartition("/")[2]
            # T5X wrote bfloat16 as uint16 before zarr had that type.
            return self._store.tensor(name, key, stores_zeros=False, uint16="bfloat16")
        return _interpret(name, node)


def _interpret(name: str, node: Any) -> Any:
    if isinstance(node, dict) and "__msgpack_chunked_array__" in node:
        chunks = [node["chunks"][str(i)] for i in range(len(node["chunks"]))]
        shape = [node["shape"][str(i)] for i in range(len(node["shape"]))]
        node = _Array(shape, chunks[0].dtype, chunks[0].data, False)
        pieces = [chunk.data for chunk in chunks]
    elif isinstance(node, _Array):
        pieces = [node.data]
    else:
        return Opaque("bytes") if isinstance(node, Region) else node
    if node.dtype not in NAMES:
        return Opaque(f"array of {node.dtype[:40]}")
    tensor = raw_tensor(name, node.shape, node.dtype, *pieces)
    return tensor.read().item() if node.is_scalar and "complex" not in node.dtype else tensor


def _value(cursor: Cursor, depth: int) -> Any:
    cursor.spend(4)
    code = cursor.take(1)[0]
    if code < 0x80 or code >= 0xE0:
        return code if code < 0x80 else code - 0x100
    if code in _CONSTANTS:
        return _CONSTANTS[code]
    if code in _NUMBERS:
        return cursor.number(">" + _NUMBERS[code])
    kind, size = _kind_and_size(cursor, code)
    limits.NESTING.check(depth, cursor.label)
    if kind == "text":
        text = cursor.take(size).decode(errors="replace")
        is_pointer = text.startswith(_PLACEHOLDER)
        return _Placeholder(text.removeprefix(_PLACEHOLDER)) if is_pointer else text
    if kind == "bytes":
        return Region(cursor.source, cursor.skip(size), size)
    if kind == "list":
        return [_value(cursor, depth + 1) for _ in range(size)]
    if kind == "extension":
        return _extension(cursor, size, depth + 1)
    entries = {
        key_text(_value(cursor, depth + 1), i): _value(cursor, depth + 1) for i in range(size)
    }
    if len(entries) < size:
        raise damaged(cursor.label, "it holds two entries of one name in one map")
    return entries


def _kind_and_size(cursor: Cursor, code: int) -> tuple[str, int]:
    if code < 0xA0:
        return "map" if code < 0x90 else "list", code & 0x0F
    if code < 0xC0:
        return "text", code & 0x1F
    if 0xD4 <= code <= 0xD8:
        return "extension", 1 << (code - 0xD4)
    kind, layout = _SIZED[code]
    return kind, cursor.number(">" + layout)


def _extension(cursor: Cursor, size: int, depth: int) -> Any:
    kind = cursor.number("b")
    if kind not in (_ARRAY, _SCALAR):
        cursor.skip(size)
        return Opaque(f"msgpack extension {kind}")
    cursor.allow()
    end = cursor.position + size
    shape, dtype, data = _value(cursor, depth)
    if cursor.position != end or not isinstance(data, Region) or not isinstance(dtype, str):
        raise damaged(cursor.label, f"the array before byte {end:,} is malformed")
    return _Array(shape, dtype, data, kind == _SCALAR)
