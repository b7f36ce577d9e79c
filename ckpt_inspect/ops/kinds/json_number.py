"""The op that reads a number from a tensor of JSON text, where bitsandbytes keeps its offset."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from ...dtypes import Array, Shape
from ..arguments import TEXT
from ..op import Op, OpError, literal


def json_number(text: Any, key: str) -> Any:
    return np.array(float(json.loads(text.tobytes())[key]), np.float32)


class JsonNumber(Op):
    """A mapping that held the number itself would be wrong for the model's next checkpoint."""

    name = "json_number"
    required = {"key": TEXT}
    changes_values = True
    version = 2
    script_helpers = (json_number,)

    def result_shape(self, shape: Shape) -> Shape:
        return ()

    def result_dtype(self, dtype: str) -> str:
        if dtype != "uint8":
            raise OpError(f"json_number reads text as uint8, not {dtype}")
        return "float32"

    def apply(self, array: Array) -> Array:
        try:
            return np.asarray(json_number(array, self["key"]))
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
            raise OpError(f"the tensor's text holds no number {self['key']!r}") from None

    def describe(self) -> str:
        return f"read {self['key']} from its JSON"

    def expression(self, operand: str) -> str:
        return f"json_number({operand}, {literal(self['key'])})"
