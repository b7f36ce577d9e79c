"""safetensors: a JSON header, then the values."""

from __future__ import annotations

import json
import struct
from typing import Any

from ...dtypes import numpy_dtype
from ...errors import CheckpointError
from ..readers.safetensors import DTYPES, FRAMEWORK_KEY
from ..writer import Contents, Part, Values, Writer

_TYPES = {dtype: code for code, dtype in DTYPES.items() if not dtype.endswith("fnuz")}
# Transformers 4 refuses any other `format`, and fails if there is none.
_FORMATS = {"torch": "pt", "tensorflow": "tf", "flax": "flax"}


def _lay_out(contents: Contents) -> list[Part]:
    notes = {"format": _FORMATS.get(contents.framework, "pt")}
    if contents.framework not in _FORMATS and "format" not in contents.metadata:
        notes[FRAMEWORK_KEY] = contents.framework
    notes |= {k: v if isinstance(v, str) else json.dumps(v) for k, v in contents.metadata.items()}
    notes |= {tensor.name: "Int4" for tensor in contents.tensors if tensor.is_int4_pairs}
    header: dict[str, Any] = {"__metadata__": notes}
    tensors = list(contents.tensors)
    if not _aligned(contents):  # gaps are not allowed, so the widest types go first
        tensors.sort(key=lambda tensor: -numpy_dtype(tensor.dtype).itemsize)
    offset = 0
    for tensor in tensors:
        if tensor.name == "__metadata__":
            raise CheckpointError("safetensors reserves the name '__metadata__'. Rename it.")
        span = [offset, offset := offset + tensor.nbytes]
        dtype = _TYPES[tensor.dtype]
        header[tensor.name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": span}
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return [struct.pack("<Q", len(text)) + text, *map(Values.of, tensors)]


def _aligned(contents: Contents) -> bool:
    offset = 0
    for tensor in contents.tensors:
        if offset % numpy_dtype(tensor.dtype).itemsize:
            return False
        offset += tensor.nbytes
    return True


WRITER = Writer((".safetensors",), _TYPES, _lay_out, default_for=("unknown",), has_header=True)
