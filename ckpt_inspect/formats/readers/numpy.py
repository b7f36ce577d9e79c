"""NumPy's .npy, and .npz: a zip of them."""

from __future__ import annotations

import ast
import math
import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32

from ...checkpoint import Checkpoint
from ...dtypes import NAMES, Shape
from ...storage import Checksum, Extent, damaged, read_bytes
from .. import limits
from ..containers.cursor import Cursor
from ..containers.zip_reading import Inflated
from ..input_file import InputFile
from ..pickles import machine, objects
from ..regions import Region, dense_tensor
from ..tree import Opaque, flatten

SUFFIXES = (".npz", ".npy")
_MAGIC = b"\x93NUMPY"
_LONGEST_HEADER = limits.Limit(10_000, "bytes in the header of an array")  # as in NumPy


def recognises(file: InputFile) -> bool:
    names = [name for name in file.members if not _is_clutter(name)]
    return file.head.startswith(_MAGIC) or (bool(names) and all(n.endswith(".npy") for n in names))


def _is_clutter(member: str) -> bool:
    return member.endswith("/") or member.startswith("__MACOSX/")


def read(file: InputFile) -> Checkpoint:
    if file.head.startswith(_MAGIC):
        stem = file.name.rpartition("/")[2].removesuffix(".npy")
        root = _array(stem, file.whole)
        # A pickled dict brings its own names.
        root, format = root if objects.is_array(root) else {stem: root}, "npy"
    else:
        members = (name for name in file.members if not _is_clutter(name))
        root = {name[:-4]: _array(name[:-4], file.zip.region(name)) for name in members}
        format = "npz"
    tensors, metadata = flatten(root, partial(objects.interpret, label=file.label), file.label)
    return file.checkpoint(tensors, format, None, metadata, otherwise="numpy")


def _array(name: str, stored: Region) -> Any:
    """A tensor, a plain value, or the records of a pickle."""
    header = _header(stored)
    descr, fortran, shape = _describe(header, name, stored.label)
    data = stored.part(len(header), stored.size - len(header))
    if descr == "|O":
        records = machine.load(Cursor(data.unpacked()))
        if not objects.is_array(records):
            raise damaged(stored.label, f"the pickle of {name!r} holds no array")
        return records
    # NumPy keeps no name for bfloat16, and no other two-byte type is saved like this.
    dtype = "bfloat16" if descr[1:] == "V2" else ""
    if re.fullmatch(r"[<>|=][biufc](1|2|4|8|16)", descr):
        dtype = np.dtype(descr).name
    if dtype in NAMES:
        data = replace(data, checksums=tuple(_without_header(header, c) for c in data.checksums))
        return dense_tensor(name, shape, dtype, data, fortran=fortran, big_endian=descr[0] == ">")
    if re.fullmatch(r"[<>]U[1-9]\d{0,6}", descr) and math.prod(shape) <= limits.NAME.most:
        return np.frombuffer(data.read_header(), descr).reshape(shape).tolist()
    return Opaque(f"array of {descr[:40]} {list(shape)}")


def _header(stored: Region) -> bytes:
    def start(length: int) -> bytes:
        if isinstance(stored.source, Inflated):
            return stored.source.start(length)
        return read_bytes(stored, 0, min(length, stored.size))

    head = start(128)
    if not head.startswith(_MAGIC):
        raise damaged(stored.label, "one of its arrays lacks NumPy's header")
    before = 10 if head[6] == 1 else 12
    length = before + int.from_bytes(head[8:before], "little")
    _LONGEST_HEADER.check(length, stored.label)
    return head[:length] if length <= len(head) else start(length)


def _describe(header: bytes, name: str, label: str) -> tuple[str, bool, Shape]:
    text = header[10 if header[6] == 1 else 12 :].decode("latin1")
    try:
        fields = ast.literal_eval(re.sub(r"(?<=\d)L\b", "", text).strip())  # Python 2 wrote 3L
    except (SyntaxError, ValueError, MemoryError) as error:
        raise damaged(label, f"the header of {name!r} is cut short or garbled") from error
    shape = limits.checked_shape(fields["shape"], name, label)
    return str(fields["descr"]), bool(fields["fortran_order"]), shape


def _without_header(header: bytes, member: Checksum) -> Checksum:
    """The member's checksum over the values alone, so that one pass reads and checks them."""
    seed = crc32(header)
    extent = Extent(member.extent.offset + len(header), member.extent.length - len(header))
    return Checksum(member.source, extent, member.expected ^ seed, partial(_resume, seed))


def _resume(seed: int, data: memoryview, value: int) -> int:
    return crc32(data, value ^ seed) ^ seed
