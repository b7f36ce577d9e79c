"""Paddle's static graphs: one file a variable, or .pdiparams with the names in its program."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import replace

from ...checkpoint import Checkpoint
from ...dtypes import numpy_dtype
from ...errors import CheckpointError
from ...storage import damaged
from ...tensor import Tensor
from .. import limits
from ..containers.cursor import Cursor
from ..containers.protobuf import Message
from ..input_file import InputFile
from ..regions import Region, raw_tensor

SUFFIXES = (".pdiparams",)
GUESSES = True
_DTYPES = {
    **{0: "bool", 1: "int16", 2: "int32", 3: "int64", 4: "float16", 5: "float32", 6: "float64"},
    **{20: "uint8", 21: "int8", 22: "bfloat16", 23: "complex64", 24: "complex128"},
}
_DENSE_TENSOR = 7
# Two versions and a count of levels, all 0; the length of the description; its first field.
_START = re.compile(rb"\0{16}[^\0]\0\0\0\x08")


def recognises(file: InputFile) -> bool:
    return bool(_START.match(file.head))


def read(file: InputFile) -> Checkpoint:
    tensors = list(_tensors(file))
    names = _program_names(file)
    if names is None and len(tensors) > 1:
        raise CheckpointError(
            f"{file.label} holds Paddle tensors without their names. Put the .pdmodel or .json "
            "that was saved with it beside it, under the same name."
        )
    names = names or [file.name.rpartition("/")[2]]
    if len(names) != len(tensors):
        raise damaged(file.label, f"it holds {len(tensors)} tensors, and its program {len(names)}")
    named = (replace(tensor, name=name) for tensor, name in zip(tensors, names, strict=True))
    return file.checkpoint(named, "paddle", "paddle")


def _tensors(file: InputFile) -> Iterator[Tensor]:
    cursor = Cursor(file.source)
    while cursor.position < file.source.size:
        name = f"the tensor at byte {cursor.position:,}"
        if any(cursor.take(16)):
            raise damaged(file.label, f"{name} has a broken header")
        length = cursor.number("<i")
        start = cursor.skip(length)
        description = Message(cursor, start, length)
        dtype = _DTYPES[description.integer(1)]
        shape = limits.checked_shape(description.integers(2), name, file.label)
        size = math.prod(shape) * numpy_dtype(dtype).itemsize
        cursor.seek(start + length)
        cursor.allow()
        cursor.spend(40)
        yield raw_tensor(name, shape, dtype, file.whole.part(cursor.skip(size), size))


def _program_names(file: InputFile) -> list[str] | None:
    """The tensors are saved in the sorted order of the program's persistent variables."""
    stem = file.name.removesuffix(".pdiparams")
    if program := file.companion("__model__" if stem == "__params__" else f"{stem}.pdmodel"):
        variables = (v for b in Message.of(Region.of(program)).messages(1) for v in b.messages(3))
        kept = (v for v in variables if v.integer(3) and v.message(2).integer(1) == _DENSE_TENSOR)
        return sorted({variable.text(1) for variable in kept})
    if program := file.companion(f"{stem}.json"):
        data = limits.bounded_json(Region.of(program).read_header(), program.label)
        ops = data["program"]["regions"][0]["blocks"][0]["ops"]
        return sorted({str.strip(op["A"][3]) for op in ops if op["#"] == "p"})
    return None
