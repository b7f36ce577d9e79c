"""Test a converted checkpoint as it is, and name the tensors of it that are wrong."""

from __future__ import annotations

from collections.abc import Iterator

from ..checkpoint import Checkpoint
from ..dtypes import Array, is_float
from ..errors import CheckpointError
from ..loading import Loader
from ..mapping import Entry, Mapping
from .comparing.tolerance import error, precision_of
from .explaining.divergence import Divergence
from .explaining.explanation import Explanation, first_fault
from .recording.runner import Runner
from .recording.trace import Trace
from .repairing.confirmation import confirmed, testable
from .reporting.notes import has_constant_inputs, notes_on, some, unexercised_notes
from .reporting.provenance import stale_source
from .reporting.result import Result
from .reporting.table import compared
from .session import Session
from .source import Source, proposal
from .trial import Trial

_PLAIN = Mapping(())


class FileCheck:
    """The mapping only pairs the layers, where the file holds what it gives them.

    If the file fails, the mapping is verified too: what passes there shows what the file must hold.
    """

    def __init__(
        self, source: Source, target: Runner, weights: Checkpoint, repair_seconds: float
    ) -> None:
        if not weights.has_values:
            raise CheckpointError(f"{weights.label} is a listing, which holds no values to test.")
        self.source, self.target, self.weights = source, target, weights
        self.repair_seconds, self.trial = repair_seconds, Trial(source, target)
        self._file = Loader(target.adapter.model, weights)
        slots = self._file.slots
        self._held = [n for n, s in slots.items() if n in weights and weights[n].shape == s.shape]
        if slots and not self._held:
            raise CheckpointError(
                f"{weights.label} has no tensor of {target.adapter.label}, such as "
                f"{next(iter(slots))!r}. Give the converted checkpoint, and not the source's."
            )

    def result(self, given: Mapping | None) -> Result:
        trial, source, label = self.trial, self.source, self.weights.label
        is_guess = given is None
        if given is None:
            given = proposal(source.trace, self.target.run().finished(), source.weights)
        mapping, _ = trial.usable(given)
        differing = self._differing(mapping)
        notes = stale_source(given, source.weights)
        if extra := [name for name in self.weights if name not in self._file.slots]:
            notes.append(f"The target has no place for these tensors of {label}: {some(extra)}.")
        tested = f"Tested: the weights of {label}, as they are."
        with trial:
            trial.mapping = mapping.with_entries(mapping[n].kept("rule", "") for n in differing)
            for name in self._held:
                trial.put(name, self._values(name))
            trial.compare()
            comparison = trial.comparison
            row, fault = first_fault(comparison)
            fault = fault or (Explanation(comparison, row).best() if row else trial.crash())
            lacking, rows = list(self._lacking(mapping)), compared(comparison)
            if not fault and not lacking:
                floats = [
                    e for e in mapping.entries if e.target in self._held and is_float(e.dtype)
                ]
                unexercised = trial.unexercised(
                    [trial.mapping[e.target] for e in floats if e.size], self.repair_seconds
                )
                if not has_constant_inputs(source.trace):
                    mapping = confirmed(mapping, {*unexercised, *differing})
                if differing and not is_guess:
                    notes.append(f"{label} differs from the mapping in {some(differing)}.")
                notes += notes_on(comparison, None, set(self._held))
                notes += unexercised_notes(unexercised)
                self.target.monitor.reach("Done", 1)
                passes = not differing  # otherwise the run says nothing about the mapping
                return Result(
                    rows,
                    [],
                    notes,
                    mapping,
                    mapping,
                    passes,
                    tested=tested,
                    unexercised=unexercised,
                )
        mapped = Session(source, self.target, self.repair_seconds).result(mapping)
        found = [*lacking, *self._wrong_tensors(mapped, comparison.trace)]
        found += [d for d in mapped.divergences if d.fault != "mapping"]
        notes += notes_on(comparison, fault or lacking[0])
        passes = mapped.repaired is not None
        found = found or ([fault] if fault else [])
        return Result(rows, found, notes, mapped.mapping, mapping, passes, tested=tested)

    def _values(self, name: str) -> Array:
        slot = self._file.slots[name]
        return self._file.values(Entry(name, slot.shape, slot.dtype, (name,), (), "sure"), _PLAIN)

    def _differing(self, mapping: Mapping) -> list[str]:
        """The tensors of the file that are not what the mapping gives, beyond a rounding."""
        found, held = [], set(self._held)
        for entry in (entry for entry in testable(mapping) if entry.target in held):
            self.target.monitor.check()
            dtypes = self.weights[entry.target].dtype, self._file.slots[entry.target].dtype
            ours, theirs = self._values(entry.target), self.trial.loader.values(entry, mapping)
            if error(ours, theirs) > 4 * precision_of(dtypes).rounding:
                found.append(entry.target)
        return found

    def _lacking(self, mapping: Mapping) -> Iterator[Divergence]:
        """The target's own values must not stand in for those that the file should hold."""
        held = set(self._held)
        for name, slot in self._file.slots.items():
            entry = mapping.get(name)
            is_wanted = entry and (
                entry.is_filled or (slot.is_trainable and entry.status != "keep")
            )
            is_absent = held.isdisjoint(self._file.tied(name))
            if is_absent and (name in self.weights or (is_wanted and is_float(slot.dtype))):
                cause = f"{self.weights.label} lacks {name}."
                if name in self.weights:
                    have = list(self.weights[name].shape)
                    cause = f"{name} is {have} in the file, but {list(slot.shape)} in the target."
                yield Divergence(slot.owners[0], cause, fault="mapping", entries=(name,))

    def _wrong_tensors(self, mapped: Result, trace: Trace) -> Iterator[Divergence]:
        assert mapped.mapping is not None
        wrong = set(self._differing(mapped.mapping)) - mapped.unexercised.keys()
        by_layer: dict[str, list[str]] = {}
        for name in filter(wrong.__contains__, trace.order):
            by_layer.setdefault(self._file.slots[name].owners[0], []).append(name)
        which = "a mapping that passes" if mapped.repaired is not None else "the mapping"
        for path, names in by_layer.items():
            cause = f"{self.weights.label} holds other values for {some(names)} than {which} gives."
            yield Divergence(path, cause, fault="mapping", entries=tuple(names))
