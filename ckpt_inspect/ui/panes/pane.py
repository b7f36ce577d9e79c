"""What all tabs share: a table with a filter, a search, a selection, and values read on demand."""

from __future__ import annotations

import base64
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from ...checkpoint import Checkpoint
from ...errors import CheckpointError
from ...mapping import Entry
from ...render.units import plural, printable
from ...tensor import Tensor
from ..frontend.board import Board, Data
from ..frontend.jobs import Debouncer
from ..state.outline import Outline, Row

WINDOW_ROWS = 120
Reading = tuple[Hashable, Callable[[], Data]]


class Pane:
    title = ""
    layout = "tensors"
    columns: Sequence[str] = ()

    def __init__(self, board: Board) -> None:
        self.board = board
        self.tab: Pane = self
        self.filter, self.query, self.tree = "all", "", False
        self.cursor: int | None = None
        self._selected: set[str] = set()
        self._anchor = self._top = self._reveals = self._query_resets = 0
        self._rows: list[Row] = []
        self._stale = True
        self._cells: WeakKeyDictionary[Row, Data] = WeakKeyDictionary()
        self._reader = Debouncer(board.guard, delay=0.05)
        self._reading: Hashable = None
        self._values: Data = {}

    # What a pane defines

    def make_outline(self) -> Outline:
        raise NotImplementedError

    def list_rows(self) -> list[Row]:
        raise NotImplementedError

    def describe(self, row: Row) -> Data:
        """The row's `badge` and `cells`."""
        raise NotImplementedError

    def detail(self) -> Data:
        raise NotImplementedError

    def summary(self) -> Data:
        """The `chips` that filter the table, and perhaps a `meter`."""
        return {"chips": []}

    def tools(self) -> list[Data]:
        return []

    def flags(self, row: Row) -> list[str]:
        return ["differs"] if row.odd else []

    def reading(self) -> Reading | None:
        """Which values to show for the selection, and the slow call that reads them."""
        return None

    def empty_text(self) -> str:
        return f"Nothing matches “{self.query}”." if self.query else "Nothing here."

    def on_shown(self) -> None:
        """Called when the user opens this tab."""

    def on_pointed(self) -> None:
        """Called when the user selects a row."""

    # Rows and the selection

    @cached_property
    def outline(self) -> Outline:
        return self.make_outline()

    @property
    def rows(self) -> list[Row]:
        if self._stale:
            was = None if self.cursor is None or not self._rows else self._rows[self.cursor]
            self._rows, self._stale = self.list_rows(), False
            if self.cursor is not None:
                self._follow(was)
        return self._rows

    @property
    def current(self) -> Row | None:
        rows = self.rows
        return rows[self.cursor] if rows and self.cursor is not None else None

    @property
    def selection(self) -> list[Row]:
        if len(self.rows) and len(self._selected) > 1:
            return [row for row in self.rows if row.id in self._selected]
        return [row] if (row := self.current) else []

    @property
    def selected_names(self) -> list[str]:
        rows = self.selection
        if len(rows) == 1:
            return list(rows[0].names)
        return list(dict.fromkeys(name for row in rows for name in row.names))

    def invalidate(self) -> None:
        self._stale = True

    def start_afresh(self, filter_name: str) -> None:
        """Rebuild the outline from new data, clear the selection and set the filter."""
        self.outline = self.make_outline()
        self.on_deselect()
        self.on_filter(filter_name)

    def reveal(self) -> None:
        """Have the browser scroll to the cursor."""
        self._reveals += 1
        if abs((self.cursor or 0) - self._top) > WINDOW_ROWS // 6:
            self._top = self.cursor or 0

    def go_to(self, name: str) -> None:
        """Select the row that holds a name, clearing any filter, search or fold that hides it."""
        if self._index_of(name) is None:
            self._show_all()
        self.on_pointed()
        self._place(self._index_of(name) or 0)

    def single_out(self, name: str) -> None:
        self.go_to(name)
        if self.current and self.current.folds:
            self.on_fold(open=True)
            self.go_to(name)

    def select_names(self, names: Sequence[str]) -> None:
        """Select the rows that hold these names and no others, unfolding where that takes it."""
        wanted = set(names)
        if not wanted <= {name for row in self.rows if row.module is None for name in row.names}:
            self._show_all()
        for row in self.rows:
            is_mixed = not wanted.isdisjoint(row.names) and not wanted.issuperset(row.names)
            if is_mixed and row.module is None:
                self.outline.toggled.add(row.id)
                self.invalidate()
        rows = enumerate(self.rows)
        if found := [i for i, r in rows if r.module is None and wanted.issuperset(r.names)]:
            self.on_pointed()
            self._place(found[0])
            self._selected = {self.rows[index].id for index in found}

    def _show_all(self) -> None:
        self.filter, self.query = "all", ""
        self._query_resets += 1
        self.outline.toggled = {key for key in self.outline.toggled if key[0] != "/"}
        self.invalidate()

    def _index_of(self, name: str) -> int | None:
        """Its own row, or else the folded one that holds it."""
        for index, row in enumerate(self.rows):
            is_unfolded = row.folds and self.outline.is_open(row)
            if row.module is None and not is_unfolded and name in row.names:
                return index
        return None

    def _follow(self, was: Row | None) -> None:
        """Keep the cursor on its row, or at its position if that row is gone."""
        ids = [row.id for row in self._rows]
        if was and was.id in ids:
            self.cursor = ids.index(was.id)
            self._selected &= set(ids)
        else:
            index = self._index_of(was.names[0]) if was else None
            self._place((self.cursor or 0) if index is None else index)

    def _place(self, index: int, *, extend: bool = False) -> None:
        self.cursor = max(0, min(index, len(self.rows) - 1))
        if not extend:
            self._anchor = self.cursor
        first, last = sorted((self._anchor, self.cursor))
        self._selected = {row.id for row in self.rows[first : last + 1]}
        self.reveal()

    def _start_over(self) -> None:
        had_cursor, self.cursor, self._selected, self._top = self.cursor is not None, None, set(), 0
        self.invalidate()
        if had_cursor:
            self._place(0)
        self.reveal()

    # Actions

    def on_select(self, id: str, extend: bool = False, toggle: bool = False) -> None:
        index = next((i for i, row in enumerate(self.rows) if printable(row.id) == id), None)
        if index is not None:
            self.on_pointed()
            others = self._selected ^ {self.rows[index].id}
            self._place(index, extend=extend)
            if toggle and others:
                self._selected = others
                if self.rows[index].id not in others:
                    self.cursor = next(i for i, row in enumerate(self.rows) if row.id in others)

    def on_move(self, by: int, extend: bool = False) -> None:
        self.on_pointed()
        self._place(by + (-1 if self.current is None else self.cursor or 0), extend=extend)

    def on_select_all(self) -> None:
        self._place(self.cursor or 0)
        self._selected = {row.id for row in self.rows}

    def on_deselect(self) -> None:
        self.cursor, self._selected = None, set()

    def on_fold(self, id: str | None = None, open: bool | None = None) -> None:
        if id is not None:
            self.on_select(id)
        if (row := self.current) is None:
            return
        if row.folds and self.outline.is_open(row) != open:
            self.outline.toggled ^= {row.id}
            self.invalidate()
        elif open is False and row.depth:
            self._place(max(i for i in range(self.cursor or 0) if self.rows[i].depth < row.depth))

    def on_scroll(self, top: int) -> None:
        self._top = top

    def on_filter(self, name: str) -> None:
        self.filter = name
        self._start_over()

    def on_search(self, query: str) -> None:
        self.query = query.strip()
        self._start_over()

    def on_tree(self) -> None:
        self.tree = not self.tree
        self.invalidate()

    # What the browser gets

    def head(self) -> Data:
        search = {"text": self.query, "key": f"{id(self)}-{self._query_resets}"}
        return {**self.summary(), "search": search, "tools": self.tools()}

    def table(self) -> Data:
        rows = self.rows
        start = max(0, min(self._top - WINDOW_ROWS // 3, len(rows) - WINDOW_ROWS))
        return {
            "label": self.title,
            "layout": self.layout,
            "columns": self.columns,
            "view": f"{id(self)}-{self.filter}",
            "total": len(rows),
            "start": start,
            "rows": [self._row(row) for row in rows[start : start + WINDOW_ROWS]],
            "cursor": self.cursor,
            "reveal": f"{id(self)}-{self._reveals}",
            "empty": "" if rows else self.empty_text(),
        }

    def _row(self, row: Row) -> Data:
        if row not in self._cells:
            self._cells[row] = self.describe(row)
        return {
            **self._cells[row],
            "id": row.id,
            "label": row.label.removeprefix(row.prefix),
            "title": row.label,
            "count": len(row.names),
            "depth": row.depth,
            "module": row.module is not None,
            "open": self.outline.is_open(row) if row.folds else None,
            "selected": row.id in self._selected,
            "flags": self.flags(row),
        }

    def values(self) -> Data:
        key, read = self.reading() or (None, dict)
        if key != self._reading:
            self._reading, self._values = key, {} if key is None else {"text": "Reading…"}
            if key is not None:
                self._reader.request(self.board.then_publish(lambda: self._read(key, read)))
        return self._values

    def read_again(self) -> None:
        self._reading = None

    def _read(self, key: Hashable, read: Callable[[], Data]) -> None:
        try:
            values = read()
        except CheckpointError as error:
            values = {"text": str(error)}
        with self.board.lock:
            if key == self._reading:
                self._values = values
                if offers := self.board.offers_for(values.get("text")):
                    self.board.say("info", values["text"], *offers)

    def chip(self, name: str, label: str, count: int) -> Data:
        return {"name": name, "label": label, "count": count, "on": name == self.filter}

    def tree_tool(self) -> Data:
        return button("Tree", "tree", "m", pressed=self.tree)


def button(label: str, action: str, key: str = "", enabled: bool = True, **more: Any) -> Data:
    return {"label": label, "action": action, "key": key, "enabled": enabled, **more}


def form_of(tensors: Iterable[Tensor | Entry]) -> str:
    """`[768, 768] float32`, or what is common to tensors that differ."""
    forms = dict.fromkeys(map(attrgetter("shape", "dtype"), tensors))
    shapes = dict.fromkeys(shape for shape, _ in forms)
    dtypes = dict.fromkeys(dtype for _, dtype in forms)
    first = list(next(iter(shapes), ()))
    more = f" and {plural(len(shapes) - 1, 'other shape')}," if len(shapes) > 1 else ""
    return f"{first}{more} {', '.join(dtypes)}"


def short_label(checkpoint: Checkpoint) -> str:
    return Path(checkpoint.label).name if checkpoint.files else checkpoint.label


def number_text(value: float) -> str:
    return f"{int(value):,}" if abs(value) < 1e12 and value == int(value) else f"{value:.4g}"


def picture(figure: Any) -> str:
    return f"data:image/png;base64,{base64.b64encode(figure._repr_png_()).decode()}"
