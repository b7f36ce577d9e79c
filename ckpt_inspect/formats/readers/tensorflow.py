"""TensorFlow checkpoints: an index with its data files, or the older single file."""

from __future__ import annotations

import codecs
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import PureWindowsPath
from typing import Any

import numpy as np

from ...checkpoint import Checkpoint
from ...dtypes import Array, Shape
from ...errors import CheckpointError
from ...naming.families import natural_key
from ...storage import ByteSource, damaged
from ...tensor import Tensor
from .. import limits
from ..containers.cursor import Cursor
from ..containers.protobuf import Message
from ..input_file import InputFile
from ..regions import UNSUPPORTED, Region, derived_tensor, listed_tensor, raw_tensor
from ..tensorflow import names, table

SUFFIXES = (".index",)
_DTYPES = {
    **{1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 8: "complex64"},
    **{9: "int64", 10: "bool", 14: "bfloat16", 17: "uint16", 18: "complex128", 19: "float16"},
    **{22: "uint32", 23: "uint64", 24: "float8_e5m2", 25: "float8_e4m3fn"},
}
_STRING = 7
_COMPANION = re.compile(r"(.*)\.(data-\d{5}-of-\d{5}|meta)")
_LATEST = re.compile(rb'model_checkpoint_path:\s*"(.*)"')
_SAVED_MODEL = ("saved_model.pb", "saved_model.pbtxt", "keras_metadata.pb", "fingerprint.pb")
_OLD_FIXED_FIELDS = {"float32": 5, "float64": 6, "complex64": 9, "complex128": 12}
_OLD_VARINT_FIELDS = {"int64": 10, "bool": 11, "float16": 13, "bfloat16": 13}

Place = tuple[slice, ...]


def recognises(file: InputFile) -> bool:
    return table.is_table(file.source) or _pointed_prefix(file) is not None


def _pointed_prefix(file: InputFile) -> str | None:
    """The checkpoint prefix for a data, meta, SavedModel or `checkpoint` file; else None."""
    folder, slash, name = file.name.rpartition("/")
    if companion := _COMPANION.fullmatch(file.name):
        return companion[1]
    if name in _SAVED_MODEL:
        return f"{folder}{slash}variables/variables"
    if latest := _LATEST.match(file.head):
        # Often a path on the machine that trained it, so only its last part is used.
        path: Any = codecs.escape_decode(latest[1])[0]
        return folder + slash + PureWindowsPath(path.decode()).name
    return None


def read(file: InputFile) -> Checkpoint:
    prefix, index = file.name.removesuffix(".index"), file.source
    if not table.is_table(index):
        prefix = _pointed_prefix(file) or ""
        index = file.companion(prefix) or _companion(file, f"{prefix}.index")
        if not table.is_table(index):
            raise damaged(index.label, "it is cut short or is not a TensorFlow index")
    cursor = Cursor(index)
    is_bundle = index.label.endswith(".index")
    entries = dict(table.entries(cursor, limits.HEADER.most if is_bundle else 1 << 16))
    header = _message(cursor, entries.pop(b""))
    if header.regions(1):
        return file.checkpoint(_single_file(header, entries, cursor), "tensorflow v1", "tensorflow")
    if header.integer(2):
        raise CheckpointError(f"{index.label} is big-endian. Export its arrays to .npz there.")
    tensors, metadata = _Bundle(file, prefix, header.integer(1), cursor, entries).contents()
    return file.checkpoint(tensors, "tensorflow", "tensorflow", metadata)


def _companion(file: InputFile, name: str) -> ByteSource:
    source = file.companion(name)
    if source is None:
        raise CheckpointError(
            f"{file.label} needs {name!r}, which is missing. A TensorFlow checkpoint is its .index "
            f"and all its .data files: download or copy them into {file.folder.label}."
        )
    return source


def _message(cursor: Cursor, value: Region) -> Message:
    return Message(cursor, value.offset, value.size)


def _shape(shape: Message, name: str, label: str) -> Shape:
    return limits.checked_shape([axis.integer(1) for axis in shape.messages(2)], name, label)


