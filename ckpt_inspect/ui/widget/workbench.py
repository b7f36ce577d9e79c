"""The workbench widgets, with a Python method for each action."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from ...checkpoint import Checkpoint
from ...conversion import Report
from ...errors import CheckpointError
from ...mapping import Mapping, MappingLike, Question, as_mapping
from ...ops import OpsLike
from ...verification import Result
from ..actions.editing import MappingEditor
from ..actions.files import Files
from ..actions.verifying import Verifier
from ..frontend.board import Board
from ..frontend.jobs import Debouncer
from ..panes.analysis import DiffPane, DriftPane
from ..panes.checkpoint import CheckpointPane
from ..panes.pane import Pane, short_label
from ..state.overrides import holds_blocks
from ..state.session import Plan, Session
from .static_summary import StaticSummary

PathLike = str | os.PathLike[str]


def _side(checkpoint: Checkpoint) -> dict[str, str]:
    known = checkpoint.framework != "unknown"
    return {"name": short_label(checkpoint), "note": checkpoint.framework if known else ""}


def _close(widget: widgets.Widget) -> None:
    for child in getattr(widget, "children", ()):
        _close(child)
    widget.close()


class Inspector(widgets.VBox):
    """Tabs of tables, and a static summary that a saved notebook shows without a kernel."""

    def __init__(
        self, board: Board, panes: Sequence[Pane], source: Checkpoint, *controls: widgets.Widget
    ) -> None:
        super().__init__([board, board.jobs, *controls])
        self.add_class("ci-workbench")
        self.source, self._board = source, board
        self._summary = StaticSummary(lambda: self.source._repr_html_())
        self._summary.on_update = lambda saved: setattr(board, "saved", saved)
        board.tabs = list(panes)
        self._panes = panes
        self._sides = [pane for pane in panes if isinstance(pane, CheckpointPane)]
        if any(holds_blocks(side.checkpoint) for side in self._sides):
            board.overrides["dequantize"] = self._dequantize
        board.perform(lambda: board.on_tab(0))

    def _dequantize(self) -> None:
        """The names and shapes stay, and so does the mapping."""
        for side in self._sides:
            side.decode_blocks()
        self._take_sides()
        del self._board.overrides["dequantize"]
        for pane in self._panes:
            pane.read_again()
        self._board.say("done", "Quantised tensors are now read as float32.")
        self._board.pane.on_shown()

    def _take_sides(self) -> None:
        self.source = self._sides[0].checkpoint

    def __repr__(self) -> str:
        return f"<Workbench of {self.source!r}>"

    def _ipython_display_(self) -> None:
        self._summary.display_after(self)

    def close(self) -> None:
        """Close the children too, or ipywidgets keeps the checkpoints and models alive."""
        for child in self.children if self.comm else ():
            _close(child)
        super().close()

    @staticmethod
    def of_checkpoint(checkpoint: Checkpoint) -> Inspector:
        board = Board([_side(checkpoint)])
        return Inspector(board, [CheckpointPane(board, checkpoint, "Tensors")], checkpoint)

    @staticmethod
    def of_run(folder: Path, latest: Checkpoint) -> Inspector:
        board = Board([{"name": folder.absolute().name, "note": "training run"}])
        pane = CheckpointPane(board, latest, "Latest checkpoint")

        def show_latest(checkpoint: Checkpoint) -> None:
            pane.replace(checkpoint)
            inspector.source = checkpoint
            inspector._summary.update()

        with board.lock:  # the job that reads the run must wait for `inspector`
            inspector = Inspector(board, [DriftPane(board, folder, show_latest), pane], latest)
        return inspector


class Workbench(Inspector):
    """The widget for a pair. Each edit changes it in place, and the rest is proposed again."""

    def __init__(self, session: Session, models: tuple[Any, Any] | None, inputs: Any) -> None:
        board = Board([_side(session.source), _side(session.target)], session.lock)
        pane = MappingEditor(board, session)
        panes = [
            pane,
            CheckpointPane(board, session.source, "Source"),
            CheckpointPane(board, session.target, "Target"),
            DiffPane(board, session),
        ]
        verifier = Verifier(pane, models, inputs) if models else None
        files = Files(pane, verifier)
        self._session, self._pane, self._verifier, self._files = session, pane, verifier, files
        super().__init__(board, panes, session.source, files)
        self.target = session.target
        self._summary.html = lambda: session.mapping._repr_html_()
        self._summariser = Debouncer(board.guard, delay=1.0)
        pane.on_settled = self._summary.update
        if session.is_large:  # it takes a second or more, so it waits for a pause
            pane.on_settled = lambda: self._summariser.request(self._summary.update)

    def _take_sides(self) -> None:
        self.source, self.target = (side.checkpoint for side in self._sides)
        self._session.source, self._session.target = self.source, self.target

    def __repr__(self) -> str:
        return f"<Workbench of {self._session.mapping!r}>"

    @property
    def mapping(self) -> Mapping:
        """The mapping with every edit so far. Assigning one shows it, and can be undone."""
        if self._session.step.pending:
            self._session.settle()
            self._pane.on_settled()
        return self._session.mapping

    @mapping.setter
    def mapping(self, mapping: MappingLike) -> None:
        with self._editing():
            self._session.adopt(as_mapping(mapping), "Set from Python, which changed")

    def set_source(
        self,
        target: str,
        sources: str | Sequence[str],
        ops: OpsLike | None = None,
        *,
        siblings: bool = False,
        overwrite: bool = False,
    ) -> None:
        """Fill a target from a source, or from several, and confirm it."""
        if ops is None:
            self._session.advise()
        self._apply(
            "Set the source of", lambda m: m.plan_source(target, sources, ops, siblings), overwrite
        )

    def set_ops(
        self, target: str, ops: OpsLike, *, siblings: bool = False, overwrite: bool = False
    ) -> None:
        """Change a target's ops, and confirm it."""
        self._apply("Set the ops of", lambda m: m.plan_ops(target, ops, siblings), overwrite)

    def derive(self, name: str, sources: str | Sequence[str], ops: OpsLike) -> None:
        """Name a tensor that is computed from others, or redefine one. Targets can then take it."""
        with self._editing():
            self._session.derive(name, sources, ops)

    def confirm(self, *targets: str, siblings: bool = False) -> None:
        """Confirm targets, by name or pattern, with their current sources and ops."""
        with self._editing(takes_proposed=True):
            self._session.confirm(targets, siblings)

    def keep(self, *targets: str, siblings: bool = False, overwrite: bool = False) -> None:
        """Leave targets, by name or pattern, without a source on purpose."""
        self._apply("Kept", lambda m: m.plan_keep(targets, siblings), overwrite)

    def fill(self, *targets: str, value: float = 0) -> None:
        """Give targets, by name or pattern, a constant: 0 for a bias that the source lacks."""
        with self._editing():
            self._session.fill(targets, value)

    def rename(self, source_pattern: str, target_pattern: str, *, overwrite: bool = False) -> None:
        """Fill targets by pattern: `rename("layers.{i}.attn.*", "h.{i}.self_attn.*")`."""
        self._session.advise()
        self._apply("Renamed", lambda m: m.plan_rename(source_pattern, target_pattern), overwrite)

    def questions(self) -> list[Question]:
        """The open doubts that have a list of answers, each once."""
        mapping = self.mapping
        self._session.advise()
        return mapping.questions()

    def answer(self, question: Question | str, answer: str) -> None:
        """Give one of a question's answers to all its targets."""
        self._session.advise()
        with self._editing(takes_proposed=True):
            self._session.answer(question, answer)

    def drop(self, *sources: str) -> None:
        """Leave source tensors, by name or pattern, unused on purpose."""
        with self._editing(takes_proposed=True):
            self._session.drop(sources)

    def undo(self) -> None:
        with self._editing():
            self._session.undo()

    def redo(self) -> None:
        with self._editing():
            self._session.redo()

    def restore(self) -> None:
        """Reapply the autosaved edits that an earlier kernel made on this pair."""
        with self._editing():
            self._session.restore()

    def discard(self) -> None:
        """Decline the autosaved edits. This can be undone."""
        with self._editing():
            self._session.discard()

    def select(self, target: str) -> None:
        """Scroll to a target and show its detail."""
        with self._board.lock:
            self._pane.single_out(self._session.mapping[target].target)
            self._board.show(self._pane)
            self._board.publish()

    def export(self, path: PathLike, *, force: bool = False) -> Path:
        """Write the mapping as .json, .csv, .html or .py. `force` replaces a hand-edited export."""
        return self._files.export(path, force)

    def load(self, path: MappingLike) -> None:
        """Import a mapping from its .json or .csv file."""
        with self._editing():
            self._files.load(path)

    def convert(self, out: PathLike, **options: Any) -> Report:
        """`ci.convert` with this source, mapping and target. Returns its report."""
        mapping = self.mapping
        if failure := self._session.failed_run():
            warnings.warn(failure, stacklevel=2)
        return self._files.converter.convert(out, self.source, mapping, **options)

    def verify(self) -> Result:
        """`ci.verify` on the current mapping. Selects the first diverging entry, if any."""
        return self._need_verifier().verify()

    def repair(self) -> None:
        """Take the mapping that the last `verify` repaired or confirmed."""
        with self._editing():
            self._need_verifier().repair()

    def port(self, out: PathLike | None = None, **options: Any) -> Result:
        """`ci.port` on the live models. A proven mapping is shown, unless it overrules an edit."""
        self._need_verifier()
        assert self._files.porter is not None
        return self._files.porter.port(out, **options)

    def _need_verifier(self) -> Verifier:
        if self._verifier is None:
            raise CheckpointError(
                "A run needs models: ci.workbench(source_model, target_model, inputs=(x,))."
            )
        return self._verifier

    def _apply(self, label: str, plan: Plan, overwrite: bool) -> None:
        with self._editing():
            self._session.apply(label, plan, overwrite).warn(stacklevel=4)

    @contextmanager
    def _editing(self, *, takes_proposed: bool = False) -> Iterator[None]:
        """Propose again at fixed points, so that a notebook gives the same mapping on each run.

        That is after each edit. A large pair waits until the proposed entries are needed.
        """
        session, pane = self._session, self._pane
        if not session.is_large or (takes_proposed and session.step.has_new_recipes):
            session.settle()
        pane.proposer.cancel()
        pane.proposes = False
        try:
            yield
        finally:
            pane.proposes = True
        if session.is_large:
            self._summariser.request(self._summary.update)
        else:
            session.settle()
            self._summary.update()
        if session.unsaved:
            warnings.warn(session.unsaved, stacklevel=4)
