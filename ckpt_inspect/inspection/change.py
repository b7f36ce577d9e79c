"""One row of a diff."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from ..dtypes import Shape

STATUSES = (
    "changed",
    "reshaped",
    "missing",
    "added",
    "retyped",
    "not compared",
    "unconfirmed",
    "same",
)


class Change(NamedTuple):
    name: str
    status: str
    shape_a: Shape | None = None
    shape_b: Shape | None = None
    dtype_a: str | None = None
    dtype_b: str | None = None
    differing: float = math.nan
    max_abs: float = math.nan
    relative: float = math.nan
    cosine: float = math.nan
    note: str = ""


def tally(statuses: Iterable[str]) -> str:
    counts = Counter(statuses)
    found = [f"{counts[status]:,} {status}" for status in STATUSES if counts[status]]
    caveat = " (unconfirmed: equal only through entries that are open or followed the values)"
    return (", ".join(found) or "no tensors") + caveat * bool(counts["unconfirmed"])
