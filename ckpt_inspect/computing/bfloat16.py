"""A cast from float32 to bfloat16 that measures its own error in few passes."""

from __future__ import annotations

import numpy as np

from ..dtypes import Array
from ..workspace import workspace


def round_to_bfloat16(values: Array, out: Array) -> Array:
    """Round into `out` and return the absolute errors, which are not finite after an overflow."""
    np.copyto(out, values, casting="unsafe")
    np.copyto(errors := workspace("bfloat16", values.shape, np.float32), out, casting="unsafe")
    errors -= values
    return np.abs(errors, out=errors)
