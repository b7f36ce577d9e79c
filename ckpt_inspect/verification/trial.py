"""The target with other weights in it, its latest run, and how that compares with the source's."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property

import numpy as np

from ..dtypes import Array, is_float
from ..frameworks import to_array
from ..loading import Loader
from ..mapping import Entry, Mapping
from ..opening import open as open_checkpoint
from .comparing.comparison import Comparison
from .comparing.reference import Reference, reference_for
from .comparing.tolerance import error
from .explaining.divergence import Divergence, named
from .explaining.explanation import Explanation, in_train_mode
from .explaining.location import module_location
from .recording.runner import Run, Runner, summary
from .recording.spill import Store, are_equal
from .recording.trace import Trace
from .repairing.confirmation import Dependence
from .source import Source

LEAST_TESTING_SECONDS = 60


class Trial(ExitStack):
    """Closing it gives the target its own weights back, and takes any patches away."""

    mapping: Mapping
    run: Run
    comparison: Comparison

    def __init__(self, source: Source, target: Runner) -> None:
        super().__init__()
        self.source, self.target = source, target
        self.loader = Loader(target.adapter.model, source.weights, borrow=True)
        self._store = Store()
        self.callback(target.patches.clear)

    def usable(self, mapping: Mapping) -> tuple[Mapping, dict[str, str]]:
        """The mapping with broken and missing entries left unmapped, and their problems.

        If more than half are broken, it is refused.
        """
        loader, mapping = self.loader, mapping.with_names_of(self.loader.source)
        problems = loader.problems(mapping)
        if 2 * len(problems) > len(mapping) or any(map(loader.lacks_memory, problems)):
            raise loader.refusal(problems)
        absent = set(loader.missing(mapping))
        if not problems and not absent:
            return mapping.with_source(loader.source), problems
        target = open_checkpoint(self.target.adapter.model)
        entries = [
            Entry(name, t.shape, t.dtype) if name in problems or name in absent else mapping[name]
            for name, t in target.items()
            if name in mapping or name in absent
        ]
        usable = Mapping(
            entries,
            source_tensors=loader.source,
            derived=mapping.derived.values(),
            source_framework=loader.source.framework,
            target_framework=target.framework,
        )
        return usable, problems

    def load(self, entries: Iterable[Entry]) -> list[str]:
        """Put these entries of the mapping in. Returns the weights that had other values."""
        slots, changed = self.loader.slots, []
        for entry in {id(slots[e.target].tensor): e for e in entries if e.is_filled}.values():
            values = self.loader.values(entry, self.mapping)
            if self.put(entry.target, values) and is_float(entry.dtype):
                changed.append(entry.target)
        return changed

    def put(self, name: str, values: Array) -> bool:
        """False if the tensor holds these values already. New arrays go to the store."""
        self.target.monitor.check()
        tensor = self.loader.slots[name].tensor
        if are_equal(to_array(tensor), values):
            return False
        if not (values.flags.c_contiguous and self._is_the_sources(name, values)):
            values = self._store.copy(values)
        self.callback(self.loader.adapter.replace(tensor, values, borrow=True))
        return True

    def _is_the_sources(self, name: str, values: Array) -> bool:
        weights = self.source.weights
        taken = self.mapping[name].sources[:1] if name in self.mapping else ()
        is_live = weights.format == "live" and all(source in weights for source in taken)
        return is_live and any(np.may_share_memory(values, weights[n].read()) for n in taken)

    @cached_property
    def reference(self) -> Reference:
        return reference_for(self.source.trace, self.run.trace, self.mapping)

    def compare(self) -> None:
        """Run the target, and compare each layer with its partners under the mapping."""
        self.run = self.target.run()
        # A failure after some layer finished is a divergence. An earlier one means bad inputs.
        if not self.run.failure or not any(call.outputs for call in self.run.trace.calls):
            self.run.finished()
        reference, runner = self.reference, self.source.runner
        self.comparison = Comparison(reference, self.run.trace, self.mapping)
        if runner and reference.noise is None and self.comparison.could_be_rounding:
            reference.measure_noise(runner.run(reference.precision.rounding).trace)
            self.comparison = Comparison(reference, self.run.trace, self.mapping)

    def unexercised(self, entries: list[Entry], seconds: float) -> dict[str, str]:
        """After a run that passed: those of the entries that it did not depend on, with why."""
        dependence = Dependence(self.comparison, self.run, self.target, self.mapping)
        return dependence.unexercised(entries, max(seconds, LEAST_TESTING_SECONDS))

    def crash(self) -> Divergence | None:
        if self.run.failure is None:
            return None
        path = self.run.failed_in.path if self.run.failed_in else ""
        cause = f"{named(path)} fails where the source runs, with {summary(self.run.failure)}."
        place = module_location(self.run.failed_in or self.run.trace.root)
        return Divergence(path, cause, fault="code", **place._asdict())

    def train_mode(self, explanation: Explanation) -> Divergence | None:
        """Blame train mode only if this divergence is gone in eval mode."""
        sides = {"target": self.target, "source": self.source.runner}
        training = {side: r for side, r in sides.items() if r and r.adapter.is_training()}
        with ExitStack() as modes:
            for runner in training.values():
                modes.enter_context(runner.adapter.evaluating())
            calm = {side: runner.run().trace for side, runner in training.items()}
        traces = {"source": self.source.trace, "target": self.run.trace}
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


def _same_run(one: Trace, other: Trace) -> bool:
    ours, theirs = one.root.arrays("output"), other.root.arrays("output")
    return len(ours) == len(theirs) and not any(map(error, ours, theirs))
