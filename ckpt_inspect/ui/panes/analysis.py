"""Tabs that read every value when they are first opened: the diff, and a training run's drift."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ...checkpoint import Checkpoint
from ...inspection import diff, plot_tensor
from ...inspection.change import STATUSES
from ...inspection.training_run import drift_of, run_of
from ...mapping import Mapping
from ...render.units import plural
from ..frontend.board import Board, Data, Offer
from ..state.outline import Outline, Row, searcher, split_by
from ..state.session import Session
from .pane import Pane, Reading, button, number_text, picture

_SERIES_OFFERED = 8


class AnalysisPane(Pane):
    """A frame with `summary()` and `plot()`, made by a job. `records` holds a row for each name."""

    layout = "analysis"
    activity = ""

    def __init__(self, board: Board) -> None:
        super().__init__(board)
        self.frame: Any = None
        self.records: dict[str, Data] = {}
        self._runs, self._is_outdated = 0, False

    def analyse(self) -> Callable[[], None]:
        """Read the values, and return a call that takes in the result, for use under the lock."""
        raise NotImplementedError

    def staleness(self) -> str:
        """Why the rows are not what reading now would give, if they may not be."""
        return "it was not read again to the end" if self._is_outdated else ""

    def on_shown(self) -> None:
        if self.frame is None or self.staleness():
            self.on_run()

    def on_run(self) -> None:
        self.board.jobs.start(self.activity, self._run)
        self._is_outdated = True

    def _run(self) -> None:
        try:
            take = self.analyse()
            with self.board.lock:
                take()
                self._is_outdated = False
        finally:
            self.board.publish()

    def show(self, frame: Any, records: dict[str, Data]) -> None:
        self.frame, self.records, self._runs = frame, records, self._runs + 1
        self.start_afresh("all")

    def worst(self, row: Row, *figures: str) -> str:
        def badness(name: str) -> list[float]:
            values = (self.records[name][figure] for figure in figures)
            return [value if value == value else -1 for value in values]

        return max(row.names, key=badness)

    def make_outline(self) -> Outline:
        return Outline(self.records, split_by(lambda name: self.records[name]["status"]))

    def list_rows(self) -> list[Row]:
        return self.outline.rows(
            where=lambda group: self.filter in ("all", self.records[group.names[0]]["status"]),
            among=set(filter(searcher(self.query), self.records)) if self.query else None,
            tree=self.tree,
        )

    def largest(self, row: Row, figure: str) -> Data:
        values = (self.records[name][figure] for name in row.names)
        known = [value for value in values if value == value]
        return {"text": number_text(max(known)) if known else ""}

    def badge(self, row: Row) -> str | None:
        return self.records[row.names[0]]["status"] if row.module is None else None

    def empty_text(self) -> str:
        return "Not read yet." if self.frame is None else super().empty_text()

    def summary(self) -> Data:
        counts = Counter(record["status"] for record in self.records.values())
        order = sorted(counts, key=lambda s: STATUSES.index(s) if s in STATUSES else -1)
        chips = [
            self.chip(status, status[0].upper() + status[1:], counts[status]) for status in order
        ]
        chips.insert(0, self.chip("all", "All", len(self.records)))
        return {"chips": chips, "warnings": self.warnings()}

    def warnings(self) -> list[str]:
        why = self.frame is not None and self.staleness()
        return [f"This result is out of date: {why}. Press Read again."] if why else []

    def tools(self) -> list[Data]:
        return [
            self.tree_tool(),
            button("Summary", "deselect", "", self.current is not None),
            button("Read again", "run"),
        ]

    def reading(self) -> Reading | None:
        if (frame := self.frame) is None:
            return None
        return self._runs, lambda: {"image": picture(frame.plot()), "alt": f"{self.title} by layer"}


class DiffPane(AnalysisPane):
    title = "Diff"
    activity = "Comparing"
    columns = ("Status", "Tensor", "Relative difference", "Largest difference")

    def __init__(self, board: Board, session: Session) -> None:
        super().__init__(board)
        self._session = session
        # Two checkpoints of one model are compared as they are.
        shared = sum(name in session.source for name in session.target)
        same_framework = session.source.framework == session.target.framework
        self._through_mapping = not (same_framework and shared > len(session.target) / 2)
        self._compared: Mapping | None = None

    def _mapping(self) -> Mapping | None:
        return self._session.mapping if self._through_mapping else None

    def staleness(self) -> str:
        now, then = self._mapping(), self._compared
        if (now is None) != (then is None):
            return f"it was made {'without' if then is None else 'through'} the mapping"
        return super().staleness() if now is then else "the mapping has changed since"

    def on_through(self) -> None:
        self.on_run()  # before toggling, since it raises while another job runs
        self._through_mapping = not self._through_mapping

    def analyse(self) -> Callable[[], None]:
        with self.board.lock:
            session, mapping = self._session, self._mapping()
        frame = diff(session.source, session.target, mapping, progress=self.board.jobs.progress)
        records = {record["name"]: record for record in frame.to_dict("records")}

        def take() -> None:
            self._compared = mapping
            self.show(frame, records)

        return take

    def describe(self, row: Row) -> Data:
        notes = {self.records[name]["note"] for name in row.names}
        return {
            "badge": self.badge(row),
            "note": notes.pop() if len(notes) == 1 else "",
            "cells": [self.largest(row, "relative"), self.largest(row, "max_abs")],
        }

    def tools(self) -> list[Data]:
        through = button("Through the mapping", "through", pressed=self._through_mapping)
        return [through, *super().tools()]

    def detail(self) -> Data:
        if (row := self.current) is None or row.module is not None:
            return {} if self.frame is None else {"title": self.frame.summary(), "prose": True}
        record = self.records[self.worst(row, "relative", "max_abs")]
        facts = [
            [side, f"{list(record[f'shape_{key}'])} {record[f'dtype_{key}']}"]
            for side, key in (("source", "a"), ("target", "b"))
            if isinstance(record[f"shape_{key}"], tuple)
        ]
        if record["status"] == "changed":
            figures = ("differing", "max_abs", "relative", "cosine")
            facts += [[figure, number_text(record[figure])] for figure in figures]
        return {
            "title": record["name"],
            "badge": record["status"],
            "scope": _scope(row, record["status"] == "changed"),
            "lines": [record["note"]] if record["note"] else [],
            "facts": {"": facts},
        }

    def reading(self) -> Reading | None:
        if (row := self.current) is None or row.module is not None:
            return super().reading()
        name = self.worst(row, "relative", "max_abs")
        session, mapping = self._session, self._compared
        if self.records[name]["status"] in ("added", "missing"):
            return None

        def read() -> Data:
            figure = plot_tensor(session.source, name, session.target, mapping)
            return {"image": picture(figure), "alt": f"Both sides of {name}"}

        return (self._runs, name), read


class DriftPane(AnalysisPane):
    title = "Drift"
    activity = "Reading the run"
    columns = ("Status", "Tensor", "Drift from the first", "Largest step")

    def __init__(self, board: Board, folder: Path, on_latest: Callable[[Checkpoint], None]) -> None:
        super().__init__(board)
        self._folder, self._on_latest = folder, on_latest
        self._titles: list[str] = []
        self._series = self._verdict = ""

    def analyse(self) -> Callable[[], None]:
        run = run_of(self._folder)
        frame = drift_of(run, progress=self.board.jobs.progress)
        label = (frame.first_nonfinite or [None])[0]
        failed = next((title for title in run.series if label in run.series[title]), None)
        verdict = frame.summary()

        def take() -> None:
            self.frame, self._titles, self._verdict = frame, run.ranked(), verdict
            self._on_latest(run.latest)
            self._show_series(run.main if failed is None else failed)

        return take

    def _show_series(self, title: str) -> None:
        """Series share their tensors' names, so the table has one at a time."""
        rows = self.frame[self.frame["series"] == title]
        figures = rows.groupby("name", sort=False).agg({"drift": "last", "change": "max"})
        broken = rows[rows["nonfinite"] > 0].groupby("name")["checkpoint"].first().to_dict()
        records = figures.to_dict("index")
        for name, record in records.items():
            step = record["change"]
            status = "moved" if step > 0 else "same" if step == 0 else "not compared"
            record.update(status="NaN or Inf" if name in broken else status)
            record.update(broken=broken.get(name, ""))
        self._series = title
        self.show(self.frame, records)

    def tools(self) -> list[Data]:
        others = [button(f"Series: {self._series}", "series")] * (len(self._titles) > 1)
        return [*others, *super().tools()]

    def on_series(self) -> None:
        others = [title for title in self._titles if title != self._series][:_SERIES_OFFERED]
        offers = (Offer(title, partial(self._show_series, title)) for title in others)
        self.board.say("info", f"The table shows {self._series}. Show instead:", *offers)

    def warnings(self) -> list[str]:
        lost = {} if self.frame is None else self.frame.left_out
        heading = [f"{plural(len(lost), 'file')} could not be read:"] * bool(lost)
        return [*super().warnings(), *heading, *lost.values()]

    def describe(self, row: Row) -> Data:
        files = {self.records[name]["broken"] for name in row.names}
        note = f"first in {files.pop()}" if len(files) == 1 and all(files) else ""
        cells = [self.largest(row, "drift"), self.largest(row, "change")]
        return {"badge": self.badge(row), "note": note, "cells": cells}

    def detail(self) -> Data:
        if (row := self.current) is None or row.module is not None:
            return {"lines": self._verdict.splitlines()} if self._verdict else {}
        name = self.worst(row, "drift", "change")
        rows = self.frame[(self.frame["series"] == self._series) & (self.frame["name"] == name)]
        steps = [
            [one.checkpoint, _step_text(one.norm, one.drift, one.nonfinite)]
            for one in rows.itertuples()
        ]
        status = self.records[name]["status"]
        scope = _scope(row, status != "same")
        return {"title": name, "badge": status, "scope": scope, "facts": {"": steps}}


def _scope(row: Row, differ: bool) -> str:
    return f"the {'worst' if differ else 'first'} of {len(row.names):,}" if row.folds else ""


def _step_text(norm: float, drift: float, nonfinite: int) -> str:
    if nonfinite:
        return f"{nonfinite:,} NaN or Inf"
    return f"norm {number_text(norm)}, drift {number_text(drift)}"
