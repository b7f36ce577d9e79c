"""A vectorised cast from float8 to float32. That of ml_dtypes takes one value at a time."""

from __future__ import annotations

import numpy as np

from ..dtypes import Array, numpy_dtype

_SIGN_AND_CODE = np.uint32(0x87F00000)
_BIAS_GAP = np.float32(2.0 ** (127 - 7))
_SUBNORMAL = np.uint32(1 << 20).view(np.float32)


def widen(values: Array, out: Array) -> Array:
    """Copy values of any dtype into a float32 array.

    An e4m3 code, moved to the top of a float32's mantissa, is its value under another bias.
    """
    if values.itemsize != 1 or not values.size or values.dtype != numpy_dtype("float8_e4m3fn"):
        np.copyto(out, values, "unsafe")
        return out
    codes = values.view(np.int8)
    has_nan = codes.max() == 0x7F or codes.view(np.uint8).max() == 0xFF
    if has_nan or not _SUBNORMAL * _BIAS_GAP:  # some libraries make the processor flush subnormals
        np.copyto(out, values, "unsafe")
        return out
    np.copyto(out.view(np.int32), codes)
    bits = out.view(np.uint32)
    bits <<= np.uint32(20)
    bits &= _SIGN_AND_CODE
    out *= _BIAS_GAP
    return out
