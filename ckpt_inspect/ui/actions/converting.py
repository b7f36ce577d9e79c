"""The Convert button: say what stands in the way, and offer each way past it."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ...checkpoint import Checkpoint
from ...conversion import Report, convert
from ...errors import CheckpointError
from ...mapping import OPEN_STATUSES, Mapping
from ...opening import open as open_checkpoint
from ...render.units import plural
from ..frontend.board import Offer
from ..state.overrides import LABELS, advised, holds_blocks, with_blocks_decoded
from .editing import MappingEditor

_FORCE_ADVICE = re.compile(r" Pass force=True .*")


class Converter:
    def __init__(self, pane: MappingEditor, typed_path: Callable[[], Path]) -> None:
        self._pane, self._board, self._session = pane, pane.board, pane.session
        self._typed_path = typed_path

    def convert(self, out: Any, source: Checkpoint, mapping: Mapping, **options: Any) -> Report:
        report = convert(source, mapping, out, target=self._session.target, **options)
        self._board.say("done", f"{report}\n{self._session.failed_run()}".strip())
        return report

    def start(self, asked_for: Path | None = None, allowed: tuple[str, ...] = ()) -> None:
        """Leave to replace a file holds only for the path that it was `asked_for`."""
        path = self._typed_path()
        allowed = tuple(key for key in allowed if key != "force" or path == asked_for)
        self._board.jobs.start("Converting", partial(self._run, path, allowed, self._pane.mapping))

    def _run(self, path: Path, allowed: tuple[str, ...], shown: Mapping) -> None:
        session, board = self._session, self._board
        board.on_dismiss()
        session.settle()
        with board.lock:
            mapping = session.mapping
            if changed := mapping.changes(shown):
                text = (
                    f"Not converted yet: proposing again changed {plural(len(changed), 'target')}."
                )
                look = Offer("Show changes", partial(self._pane.on_filter, "changed"))
                board.say("info", text, look, Offer("Convert now", self.start))
                return
            if "accept_review" not in allowed and self._objects(path):
                return
        options: dict[str, Any] = dict.fromkeys(allowed, True)
        try:
            source = self._source(options.pop("dequantize", False), options.pop("partial", False))
            watching = {"progress": board.jobs.progress, "cancel": board.jobs.cancelled}
            self.convert(path, source, mapping, **watching, **options)
        except CheckpointError as error:
            if not (keys := advised(error, allowed)):
                raise
            offers = (Offer(LABELS[k], partial(self.start, path, (*allowed, k))) for k in keys)
            kind = "info" if keys == ["force"] else "error"
            board.say(kind, _FORCE_ADVICE.sub("", str(error)), *offers)

    def _source(self, dequantize: bool, in_part: bool) -> Checkpoint:
        source = self._session.source
        if dequantize and holds_blocks(source):
            source, dequantize = with_blocks_decoded(source), False
        if dequantize or in_part:
            source = open_checkpoint(source, dequantize=dequantize, partial=in_part)
        return source

    def _objects(self, path: Path) -> bool:
        """Say why the output may not be what the user wants, if there is a reason."""
        pane, counts = self._pane, self._session.mapping.counts()
        lines, offers = [], []
        if waiting := ", ".join(
            f"{n:,} {s}" for s, n in counts.items() if n and s in OPEN_STATUSES
        ):
            lines.append(
                f"{plural(pane.open_count, 'target')} still open ({waiting}). "
                "Converting anyway takes the guesses and leaves the unmapped out."
            )
        if dropped := pane.needs.to_be_dropped:
            first = next(iter(dropped))
            lines.append(f"{plural(len(dropped), 'learned tensor')} would be dropped: {first}")
            lines[-1] += " and others." if len(dropped) > 1 else "."
        if lines:
            offers.append(Offer("Show them", partial(pane.on_filter, "open")))
        if unapplied := pane.unapplied:
            lines.append(f"An edit of {unapplied[0]} is not applied, and would not be written.")
            offers.append(Offer("Show the edit", partial(self._show, unapplied[0])))
        lines += filter(None, [self._session.failed_run()])
        if lines:
            anyway = partial(self.start, path, ("accept_review", "allow_unmapped"))
            text = "Not converted: " + "\n".join(lines)
            self._board.say("error", text, *offers, Offer("Convert anyway", anyway))
        return bool(lines)

    def _show(self, target: str) -> None:
        self._board.show(self._pane)
        self._pane.single_out(target)
