"""The types that an op's arguments can have."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..dtypes import NAMES, dtype_name


@dataclass(frozen=True)
class Argument:
    """`expected` completes "must be ..." in an error, and `schema` is its JSON Schema."""

    expected: str
    accepts: Callable[[Any], bool]
    schema: Mapping[str, Any]
    normalised: Callable[[Any], Any] = lambda value: value


def _is_whole(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _is_number(value: Any) -> bool:
    if _is_whole(value):
        return bool(abs(value) < 2**64)
    return isinstance(value, float | np.floating) and math.isfinite(value)


def one_of(*words: str) -> Argument:
    return Argument(f"one of {', '.join(words)}", lambda v: v in words, {"enum": list(words)})


WHOLE = Argument("a whole number", _is_whole, {"type": "integer"})
BOUND = Argument(
    "a whole number or null", lambda v: v is None or _is_whole(v), {"type": ["integer", "null"]}
)
NUMBER = Argument("a finite number", _is_number, {"type": "number"})
TEXT = Argument("text", lambda v: isinstance(v, str), {"type": "string"})
DTYPE = Argument("a dtype such as float16", lambda v: v in NAMES, {"type": "string"}, dtype_name)
WHOLES = Argument(
    "a list of whole numbers",
    lambda v: isinstance(v, list | tuple) and all(map(_is_whole, v)),
    {"$ref": "#/$defs/integers"},
)
SIZES = Argument(
    "an object of whole numbers",
    lambda v: isinstance(v, Mapping) and all(_is_whole(n) and n > 0 for n in v.values()),
    {"type": "object", "additionalProperties": {"type": "integer", "minimum": 1}},
)
