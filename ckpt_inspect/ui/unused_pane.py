"""Source tensors that no target takes, under their reasons."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..render.units import count_text
from .outline import Outline, Row, searcher, split_by
from .pane import Data, Pane, form_of

if TYPE_CHECKING:
    from .mapping_view import MappingView


class UnusedPane(Pane):
    """Shown in the mapping's tab, as one of its filters."""

    title = "Unused sources"
    columns = ("", "Source", "Shape")
    layout = "unused"

    def __init__(self, owner: MappingView) -> None:
        super().__init__(owner.board)
        self.tab = self._owner = owner

    def make_outline(self) -> Outline:
        unused = self._owner.unused
        return Outline(filter(searcher(self.query), unused), split_by(unused.get), _never)

    def list_rows(self) -> list[Row]:
        toggled, self.outline = self.outline.toggled, self.make_outline()
        self.outline.toggled = toggled
        return self.outline.rows(heading=self._owner.unused.__getitem__)

    def describe(self, row: Row) -> Data:
        tensors = [self._owner.session.source[name] for name in row.names]
        if row.module is None:
            return {"cells": [{"text": form_of(tensors)}]}
        values = count_text(sum(tensor.size for tensor in tensors))
        return {"prose": True, "cells": [{"text": f"{values} values"}]}

    def empty_text(self) -> str:
        return super().empty_text() if self.query else "Every source tensor is used."

    def summary(self) -> Data:
        summary = self._owner.summary()
        chips = [chip | {"on": chip["name"] == "unused"} for chip in summary["chips"]]
        return summary | {"chips": chips}

    def detail(self) -> Data:
        return {}

    def on_filter(self, name: str) -> None:
        self._owner.on_filter(name)


def _never(usual: str, other: str) -> bool:
    return False
