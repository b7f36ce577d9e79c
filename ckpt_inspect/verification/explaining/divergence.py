"""One place where a port goes wrong."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Literal

Fault = Literal["mapping", "code", "unknown"]


@dataclass(frozen=True)
class Divergence:
    """`target` and `source` are module paths; that of a model itself is empty.

    `arose` is "in the layer" if a layer gave a wrong output, and "between layers" otherwise.
    `fault` says what must change, and `entries` are the target tensors to blame or to look at.
    For a fault in the code, `file` and `line` are where the target makes the call, if known,
    and `built_at` is the line of that file that creates the module.
    """

    target: str
    cause: str
    arose: Literal["in the layer", "between layers"] = "in the layer"
    fault: Fault = "unknown"
    source: str = ""
    error: float = math.nan
    entries: tuple[str, ...] = ()
    file: str = ""
    line: int = 0
    built_at: int = 0

    @property
    def location(self) -> str:
        built = f", built at line {self.built_at}" if self.built_at else ""
        return f"{self.file}:{self.line}{built}" if self.file else ""

    @property
    def form(self) -> str:
        """Equal for one fault in different blocks."""
        return re.sub(r"[0-9]+(?:\.[0-9]+)*", "#", self.cause)


def named(path: str) -> str:
    return path or "the model"
