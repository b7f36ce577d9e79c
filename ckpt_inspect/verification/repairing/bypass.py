"""Go on past a fault in the code: the source's values take the place of the wrong ones."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from ...dtypes import Array
from ...naming.families import family_of
from ..comparing.alignment import MOVED, SHUFFLED
from ..comparing.comparison import Comparison, Row
from ..comparing.tolerance import as_floats, error
from ..explaining.divergence import Divergence
from ..explaining.explanation import Explanation
from ..recording.calls import Point
from ..recording.patches import Spot, spot_of
from ..recording.runner import Run

SAMPLE = 4096
ALIKE = 0.5  # the correlation from which two differences may be one


class Bypass:
    """Fills `patches`, which the target's runner applies.

    Blocks share their code, so a fault's siblings are patched at once, on suspicion. The next run
    shows which of them have it, which saves a run for each block.
    """

    def __init__(self, patches: dict[Spot, Array]) -> None:
        self.patches = patches
        self._suspected: dict[Spot, Divergence] = {}
        self._last: tuple[Spot, Row] | None = None

    def pass_over(self, comparison: Comparison, row: Row, fault: Divergence) -> bool:
        """False if the source has no value to put there, or a patch there has not helped."""
        trace, patch = comparison.trace, _patch_for(comparison, row)
        if patch is None or (spot := spot_of(trace, patch[0])) in self.patches:
            return False
        self.patches[spot], self._last = patch[1], (spot_of(trace, row.point), row)
        if fault.fault == "code" and patch[0] == row.point:
            for sibling in _siblings(comparison, row):
                if (spot := spot_of(trace, sibling.point)) not in self.patches:
                    self.patches[spot], self._suspected[spot] = sibling.match.expected, fault
        return True

    def forget_suspicions(self) -> None:
        for spot in self._suspected:
            del self.patches[spot]
        self._suspected.clear()

    def repeats(
        self, comparison: Comparison, run: Run, before: Row | None
    ) -> tuple[list[Divergence], bool]:
        """The suspected faults that this run shows before a row, and whether to run again.

        That is needed if a patch has covered something else than was suspected.
        """
        found: list[Divergence] = []
        has_cancelled = False
        for row in list(comparison.rows if self._suspected else ()):
            spot = spot_of(run.trace, row.point)
            if row is before:
                break
            if spot not in self._suspected or spot not in run.displaced:
                has_cancelled = row.absorbed or (has_cancelled and not row.agrees)
                continue
            suspicion, value = self._suspected.pop(spot), run.displaced[spot]
            distance = error(value, row.match.expected)
            if distance <= max(2 * row.before, 2 * comparison.reference.precision.rounding):
                continue
            unpatched = replace(row, value=value, match=row.match._replace(error=distance))
            with _recorded_instead(row.point, value):
                fault = Explanation(comparison, unpatched).best()
            if fault.form == suspicion.form and not has_cancelled:
                found.append(fault)
                self._last = spot, unpatched
            elif not unpatched.agrees:
                del self.patches[spot]
                return found, True
        return found, False

    def is_echo(self, comparison: Comparison, row: Row, fault: Divergence) -> bool:
        """Whether this may be the last fault again, which came round its patch by another path."""
        if self._last is None:
            return False
        (path, turn, side), last = self._last
        trace, likeness = comparison.trace, _correlation(last, row)
        calls = trace.calls_at.get(path, ())[turn : turn + 1]
        start = trace.positions[Point(calls[0], side)] if calls else 0
        since = [r for r in comparison.rows if r.agrees and trace.positions[r.point] > start]
        if side == "output" and last.error < math.inf and not last.match.layout:
            return False
        if row.point.side == "output" and row.point.call.parent and comparison.input_row(row):
            given = comparison.input_row(row)
            return fault.fault == "unknown" and not (given and given.agrees)
        made = {id(call.first("output")) for call in trace.calls if not call.children}
        is_clean = any(r.point.side == "input" and id(r.value) not in made for r in since)
        is_named = fault.fault == "code" and not any(w in fault.cause for w in _ECHO_WORDS)
        if is_named and likeness < 0.999:
            return False
        return likeness > 0.999 or (not is_clean and (fault.fault == "unknown" or likeness > ALIKE))


_ECHO_WORDS = ("scaling differs", "residual differs", "border", "The shape")


def _patch_for(comparison: Comparison, row: Row) -> tuple[Point, Array] | None:
    call, side = row.point
    expected = row.match.expected
    if call.parent is None or row.match.layout == SHUFFLED:
        return None
    if side == "output" or expected.shape == row.value.shape:
        return (row.point, expected) if expected.ndim == row.value.ndim else None
    # An input cannot be given another shape. The module that made it can return one.
    trace = comparison.trace
    for maker, end in trace.points[: trace.positions[row.point]][::-1]:
        if end == "output" and maker.first("output") is row.value:
            return Point(maker, "output"), expected
    theirs = row.match.partner.call.first("output")
    return None if theirs is None or not call.outputs else (Point(call, "output"), theirs)


def _siblings(comparison: Comparison, row: Row) -> Iterator[Row]:
    trace, (call, side) = comparison.trace, row.point
    for other in comparison.all_rows():
        twin = other.point.call
        if (
            other.point.side == side
            and trace.positions[other.point] > trace.positions[row.point]
            and family_of(f"{twin.path}.") == family_of(f"{call.path}.")
            and trace.modules[twin.path].kind == trace.modules[call.path].kind
            and other.match.layout == row.match.layout in ("", MOVED)
            and other.match.expected.shape == other.value.shape
        ):
            yield other


@contextmanager
def _recorded_instead(point: Point, value: Array) -> Iterator[None]:
    call, side = point
    inputs, outputs = call.inputs, call.outputs
    if side == "input":
        call.inputs = [value, *inputs[1:]]
    else:
        call.outputs = outputs | {next(iter(outputs)): value}
    try:
        yield
    finally:
        call.inputs, call.outputs = inputs, outputs


def _correlation(one: Row, other: Row) -> float:
    """Between the two rows' differences from the source."""
    if len({a.size for row in (one, other) for a in (row.value, row.match.expected)}) > 1:
        return 0.0
    a, b = (
        np.nan_to_num(np.subtract(*(as_floats(x.flat[:SAMPLE]) for x in pair), dtype=np.float64))
        for pair in ((row.value, row.match.expected) for row in (one, other))
    )
    return float(abs(np.vdot(a, b)) / (np.linalg.norm(a) * np.linalg.norm(b) or 1))
