"""A vectorised cast from float32 to float16.

NumPy's own cast is very slow for values that become subnormal; docs/converting.md has the figures.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from ..dtypes import Array
from ..workspace import workspace

CHUNK = 1 << 16  # elements; the passes over them stay in the processor's cache

_MAGNITUDE, _EXPONENT = np.uint32(0x7FFFFFFF), np.uint32(0x7F800000)
_FIRST_OVERFLOW = np.float32(65520).view(np.uint32)
_DROPPED_BITS = np.uint32(13)
# Raises an exponent by the dropped bits. The rest cancels, in 16 bits, the gap between the
# biases of the two exponents.
_TO_ANCHOR = np.uint32((13 << 23) + (-(126 << 10) & 0xFFFF))


def round_to_float16(values: Array, out: Array) -> Array | None:
    """Round into `out` and return the absolute errors, or None if a result would not be finite.

    Adding an anchor 2**13 times as large makes the processor drop exactly the bits that float16
    lacks, rounding to even. The new mantissa is then in the low bits of the sum.
    """
    # The rows are padded: NumPy treats adjacent arrays as overlapping, and does not vectorise.
    size, anchor, total, errors = workspace("float16", (4, CHUNK + 80), np.uint32)[:, : values.size]
    bits, as_float = values.view(np.uint32), np.float32
    if np.bitwise_and(bits, _MAGNITUDE, out=size).max() >= _FIRST_OVERFLOW:
        return None
    np.bitwise_and(size, _EXPONENT, out=anchor)
    np.maximum(anchor, _smallest_normal()[: size.size], out=anchor)
    anchor += _TO_ANCHOR
    np.add(size.view(as_float), anchor.view(as_float), out=total.view(as_float))
    errors = np.subtract(total.view(as_float), anchor.view(as_float), out=errors.view(as_float))
    errors -= size.view(as_float)
    size ^= bits  # now the sign alone
    size >>= np.uint32(16)
    anchor >>= _DROPPED_BITS
    total += anchor
    total |= size
    np.copyto(out.view(np.uint16), total, casting="unsafe")
    return np.abs(errors, out=errors)


@cache
def _smallest_normal() -> Array:
    """An array, since `maximum` with a scalar is five times slower."""
    return np.full(CHUNK, 2.0**-14, np.float32).view(np.uint32)
