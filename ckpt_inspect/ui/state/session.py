"""The mapping being edited, with its undo history and its autosave journal."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...checkpoint import Checkpoint
from ...errors import CheckpointError, MappingError
from ...mapping import Candidate, Entry, Mapping
from ...matcher import propose
from ...ops import OpsLike, parse_ops
from .journal import Journal

UNDO_STEPS = 100
Siblings = bool | Iterable[str]
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Step:
    """The mapping after an edit.

    `edited` are the targets that the edit changed, `followed` those that proposing again changed,
    and `highlighted` those to report, if not all of `edited`. `given` is the user's own mapping.
    """

    mapping: Mapping
    label: str = ""
    edited: Sequence[str] = ()
    followed: Sequence[str] = ()
    pending: bool = False
    failure: str = ""
    given: Mapping | None = field(default=None, repr=False)
    highlighted: Sequence[str] = ()

    @property
    def subject(self) -> Sequence[str]:
        """The targets to report: for a repair, those repaired and not all that it confirmed."""
        return self.highlighted or self.edited


class Session:
    """`on_change` gets "edit", "undo", "redo" or "proposal" and the targets, with `lock` held."""

    def __init__(
        self,
        source: Checkpoint,
        target: Checkpoint,
        mapping: Mapping | None = None,
        *,
        hints: dict[str, Any] | None = None,
        journal: Journal | None = None,
    ) -> None:
        self.source, self.target, self.journal = source, target, journal
        self.lock = threading.RLock()
        self.on_change: Callable[[str, Sequence[str]], None] = lambda event, targets: None
        self.unsaved = ""
        self._hints = hints or {}
        self._proposing = threading.Lock()
        self._baseline: tuple[Mapping, Mapping] | None = None
        self._choosable: tuple[Mapping, Mapping] | None = None
        given = None if mapping is None else self._fitted(mapping)
        self._done = [Step(self._propose(None) if given is None else given, given=given)]
        self._undone: list[Step] = []

    @property
    def step(self) -> Step:
        return self._done[-1]

    @property
    def mapping(self) -> Mapping:
        return self.step.mapping

    @property
    def previous(self) -> Mapping | None:
        return self._done[-2].mapping if len(self._done) > 1 else None

    @property
    def next_step(self) -> Step | None:
        return self._undone[-1] if self._undone else None

    @property
    def choosable(self) -> Mapping:
        """The mapping, with the derived tensors that its candidates name: a file saves none."""
        step, baseline = self.step, self._baseline
        if baseline is None or baseline[0] is not step.given:
            return step.mapping
        if self._choosable is None or self._choosable[0] is not step.mapping:
            self._choosable = step.mapping, _with_spare_derived(step.mapping, baseline[1])
        return self._choosable[1]

    def candidates(self, target: str, *, wait: bool) -> list[Candidate] | None:
        """Ranked candidates. A loaded mapping has None until a proposal has been made.

        `wait` makes that proposal; the caller must not hold `lock`.
        """
        step = self.step
        try:
            return step.mapping.candidates(target)
        except MappingError:
            if step.given is None:
                raise
        if wait:
            with self._proposing:
                self._baseline_of(step.given)
        known = self._baseline
        if known is None or known[0] is not step.given:
            return None
        return known[1].with_entries([step.mapping[target]]).candidates(target)

    # Edits

    def set_source(
        self, target: str, sources: str | Sequence[str], ops: OpsLike | None, siblings: Siblings
    ) -> None:
        self._edit(
            "Set the source of",
            lambda mapping: mapping.set_source(target, sources, ops, siblings=bool(siblings)),
            _scope(target, siblings),
        )

    def set_ops(self, target: str, ops: OpsLike, siblings: Siblings) -> None:
        self._edit(
            "Set the ops of",
            lambda mapping: mapping.set_ops(target, ops, siblings=bool(siblings)),
            _scope(target, siblings),
        )

    def confirm(self, targets: Sequence[str], siblings: bool = False) -> None:
        self._edit("Confirmed", lambda mapping: mapping.confirm(*targets, siblings=siblings))

    def keep(self, targets: Sequence[str], siblings: bool = False) -> None:
        self._edit("Kept", lambda mapping: mapping.keep(*targets, siblings=siblings))

    def fill(self, targets: Sequence[str], value: float) -> None:
        def change(mapping: Mapping) -> Mapping:
            # Keeping finds the targets by name or pattern, and clears their sources.
            cleared = mapping.keep(*targets)
            return mapping.with_entries(
                _filled(entry, value)
                for name, entry in cleared.items()
                if entry is not mapping[name]
            )

        self._edit("Filled", change)

    def rename(self, source_pattern: str, target_pattern: str) -> None:
        self._edit("Renamed", lambda mapping: mapping.rename(source_pattern, target_pattern))

    def derive(self, name: str, sources: str | Sequence[str], ops: OpsLike) -> None:
        with self.lock:
            after = self.choosable.derive(name, sources, ops)
            after.check(self.source)
            edited = after.changes(self.mapping)
            after = after.with_entries(after[target].confirmed("user") for target in edited)
            label = f"Derived {name}, which changed"
            self._push(Step(after, label, edited, pending=bool(edited), given=self.step.given))

    def restore(self) -> None:
        if journal := self.journal:
            self._edit("Restored", journal.restored)

    def restorable(self) -> list[Entry]:
        return self.journal.restorable(self.mapping) if self.journal else []

    def adopt(self, mapping: Mapping, label: str, highlighted: Sequence[str] = ()) -> None:
        """Replace the whole mapping, without proposing again."""
        with self.lock:
            fitted = self._fitted(mapping)
            retyped = [e.target for e in fitted.entries if e.dtype != self.mapping[e.target].dtype]
            edited = list(dict.fromkeys([*fitted.changes(self.mapping), *retyped]))
            self._push(Step(fitted, label, edited, given=fitted, highlighted=highlighted))

    def undo(self) -> None:
        with self.lock:
            if len(self._done) == 1:
                raise CheckpointError("There is nothing to undo.")
            self._undone.append(self._done.pop())
            self._announce("undo", self._undone[-1])

    def redo(self) -> None:
        with self.lock:
            if not self._undone:
                raise CheckpointError("There is nothing to redo.")
            self._done.append(self._undone.pop())
            self._announce("redo", self.step)

    def _edit(
        self, label: str, change: Callable[[Mapping], Mapping], only: set[str] | None = None
    ) -> None:
        with self.lock:
            before = self.choosable
            after = change(before)
            edited = after.changes(before)
            if only is not None and not only.issuperset(edited):
                edited = [name for name in edited if name in only]
                after = before.with_entries(after[name] for name in edited)
            if edited:
                self._push(Step(after, label, edited, pending=True, given=self.step.given))

    def _push(self, step: Step) -> None:
        self._done = [*self._done[-UNDO_STEPS:], step]
        self._undone.clear()
        self._announce("edit", step)

    def _announce(self, event: str, step: Step) -> None:
        try:
            self.on_change(event, [*step.edited, *step.followed])
        finally:
            if self.journal and step.edited:
                self.unsaved = self.journal.record(self.mapping, step.edited)

    def _fitted(self, mapping: Mapping) -> Mapping:
        """The mapping checked against both sides, with an entry for each target."""
        problems = [
            f"{name}: the mapping has it as {list(entry.shape)}, the target "
            + (f"as {list(self.target[name].shape)}." if name in self.target else "not at all.")
            for name, entry in mapping.items()
            if name not in self.target or self.target[name].shape != entry.shape
        ]
        if problems:
            raise MappingError(f"The mapping was not made for {self.target.label}:", problems)
        mapping.check(self.source)
        if len(mapping) < len(self.target):
            mapping = Mapping(
                (
                    mapping.get(t.name) or Entry(t.name, t.shape, t.dtype, why="Not in the file.")
                    for t in self.target.values()
                ),
                derived=mapping.all_derived.values(),
                target_framework=self.target.framework,
            )
        return mapping.with_source(self.source)

    # Proposing again

    def settle(self) -> None:
        """Propose the unsettled entries again, if an edit is pending. Call it without `lock`."""
        with self._proposing:
            while (step := self.step).pending:
                try:
                    mapping = self._proposed_after(step)
                    result = replace(step, mapping=mapping, followed=mapping.changes(step.mapping))
                except Exception as error:  # keep the edit, and report the failure
                    _log.exception("Proposing again failed")
                    result = replace(step, failure=str(error))
                with self.lock:
                    if self.step is step:
                        self._done[-1] = replace(result, pending=False)
                        self.on_change("proposal", result.followed)

    def _proposed_after(self, step: Step) -> Mapping:
        settled = (entry.target for entry in step.mapping.entries if entry.is_settled)
        proposed = _with_spare_derived(self._propose(step.mapping), step.mapping)
        proposed = proposed.with_entries_of(step.mapping, settled)
        if step.given is None:
            return proposed
        # Keep the given mapping's entries where they differ from the matcher's own proposal.
        differing = step.given.changes(self._baseline_of(step.given))
        pinned = (name for name in differing if step.mapping[name].status != "unmapped")
        return proposed.with_entries_of(step.mapping, pinned)

    def _baseline_of(self, given: Mapping) -> Mapping:
        if self._baseline is None or self._baseline[0] is not given:
            self._baseline = given, self._propose(given)
        return self._baseline[1]

    def _propose(self, start: Mapping | None) -> Mapping:
        return propose(self.source, self.target, start=start, **self._hints)


def _with_spare_derived(mapping: Mapping, other: Mapping) -> Mapping:
    known = mapping.all_derived
    spare = [one for name, one in other.all_derived.items() if name not in known]
    return mapping.with_derived(spare) if spare else mapping


def _filled(entry: Entry, value: float) -> Entry:
    ops = parse_ops({"op": "fill", "value": value, "shape": entry.shape})
    return replace(entry, ops=ops).confirmed("user", "Filled by hand.")


def _scope(target: str, siblings: Siblings) -> set[str] | None:
    return None if isinstance(siblings, bool) else {target, *siblings}
