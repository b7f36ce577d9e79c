"""The calls between the last value that agreed and the one that differs."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from ...dtypes import Array
from ..comparing.comparison import Comparison, Row
from ..recording.calls import Call, Point
from ..recording.trace import Trace

LOOKED_BACK = 16


class Gap:
    def __init__(self, comparison: Comparison, row: Row) -> None:
        self._comparison, self._row = comparison, row
        self._trace = comparison.trace
        here, positions = self._trace.positions[row.point], self._trace.positions
        earlier = (r for r in reversed(comparison.rows) if positions[r.point] < here)
        self._agreed = next((r for r in earlier if r.agrees), None)
        self._start = positions[self._agreed.point] if self._agreed else 0

    @cached_property
    def ours(self) -> list[Call]:
        """The target's modules in it that hold no tensors: activations, pools, dropout."""
        calls = _ended(self._trace, self._start, self._row.point)
        return [call for call in calls if call.path not in self._comparison.held]

    @cached_property
    def theirs(self) -> list[Call]:
        """The same for the source."""
        reference = self._comparison.reference
        start = reference.trace.positions[self._agreed.match.partner] if self._agreed else 0
        calls = _ended(reference.trace, start, self._row.match.partner)
        return [call for call in calls if call.path not in reference.held]

    @cached_property
    def layers(self) -> list[Call]:
        """The target's layers in it, which had no partner to compare with."""
        before = self._comparison.layers_before(self._row.point)
        return [c for c in before if self._trace.positions[Point(c, "output")] > self._start][::-1]

    def __str__(self) -> str:
        end = self._row.point.call.path or "the output"
        last = next(self._comparison.layers_before(self._row.point), None)
        return f"between {last.path} and {end}" if last else f"before {end}"

    def earlier(self) -> Iterator[tuple[Point, Array]]:
        """The target's last few distinct values, the latest first."""

        def distinct() -> Iterator[tuple[Point, Array]]:
            seen = {id(self._row.value)}
            for point in self._trace.points[: self._trace.positions[self._row.point]][::-1]:
                if (value := point.call.first(point.side)) is not None and id(value) not in seen:
                    seen.add(id(value))
                    yield point, value

        return islice(distinct(), LOOKED_BACK)

    def diverging(self, within: float) -> list[Call]:
        """The calls in `ours` whose input occurs in the source, but whose output does not."""
        find = self._comparison.reference.find
        return [
            call
            for call in self.ours
            if find(call.inputs[0], self._row.allowed)
            and not find(call.arrays("output")[0], within)
        ]


def _ended(trace: Trace, start: int, end: Point) -> list[Call]:
    points = trace.points[start + 1 : trace.positions[end]]
    return [
        c for c, side in points if side == "output" and c.inputs and c.outputs and not c.children
    ]