class _Bundle:
    def __init__(
        self,
        file: InputFile,
        prefix: str,
        shards: int,
        cursor: Cursor,
        entries: dict[bytes, Region],
    ) -> None:
        self._label = cursor.label
        self._entries = {key: _message(cursor, value) for key, value in entries.items()}
        self._shard = cache(lambda n: _companion(file, f"{prefix}.data-{n:05}-of-{shards:05}"))

    def contents(self) -> tuple[list[Tensor], dict[str, Any]]:
        tensors, strings = [], {}
        for key, entry in self._entries.items():
            if key.startswith(b"\0"):  # a piece of a partitioned variable
                continue
            name = key.decode()
            shape = _shape(entry.message(2), name, self._label)
            if entry.integer(1) != _STRING:
                tensors.append(self._tensor(name, shape, entry))
            elif not shape:
                strings[name] = self._string(entry)
        graph = strings.pop(names.GRAPH_KEY, None)
        readable = names.readable([*(tensor.name for tensor in tensors), *strings], graph)
        if graph:
            tensors.sort(key=lambda tensor: natural_key(tensor.name))
        return [replace(tensor, name=readable[tensor.name]) for tensor in tensors], {
            readable[name]: text.read_header().decode(errors="replace")
            for name, text in strings.items()
            if text.size <= limits.NAME.most
        }

    def _region(self, entry: Message) -> Region:
        crc = int.from_bytes(b"".join(r.read_header() for r in entry.regions(6)[-1:]), "little")
        return table.checked(self._shard(entry.integer(3)), entry.integer(4), entry.integer(5), crc)

    def _string(self, entry: Message) -> Region:
        stored = self._region(entry)
        cursor = Cursor(stored)
        length = cursor.varint()
        return Region(stored.source, stored.offset + cursor.position + 4, length)

    def _tensor(self, name: str, shape: Shape, entry: Message) -> Tensor:
        dtype = _DTYPES.get(entry.integer(1))
        if dtype is None:
            return listed_tensor(name, shape, f"type_{entry.integer(1)}", UNSUPPORTED)
        if 7 not in entry:
            return raw_tensor(name, shape, dtype, self._region(entry))
        pieces = []
        for extents in entry.messages(7):
            place = _place(extents, shape)
            region = self._region(self._entries[_piece_key(name, extents)])
            pieces.append((place, raw_tensor(name, _sizes(place), dtype, region)))
        return _assembled(name, shape, pieces, self._label)


def _piece_key(name: str, extents: Message) -> bytes:
    axes = [(axis.integer(1), axis.integer(2, -1)) for axis in extents.messages(1)]
    numbers = b"".join(_ordered_number(number) for axis in axes for number in axis)
    return b"\0" + name.encode() + bytes((0, 1, 1, len(axes))) + numbers


def _ordered_number(number: int) -> bytes:
    """A signed number whose bytes sort as it does: it starts with one 1 bit for each byte."""
    length = abs(number + (number < 0)).bit_length() // 7 + 1
    marker = ((1 << length) - 1) << (7 * length)
    return ((number % (1 << 8 * length)) ^ marker).to_bytes(length, "big")


def _place(extents: Message, shape: Shape) -> Place:
    axes = list(extents.messages(1))
    if not axes:
        return tuple(slice(0, size) for size in shape)
    return tuple(
        slice(axis.integer(1), axis.integer(1) + axis.integer(2, size))
        for axis, size in zip(axes, shape, strict=True)
    )


def _sizes(place: Place) -> Shape:
    return tuple(axis.stop - axis.start for axis in place)


def _assembled(name: str, shape: Shape, pieces: list[tuple[Place, Tensor]], label: str) -> Tensor:
    if not pieces or sum(piece.size for _, piece in pieces) != math.prod(shape):
        raise damaged(label, f"a part of {name!r} is missing, perhaps in another shard")
    places, parts = zip(*pieces, strict=True)
    if parts[0].shape == shape:
        return parts[0]
    return derived_tensor(name, shape, parts[0].dtype, partial(_fill, shape, places), *parts)


def _fill(shape: Shape, places: Sequence[Place], *parts: Array) -> Array:
    whole = np.zeros(shape, parts[0].dtype)
    for place, part in zip(places, parts, strict=True):
        whole[place] = part
    return whole


def _single_file(header: Message, entries: dict[bytes, Region], cursor: Cursor) -> list[Tensor]:
    """Before TensorFlow 0.12 the values lay in the table itself, as in the TF-Slim models."""
    stored = defaultdict(list)
    for value in entries.values():
        piece = _message(cursor, value).message(2)
        stored[piece.text(1)].append((piece, value.checksums))
    tensors = []
    for meta in header.message(1).messages(1):
        name, dtype = meta.text(1), _DTYPES.get(meta.integer(3))
        shape = _shape(meta.message(2), name, cursor.label)
        if dtype is None:
            tensors.append(listed_tensor(name, shape, f"type_{meta.integer(3)}", UNSUPPORTED))
            continue
        pieces = []
        for piece, checksums in stored[name]:
            place, values = _place(piece.message(2), shape), piece.message(3)
            sizes = limits.checked_shape(_sizes(place), name, cursor.label)
            if dtype in _OLD_FIXED_FIELDS:
                part = values.fixed_tensor(_OLD_FIXED_FIELDS[dtype], name, sizes, dtype)
            else:
                part = values.varint_tensor(_OLD_VARINT_FIELDS.get(dtype, 7), name, sizes, dtype)
            pieces.append((place, replace(part, checksums=checksums)))
        tensors.append(_assembled(name, shape, pieces, cursor.label))
    return tensors
