"""The table of a result: one row for each value that was compared."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...dtypes import Shape
from ...naming.families import family_of, folded
from ..comparing.comparison import Comparison, Row
from ..explaining.divergence import Divergence

_INDEX = re.compile(r"(?<=[A-Za-z_][._])[0-9]+|^[0-9]+")


class Compared(NamedTuple):
    """One input or output of the target. Errors are relative to the scale of the source's."""

    target: str
    value: str
    source: str
    shape: Shape
    error: float
    tolerance: float
    verdict: str
    layout: str


def grouped(divergences: Sequence[Divergence]) -> list[tuple[Divergence, str]]:
    """Each fault in the code once, with a sentence on the other blocks that have it."""
    groups: dict[object, list[Divergence]] = {}
    for found in divergences:
        wording = _INDEX.sub("#", found.cause)
        key = (family_of(found.target), wording, found.location) if found.fault == "code" else found
        groups.setdefault(key, []).append(found)
    return [
        (first, f"Likewise in {folded([d.target for d in others])}." if others else "")
        for first, *others in groups.values()
    ]


def compared(comparison: Comparison) -> list[Compared]:
    def verdict(row: Row) -> str:
        return "agrees" if row.agrees else "cancels out" if row.absorbed else "differs"

    return [
        Compared(
            row.point.call.path,
            f"{row.point.side} {row.place}".strip(),
            row.match.partner.call.path,
            row.value.shape,
            row.error,
            row.allowed,
            verdict(row),
            row.match.layout,
        )
        for row in comparison.all_rows()
    ]
