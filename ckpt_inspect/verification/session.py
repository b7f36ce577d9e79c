"""The loop of `verify`: load the target, record, compare, explain, repair, and repeat."""

from __future__ import annotations

import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial

from ..checkpoint import Checkpoint
from ..errors import CheckpointError
from ..frameworks import Adapter, to_array
from ..loading import Loader
from ..mapping import Entry, Mapping
from ..opening import open as open_checkpoint
from ..storage import Computed
from ..tensor import Tensor
from .comparing.comparison import Comparison, Row
from .comparing.reference import Reference, reference_for
from .comparing.tolerance import error
from .explaining.divergence import Divergence, named
from .explaining.explanation import Explanation, first_fault, in_train_mode
from .recording.calls import Point
from .recording.runner import Run, Runner, summary
from .recording.trace import Trace
from .repairing.alternatives import Alternative
from .repairing.computed import rivalling
from .repairing.confirmation import proven
from .repairing.detours import merge_detours
from .repairing.search import Search
from .reporting.notes import has_constant_inputs, notes_on
from .reporting.result import Result
from .reporting.table import compared


def _weights_now(adapter: Adapter) -> Checkpoint:
    """The source's present arrays, which stay valid even if it shares tensors with the target."""
    tensors = (
        Tensor(name, s.shape, s.dtype, Computed(partial(to_array, adapter.to_array(s.tensor))))
        for name, s in adapter.slots.items()
    )
    description = open_checkpoint(adapter.model).description
    return Checkpoint(tensors, label=adapter.label, framework=adapter.name, description=description)


