"""Walk the target, search at each stop, and walk again, until the outputs are the source's."""

from __future__ import annotations

import math
import time
from collections import Counter
from contextlib import ExitStack
from itertools import chain
from typing import NamedTuple

import numpy as np

from ...checkpoint import Checkpoint
from ...frameworks import TargetAdapter
from ...mapping import Mapping
from ..comparing.tolerance import precision_of
from ..recording.runner import Run, Runner
from ..recording.trace import Trace
from .biases import add_regrouped_biases
from .bridging import by_output, go_past
from .choosing import Chooser
from .computed import add_computed_layers
from .doubts import unresolved
from .entries import mapping_from
from .experts import add_stacks
from .exported import add_unexported_layers
from .search import Budget, Search
from .source import Source
from .steps import Frame, Outcome, Step
from .target import Target
from .trials import Trials
from .walk import Walk

MOST_VISITS = 6  # to one stop
TRIALS = 3000  # at one stop
TRIALS_AT_A_KNOWN_FAULT = 12  # at a stop like one that no search got past


class Solution(NamedTuple):
    """Filled entries are in review until a comparison confirms them.

    `agrees` says that every value on the way was the source's. `fitted` are the target tensors
    whose layer gave the source's output, and whose place later values did not leave in doubt.
    """

    mapping: Mapping
    agrees: bool
    fitted: frozenset[str]
    is_out_of_time: bool

    def as_far_as_proven(self) -> Mapping:
        """For a port whose code differs: the mapping with the `fitted` entries confirmed."""
        why = "Its layer gives the source's output, though the whole model does not."
        entries = (self.mapping[name] for name in self.fitted)
        return self.mapping.with_entries(e.confirmed("run", why) for e in entries if e.is_filled)

    def differences(self, other: Mapping) -> list[str]:
        """The targets that it fills in another way."""
        return [
            name
            for name, entry in self.mapping.items()
            if entry.is_filled and name in other and entry.recipe != other[name].recipe
        ]


def solve(
    trace: Trace,
    weights: Checkpoint,
    runner: Runner,
    run: Run,
    hint: Mapping | None = None,
    seconds: float = math.inf,
) -> Solution:
    """`trace` and `weights` are the source's. `run` is one of the target, with any weights.

    The settled entries of `hint` are tried first. The target is left as it was.
    """
    assert isinstance(runner.adapter, TargetAdapter)
    deadline = time.monotonic() + seconds
    arrays = (a for t in (trace, run.trace) for call in t.calls for a in call.outputs.values())
    stored = (w.dtype for w in run.trace.weights.values() if len(w.shape) > 1)
    precision = precision_of(chain((array.dtype.name for array in arrays), stored))
    with np.errstate(all="ignore"), ExitStack() as stack:
        source = Source(trace, weights, precision.floor * (1 if precision.is_fine else 2))
        add_computed_layers(source)
        add_unexported_layers(source, run.trace)
        target = Target(runner.adapter, run)
        add_stacks(source, target)
        add_regrouped_biases(source, target)
        stack.enter_context(target.changing())
        named = {
            name: frozenset(entry.sources)
            for name, entry in (hint or {}).items()
            if entry.status in ("sure", "confirmed")
        }
        chooser = Chooser(source, target, named, runner.monitor)
        outcome, doubted = _walk_through(chooser, deadline)
        mapping, fitted = mapping_from(chooser, outcome, hint, doubted)
    agrees = outcome.has_passed and not any(s.differs or s.is_bridged for s in outcome.steps)
    return Solution(mapping, agrees, fitted, not agrees and time.monotonic() > deadline)


def _walk_through(chooser: Chooser, deadline: float) -> tuple[Outcome, set[object]]:
    """The last walk, and the layers that a fault in the code has left unchecked."""
    root = Frame("", None, 0, chooser.target.inputs)
    known: list[Step] = []
    settled: set[object] = set()
    doubted: set[object] = set()
    faults: set[object] = set()
    visits: Counter[int] = Counter()
    while True:
        outcome = Walk(chooser, root, known).run()
        known, stop = outcome.steps, outcome.stop
        chooser.plan |= {step.layer: step.choice for step in known if step.choice}
        chooser.report(known)
        if stop is not None:
            visits[stop.event] += 1
        if stop is None or not stop.values or visits[stop.event] > MOST_VISITS:
            return outcome, doubted | unresolved(known, None)
        trials = Trials(chooser, known, stop)
        place = tuple(x and x.shapes for x in (stop.layer, known[-1].layer if known else None))
        choice = by_output(trials, is_last_resort=place in faults)
        if (
            choice is None
            and (trials.goals or stop.layer is None)
            and visits[stop.event] < MOST_VISITS - 1
        ):
            budget = Budget(TRIALS_AT_A_KNOWN_FAULT if place in faults else TRIALS, deadline)
            passed = Search(trials, budget, settled).find()
            known = trials.steps
            if passed:
                continue
        if stop.layer and (choice := choice or by_output(trials, is_last_resort=True)):
            chooser.plan[stop.layer] = choice
            faults.add(place)
            continue
        doubted |= unresolved(known, trials)
        if stop.layer is None:
            return Outcome(known, trials.stop), doubted
        faults.add(place)
        go_past(trials)
