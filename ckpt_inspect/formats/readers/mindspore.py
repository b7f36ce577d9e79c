"""MindSpore's .ckpt: protocol buffer records back to back, perhaps with a CRC or encrypted."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

from ...checkpoint import Checkpoint
from ...dtypes import NAMES, dtype_name
from ...storage import Checksum, Extent, damaged, read_bytes
from ...tensor import Tensor
from .. import limits
from ..containers import decryption
from ..containers.protobuf import Message
from ..input_file import InputFile
from ..regions import Region, raw_tensor, unknown_tensor

SUFFIXES = (".ckpt",)
_CRC_MARK, _CRC_TRAILER = b"crc_num", 17
_MAP_PARTS = ("keys", "values", "statuses")
# Field 1, a length, field 1 again, and the length of the first name.
_START = re.compile(rb"(?s)\n[\x80-\xff]{0,8}[\0-\x7f]\n([\x80-\xff]?)([\0-\x7f])")
# A tensor or a map with its own first field, unless the head ends before that.
_AFTER_NAME = re.compile(rb"[\x12\x1a][\x80-\xff]{0,8}([\0-\x7f]([\x08\n\x12]|\Z)|\Z)|\Z")


class _Record(NamedTuple):
    name: str
    dims: list[int]
    type: str
    data: Region
    is_map: bool = False


def recognises(file: InputFile) -> bool:
    return decryption.is_encrypted(file.head) or _starts_with_record(file.head)


def _starts_with_record(head: bytes) -> bool:
    if not (start := _START.match(head)):
        return False
    low, high = start.groups()
    length = (high[0] << 7 | low[0] & 0x7F) if low else high[0]
    return bool(_AFTER_NAME.match(head[start.end() + length :]))


def read(file: InputFile) -> Checkpoint:
    if decryption.is_encrypted(file.head):
        plain = decryption.Decrypted.of(file.source, file.options.key)
        index = Region.of(replace(plain, authenticates=False))
        head = read_bytes(index, 0, min(index.size, len(file.head)))
        if not _starts_with_record(head):
            from . import mindir

            if mindir.starts_like_mindir(head):
                return mindir.read_model(file, Region.of(plain))
            raise decryption.wrong_key(file.label)
        records = [r._replace(data=replace(r.data, source=plain)) for r in _records(index)]
    else:
        records = list(_records(_without_crc(file.whole)))
    tensors, metadata = list[Tensor](), dict[str, Any]()
    for (name, is_map), group in groupby(records, lambda record: (record.name, record.is_map)):
        slices = list(group)
        if is_map:
            tensors += _map_tensors(slices)
        elif slices[0].type == "str":
            text = b"".join(piece.data.read_header() for piece in slices)
            metadata[name] = text.decode("utf-32-le").rstrip("\0")
        else:
            tensors.append(_tensor(slices))
    return file.checkpoint(tensors, "mindspore", "mindspore", metadata)


def _without_crc(whole: Region) -> Region:
    size = whole.size - _CRC_TRAILER
    trailer = read_bytes(whole, size, _CRC_TRAILER) if size > 0 else b""
    if not trailer.startswith(_CRC_MARK):
        return whole
    expected = int.from_bytes(trailer.removeprefix(_CRC_MARK), "big")
    return Region(whole.source, 0, size, (Checksum(whole.source, Extent(0, size), expected),))


def _records(body: Region) -> Iterator[_Record]:
    everything = Message.of(body)
    if list(everything) != [1]:
        raise damaged(body.label, "it holds something other than tensor records")
    for value in everything.messages(1):
        name = value.text(1)
        if 2 in value:
            yield _record(name, value.message(2), body)
        elif 3 in value:  # a MapParameter
            for _, tensor in zip(_MAP_PARTS, value.message(3).messages(1), strict=True):
                yield _record(name, tensor, body)._replace(is_map=True)
        else:
            raise damaged(body.label, f"the record {name!r} has no tensor")


def _record(name: str, tensor: Message, body: Region) -> _Record:
    data = tensor.regions(3) or [body.part(0, 0)]
    return _Record(name, tensor.integers(1), tensor.text(2), data[-1])


def _tensor(slices: list[_Record]) -> Tensor:
    """A large tensor is several adjacent records, each with the whole shape."""
    name, dims, kind, first, _ = slices[0]
    pieces = [piece.data for piece in slices]
    dtype = "int8" if kind == "Int4" else dtype_name(kind)  # two values a byte, as asnumpy() gives
    if dims == [0] and first.size:  # how scalars are written
        dims = []
    shape = limits.checked_shape(dims, name, first.label)
    if dtype not in NAMES:
        return unknown_tensor(name, shape, kind, sum(piece.size for piece in pieces), first.label)
    if len(slices) > 1 and (
        any((piece.dims, piece.type) != (slices[0].dims, kind) for piece in slices)
        or first.size == Tensor(name, shape, dtype).nbytes
    ):
        raise damaged(first.label, f"it holds two tensors named {name!r}")
    tensor = raw_tensor(name, shape, dtype, *pieces)
    return replace(tensor, is_int4_pairs=True) if kind == "Int4" else tensor


def _map_tensors(slices: list[_Record]) -> Iterator[Tensor]:
    """A large MapParameter is several records, each with some rows of all three parts."""
    for number, part in enumerate(_MAP_PARTS):
        own = slices[number :: len(_MAP_PARTS)]
        own = [piece for piece in own if piece.data.size] or own[:1]
        name, dims = f"{own[0].name}.{part}", own[0].dims
        if any(piece.dims[1:] != dims[1:] for piece in own):
            raise damaged(own[0].data.label, f"the slices of {name!r} do not fit together")
        dims = [sum(piece.dims[0] for piece in own), *dims[1:]] if own[1:] else dims
        yield _tensor([piece._replace(name=name, dims=dims) for piece in own])
