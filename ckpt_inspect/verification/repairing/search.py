"""Load each alternative, and replay the diverging part of the target on its recorded input."""

from __future__ import annotations

import math
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property

from ...errors import CheckpointError
from ...loading import Loader
from ...mapping import Entry, Mapping
from ..comparing.comparison import Comparison, Row
from ..comparing.tolerance import error
from ..recording.calls import Call, Point
from ..recording.runner import Run, Runner
from .alternatives import Alternative, Draft, names, origin
from .strategies import alternatives
from .suspects import Suspects

PROGRESS = 0.85  # an edit that leaves less than this share of the error is combined with others
BRANCHES = (
    2,
    1,
    0,
)  # how many such edits are followed up at each depth, for several faults at once
TRIALS = (1500, 200, 200)  # alternatives tried at each depth
BRIEF_TRIALS = (30, 0, 0)


class Search:
    def __init__(
        self,
        comparison: Comparison,
        row: Row,
        mapping: Mapping,
        *,
        run: Run,
        runner: Runner,
        loader: Loader,
        proposal: Mapping | None,
        deadline: float,
    ) -> None:
        self.comparison, self.row, self.mapping = comparison, row, mapping
        self.run, self.runner, self.loader = run, runner, loader
        self.proposal, self.deadline = proposal, deadline
        self.call = row.point.call
        self.suspects = Suspects(comparison, row, loader.tied)
        self._replayable: dict[tuple[Call, Point], bool] = {}

    def find(self, *, briefly: bool = False) -> list[Alternative]:
        """The edits after which the divergent value agrees. Empty if none is found."""
        self._trials = BRIEF_TRIALS if briefly else TRIALS
        steps = self._descend([], self.row.error)
        last = {entry.target: step for step in steps for entry in step.entries}
        return [step for step in steps if step in last.values()]  # others were overwritten

    def _descend(self, chosen: list[Alternative], now: float) -> list[Alternative]:
        edits = {entry.target: entry for step in chosen for entry in step.entries}
        mapping = self.mapping.with_entries(edits.values())
        draft = Draft(mapping, self.suspects.hints, self.proposal)
        tried: set[object] = set()
        helpful: list[tuple[float, int, Alternative]] = []
        last_resort: list[Alternative] = []
        for alternative in alternatives(draft, self.suspects.lineup(draft)):
            changed = tuple(e for e in alternative.entries if _made(e) != _made(mapping[e.target]))
            key = frozenset((entry.target, *_made(entry)) for entry in changed)
            cause = alternative.cause.replace(names(alternative.entries), names(changed))
            alternative = alternative._replace(cause=cause, entries=changed)
            if time.monotonic() > self.deadline:
                return []
            if len(tried) == self._trials[len(chosen)]:
                break
            if not changed or key in tried or not draft.fits_shapes(alternative):
                continue
            tried.add(key)
            left = self._error(edits | {entry.target: entry for entry in changed})
            if left <= self.row.allowed and left < self.row.error / 2:
                if not self._copies_neighbour(alternative):
                    return [*chosen, alternative]
                last_resort = last_resort or [*chosen, alternative]
            elif left < PROGRESS * now and not alternative.is_code:
                helpful.append((left, len(helpful), alternative))
        for left, _, alternative in sorted(helpful)[: BRANCHES[len(chosen)]]:
            if found := self._descend([*chosen, alternative], left):
                return found
        return last_resort

    def _copies_neighbour(self, alternative: Alternative) -> bool:
        """Whether the layer would take the tensors of a correct neighbour with the same input.

        It then agrees trivially, with that neighbour's partner, so this is only a last resort.
        """
        own = self.comparison.held.get(self.call.path, ())
        edits = [entry for entry in alternative.entries if entry.target in own]
        return self.comparison.is_layer(self.call) and any(
            origin(entry) in self._well_used and origin(entry) != origin(self.mapping[entry.target])
            for entry in edits
        )

    @cached_property
    def _well_used(self) -> set[object]:
        """The origins of the layers that got this layer's input and gave the right output."""
        given = self.call.first("input")
        rows = (row for row in self.comparison.all_rows() if row.agrees)
        calls = (call for call, side in (row.point for row in rows) if side == "output")
        alike = (call for call in calls if call.first("input") is given and call is not self.call)
        return {origin(entry) for call in alike for entry in self.comparison.entries_of(call)}

    def _error(self, edits: dict[str, Entry]) -> float:
        """The error of the divergent value with these entries loaded."""
        comparison, row = self.comparison, self.row
        edits = edits | {
            name: replace(entry, target=name)
            for entry in edits.values()
            for name in self.loader.tied(entry.target)
        }
        touched = [
            c for c in self.suspects.calls if any(n in edits for n in comparison.held[c.path])
        ]
        is_repaired = self.call in touched and comparison.is_layer(self.call)
        point = Point(self.call, "output") if is_repaired else row.point
        if (scope := self._scope([self.call, *touched], point)) is None:
            return math.inf
        with ExitStack() as undo:
            try:
                self.loader.write(edits.values(), self.mapping, undo)
            except CheckpointError:
                return math.inf
            values = self.runner.replay(self.run, scope, point)
        if not values:
            return math.inf
        if point.call.parent is None:
            return max(r.error for r in comparison.output_rows(row.before, dict(values)))
        match = comparison.judge(point, values[0][1], row.allowed, edits)
        return match.error if match else math.inf

    def _scope(self, calls: list[Call], point: Point) -> Call | None:
        """The smallest call that encloses `calls` and reproduces the recorded value in a replay."""
        shared = set.intersection(*(set(call.lineage()) for call in calls))
        for scope in (call for call in self.call.lineage() if call in shared):
            if (scope, point) not in self._replayable:
                again, was = (
                    self.runner.replay(self.run, scope, point),
                    point.call.first(point.side),
                )
                is_same = again and was is not None and error(again[0][1], was) <= self.row.allowed
                self._replayable[scope, point] = bool(is_same) or (was is None and not scope.parent)
            if self._replayable[scope, point]:
                return scope
        return None


def _made(entry: Entry) -> tuple[object, ...]:
    return entry.recipe, entry.is_filled
