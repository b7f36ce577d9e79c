"""The mapping as a table under its summary, and the detail of the selected row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ...inspection import plot_tensor
from ...mapping import OPEN_STATUSES, STATUSES, Entry
from ...render.units import count_text, plural
from ..frontend.board import Board, Data
from ..frontend.jobs import Debouncer
from ..state.outline import Outline, Row, searcher
from ..state.session import Session
from .editor import Draft
from .mapping_rows import Grouping, describe_row, in_words, searchable, tally
from .needs import Needs
from .overview import Overview
from .pane import Pane, Reading, button, form_of, picture
from .preview import NOTHING, Preview, rename_patterns
from .unused import UnusedPane

_RANKED_AT_ONCE = 3000  # targets; with more, the row is drawn first and its candidates follow


class MappingPane(Pane):
    """Displays the mapping. `actions.editing.MappingEditor` adds the actions that change it."""

    title = "Mapping"
    layout = "mapping"
    columns = ("Status", "Target", "Source", "Ops")

    def __init__(self, board: Board, session: Session) -> None:
        self.session, self.mapping = session, session.mapping
        super().__init__(board)
        self.renaming: tuple[str, str] | None = None
        self.preview: Preview | None = None  # of the rename, or else of an edit of the siblings
        self.needs = Needs(board, session)
        self.overview = Overview(lambda: self.mapping)
        self.diverging: dict[str, str] = {}
        self._changed: set[str] = set()
        self._held: set[str] = set()
        self._drafts: dict[str, Draft] = {}
        self._ranking: Draft | None = None
        self._grouping = Grouping()
        self._grouping.note(self.mapping, self.mapping)
        self._shows_values = False
        self._ranker = Debouncer(board.guard, delay=0.1)
        self._counts: Counter[str] = Counter()
        self._values_by_status: Counter[str] = Counter()
        for entry in self.mapping.entries:
            self._count(entry, 1)
        self.unused, self._warnings = self.mapping.unused, self.mapping.warnings
        self.unused_pane = UnusedPane(self, session.source, lambda: self.unused)
        self.filter = "open" if self.open_count or self.needs.to_be_dropped else "all"
        self._place(0)

    @property
    def open_count(self) -> int:
        return sum(self._counts[status] for status in OPEN_STATUSES)

    def catch_up(self, targets: Sequence[str], *, hold_selection: bool) -> None:
        """Refresh these targets. `hold_selection` keeps selected rows listed despite the filter."""
        self._held = set(self.selected_names) if hold_selection else set()
        earlier, self.mapping = self.mapping, self.session.mapping
        self._grouping.note(self.mapping, targets)
        self.outline.refresh(targets)
        for name, draft in self._drafts.items():
            if draft.entry.recipe != self.mapping[name].recipe:
                draft.follow(self.mapping[name])
        for name in set(targets):
            self._count(earlier[name], -1)
            self._count(self.mapping[name], 1)
        moved = any(earlier[name].sources != self.mapping[name].sources for name in targets)
        kept = (earlier.all_derived, earlier.reasons)
        if moved or kept != (self.mapping.all_derived, self.mapping.reasons):
            self.unused, self._warnings = self.mapping.unused, self.mapping.warnings
            self.needs.find_unused()
        step = self.session.step
        self._changed = {*step.subject, *step.followed}
        self.invalidate()
        self.unused_pane.invalidate()

    def _count(self, entry: Entry, times: int) -> None:
        self._counts[entry.status] += times
        self._values_by_status[entry.status] += times * entry.size

    # The table

    def make_outline(self) -> Outline:
        return Outline(
            self.mapping,
            self._grouping.split,
            lambda usual, other: self.mapping[usual].shape == self.mapping[other].shape,
        )

    def list_rows(self) -> list[Row]:
        mapping, among = self.mapping, self._changed if self.filter == "changed" else None
        among = self.overview.picked if self.filter == "picked" else among
        if self.query:
            matches = searcher(self.query)
            entries = mapping.entries if among is None else map(mapping.__getitem__, among)
            among = {e.target for e in entries if matches(searchable(mapping, e))}
        if self.filter in ("all", "changed", "picked"):
            return self.outline.rows(among=among, tree=self.tree)
        wanted = OPEN_STATUSES if self.filter == "open" else (self.filter,)

        def where(group: Row) -> bool:
            held = bool(self._held) and not self._held.isdisjoint(group.names)
            return held or mapping[group.names[0]].status in wanted

        return self.outline.rows(where=where, among=among, tree=self.tree)

    def describe(self, row: Row) -> Data:
        return describe_row(self.mapping, row)

    def flags(self, row: Row) -> list[str]:
        marks = {"diverges": self.diverging.keys(), "changed": self._changed}
        marks["not applied"] = set(self.unapplied)
        found = [flag for flag, names in marks.items() if names and not names.isdisjoint(row.names)]
        return found + super().flags(row)

    def empty_text(self) -> str:
        if self.filter == "open" and not self.query and self.needs.to_be_dropped:
            return "Every target is settled."
        if self.filter == "open" and not self.query:
            left = f", with {plural(len(self.unused), 'source tensor')} unused" * bool(self.unused)
            return f"Nothing needs you. The mapping is ready to convert{left}."
        hint = " Choose All to search every row." if self.query and self.filter != "all" else ""
        return super().empty_text() + hint

    def summary(self) -> Data:
        chips = [self.chip("open", "Needs you", self.open_count + len(self.needs.to_be_dropped))]
        for status in (*OPEN_STATUSES, "sure", "confirmed", "keep"):
            if self._counts[status] or status == self.filter or status not in ("confirmed", "keep"):
                chips.append(self.chip(status, status.capitalize(), self._counts[status]))
        chips.append(self.chip("all", "All", len(self.mapping)))
        if self._changed or self.filter == "changed":
            chips.append(self.chip("changed", "Just changed", len(self._changed)))
        if self.filter == "picked":
            chips.append(self.chip("picked", self.overview.picked_label, len(self.overview.picked)))
        chips.append(self.chip("unused", "Unused sources", len(self.unused)))
        values = self._values_by_status
        total = sum(values.values())
        filled = total - values["unmapped"] - values["keep"]
        share = filled * 1000 // max(total, 1) / 10  # rounded down, so that 100% means all
        meter = {
            "text": f"{share:g}% of {count_text(total)} parameters covered",
            "parts": [[status, values[status]] for status in STATUSES if values[status]],
        }
        saving = {"restorable": len(self.session.restorable()), "unsaved": self.session.unsaved}
        warnings = [*self._warnings, *filter(None, [self.session.failed_run()])]
        return {"chips": chips, "meter": meter, "warnings": warnings, **saving}

    def head(self) -> Data:
        needs = self.needs.describe() if self.filter == "open" else {}
        overview = self.overview.describe(is_picking=self.filter == "picked")
        return super().head() | needs | {"overview": overview}

    def tools(self) -> list[Data]:
        return [
            button("Overview", "toggle_overview", "g", pressed=self.overview.is_open),
            self.tree_tool(),
            button("Rename", "toggle_rename", "r", pressed=self.renaming is not None),
            button("Undo", "undo", "z", self.session.previous is not None),
            button("Redo", "redo", "y", self.session.next_step is not None),
        ]

    # The detail

    @property
    def unapplied(self) -> list[str]:
        """The targets whose editor holds something that the mapping does not."""
        return [name for name, draft in self._drafts.items() if draft.is_changed]

    @property
    def draft(self) -> Draft | None:
        """The draft in view. A folded row is edited through its first tensor."""
        rows = self.selection
        if len(rows) != 1 or rows[0].module is not None or self.renaming or self.preview:
            return None
        name = rows[0].names[0]
        if name not in self._drafts:
            self._drafts = {n: draft for n, draft in self._drafts.items() if draft.is_changed}
            self._drafts[name] = Draft(self.mapping[name], self.session)
        draft = self._drafts[name]
        if draft.candidates is None:
            if len(self.mapping) <= _RANKED_AT_ONCE and self.session.proposer.latest:
                draft.candidates = self.mapping.candidates(name)
            elif self._ranking is not draft:
                self._ranking = draft
                self._ranker.request(self.board.then_publish(lambda: self._rank(draft)))
        return draft

    def forget_drafts(self, targets: Sequence[str]) -> None:
        for name in self._drafts.keys() & targets:
            del self._drafts[name]

    def forget_candidates(self) -> None:
        for draft in self._drafts.values():
            draft.candidates = None

    def _rank(self, draft: Draft) -> None:
        try:
            self.session.advise()
            draft.candidates = self.session.mapping.candidates(draft.entry.target)
        finally:
            draft.candidates = draft.candidates or []
            self._ranking = None if self._ranking is draft else self._ranking

    def detail(self) -> Data:
        reach = self.preview.describe(self.session.choosable) if self.preview else NOTHING
        if self.renaming is not None:
            source, target = self.renaming
            return {"rename": reach | {"source": source, "target": target}}
        if self.preview:
            label = f"Change {plural(reach['count'], 'target')}"
            apply = button(label, "apply_preview", "a", bool(reach["count"]), primary=True)
            return {"spread": reach, "actions": [apply]}
        entries = self.mapping.entries_of(self.selected_names)
        if not entries:
            return {}
        draft = self.draft
        can_confirm = bool(draft and draft.is_changed) or any(map(_can_confirm, entries))
        actions = [
            button("Confirm", "confirm", "c", can_confirm, primary=True),
            button("Keep", "keep", "k", any(entry.status != "keep" for entry in entries)),
        ]
        if draft is None:
            if not any(entry.sources for entry in entries):
                actions += [button("Fill with 0", "zeros"), button("Fill with 1", "ones")]
            title = plural(len(self.selection), "row") + " selected"
            return {
                "title": title,
                "lines": [tally(Counter(entry.status for entry in entries))],
                "actions": actions,
            }
        return self._entry_detail(entries, draft, actions)

    def _entry_detail(self, entries: list[Entry], draft: Draft, actions: list[Data]) -> Data:
        entry = entries[0]
        others = len(self.outline.siblings(entry.target)) - len(entries)
        if others and (entry.status != "unmapped" or draft.is_changed):
            taken = any(offer["key"] for offer in self.board.notice.get("offers", ()))
            label = f"Apply to {plural(others, 'sibling')}"
            actions.append(button(label, "spread", "" if taken else "a"))
        if self.session.source.has_values or self.session.target.has_values:
            actions.append(button("Values", "toggle_values", "v", pressed=self._shows_values))
        lines = [self.diverging.get(entry.target, ""), entry.why]
        before = self.session.previous
        if before is not None and entry.target in self._changed:
            lines.append(f"Before the last edit: {in_words(before[entry.target])}.")
        return {
            "title": entry.target,
            "note": form_of([entry]),
            "scope": f"and {len(entries) - 1:,} more like it" if len(entries) > 1 else "",
            "badge": entry.status,
            "lines": [line for line in lines if line],
            "actions": actions,
            "editor": draft.describe(self.selection[0].names[1:]),
        }

    def reading(self) -> Reading | None:
        if not self._shows_values or (draft := self.draft) is None:
            return None
        source, target, mapping = self.session.source, self.session.target, self.mapping
        name = draft.entry.target

        def read() -> Data:
            image = picture(plot_tensor(source, name, target, mapping))
            return {"image": image, "alt": f"Histogram and heat map of {name}"}

        return (name, draft.entry.recipe, *mapping.derivation(draft.entry.sources)), read

    def on_filter(self, name: str) -> None:
        if name == "unused":
            self.board.show(self.unused_pane)
        else:
            self._held = set()
            super().on_filter(name)
            self._place(0)
            self.board.show(self)

    def on_toggle_overview(self) -> None:
        self.overview.is_open = not self.overview.is_open

    def on_toggle_colours(self) -> None:
        self.overview.toggle_colours()

    def on_pick_blocks(self, key: str) -> None:
        self.overview.pick(key)
        self.query, self._query_resets = "", self._query_resets + 1
        self.on_filter("picked" if self.overview.picked else "unused")
        if self.overview.picked:
            self.on_select_all()

    def on_toggle_values(self) -> None:
        self._shows_values = not self._shows_values

    def on_toggle_rename(self) -> None:
        if self.renaming:
            self.on_close_preview()
            return
        self.preview = None
        entries = [self.mapping[name] for name in self.selected_names] if self.draft else []
        self.renaming = "", ""
        self.on_type_rename(*(rename_patterns(entries) if entries else self.renaming))

    def on_type_rename(self, source: str, target: str) -> None:
        if self.renaming is not None:
            patterns = self.renaming = source.strip(), target.strip()
            preview = Preview("Renamed", lambda mapping: mapping.plan_rename(*patterns))
            self.preview = preview if all(patterns) else None

    def on_close_preview(self) -> None:
        self.renaming = self.preview = None

    def on_pointed(self) -> None:
        self.preview = self.preview if self.renaming else None

    def on_show_question(self, topic: str) -> None:
        for question in self.mapping.questions():
            if question.topic == topic:
                self.select_names(question.targets)


def _can_confirm(entry: Entry) -> bool:
    return entry.status in ("sure", "review")
