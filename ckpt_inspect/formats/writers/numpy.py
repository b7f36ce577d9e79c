"""NumPy's .npz: a zip of .npy files."""

from __future__ import annotations

import io
import json
from typing import Any

import numpy as np

from ...dtypes import numpy_dtype
from ...tensor import Tensor
from ..containers.zip_writing import archive
from ..writer import Contents, Part, Values, Writer

# The types of ml_dtypes would come back as anonymous bytes.
_DTYPES = (
    *("float16", "float32", "float64", "complex64", "complex128", "bool"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)


def _lay_out(contents: Contents) -> list[Part]:
    members: dict[str, list[Part]] = {t.name: [_header(t), Values.of(t)] for t in contents.tensors}
    members |= {name: [_plain(value)] for name, value in contents.metadata.items()}
    return archive((f"{name}.npy", content) for name, content in members.items())


def _header(tensor: Tensor) -> bytes:
    fields = {"descr": numpy_dtype(tensor.dtype).str, "fortran_order": False, "shape": tensor.shape}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), fields)
    return stream.getvalue()


def _plain(value: Any) -> bytes:
    array = np.asarray(value if isinstance(value, str | int | float) else None)
    np.save(stream := io.BytesIO(), json.dumps(value) if array.dtype.hasobject else array)
    return stream.getvalue()


WRITER = Writer((".npz",), _DTYPES, _lay_out, default_for=("tensorflow",))
