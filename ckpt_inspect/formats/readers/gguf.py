"""GGUF. The gguf package takes seconds to parse a vocabulary, so it only dequantises here."""

from __future__ import annotations

import math
import struct
from functools import partial
from itertools import pairwise
from typing import Any

from ...checkpoint import Checkpoint
from ...dtypes import Array, numpy_dtype
from ...errors import CheckpointError, require
from ...storage import damaged
from ...tensor import Tensor
from .. import limits, shards
from ..containers.cursor import Cursor
from ..input_file import InputFile
from ..regions import DEQUANTIZE, Region, derived_tensor, listed_tensor, raw_tensor, unknown_tensor
from ..tree import flatten

SUFFIXES = (".gguf",)
_DTYPES = {
    **{0: "float32", 1: "float16", 24: "int8", 25: "int16", 26: "int32", 27: "int64"},
    **{28: "float64", 30: "bfloat16"},
}
# The name, the values in a block, and the bytes of a block.
QUANTISED = {
    **{2: ("q4_0", 32, 18), 3: ("q4_1", 32, 20), 6: ("q5_0", 32, 22), 7: ("q5_1", 32, 24)},
    **{8: ("q8_0", 32, 34), 9: ("q8_1", 32, 40), 10: ("q2_k", 256, 84), 11: ("q3_k", 256, 110)},
    **{12: ("q4_k", 256, 144), 13: ("q5_k", 256, 176), 14: ("q6_k", 256, 210)},
    **{15: ("q8_k", 256, 292), 16: ("iq2_xxs", 256, 66), 17: ("iq2_xs", 256, 74)},
    **{18: ("iq3_xxs", 256, 98), 19: ("iq1_s", 256, 50), 20: ("iq4_nl", 32, 18)},
    **{21: ("iq3_s", 256, 110), 22: ("iq2_s", 256, 82), 23: ("iq4_xs", 256, 136)},
    **{29: ("iq1_m", 256, 56), 34: ("tq1_0", 256, 54), 35: ("tq2_0", 256, 66)},
    **{39: ("mxfp4", 32, 17), 40: ("nvfp4", 64, 36), 41: ("q1_0", 128, 18)},
}
_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9


def recognises(file: InputFile) -> bool:
    return file.head.startswith(b"GGUF")


def read(file: InputFile) -> Checkpoint:
    first = _read_one(file)
    if first.metadata.get("split.no") or first.metadata.get("split.count", 1) < 2:
        return first
    # llama.cpp opens a split model by its first file.
    others = [name for name in shards.series_of(file.name) if name != file.name]
    files = (shards.shard(file.folder, name, file.options, file.label) for name in others)
    parts = [first, *map(_read_one, files)]
    if len(parts) != first.metadata["split.count"]:
        raise damaged(file.label, "it is the first of several files, but is not named as one")
    return shards.join(parts, [tensor for part in parts for tensor in part.values()], file.label)


def _read_one(file: InputFile) -> Checkpoint:
    cursor = Cursor(file.source)
    magic, version, tensor_count, key_count = struct.unpack("<4sIQQ", cursor.take(24))
    if magic != b"GGUF" or version not in (2, 3):
        raise CheckpointError(
            f"{file.label} is not little-endian GGUF of version 2 or 3. Convert it with llama.cpp."
        )
    limits.TENSORS.check(tensor_count, file.label)
    fields = {_string(cursor): _value(cursor, cursor.number("<I"), 0) for _ in range(key_count)}
    cursor.allow(tensor_count)
    index = [_description(cursor) for _ in range(tensor_count)]
    start = cursor.position + -cursor.position % fields.get("general.alignment", 32)
    ends = dict(pairwise([*sorted({at for at, *_ in index}), file.source.size - start]))
    tensors = [
        _tensor(file, start + at, max(ends[at] - at, 0), name, sizes, kind)
        for at, name, sizes, kind in index
    ]
    return file.checkpoint(tensors, "gguf", "gguf", flatten(fields, lambda _, v: v, file.label)[1])


def _string(cursor: Cursor) -> str:
    cursor.spend(2)
    return cursor.take(int.from_bytes(cursor.take(8), "little")).decode(errors="replace")


def _value(cursor: Cursor, kind: int, depth: int) -> Any:
    if kind == _STRING:
        return _string(cursor)
    cursor.spend(4)
    if kind != _ARRAY:
        return cursor.number("<" + _NUMBERS[kind])
    limits.NESTING.check(depth, cursor.label)
    kind, count = struct.unpack("<IQ", cursor.take(12))
    limits.STEPS.check(count, cursor.label)
    if kind not in _NUMBERS:
        return [_value(cursor, kind, depth + 1) for _ in range(count)]
    cursor.spend(count // 2)
    layout = struct.Struct(f"<{count}{_NUMBERS[kind]}")
    return list(layout.unpack(cursor.take(layout.size)))


def _description(cursor: Cursor) -> tuple[int, str, list[int], int]:
    name, rank = _string(cursor), cursor.number("<I")
    limits.RANK.check(rank, f"{name!r} in {cursor.label}")
    *sizes, kind, offset = struct.unpack(f"<{rank}QIQ", cursor.take(8 * rank + 12))
    return offset, name, sizes[::-1], kind


def _tensor(
    file: InputFile, offset: int, room: int, name: str, sizes: list[int], kind: int
) -> Tensor:
    """`room` is the distance to the next tensor: all that is known of an unknown type's size."""
    shape = limits.checked_shape(sizes, name, file.label)
    if kind in _DTYPES:
        size = math.prod(shape) * numpy_dtype(_DTYPES[kind]).itemsize
        return raw_tensor(name, shape, _DTYPES[kind], Region(file.source, offset, size))
    if kind not in QUANTISED:
        return unknown_tensor(name, shape, str(kind), room, file.label)
    dtype, values, width = QUANTISED[kind]
    if not shape or shape[-1] % values:
        raise damaged(file.label, f"the rows of {name!r} are not whole {dtype} blocks")
    count = math.prod(shape) // values
    region = Region(file.source, offset, count * width)
    if not file.options.dequantize:
        return listed_tensor(name, shape, dtype, DEQUANTIZE, region.size)
    rows = (math.prod(shape[:-1]), shape[-1] // values * width)
    blocks = raw_tensor(name, rows, "uint8", region)
    return derived_tensor(name, shape, "float32", partial(_dequantise, kind), blocks)


def _dequantise(kind: int, rows: Array) -> Array:
    gguf = require("gguf", "gguf", "Dequantising GGUF")
    try:
        return gguf.dequantize(rows, gguf.GGMLQuantizationType(kind))
    except (NotImplementedError, ValueError) as error:  # an older one does not know the type
        raise CheckpointError(
            f"The gguf package cannot dequantise {QUANTISED[kind][0]}. Upgrade it, or turn the "
            "file into F16 with llama-quantize."
        ) from error