class Session:
    def __init__(self, source: Runner, target: Runner, repair_seconds: float) -> None:
        self.source, self.target, self.repair_seconds = source, target, repair_seconds
        self.source_trace = source.run().finished()
        self.loader = Loader(target.adapter.model, _weights_now(source.adapter), borrow=True)
        self.notes: list[str] = []
        self.own_values = ExitStack()

    def result(self, given: Mapping | None) -> Result:
        if given is None:
            given = proposal(self.source_trace, self.target.run().finished(), self.loader.source)
        self.mapping, problems = self._usable(given)
        start = self.mapping
        with self.own_values:
            self.loader.write(start.entries, start, self.own_values)
            self._run()
            first, found, passes = self._repair()
            if problems and not found:
                raise self.loader.refusal(problems)
            if passes:
                found = merge_detours(found, start, self.mapping)
            if has_constant_inputs(self.source_trace):
                repairs = (e for e in self.mapping.entries if e.is_filled and e != start[e.target])
                self.mapping = self.mapping.with_entries(
                    replace(e, status="review") for e in repairs
                )
            elif passes:
                self.mapping = proven(
                    self.mapping, self.comparison, self._is_used, self._is_trainable
                )
        notes = [*self.notes, *notes_on(first, found[0] if found else None)]
        return Result(compared(first), found, notes, self.mapping, start, passes)

    def _usable(self, mapping: Mapping) -> tuple[Mapping, dict[str, str]]:
        """The mapping with broken and missing entries left unmapped, and their problems.

        If more than half are broken, it is refused.
        """
        problems = self.loader.problems(mapping)
        if 2 * len(problems) > len(mapping) or any(map(self.loader.lacks_memory, problems)):
            raise self.loader.refusal(problems)
        self.notes += [f"{name}: {problem}" for name, problem in problems.items()]
        target = open_checkpoint(self.target.adapter.model)
        absent = set(self.loader.missing(mapping))
        usable = mapping.with_source(self.loader.source)
        if problems or absent:
            entries = [
                Entry(name, t.shape, t.dtype)
                if name in problems or name in absent
                else mapping[name]
                for name, t in target.items()
                if name in mapping or name in absent
            ]
            frameworks = self.loader.source.framework, target.framework
            usable = Mapping(
                entries,
                source_tensors=self.loader.source,
                derived=mapping.derived.values(),
                source_framework=frameworks[0],
                target_framework=frameworks[1],
            )
        return usable, problems

    @cached_property
    def reference(self) -> Reference:
        return reference_for(self.source_trace, self.run.trace, self.mapping)

    @cached_property
    def _fresh_proposal(self) -> Mapping | None:
        """The matcher's mapping, whose derived tensors are added to the one under repair."""
        try:
            fresh = proposal(self.source_trace, self.run.trace, self.loader.source)
        except CheckpointError:
            return None
        fresh = rivalling(fresh, self.mapping)
        self.mapping = self.mapping.with_derived(fresh.derived.values())
        self.reference.derived |= fresh.derived
        return fresh

    def _run(self) -> None:
        self.run: Run = self.target.run()
        # A failure after some layer finished is a divergence. An earlier one means bad inputs.
        if not self.run.failure or not any(call.outputs for call in self.run.trace.calls):
            self.run.finished()
        self.comparison = Comparison(self.reference, self.run.trace, self.mapping)
        if self.reference.noise is None and self.comparison.could_be_rounding:
            self.reference.measure_noise(self.source.run(self.reference.precision.rounding).trace)
            self.comparison = Comparison(self.reference, self.run.trace, self.mapping)

    def _repair(self) -> tuple[Comparison, list[Divergence], bool]:
        """The first comparison, every divergence met, and whether the port passes in the end."""
        first, deadline = self.comparison, time.monotonic() + self.repair_seconds
        found: list[Divergence] = []
        seen = {self.mapping.entries}
        while True:
            row, divergence = first_fault(self.comparison)
            if row is None:
                if not self.run.failure:
                    return first, found, True
                return first, [*found, self._crash(self.run.failure)], False
            explanation = Explanation(self.comparison, row)
            divergence = divergence or self._train_mode(explanation) or explanation.certain()
            steps = [] if divergence else self._search(row, deadline)
            if steps and steps[-1].is_code:
                divergence = explanation.divergence(steps[-1].cause)
            if not steps or divergence:
                return first, [*found, divergence or explanation.best()], False
            found += self._divergences(explanation, steps)
            self._apply(steps, row)
            if self.mapping.entries in seen:
                return first, found, False
            seen.add(self.mapping.entries)
            self._run()

    def _search(self, row: Row, deadline: float) -> list[Alternative]:
        fresh = self._fresh_proposal if self.repair_seconds > 0 else None
        steps = Search(
            self.comparison,
            row,
            self.mapping,
            run=self.run,
            runner=self.target,
            loader=self.loader,
            proposal=fresh,
            deadline=deadline,
        ).find()
        if not steps and time.monotonic() > deadline and self.repair_seconds > 0:
            self.notes.append("The search for a repair ran out of time. Raise repair_seconds.")
        return steps

    def _divergences(self, explanation: Explanation, steps: list[Alternative]) -> list[Divergence]:
        """Each is placed at the module that holds the first of its tensors to run."""
        trace = self.run.trace
        found: list[tuple[int, int, Divergence]] = []
        order = {name: index for index, name in enumerate(trace.order)}
        for step in steps:
            names = sorted((entry.target for entry in step.entries), key=order.__getitem__)
            owners = trace.weights[names[0]].owners
            here = explanation.call.path
            is_layer = self.comparison.is_layer(trace.calls_using(names[0])[0])
            divergence = replace(
                explanation.divergence(step.cause),
                target=here if here in owners else owners[0],
                arose="in the layer" if is_layer else "between layers",
                fault="mapping",
                entries=tuple(names),
            )
            found.append((order[names[0]], len(found), divergence))
        return [divergence for _, _, divergence in sorted(found)]

    def _apply(self, steps: list[Alternative], row: Row) -> None:
        edits = {
            entry.target: _repaired(entry, step.cause) for step in steps for entry in step.entries
        }
        edits = {entry.target: entry for entry in self._carried(edits.values(), row.point)} | edits
        for entry in list(edits.values()):
            for name in filter(self.mapping.__contains__, self.loader.tied(entry.target)):
                edits[name] = replace(entry, target=name)
        self.mapping = self.mapping.with_entries(edits.values())
        self.loader.write(edits.values(), self.mapping, self.own_values)

    def _carried(self, edits: Iterable[Entry], point: Point) -> list[Entry]:
        """The same edits for later blocks that are filled just as this one was."""
        like, trace = self.mapping.repeated, self.run.trace
        carried = []
        for new in edits:
            old = self.mapping[new.target]
            was = {entry.target: entry.recipe for entry in like(old)}
            for entry in like(new):
                now, calls = self.mapping[entry.target], trace.calls_using(entry.target)
                is_later = trace.positions[Point(calls[0], "input")] > trace.positions[point]
                if is_later and was.get(entry.target) == now.recipe:
                    carried.append(_repaired(entry, f"like {new.target}."))
        return carried

    def _train_mode(self, explanation: Explanation) -> Divergence | None:
        """Blame train mode only if this divergence is gone in eval mode."""
        sides = {"target": self.target, "source": self.source}
        training = [side for side, runner in sides.items() if runner.adapter.is_training()]
        if not training:
            return None
        with self.source.adapter.evaluating(), self.target.adapter.evaluating():
            calm = {side: sides[side].run().trace for side in training}
        traces = {"source": self.source_trace, "target": self.run.trace}
        changed = [side for side in training if not _same_run(calm[side], traces[side])]
        if not changed:
            return None
        traces |= calm
        reference = reference_for(traces["source"], traces["target"], self.mapping)
        row = Comparison(reference, traces["target"], self.mapping).first
        position = self.run.trace.positions[explanation.row.point]
        if row and traces["target"].positions[row.point] <= position:
            return None
        path, trace = explanation.call.path, traces[changed[0]]
        cause = in_train_mode(changed[0], path if path in trace.modules else "", trace)
        return explanation.train_mode() or explanation.divergence(cause)

    def _crash(self, failure: Exception) -> Divergence:
        path = self.run.failed_in.path if self.run.failed_in else ""
        cause = f"{named(path)} fails where the source runs, with {summary(failure)}."
        return Divergence(path, cause, fault="code")

    def _is_trainable(self, name: str) -> bool:
        return self.loader.slots[name].is_trainable

    def _is_used(self, name: str) -> bool:
        """Whether other values in a tensor change what the target returns."""
        values = self.loader.values(self.mapping[name], self.mapping)
        with ExitStack() as undo:
            tensor = self.loader.slots[name].tensor
            undo.callback(self.loader.adapter.replace(tensor, (1 - values).astype(values.dtype)))
            return not _same_run(self.target.run().trace, self.run.trace)


def _repaired(entry: Entry, cause: str) -> Entry:
    """It stays in review until a whole run passes with it."""
    return replace(entry.confirmed("repair", cause), status="review")


def _same_run(one: Trace, other: Trace) -> bool:
    ours, theirs = one.root.arrays("output"), other.root.arrays("output")
    return len(ours) == len(theirs) and not any(map(error, ours, theirs))


def proposal(source: Trace, target: Trace, weights: Checkpoint | None = None) -> Mapping:
    """`weights` are the source's, if at hand: their values and description are evidence."""
    from ..matcher import propose  # with SciPy, which a given mapping does not need

    weights = source.listing() if weights is None else weights
    return propose(weights, target.listing(), order=(source.order, target.order))
