"""The picture above the mapping's table, and the targets that a click on it picks."""

from __future__ import annotations

from collections.abc import Callable

from ...mapping import Mapping
from ...render.blocks import Blocks
from ...render.overview import Outcome, overview_html
from ..frontend.board import Data


class Overview:
    """Nothing is computed while it is closed."""

    def __init__(self, mapping: Callable[[], Mapping]) -> None:
        self._mapping = mapping
        self.is_open = False
        self.picked: set[str] = set()
        self.picked_label = self._pick = ""
        self._blocks: Blocks | None = None
        self._run: tuple[Mapping, dict[str, Outcome]] | None = None
        self._by_error = True
        self._drawn: tuple[Mapping, object, str] | None = None

    @property
    def blocks(self) -> Blocks:
        self._blocks = self._blocks or Blocks(self._mapping())
        return self._blocks

    def show_run(self, tested: Mapping, outcomes: dict[str, Outcome]) -> None:
        self._run, self._by_error = (tested, outcomes), True

    def toggle_colours(self) -> None:
        self._by_error = not self._by_error

    def pick(self, key: str) -> None:
        """`key` names a source's block, a target's, or both for the line between them."""
        blocks, places = self.blocks, {part[0]: int(part[1:]) for part in key.split()}
        source, target = places.get("s"), places.get("t")
        if source is None:
            self.picked = set(blocks.targets[places["t"]].names)
        else:
            links = blocks.links(self._mapping()).items()
            chosen = (names for (s, t), names in links if s == source and target in (None, t))
            self.picked = {name for names in chosen for name in names}
        sides = [] if source is None else [f"from {blocks.sources[source].label}"]
        sides = sides if target is None else [blocks.targets[target].label, *sides]
        self.picked_label, self._pick = " ".join(sides), key

    def describe(self, *, is_picking: bool) -> Data:
        if not self.is_open:
            return {}
        mapping = self._mapping()
        tested, outcomes = self._run or (None, None)
        is_current = tested is not None and mapping.writes_like(tested)
        run = outcomes if is_current and self._by_error else None
        if self._drawn is None or self._drawn[0] is not mapping or self._drawn[1] is not run:
            self._drawn = mapping, run, overview_html(mapping, self.blocks, run, tag="button")
        note = "The mapping has changed since the last run." * bool(tested and not is_current)
        return {
            "html": self._drawn[2],
            "picked": self._pick if is_picking else "",
            "by_error": self._by_error if is_current else None,
            "note": note,
        }
