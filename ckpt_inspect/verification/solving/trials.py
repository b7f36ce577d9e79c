"""Run the smallest module around a change again, and judge the value at which the walk stopped."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...dtypes import Array
from ...ops.layouts import FLATTEN
from .choosing import Chooser
from .distance import Goals, distance
from .layers import Layer
from .source import Use
from .steps import Edits, Frame, Outcome, Step, Stop, claims_of, position_after
from .walk import Walk

MOST_GOALS = 32
NEAR = 0.5  # no value that agrees is further away, even in bfloat16


class Verdict(NamedTuple):
    """`is_early` says that the walk stopped before it reached the value in question."""

    outcome: Outcome
    values: Mapping[str, Array] = {}
    distance: float = math.inf
    has_passed: bool = False
    is_early: bool = False


class Reader(NamedTuple):
    """The first value that depends on a layer, and which of its channels do."""

    event: int
    channels: bytes
    is_early: bool


class Saved(NamedTuple):
    steps: list[Step]
    stop: Stop
    distance: float
    edits: Edits
    plan: Edits


class Trials:
    """`edits` are those that led to this stop, and that the chooser's plan does not hold yet."""

    def __init__(
        self, chooser: Chooser, steps: list[Step], stop: Stop, edits: Edits | None = None
    ) -> None:
        self.chooser, self.steps, self.stop = chooser, steps, stop
        self._edits, self.is_outermost = dict(edits or {}), not edits
        self._readers: dict[Layer, Reader | None] = {}
        self._is_repeatable: dict[int, bool] = {}
        self.goals = self._goals()
        self._shuffled = list(self._other_flatten_orders())
        is_conv = stop.layer is not None and len(stop.layer.shapes[0]) > 2
        self._wanted = Goals([*(goal.input for goal in self.goals), *self._shuffled], is_conv)
        self.distance = self._distance(stop.values)

    @property
    def channels(self) -> int:
        shape = next((value.shape for value in self.stop.values.values() if value.ndim), (0,))
        kernel = self.stop.layer.shapes[0] if self.stop.layer else ()
        made = (step.output for step in self.steps[::-1] if step.layer.matrices)
        fused = next(made, None) if len(kernel) == 1 and len(shape) == 4 else None
        if fused is not None and fused.ndim == 3 and fused.size:  # a norm on each head
            return math.prod(shape) * fused.shape[-1] // fused.size
        return shape[1] if len(kernel) == len(shape) > 2 and shape[1] in kernel[:2] else shape[-1]

    @property
    def is_only_shuffled(self) -> bool:
        """Whether all that is left is the order in which a feature map was flattened."""
        return any(self.chooser.source.agree(self.stop.values[""], x) for x in self._shuffled)

    def _other_flatten_orders(self) -> Iterator[Array]:
        for goal in self.goals[:2]:
            value, agree = self.stop.values[""], self.chooser.source.agree
            if value.ndim == 2 and agree(np.sort(value, None), np.sort(goal.input, None)):
                ways = FLATTEN.permutations(goal.input.shape[-1], ())
                yield from (way.op(goal.input.shape, -1).apply(goal.input) for way in ways)

    def run(self, edits: Edits, shaken: Collection[Layer] = ()) -> Verdict:
        frames = [s.frame for s in self.steps if s.layer in edits or s.layer in shaken]
        for scope in self.stop.frame.lineage():
            is_around = all(any(f.event == scope.event for f in x.lineage()) for x in frames)
            if scope.parent is None or (is_around and self._repeats(scope)):
                break
        return self._run(scope, edits, shaken)

    def adopt(self, verdict: Verdict, edits: Edits) -> None:
        self.steps, self.distance = verdict.outcome.steps, verdict.distance
        self.stop = verdict.outcome.stop or replace(self.stop, values=verdict.values)
        if self.is_outermost:
            self.chooser.plan |= {step.layer: step.choice for step in self.steps if step.choice}
        else:
            self._edits |= edits

    def saved(self) -> Saved:
        return Saved(self.steps, self.stop, self.distance, {**self._edits}, {**self.chooser.plan})

    def restore(self, saved: Saved) -> None:
        """Take back every move that was adopted since."""
        self.steps, self.stop, self.distance = saved[:3]
        self._edits, self.chooser.plan = dict(saved.edits), dict(saved.plan)

    def first_reader(self, step: Step) -> Reader | None:
        """None if nothing so far depends on the layer."""
        if self.chooser.read_at.get(step.layer, math.inf) < self.stop.event:
            return Reader(self.chooser.read_at[step.layer], b"", True)
        if step.layer not in self._readers:
            verdict, reader = self.run({}, [step.layer]), None
            if verdict.is_early and verdict.outcome.stop:
                reader = Reader(verdict.outcome.stop.event, b"", True)
                if self.is_outermost:
                    self.chooser.read_at[step.layer] = reader.event
            elif changed := self._changed_channels(verdict):
                reader = Reader(self.stop.event, changed, False)
            self._readers[step.layer] = reader
        return self._readers[step.layer]

    def is_checked(self, step: Step) -> bool:
        """Whether its output has reached a kernel that agreed, directly or through norms."""
        if not (reader := self.first_reader(step)) or not reader.is_early:
            return False
        later = (s for s in self.steps if s.event == reader.event > step.event)
        return all(s.layer.matrices or self.is_checked(s) for s in later)

    def influencing(self, steps: Sequence[Step], settled: set[object]) -> list[Step]:
        """Those that the value depends on, by bisection. Those checked earlier are `settled`."""
        if len(steps) == 1:
            if (reader := self.first_reader(steps[0])) and reader.is_early:
                settled.add(steps[0].layer)
            return list(steps) if reader and not reader.is_early else []
        if len(steps) > 3:
            verdict = self.run({}, [step.layer for step in steps])
            if not verdict.is_early and not self._changed_channels(verdict):
                return []
        halves = (steps[: len(steps) // 2], steps[len(steps) // 2 :]) if steps else ()
        return [step for half in halves for step in self.influencing(half, settled)]

    def _changed_channels(self, verdict: Verdict) -> bytes:
        masks = []
        for place, old in self.stop.values.items():
            new = verdict.values.get(place)
            if new is None or new.shape != old.shape:
                return b"all"
            differs = np.atleast_1d((new != old) & ((new == new) | (old == old)))
            masks.append(differs.reshape(-1, differs.shape[-1] or 1).any(0))
        return b"".join(map(bytes, masks)) if any(mask.any() for mask in masks) else b""

    def _repeats(self, scope: Frame) -> bool:
        """A module that reads the state of its parent may give another value when run alone."""
        if scope.event not in self._is_repeatable:
            verdict = self._run(scope, {}, ())
            self._is_repeatable[scope.event] = math.isclose(verdict.distance, self.distance)
        return self._is_repeatable[scope.event]

    def _run(self, scope: Frame, edits: Edits, shaken: Collection[Layer]) -> Verdict:
        walk = Walk(
            self.chooser,
            scope,
            self.steps,
            edits,
            self._edits,
            until=self.stop.event,
            shaken=shaken,
        )
        outcome = walk.run()
        stop = outcome.stop
        if outcome.has_passed or (stop and stop.event > self.stop.event):
            is_passed = self._has_reached(outcome)
            return Verdict(outcome, {}, 0.0 if is_passed else math.inf, is_passed, not is_passed)
        if stop is None and outcome.returned is not None:
            values: Mapping[str, Array] = {"": outcome.returned}
            agree, is_near = self.chooser.source.agree, self._distance(values) < NEAR
            if is_near and any(agree(outcome.returned, goal.input) for goal in self.goals):
                return Verdict(outcome, values, 0.0, has_passed=True)
        elif stop and stop.event == self.stop.event and stop.values:
            values = stop.values
        else:
            return Verdict(outcome, is_early=True)
        return Verdict(outcome, values, self._distance(values))

    def _has_reached(self, outcome: Outcome) -> bool:
        """Another router calls other experts, so a count of calls does not show that."""
        if (layer := self.stop.layer) is None:
            return outcome.has_passed
        return any(step.layer is layer or step.layer in layer.pieces for step in outcome.steps)

    def _goals(self) -> list[Use]:
        """The source's calls that the stopped layer could be, the nearest in the run first."""
        if (layer := self.stop.layer) is None:
            return []
        source, value = self.chooser.source, self.stop.values[""]
        claims = claims_of([s for s in self.steps if s.uses and s.layer is not layer])
        related = {x: one for one in (*layer.pieces, layer) for x in self.chooser.related(one)}
        offered = [
            (use, piece)
            for whole in source.layers
            for piece in (whole, *whole.pieces)
            for use in (source.uses[whole] if piece in related else ())
        ]
        position = position_after(self.steps)
        offered.sort(key=lambda o: max(o[0].start - position, 3 * (position - o[0].start)))
        goals: dict[int, Use] = {}
        for use, piece in offered:
            if len(goals) == MOST_GOALS:
                break
            if id(use.input) in goals or (self.stop.is_inside and source.agree(value, use.input)):
                continue
            if source.uses[use.layer][1:] or self.chooser.is_open(related[piece], piece, claims):
                goals[id(use.input)] = use
        return list(goals.values())

    def _distance(self, values: Mapping[str, Array]) -> float:
        if self.stop.layer is None:
            pairs = self.chooser.source.paired_outputs(values)
            return sum(min(distance(*pair), 1e9) for pair in pairs)
        return self._wanted.distance(values[""])
