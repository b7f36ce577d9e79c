"""Edits of the mapping. Each makes one call on the session and shows a notice of the result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ...errors import MappingError
from ...mapping import Entry
from ...ops import Ops
from ...render.units import plural
from ..frontend.board import Board, Offer
from ..frontend.jobs import Debouncer
from ..panes.mapping import MappingPane
from ..state.session import Session, Siblings

Edit = Callable[[Siblings], None]
# Proposing again holds the GIL, so it waits until the edit has been drawn.
PROPOSAL_DELAY = 0.25


class MappingEditor(MappingPane):
    def __init__(self, board: Board, session: Session) -> None:
        super().__init__(board, session)
        self.on_settled: Callable[[], None] = lambda: None
        self.proposer = Debouncer(board.guard, PROPOSAL_DELAY)
        self._remark = ""
        self._offers: list[Offer] = []
        self._told: object = None
        session.on_change = self._changed_by

    def _changed_by(self, event: str, targets: Sequence[str]) -> None:
        with self.board.hold_sync():
            self.catch_up(targets, hold_selection=event == "proposal")
            if event != "proposal":
                self._remark, self._offers, self.diverging = "", [], {}
                self.proposer.request(self._settle)
            if event == "undo" and (undone := self.session.next_step):
                self.board.say("info", f"Undone: {undone.label} {_named(undone.subject)}.")
            elif event != "proposal" or self.board.notice is self._told:
                self._tell()
            self.board.publish()

    def _settle(self) -> None:
        self.session.settle()
        self.on_settled()

    def _tell(self) -> None:
        step, offers = self.session.step, list(self._offers)
        text = f"{step.label} {_named(step.subject)}.{self._remark}"
        if step.pending:
            text += " Proposing the rest again…"
        elif step.failure:
            text += f" The rest could not be proposed again: {step.failure}"
        elif step.followed:
            text += f" Proposing again changed {len(step.followed):,} more."
        if not step.pending and not self.open_count:
            text += " Every target is settled."
        if step.followed or len(step.subject) > 1:
            offers.append(Offer("Show changes", self._show_changes))
        self.board.say("done", text, *offers)
        self._told = self.board.notice

    def _show_changes(self) -> None:
        self.on_filter("changed")

    def _apply(self, edit: Edit) -> None:
        """Make an edit on the selected row, and offer it to the siblings outside that row."""
        names, step = self.selected_names, self.session.step
        edit(names[1:] or False)
        if self.session.step is step:
            self.board.say("info", "That is how it is set already.")
            return
        untouched = set(names).difference(self.session.step.edited)
        if misfits := sum(self.mapping[name].status != "confirmed" for name in untouched):
            self._remark = f" It does not fit {plural(misfits, 'sibling')}, left as before."
        if others := len(self.outline.siblings(names[0])) - len(names):
            label = f"Apply to {plural(others, 'sibling')}"
            self._offers = [Offer(label, partial(self._spread, edit), "a")]
        self._tell()

    def _spread(self, edit: Edit) -> None:
        step = self.session.step
        edit(True)
        if self.session.step is step:
            self.board.say("info", "Nothing changed: the siblings are set so, or it fits none.")

    def on_confirm(self) -> None:
        names = self.selected_names
        filled = [name for name in names if self.mapping[name].status != "unmapped"]
        if names:
            self.session.confirm(filled or names[:1])

    def on_keep(self) -> None:
        if names := self.selected_names:
            self.session.keep(names)

    def on_zeros(self) -> None:
        self.session.fill(self.selected_names, 0)

    def on_ones(self) -> None:
        self.session.fill(self.selected_names, 1)

    def on_spread(self) -> None:
        if draft := self.draft:
            entry = draft.entry
            if self.mapping[entry.target].status == "keep":
                self.session.keep([entry.target], siblings=True)
            else:
                self._spread(
                    partial(self.session.set_source, entry.target, entry.sources, entry.ops)
                )

    def on_undo(self) -> None:
        self.session.undo()
        if (undone := self.session.next_step) and undone.subject:
            self.go_to(undone.subject[0])

    def on_redo(self) -> None:
        self.session.redo()

    def on_restore(self) -> None:
        self.session.restore()

    def on_discard(self) -> None:
        if self.session.journal:
            self.session.journal.discard_earlier()

    def on_rename(self, source: str, target: str) -> None:
        self.session.rename(source.strip(), target.strip())
        self.renaming = None

    # The editor

    def on_pick(self, index: int) -> None:
        if not (draft := self.draft) or index >= len(draft.options):
            return
        option = draft.options[index]
        if not option.sources and not option.ops:
            self.on_keep()
            return
        try:
            self._apply(
                self._setting(draft.entry, option.sources, None if draft.query else option.ops)
            )
        except MappingError as error:
            draft.set_sources(option.sources)
            self.board.say("info", str(error))

    def on_add_source(self, index: int) -> None:
        if (draft := self.draft) and index < len(draft.options):
            draft.set_sources((*draft.sources, *draft.options[index].sources))

    def on_drop_source(self, index: int) -> None:
        if draft := self.draft:
            draft.set_sources(draft.sources[:index] + draft.sources[index + 1 :])

    def on_find_source(self, query: str) -> None:
        if draft := self.draft:
            draft.query = query.strip()

    def on_type_ops(self, text: str) -> None:
        if draft := self.draft:
            draft.text = text

    def on_choose(self, menu: str, label: str) -> None:
        if draft := self.draft:
            draft.choose(menu, label)

    def on_reset(self) -> None:
        self._draft = None

    def on_apply(self) -> None:
        if draft := self.draft:
            self._apply(self._setting(draft.entry, draft.sources, draft.ops()))
            self._draft = None

    def _setting(self, entry: Entry, sources: tuple[str, ...], ops: Ops | None) -> Edit:
        """When only the ops change, siblings keep their own sources."""
        if sources == entry.sources and ops is not None:
            return partial(self.session.set_ops, entry.target, ops)
        return partial(self.session.set_source, entry.target, sources, ops)


def _named(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else plural(len(names), "target")
