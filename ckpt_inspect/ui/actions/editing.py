"""Edits of the mapping. Each makes one call on the session and shows a notice of the result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ...errors import MappingError
from ...render.units import plural
from ..frontend.board import Board, Offer
from ..frontend.jobs import Debouncer
from ..panes.editor import Draft
from ..panes.mapping import MappingPane
from ..panes.preview import Preview
from ..state.session import Plan, Session

# Proposing again holds the GIL, so it waits until the edit has been drawn.
PROPOSAL_DELAY = 0.25


class MappingEditor(MappingPane):
    """While `proposes` is off, an edit leaves proposing again to its caller."""

    def __init__(self, board: Board, session: Session) -> None:
        super().__init__(board, session)
        self.on_settled: Callable[[], None] = lambda: None
        self.proposer = Debouncer(board.guard, PROPOSAL_DELAY)
        self.proposes = True
        self._offers: list[Offer] = []
        self._told: object = None
        session.on_change = self._changed_by

    def _changed_by(self, event: str, targets: Sequence[str]) -> None:
        with self.board.hold_sync():
            self.catch_up(targets, hold_selection=event == "proposal")
            if event != "proposal":
                self._offers, self.diverging = [], {}
                self.on_pointed()
                if self.proposes:
                    self.proposer.request(self._settle)
            if event == "undo" and (undone := self.session.next_step):
                self.board.say("info", f"Undone: {_named(undone.label, undone.subject)}.")
            elif event != "proposal" or self.board.notice is self._told:
                self._tell()
            self.board.publish()

    def _settle(self) -> None:
        self.session.settle()
        self.on_settled()
        if not self.session.is_large:
            basis = self.session.proposer.basis
            self.session.advise(afresh=True)
            if self.session.proposer.basis is not basis:  # they came from an edit that was undone
                self.board.perform(self.forget_candidates)

    def _tell(self) -> None:
        step, offers = self.session.step, list(self._offers)
        text = " ".join([f"{_named(step.label, step.subject)}.", *step.left_out])
        if step.pending and not self.proposes and self.session.is_large:
            text += " The rest is proposed again when the mapping is next used."
            offers.append(Offer("Propose now", self._propose_now))
        elif step.pending:
            text += " Proposing the rest again…"
        elif step.failure:
            text += f" The rest could not be proposed again: {step.failure}"
        elif step.followed:
            text += f" Proposing again changed {len(step.followed):,} more."
        if not step.pending and not self.open_count:
            text += " Every target is settled."
        if step.followed or len(step.subject) > 1:
            offers.append(Offer("Show changes", partial(self.on_filter, "changed")))
        self.board.say("done", text, *offers)
        self._told = self.board.notice

    def _propose_now(self) -> None:
        self._tell()
        self.proposer.request(self._settle)

    # The selected rows

    def on_confirm(self) -> None:
        """Confirm what is shown, which is the editor's draft if that was changed."""
        names = self.selected_names
        if (draft := self.draft) and draft.is_changed:
            self.on_apply()
        elif waiting := sorted(set(self.unapplied).intersection(names)):
            text = f"Not confirmed: {waiting[0]} has an edit that is not applied."
            self.board.say("error", text, Offer("Show it", partial(self.single_out, waiting[0])))
        elif names:
            filled = [name for name in names if self.mapping[name].status != "unmapped"]
            self.session.confirm(filled or names[:1])

    def on_keep(self) -> None:
        if names := self.selected_names:
            self.session.keep(names)
            self.forget_drafts(names)

    def on_zeros(self) -> None:
        self.session.fill(self.selected_names, 0)

    def on_ones(self) -> None:
        self.session.fill(self.selected_names, 1)

    # Edits that are previewed

    def on_spread(self) -> None:
        if (draft := self.draft) is None:
            return
        entry = self.mapping[draft.entry.target]
        if draft.is_changed:
            self._offer(draft.plan(True))
        elif entry.status == "keep":
            self.preview = Preview("Kept", lambda m: m.plan_keep([entry.target], True))
        else:
            self._offer(lambda m: m.plan_source(entry.target, entry.sources, entry.ops, True))

    def _offer(self, plan: Plan) -> None:
        self.renaming, self.preview = None, Preview("Changed", plan)
        self.board.show(self)

    def on_apply_preview(self, overwrite: bool = False) -> None:
        if preview := self.preview:
            step = self.session.step
            reach = self.session.apply(preview.label, preview.plan, overwrite)
            self.on_close_preview()
            if self.session.step is step:
                self.board.say("info", " ".join(["Nothing changed.", *reach.left_out()]))

    def on_rename(self, source: str, target: str, overwrite: bool = False) -> None:
        self.renaming = source, target
        self.on_type_rename(source, target)
        self.on_apply_preview(overwrite)

    # The whole mapping

    def on_answer(self, topic: str, answer: str) -> None:
        self.session.answer(topic, answer)

    def on_drop(self, id: str | None = None) -> None:
        self.session.drop(self.needs.sources_of(id))

    def on_undo(self) -> None:
        self.session.undo()
        if (undone := self.session.next_step) and undone.subject:
            self.go_to(undone.subject[0])

    def on_redo(self) -> None:
        self.session.redo()

    def on_restore(self) -> None:
        self.session.restore()

    def on_discard(self) -> None:
        step = self.session.step
        self.session.discard()
        if self.session.step is not step:
            self._offers = [Offer("Undo", self.session.undo)]
            self._tell()

    # The editor

    def on_pick(self, index: int) -> None:
        if not (draft := self.draft) or index >= len(draft.options):
            return
        option = draft.options[index]
        if not option.sources and not option.ops:
            self.on_keep()
            return
        was = draft.sources, draft.text
        draft.take(option)
        is_staged = was == (draft.sources, draft.text)
        if len(self.selected_names) > 1 and draft.sources != draft.entry.sources and not is_staged:
            self.board.say("info", "Check what each block gets, then Apply or Confirm.")
            return
        try:
            self._apply(draft)
        except MappingError as error:
            self.board.say("info", f"{error} Choose ops, such as a split or a resize.")

    def on_add_source(self, index: int) -> None:
        if (draft := self.draft) and index < len(draft.options):
            draft.add_sources(draft.options[index].sources)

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
        self.forget_drafts(self.selected_names[:1])

    def on_apply(self) -> None:
        if draft := self.draft:
            self._apply(draft)

    def _apply(self, draft: Draft) -> None:
        """Make the edit on the selected row, and offer it to the siblings outside that row."""
        names, step = self.selected_names, self.session.step
        label = "Set the ops of" if draft.sources == draft.entry.sources else "Set the source of"
        everywhere = draft.plan(True)
        self.session.apply(label, draft.plan(names[1:]), overwrite=True)
        self.forget_drafts(names[:1])
        if self.session.step is step:
            self.board.say("info", "That is how it is set already.")
        elif others := len(self.outline.siblings(names[0])) - len(names):
            label = f"Apply to {plural(others, 'sibling')}"
            self._offers = [Offer(label, partial(self._offer, everywhere), "a")]
            self._tell()


def _named(label: str, names: Sequence[str]) -> str:
    if not names:
        return label
    return f"{label} {names[0] if len(names) == 1 else plural(len(names), 'target')}"
