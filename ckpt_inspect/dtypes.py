"""Element types. They are passed around as names such as "float32" or "bfloat16"."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
import numpy.typing as npt

from .errors import CheckpointError, nearest

Array = npt.NDArray[Any]
Shape = tuple[int, ...]

_NUMPY = (
    *("float16", "float32", "float64", "complex64", "complex128", "bool"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
)
_ML_DTYPES = (
    *("bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"),
    *("float8_e8m0fnu", "int4", "uint4"),
)
NAMES = (*_NUMPY, *_ML_DTYPES)
_ALIASES = {
    **{"half": "float16", "float": "float32", "double": "float64", "bool_": "bool"},
    **{"fp16": "float16", "fp32": "float32", "fp64": "float64", "bf16": "bfloat16"},
    **{"f16": "float16", "f32": "float32", "f64": "float64", "long": "int64"},
}


def dtype_name(dtype: object) -> str:
    """The name of any framework's dtype: "float16" for `torch.half`, `Float16` or `np.float16`."""
    if isinstance(dtype, type) and issubclass(dtype, np.generic):
        dtype = np.dtype(dtype)
    name = dtype.name if isinstance(dtype, np.dtype) else str(dtype)
    name = name.strip().rpartition(".")[2].lower()
    return _ALIASES.get(name, name)


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    if name in _NUMPY:
        return np.dtype(name)
    if name in _ML_DTYPES:
        import ml_dtypes

        if hasattr(ml_dtypes, name):
            return np.dtype(getattr(ml_dtypes, name))
    raise CheckpointError(f"{name!r} is not a dtype that can be computed on.{nearest(name, NAMES)}")


def is_float(name: str) -> bool:
    return name.startswith(("float", "bfloat"))


def holds_codes(name: str) -> bool:
    """Whether a weight of this dtype needs a scale, or unpacking, to mean anything."""
    return name.startswith("float8") or (is_integer(name) and not name.endswith(("64", "bool")))


def is_integer(name: str) -> bool:
    return name.startswith(("int", "uint")) or name == "bool"
