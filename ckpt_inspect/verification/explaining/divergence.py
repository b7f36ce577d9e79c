"""One place where a port goes wrong."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

Fault = Literal["mapping", "code", "unknown"]


@dataclass(frozen=True)
class Divergence:
    """`target` and `source` are module paths; that of a model itself is empty.

    `arose` is "in the layer" if a layer gave a wrong output, and "between layers" otherwise.
    `fault` says what must change, and `entries` are the target tensors to blame or to look at.
    """

    target: str
    cause: str
    arose: Literal["in the layer", "between layers"] = "in the layer"
    fault: Fault = "unknown"
    source: str = ""
    error: float = math.nan
    entries: tuple[str, ...] = ()


def named(path: str) -> str:
    return path or "the model"
