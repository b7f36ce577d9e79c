"""The Verify button: run both models, select the first diverging entry and offer the repair."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from ...errors import CheckpointError
from ...frameworks import adapter_for
from ...mapping import Mapping
from ...render.units import plural
from ...verification import Result, verify
from ...verification.reporting.table import grouped
from ..frontend.board import Offer
from .editing import MappingEditor
from .outcomes import outcomes


class Verifier:
    def __init__(self, pane: MappingEditor, models: tuple[Any, Any], inputs: Any) -> None:
        self._pane, self._board, self._session = pane, pane.board, pane.session
        self.models, self.inputs = models, inputs
        self._last: tuple[Mapping, Result] | None = None

    def start(self) -> None:
        jobs = self._board.jobs
        jobs.start("Verifying", partial(self.verify, progress=jobs.progress, cancel=jobs.cancelled))

    def verify(self, **watching: Any) -> Result:
        self._session.settle()
        tested = self._session.mapping
        result = verify(*self.models, self.inputs, tested, **watching)
        with self._board.lock:
            self._session.record_run(tested, failure_of(result))
            if self._session.mapping is tested:
                self._show(result, tested)
            else:
                again = Offer("Verify again", self.start)
                self._board.say("info", "The mapping was edited meanwhile.", again)
            self._board.publish()
        return result

    def repair(self) -> None:
        tested, result = self._last or (None, None)
        if result is None or result.mapping is None or tested is not self._session.mapping:
            raise CheckpointError("There is no repair for the mapping as it is now. Verify it.")
        if not (result.ok or result.changes):
            raise CheckpointError(f"The run found nothing to repair in the mapping. {result!r}")
        label = "The run confirmed" if result.ok else "Repaired"
        self._session.adopt(result.mapping, label, result.changes)

    def mark(self, result: Result, tested: Mapping) -> None:
        """Colour the overview by this run, and flag and select the entries that diverge."""
        slots = adapter_for(self.models[1], "target").slots
        self._pane.overview.show_run(tested, outcomes(result, tested, slots))
        self._pane.diverging = {
            name: found.cause for found in result.divergences for name in found.entries
        }
        if diverging := next((name for name in self._pane.diverging if name in tested), None):
            self._board.show(self._pane)
            self._pane.single_out(diverging)

    def _show(self, result: Result, tested: Mapping) -> None:
        self._last, offers = (tested, result), []
        if changed := _changed(result, tested):
            verb = "Confirm" if result.ok else "Repair"
            offers = [Offer(f"{verb} {plural(len(changed), 'target')}", self.repair)]
        self.mark(result, tested)
        faults = fault_lines(result)
        if faults and offers:
            passes = result.repaired is not None
            faults.append(
                "With the repair, they agree." if passes else "Faults remain after the repair."
            )
        lines = [*faults, *result.notes] if faults else [repr(result)]
        self._board.say("done" if result.ok else "error", "\n".join(lines), *offers)


def failure_of(result: Result) -> str:
    return "" if result.ok else repr(result).partition("\n")[0]


def fault_lines(result: Result) -> list[str]:
    return [
        f"The models differ at {found.target or 'their outputs'}. {found.cause} {more}".strip()
        + (f" ({found.location})" if found.location else "")
        for found, more in grouped(result.divergences)
    ]


def _changed(result: Result, tested: Mapping) -> Sequence[str]:
    """The targets that a failed run repaired, or that a passing run confirmed."""
    return result.mapping.changes(tested) if result.ok and result.mapping else result.changes
