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
from ...mapping import Mapping, MappingLike, as_mapping
from ...ops import OpsLike
from ...verification import Result
from ..actions.editing import MappingEditor
from ..actions.files import Files
from ..actions.verifying import Verifier
from ..frontend.board import Board
from ..panes.analysis import DiffPane, DriftPane
from ..panes.checkpoint import CheckpointPane
from ..panes.pane import Pane, short_label
from ..state.session import Session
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
        board.tabs = list(panes)
        board.perform(lambda: board.on_tab(0))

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
        files = Files(pane, verifier.start if verifier else None)
        self._session, self._pane, self._verifier, self._files = session, pane, verifier, files
        super().__init__(board, panes, session.source, files)
        self.target = session.target
        self._summary.html = lambda: session.mapping._repr_html_()
        pane.on_settled = self._summary.update

    def __repr__(self) -> str:
        return f"<Workbench of {self._session.mapping!r}>"

    @property
    def mapping(self) -> Mapping:
        """The mapping with every edit so far. Assigning one shows it, and can be undone."""
        self._session.settle()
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
    ) -> None:
        """Fill a target from a source, or from several, and confirm it."""
        with self._editing():
            self._session.set_source(target, sources, ops, siblings)

    def set_ops(self, target: str, ops: OpsLike, *, siblings: bool = False) -> None:
        """Change a target's ops, and confirm it."""
        with self._editing():
            self._session.set_ops(target, ops, siblings)

    def derive(self, name: str, sources: str | Sequence[str], ops: OpsLike) -> None:
        """Name a tensor that is computed from others, or redefine one. Targets can then take it."""
        with self._editing():
            self._session.derive(name, sources, ops)

    def confirm(self, *targets: str, siblings: bool = False) -> None:
        """Confirm targets, by name or pattern, with their current sources and ops."""
        with self._editing():
            self._session.confirm(targets, siblings)

    def keep(self, *targets: str, siblings: bool = False) -> None:
        """Leave targets, by name or pattern, without a source on purpose."""
        with self._editing():
            self._session.keep(targets, siblings)

    def fill(self, *targets: str, value: float = 0) -> None:
        """Give targets, by name or pattern, a constant: 0 for a bias that the source lacks."""
        with self._editing():
            self._session.fill(targets, value)

    def rename(self, source_pattern: str, target_pattern: str) -> None:
        """Fill targets by pattern: `rename("layers.{i}.attn.*", "h.{i}.self_attn.*")`."""
        with self._editing():
            self._session.rename(source_pattern, target_pattern)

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

    def select(self, target: str) -> None:
        """Scroll to a target and show its detail."""
        with self._board.lock:
            self._pane.single_out(self._session.mapping[target].target)
            self._board.show(self._pane)
            self._board.publish()

    def export(self, path: PathLike) -> Path:
        """Write the mapping as .json, .csv, .html or .py."""
        return self._files.export(path)

    def load(self, path: MappingLike) -> None:
        """Import a mapping from its .json or .csv file."""
        with self._editing():
            self._files.load(path)

    def convert(self, out: PathLike, **options: Any) -> Report:
        """`ci.convert` with this source, mapping and target. Returns its report."""
        return self._files.convert(out, **options)

    def verify(self) -> Result:
        """`ci.verify` on the current mapping. Selects the first diverging entry, if any."""
        return self._need_verifier().verify()

    def repair(self) -> None:
        """Take the mapping that the last `verify` repaired or confirmed."""
        with self._editing():
            self._need_verifier().repair()

    def _need_verifier(self) -> Verifier:
        if self._verifier is None:
            raise CheckpointError(
                "Verifying needs models: ci.workbench(source_model, target_model, inputs=(x,))."
            )
        return self._verifier

    @contextmanager
    def _editing(self) -> Iterator[None]:
        """Wait for the proposal after an edit from Python, so that a notebook is reproducible."""
        self._session.settle()
        yield
        self._pane.proposer.cancel()
        self._session.settle()
        self._summary.update()
        if self._session.unsaved:
            self._board.publish()
            warnings.warn(self._session.unsaved, stacklevel=4)
