"""Source tensors that no target takes, grouped by the reason."""

from __future__ import annotations

from collections.abc import Callable

from ...checkpoint import Checkpoint
from ...render.units import count_text
from ..frontend.board import Data
from ..state.outline import Outline, Row, searcher, split_by
from .pane import Pane, form_of


class UnusedPane(Pane):
    """Shown in the mapping's tab, as one of its filters."""

    title = "Unused sources"
    columns = ("", "Source", "Shape")
    layout = "unused"

    def __init__(self, tab: Pane, source: Checkpoint, unused: Callable[[], dict[str, str]]) -> None:
        super().__init__(tab.board)
        self.tab, self._source, self._unused = tab, source, unused

    def make_outline(self) -> Outline:
        unused = self._unused()
        return Outline(filter(searcher(self.query), unused), split_by(unused.get), _never)

    def list_rows(self) -> list[Row]:
        toggled, self.outline = self.outline.toggled, self.make_outline()
        self.outline.toggled = toggled
        return self.outline.rows(heading=self._unused().__getitem__)

    def describe(self, row: Row) -> Data:
        tensors = [self._source[name] for name in row.names]
        if row.module is None:
            return {"cells": [{"text": form_of(tensors)}]}
        values = count_text(sum(tensor.size for tensor in tensors))
        return {"prose": True, "cells": [{"text": f"{values} values"}]}

    def empty_text(self) -> str:
        return super().empty_text() if self.query else "Every source tensor is used."

    def summary(self) -> Data:
        summary = self.tab.summary()
        chips = [chip | {"on": chip["name"] == "unused"} for chip in summary["chips"]]
        return summary | {"chips": chips}

    def detail(self) -> Data:
        return {}

    def on_filter(self, name: str) -> None:
        self.tab.on_filter(name)


def _never(usual: str, other: str) -> bool:
    return False
