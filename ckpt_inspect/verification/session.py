"""The loop of `verify`: compare, explain, repair or go on past the fault, and repeat."""

from __future__ import annotations

import time
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property

from ..errors import CheckpointError
from ..mapping import Mapping
from .comparing.comparison import Comparison, Row
from .explaining.depth import surplus_layers
from .explaining.divergence import Divergence, named
from .explaining.explanation import Explanation, first_fault
from .recording.runner import Runner
from .repairing.alternatives import Alternative
from .repairing.applying import divergences_of, edits_of
from .repairing.bypass import Bypass
from .repairing.computed import rivalling
from .repairing.confirmation import confirmed, testable
from .repairing.detours import merge_detours
from .repairing.search import Search
from .reporting.notes import has_constant_inputs, notes_on, some, unexercised_notes
from .reporting.provenance import mapped_weights, stale_source
from .reporting.result import Result
from .reporting.table import compared
from .solving import solve
from .source import Source, proposal
from .trial import Trial

NAMELESS = 0.1  # the share of guesses in a proposal from which it is not worth repairing
MOST_BYPASSES = 40  # each costs a run of the target


class Session:
    """Gives one result."""

    def __init__(
        self, source: Source, target: Runner, repair_seconds: float, *, solves: bool = True
    ) -> None:
        self._may_solve, self._is_nameless = solves and repair_seconds > 0, False
        self.source, self.target, self.repair_seconds = source, target, repair_seconds
        self.trial, self.bypass = Trial(source, target), Bypass(target.patches)
        self.notes: list[str] = []
        self.found: list[Divergence] = []
        self._echoes: list[str] = []
        self._in_vain: set[str] = set()  # forms of the faults for which no repair was found

    def result(self, given: Mapping | None) -> Result:
        trial, source = self.trial, self.source
        if given is None:
            given = proposal(source.trace, self.target.run().finished(), source.weights)
            guesses = sum("pairing" in e.doubts or e.status == "unmapped" for e in given.entries)
            self._is_nameless = guesses > NAMELESS * len(given)
        start, problems = trial.usable(given)
        self.notes += stale_source(given, source.weights)
        self.notes += [f"{name}: {problem}" for name, problem in problems.items()]
        unexercised: dict[str, str] = {}
        with trial:
            trial.mapping = start
            tested = mapped_weights(trial.load(start.entries), len(testable(start)))
            trial.compare()
            first, passes = trial.comparison, self._find_faults()
            if problems and not self.found:
                raise trial.loader.refusal(problems)
            mapping = trial.mapping
            found = merge_detours(self.found, start, mapping) if passes else self.found
            if has_constant_inputs(source.trace):
                repairs = (e for e in mapping.entries if e.is_filled and e != start[e.target])
                mapping = mapping.with_entries(replace(e, status="review") for e in repairs)
            elif passes:
                unexercised = trial.unexercised(testable(mapping), self.repair_seconds)
                mapping = confirmed(mapping, unexercised)
        if self._echoes:
            self.notes.append(
                f"These differ too, perhaps by an earlier fault: {some(self._echoes)}."
            )
        notes = [*self.notes, *notes_on(first, next(iter(found), None))]
        notes += unexercised_notes(unexercised)
        rows = compared(first)
        self.target.monitor.reach("Done", 1)
        return Result(
            rows, found, notes, mapping, start, passes, tested=tested, unexercised=unexercised
        )

    def _find_faults(self) -> bool:
        """Whether the port passes in the end, with the repairs and without any patch."""
        trial, bypass, bypasses = self.trial, self.bypass, 0
        self._deadline = time.monotonic() + self.repair_seconds
        seen, crash = {trial.mapping.entries}, trial.crash()
        while True:
            comparison = trial.comparison
            row, fault = first_fault(comparison)
            repeats, is_misled = bypass.repeats(comparison, trial.run, row)
            self.found += repeats
            if row is None and not is_misled:
                last = trial.crash()
                # A patch can itself make the model fail.
                if last and (not bypass.patches or (crash and crash.target == last.target)):
                    self.found.append(last)
                return not (last or bypass.patches)
            if row is not None and not is_misled:
                depth = comparison.trace.positions[row.point] / len(comparison.trace.points)
                self.target.monitor.reach(f"Examining {named(row.point.call.path)}", depth / 2)
                if fault := fault or self._repair(row):
                    bypasses += 1
                    if not self._go_past(row, fault, bypasses):
                        return False
                elif trial.mapping.entries in seen:
                    return False
                seen.add(trial.mapping.entries)
            trial.compare()

    def _go_past(self, row: Row, fault: Divergence, count: int) -> bool:
        comparison = self.trial.comparison
        if self.bypass.is_echo(comparison, row, fault):
            self._echoes.append(named(fault.target))
        elif not any((d.target, d.cause) == (fault.target, fault.cause) for d in self.found):
            self.found.append(fault)
        if row.point.call.parent is None or "train mode" in fault.cause:
            return False  # in train mode, every later dropout and norm would differ too
        if count > MOST_BYPASSES or not self.bypass.pass_over(comparison, row, fault):
            self.notes.append(f"Nothing after {named(row.point.call.path)} could be checked.")
            return False
        return True

    def _repair(self, row: Row) -> Divergence | None:
        """Mend the mapping so that the row agrees, or else return what is wrong."""
        trial = self.trial
        explanation = Explanation(trial.comparison, row)
        if fault := trial.train_mode(explanation):
            return fault
        if self._is_nameless and self._solve(explanation):
            return None
        if fault := explanation.certain():
            return fault
        if self._in_vain and (fault := explanation.best()).form in self._in_vain:
            return fault
        surplus = surplus_layers(trial.comparison, row, trial.mapping)
        steps = self._search(row, briefly=bool(surplus))
        if surplus and not (steps and self._mends_outputs(steps)):
            return explanation.divergence(surplus)
        if steps and steps[-1].is_code:
            return explanation.divergence(steps[-1].cause)
        if not steps:
            fault = explanation.best()
            if fault.fault != "code" and self._solve(explanation):
                return None
            self._in_vain |= {fault.form} if fault.fault == "code" else set()
            return fault
        self.found += divergences_of(steps, explanation)
        edits = edits_of(steps, trial.mapping, trial.run.trace, row.point, trial.loader.tied)
        trial.mapping = trial.mapping.with_entries(edits)
        trial.load(edits)
        self.bypass.forget_suspicions()  # they hold the values of the old partners
        return None

    def _solve(self, explanation: Explanation) -> bool:
        """Find the whole mapping anew. One that was given is replaced only by one that agrees."""
        trial, source, seconds = self.trial, self.source, self._deadline - time.monotonic()
        if not self._may_solve or self.bypass.patches or trial.run.failure or seconds <= 0:
            return False
        self._may_solve, old = False, trial.mapping
        with self.target.monitor.part(0, 0.5):
            solution = solve(source.trace, source.weights, self.target, trial.run, old, seconds)
        changed = solution.differences(old)
        if not changed or not (solution.agrees or self._is_nameless):
            return False
        cause = f"The flow of data shows other sources or layouts for {some(changed)}."
        fault = explanation.divergence(cause)
        self.found.append(replace(fault, fault="mapping", entries=tuple(changed)))
        trial.mapping = old.with_entries_of(solution.mapping, changed)
        trial.reference.derived |= trial.mapping.derived
        trial.load(trial.mapping[name] for name in changed)
        return True

    def _mends_outputs(self, steps: list[Alternative]) -> bool:
        trial = self.trial
        with ExitStack() as undo:
            trial.loader.write([e for step in steps for e in step.entries], trial.mapping, undo)
            trace = self.target.run().trace
        ends = Comparison(trial.reference, trace, trial.mapping).output_rows(0)
        return bool(ends) and all(row.error <= trial.reference.precision.ceiling for row in ends)

    def _search(self, row: Row, *, briefly: bool) -> list[Alternative]:
        trial = self.trial
        if self.repair_seconds <= 0:
            return []
        fresh = self._fresh_proposal
        steps = Search(
            trial.comparison,
            row,
            trial.mapping,
            run=trial.run,
            runner=self.target,
            loader=trial.loader,
            proposal=fresh,
            deadline=self._deadline,
        ).find(briefly=briefly)
        late = "The search for a repair ran out of time. Raise repair_seconds."
        if not steps and time.monotonic() > self._deadline and late not in self.notes:
            self.notes.append(late)
        return steps

    @cached_property
    def _fresh_proposal(self) -> Mapping | None:
        """The matcher's mapping, whose derived tensors are added to the one under repair."""
        trial = self.trial
        try:
            fresh = proposal(self.source.trace, trial.run.trace, self.source.weights)
        except CheckpointError:
            return None
        fresh = rivalling(fresh, trial.mapping)
        trial.mapping = trial.mapping.with_derived(fresh.derived.values())
        trial.reference.derived |= fresh.derived
        return fresh
