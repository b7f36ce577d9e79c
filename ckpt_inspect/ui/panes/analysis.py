"""Tabs that read every value when they are first opened: the diff, and a training run's drift."""

from __future__ import annotations

from collections import Counter
from typing import Any

from ...inspection import diff, drift, plot_tensor
from ...inspection.change import STATUSES
from ...mapping import Mapping
from ..frontend.board import Board, Data
from ..state.outline import Outline, Row, searcher, split_by
from ..state.session import Session
from .pane import Pane, Reading, button, number_text, picture


class AnalysisPane(Pane):
    """A frame with `summary()` and `plot()`, made by a job. `records` holds a row for each name."""

    layout = "analysis"
    activity = ""

    def __init__(self, board: Board) -> None:
        super().__init__(board)
        self.frame: Any = None
        self.records: dict[str, Data] = {}
        self._runs = 0

    def analyse(self) -> tuple[Any, dict[str, Data]]:
        raise NotImplementedError

    def on_shown(self) -> None:
        if self.frame is None:
            self.on_run()

    def on_run(self) -> None:
        self.board.jobs.start(self.activity, self._run)

    def _run(self) -> None:
        frame, records = self.analyse()
        with self.board.lock:
            self.frame, self.records, self._runs = frame, records, self._runs + 1
            self.start_afresh("all")
            self.board.publish()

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
        return {"chips": [self.chip("all", "All", len(self.records)), *chips]}

    def tools(self) -> list[Data]:
        return [
            self.tree_tool(),
            button("Overview", "deselect", "", self.current is not None),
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

    def on_shown(self) -> None:
        if self.frame is None or self._compared is not self._mapping():
            self.on_run()

    def on_through(self) -> None:
        self.on_run()  # before toggling, since it raises while another job runs
        self._through_mapping = not self._through_mapping

    def analyse(self) -> tuple[Any, dict[str, Data]]:
        with self.board.lock:
            session, mapping = self._session, self._mapping()
        frame = diff(session.source, session.target, mapping, progress=self.board.jobs.progress)
        self._compared = mapping
        return frame, {record["name"]: record for record in frame.to_dict("records")}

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
        record = self.records[row.names[0]]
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
            "lines": [record["note"]] if record["note"] else [],
            "facts": {"": facts},
        }

    def reading(self) -> Reading | None:
        if (row := self.current) is None or row.module is not None:
            return super().reading()
        name, session, mapping = row.names[0], self._session, self._compared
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

    def __init__(self, board: Board, run: Any) -> None:
        super().__init__(board)
        self._checkpoints = run

    def analyse(self) -> tuple[Any, dict[str, Data]]:
        frame = drift(self._checkpoints, progress=self.board.jobs.progress)
        figures = frame.groupby("name", sort=False).agg({"drift": "last", "change": "max"})
        broken = frame[frame["nonfinite"] > 0].groupby("name")["checkpoint"].first().to_dict()
        records = figures.to_dict("index")
        for name, record in records.items():
            status = "NaN or Inf" if name in broken else "moved" if record["drift"] else "same"
            record.update(status=status, broken=broken.get(name, ""))
        return frame, records

    def describe(self, row: Row) -> Data:
        files = {self.records[name]["broken"] for name in row.names}
        note = f"first in {files.pop()}" if len(files) == 1 and all(files) else ""
        cells = [self.largest(row, "drift"), self.largest(row, "change")]
        return {"badge": self.badge(row), "note": note, "cells": cells}

    def detail(self) -> Data:
        return {} if self.frame is None else {"lines": self.frame.summary().splitlines()}
