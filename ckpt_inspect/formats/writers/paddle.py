"""Paddle's .pdparams: one pickle of a dict of NumPy arrays."""

from __future__ import annotations

import pickle
import struct

from ...dtypes import numpy_dtype
from ...tensor import Tensor
from ..pickles.opcodes import call, items, named, pickled
from ..writer import Contents, Part, Values, Writer

_DTYPES = (
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
    *("bool", "uint8", "int8", "int16", "int32", "int64"),
)
_NEW_ARRAY = call(
    named("numpy.core.multiarray", "_reconstruct"),  # this spelling loads on NumPy 1 and 2
    named("numpy", "ndarray"),
    (0,),
    pickle.SHORT_BINBYTES + b"\1b",
)


def _lay_out(contents: Contents) -> list[Part]:
    parts: list[Part] = [pickle.PROTO + b"\4" + pickle.EMPTY_DICT]
    for tensor in contents.tensors:
        state = pickle.MARK + b"".join(map(pickled, (1, tensor.shape, _dtype(tensor), False)))
        length = pickle.BINBYTES8 + struct.pack("<Q", tensor.nbytes)
        parts += [pickled(tensor.name) + _NEW_ARRAY + state + length, Values.of(tensor)]
        parts.append(pickle.TUPLE + pickle.BUILD + pickle.SETITEM)
    return [*parts, items(contents.metadata) + pickle.STOP]


def _dtype(tensor: Tensor) -> bytes:
    code = "<u2" if tensor.dtype == "bfloat16" else numpy_dtype(tensor.dtype).str  # as Paddle does
    state = pickled((3, code[0], None, None, None, -1, -1, 0))
    return call(named("numpy", "dtype"), code[1:], False, True) + state + pickle.BUILD


WRITER = Writer((".pdparams",), _DTYPES, _lay_out, default_for=("paddle",))
