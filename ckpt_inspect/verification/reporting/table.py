"""The table of a result: one row for each value that was compared."""

from __future__ import annotations

from typing import NamedTuple

from ...dtypes import Shape
from ..comparing.comparison import Comparison, Row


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
