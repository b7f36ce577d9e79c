"""The Port button: find the mapping by running both models, write the file and prove it."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ...errors import MappingError
from ...mapping import Mapping
from ...overwriting import CHECKPOINT, refuse_to_replace
from ...render.units import plural
from ...verification import Result, port
from ..frontend.board import Offer
from ..state.overrides import LABELS
from .editing import MappingEditor
from .verifying import Verifier, failure_of, fault_lines


class Porter:
    def __init__(
        self, pane: MappingEditor, verifier: Verifier, typed_path: Callable[[], Path]
    ) -> None:
        self._pane, self._board, self._session = pane, pane.board, pane.session
        self._verifier, self._typed_path = verifier, typed_path

    def start(self, replacing: Path | None = None, allow_mismatch: bool = False) -> None:
        """Leave to replace a file holds only for the path that it was asked for."""
        self._guard(path := self._typed_path())
        if path.exists() and path != replacing:
            again = Offer(LABELS["force"], partial(self.start, path, allow_mismatch))
            self._board.say("info", f"{path} exists already.", again)
            return
        jobs = self._board.jobs
        options = {"force": path == replacing, "allow_mismatch": allow_mismatch}
        watching = {"progress": jobs.progress, "cancel": jobs.cancelled}
        self._board.on_dismiss()
        jobs.start("Porting", partial(self.port, path, **options, **watching))

    def port(self, out: Any, **options: Any) -> Result:
        session, verifier = self._session, self._verifier
        if isinstance(out, str | os.PathLike):
            self._guard(Path(out).expanduser())
        session.settle()
        before = session.mapping
        result = port(*verifier.models, verifier.inputs, out, mapping=before, **options)
        lines, offers = [repr(result).replace("result.mapping: ", "")], []
        if not result.ok:
            written = f"Wrote {result.path} as asked." if result.path else "Nothing was written."
            lines = [*fault_lines(result), *result.notes, written]
            if out is not None and not result.path:
                replacing = Path(out) if options.get("force") else None
                offers = [Offer(LABELS["allow_mismatch"], partial(self.start, replacing, True))]
        with self._board.lock:
            if not result.ok:
                session.record_run(before, failure_of(result))
            take = partial(self._take, result, lines, offers)
            if objection := self._objection(before, result):
                self._tell(result, [*lines, objection], [Offer("Take its mapping", take), *offers])
            else:
                take()
        return result

    def _objection(self, before: Mapping, result: Result) -> str:
        """Why the port's mapping does not replace the table's unasked."""
        assert result.mapping is not None
        if self._session.mapping is not before:
            return "The table does not show its mapping, since it was edited meanwhile."
        if overruled := _overruled(before, result.mapping):
            return (
                f"The table does not show its mapping, which differs in "
                f"{plural(len(overruled), 'target')} that you set, such as {overruled[0]}."
            )
        return "" if result.ok else "The table does not show the mapping that it got furthest with."

    def _take(self, result: Result, lines: list[str], offers: list[Offer]) -> None:
        assert result.mapping is not None
        session, pane = self._session, self._pane
        try:
            session.adopt(result.mapping, "Ported")
        except MappingError as error:  # the models need not be named as the files are
            self._tell(result, [*lines, f"The table cannot show its mapping. {error}"], offers)
            return
        session.record_run(session.mapping, failure_of(result))
        pane.overview.is_open = True
        pane.on_filter("open" if pane.open_count else "all")
        self._verifier.mark(result, session.mapping)
        self._tell(result, lines, offers)
        pane.on_settled()

    def _tell(self, result: Result, lines: list[str], offers: list[Offer]) -> None:
        self._board.say("done" if result.ok else "error", "\n".join(lines), *offers)
        self._board.publish()

    def _guard(self, path: Path) -> None:
        refuse_to_replace(path, CHECKPOINT, self._session.input_files)


def _overruled(before: Mapping, after: Mapping) -> list[str]:
    decided = (e.target for e in before.entries if e.decided_by == "user" and e.target in after)
    return [name for name in decided if not before.has_values_of(after, name)]
