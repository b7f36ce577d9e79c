"""Stands where the browser would: sends the widget messages, and reads what it would draw."""

import json
import time

import ipywidgets

import ckpt_inspect as ci
from tests.builders import values_of


class Screen:
    def __init__(self, bench):
        self.bench, self.board = bench, bench.children[0]

    def do(self, action, **arguments):
        self.board._handle_custom_msg({"action": action, **arguments}, [])
        json.dumps(self.board.get_state(), ensure_ascii=False, allow_nan=False).encode()

    @property
    def rows(self):
        return self.board.table["rows"]

    @property
    def labels(self):
        return [row["label"] for row in self.rows]

    @property
    def chips(self):
        return {chip["name"]: chip["count"] for chip in self.board.head["chips"]}

    @property
    def editor(self):
        return self.board.detail["editor"]

    @property
    def notice(self):
        return "\n".join(self.board.notice.get("lines", []))

    @property
    def unapplied(self):
        return [row["label"] for row in self.rows if "not applied" in row["flags"]]

    def written(self):
        """The values that a conversion writes now."""
        options = dict.fromkeys(("accept_review", "allow_unmapped", "force"), True)
        mapping = self.bench.mapping
        report = ci.convert(self.bench.source, mapping, "written.npz", progress=False, **options)
        return values_of(report.path)

    def row(self, label):
        (row,) = (row for row in self.rows if row["title"] == label)
        return row

    def select(self, label, **arguments):
        self.do("select", id=self.row(label)["id"], **arguments)

    def accept(self, start):
        (offer,) = (o for o in self.board.notice["offers"] if o["label"].startswith(start))
        self.do("offer", label=offer["label"])
        self.finish()

    def tab(self, label):
        self.do("tab", index=[tab["label"] for tab in self.board.head["tabs"]].index(label))
        self.finish()

    def control(self, description):
        (found,) = (w for w in _walk(self.bench) if getattr(w, "description", "") == description)
        return found

    def press(self, description):
        self.control(description).click()
        self.finish()

    def finish(self):
        until(lambda: not self.board.jobs.busy)

    def values(self):
        until(lambda: self.board.values.get("text") != "Reading…")
        return self.board.values


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def _walk(widget):
    yield widget
    for child in widget.children if isinstance(widget, ipywidgets.Box) else ():
        yield from _walk(child)
