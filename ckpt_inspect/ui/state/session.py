"""The mapping being edited, with its undo history and its autosave journal."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ...checkpoint import Checkpoint
from ...errors import MappingError
from ...mapping import Entry, Mapping, Question
from ...mapping.edits import Reach
from ...ops import OpsLike, parse_ops
from ...render.units import plural
from .history import History, Step
from .journal import Journal
from .proposer import Proposer

LARGE = 5_000  # targets; with more, a proposal takes seconds
Plan = Callable[[Mapping], Reach]
_log = logging.getLogger(__name__)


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
        self.input_files = (*source.files, *target.files)
        self.unsaved = ""
        self.is_large = len(target) > LARGE
        self.proposer = Proposer(source, target, hints or {})
        self._proposing = threading.Lock()
        self._choosable: tuple[object, object, Mapping] | None = None
        self._failed: tuple[Mapping, str] | None = None
        basis, given = object(), None if mapping is None else self._fitted(mapping)
        self._first = self.proposer.propose(None, basis) if given is None else given
        self._history = History(Step(self._first, given=given, basis=basis))

    @property
    def step(self) -> Step:
        return self._history.done[-1]

    @property
    def mapping(self) -> Mapping:
        return self.step.mapping

    @property
    def previous(self) -> Mapping | None:
        done = self._history.done
        return done[-2].mapping if len(done) > 1 else None

    @property
    def next_step(self) -> Step | None:
        return next(reversed(self._history.undone), None)

    @property
    def choosable(self) -> Mapping:
        """The mapping, with the derived tensors that its candidates name."""
        mapping, latest, known = self.mapping, self.proposer.basis, self._choosable
        if known is None or known[0] is not mapping or known[1] is not latest:
            known = self._choosable = mapping, latest, self.proposer.with_spare_derived(mapping)
        return known[2]

    # Edits

    def apply(self, label: str, plan: Plan, overwrite: bool = False) -> Reach:
        """Make an edit that can reach several entries, and return how far it did."""
        with self.lock:
            reach = plan(self.choosable)
            reach = reach.overwriting() if overwrite else reach
            self._edit(label, lambda m: m.with_entries(reach.entries), reach.left_out())
            return reach

    def confirm(self, targets: Sequence[str], siblings: bool = False) -> None:
        self._edit("Confirmed", lambda mapping: mapping.confirm(*targets, siblings=siblings))

    def keep(self, targets: Sequence[str]) -> None:
        self._edit("Kept", lambda mapping: mapping.keep(*targets))

    def fill(self, targets: Sequence[str], value: float) -> None:
        def change(mapping: Mapping) -> Mapping:
            cleared = mapping.plan_keep(targets, False).overwriting().entries
            return mapping.with_entries(_filled(entry, value) for entry in cleared)

        self._edit("Filled", change)

    def answer(self, question: Question | str, answer: str) -> None:
        self._edit(f"Answered “{answer}” for", lambda mapping: mapping.answer(question, answer))

    def drop(self, sources: Sequence[str]) -> None:
        with self.lock:
            after = self.mapping.drop(*sources)
            if names := after.dropped - self.mapping.dropped:
                named = plural(len(names), "source") if len(names) > 1 else min(names)
                self._push(after, f"Dropped {named}")

    def derive(self, name: str, sources: str | Sequence[str], ops: OpsLike) -> None:
        with self.lock:
            after = self.choosable.derive(name, sources, ops)
            after.check(self.source)
            edited = after.changes(self.mapping)
            after = after.with_entries(after[target].confirmed("user") for target in edited)
            label = f"Derived {name}" + ", which changed" * bool(edited)
            self._push(after, label, edited=edited, pending=self.step.pending or bool(edited))

    def restorable(self) -> list[str]:
        journal = self.journal
        return journal.restorable(self.mapping) if journal and self.step.offers_earlier else []

    def restore(self) -> None:
        with self.lock:
            if not (self.journal and self.restorable()):
                return
            saved, step = self.journal.restored(self.mapping), self.step
            touched = saved.mapping.differing(self.mapping)
            edited = [name for name in touched if name in saved.edited]
            self._push(
                saved.mapping,
                "Restored" if edited else "Restored the dropped sources",
                edited=edited,
                pinned=step.pinned.union(n for n in edited if not saved.mapping[n].is_settled),
                pending=saved.pending or step.pending,
                has_new_recipes=saved.pending or step.has_new_recipes,
                offers_earlier=False,
                basis=object(),
            )

    def discard(self) -> None:
        with self.lock:
            if self.restorable():
                self._push(self.mapping, "Discarded the earlier edits", offers_earlier=False)

    def adopt(self, mapping: Mapping, label: str, highlighted: Sequence[str] = ()) -> None:
        """Replace the whole mapping, without proposing again."""
        with self.lock:
            fitted, before = self._fitted(mapping), self.mapping
            edited, changed = fitted.differing(before), set(fitted.changes(before))
            shown = [n for n in edited if n in changed or fitted[n].dtype != before[n].dtype]
            if not (shown := list(highlighted or shown)) and not edited:
                label += " nothing"
            step = Step(fitted, label, edited, highlighted=shown, given=fitted)
            self._history.push(replace(step, offers_earlier=self.step.offers_earlier))
            self._announce("edit", before)

    def undo(self) -> None:
        with self.lock:
            before = self.mapping
            self._history.undo()
            self._announce("undo", before)

    def redo(self) -> None:
        with self.lock:
            before = self.mapping
            self._history.redo()
            self._announce("redo", before)

    def _edit(
        self, label: str, change: Callable[[Mapping], Mapping], left_out: Sequence[str] = ()
    ) -> None:
        with self.lock:
            step, before = self.step, self.choosable
            after = change(before)
            names = after.differing(before)
            touched = zip(before.entries_of(names), after.entries_of(names), strict=True)
            changed = [(old, new) for old, new in touched if _is_changed(old, new)]
            if not changed:
                return
            is_rewired = any(new.is_filled and old.recipe != new.recipe for old, new in changed)
            # To confirm what was sure tells the matcher nothing.
            teaches = any(o.status != "sure" or o.recipe != n.recipe for o, n in changed)
            # These stay in doubt for another reason, so a proposal would not see the edit.
            answered = [n.target for _, n in changed if n.doubts and n.decided_by == "answer"]
            self._push(
                after,
                label,
                edited=[new.target for _, new in changed],
                left_out=left_out,
                pending=step.pending or teaches,
                has_new_recipes=step.has_new_recipes or is_rewired,
                pinned=step.pinned.union(answered) if answered else step.pinned,
            )

    def _push(self, mapping: Mapping, label: str, **changes: Any) -> None:
        before = self.mapping
        cleared = dict.fromkeys(("edited", "followed", "highlighted", "left_out"), ())
        fields = {**cleared, "failure": "", "mapping": mapping, "label": label, **changes}
        self._history.push(replace(self.step, **fields))
        self._announce("edit", before)

    def _announce(self, event: str, before: Mapping) -> None:
        step = self.step
        touched = step.mapping.differing(before)
        if self.journal:
            self.unsaved = self.journal.record(
                step.mapping,
                self._first,
                touched,
                edited=self._history.edited,
                dropped=step.mapping.dropped - self._first.dropped,
                pending=step.pending,
                offers_earlier=step.offers_earlier,
            )
        self.on_change(event, touched)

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
                reasons=mapping.reasons,
                target_framework=self.target.framework,
            )
        return mapping.with_source(self.source).with_advisor(self.proposer)

    # Runs

    def record_run(self, tested: Mapping, failure: str) -> None:
        """Remember why the models differed with this mapping. No `failure` means a pass."""
        self._failed = (tested, failure) if failure else None

    def failed_run(self) -> str:
        """A warning that stands until a run passes."""
        if self._failed is None:
            return ""
        (tested, failure), mapping = self._failed, self.mapping
        if mapping.writes_like(tested):
            return f"The last run failed with this mapping. {failure}"
        return f"The last run failed, and the edits since are not verified. {failure}"

    # Proposing again

    def settle(self) -> None:
        """Propose the unsettled entries again, if an edit is pending. Call it without `lock`."""
        if not self.step.pending:
            return
        with self._proposing:
            while (step := self.step).pending:
                try:
                    result = self._proposed_after(step)
                except Exception as error:  # keep the edit, and report the failure
                    _log.exception("Proposing again failed")
                    result = replace(step, failure=str(error))
                with self.lock:
                    if self.step is step:
                        result = replace(result, pending=False, has_new_recipes=False)
                        self._history.done[-1] = result
                        self._announce("proposal", step.mapping)

    def advise(self, *, afresh: bool = False) -> None:
        """Make a proposal to rank candidates by, if there is none. Call it without `lock`.

        `afresh` also replaces one that was made for another step of the history.
        """
        if self.proposer.latest and not afresh:
            return
        with self._proposing:
            step = self.step
            if step.given is not None and step.given is step.mapping:
                self.proposer.own_entries(step.given, step.basis)
            if not self.proposer.latest or (afresh and self.proposer.basis is not step.basis):
                self.proposer.propose(step.mapping, step.basis)

    def _proposed_after(self, step: Step) -> Step:
        own = () if step.given is None else self.proposer.own_entries(step.given, None)
        basis = object()
        mapping = self.proposer.updated(
            step.mapping, step.pinned.union(own), step.has_new_recipes, basis
        )
        return replace(step, mapping=mapping, followed=mapping.changes(step.mapping), basis=basis)


def _is_changed(old: Entry, new: Entry) -> bool:
    return (old.decision, old.doubts, old.is_settled) != (new.decision, new.doubts, new.is_settled)


def _filled(entry: Entry, value: float) -> Entry:
    ops = parse_ops({"op": "fill", "value": value, "shape": entry.shape})
    return replace(entry, ops=ops).confirmed("user", "Filled by hand.")
