"""The Verify button: run both models, point at the guilty row and offer the repair."""

from __future__ import annotations

from typing import Any

from ..errors import CheckpointError
from ..mapping import Mapping
from ..render.units import plural
from ..verification import verify
from ..verification.result import Result
from .board import Offer
from .mapping_pane import MappingPane


class Prover:
    def __init__(self, pane: MappingPane, models: tuple[Any, Any], inputs: Any) -> None:
        self._pane, self._board, self._session = pane, pane.board, pane.session
        self._models, self._inputs = models, inputs
        self._repair: tuple[Mapping, Mapping, str] | None = None

    def start(self) -> None:
        self._board.jobs.start("Verifying", self.verify, cancellable=False)

    def verify(self) -> Result:
        self._session.settle()
        tested = self._session.mapping
        result = verify(*self._models, self._inputs, tested)
        with self._board.lock:
            if self._session.mapping is tested:
                self._show(result, tested)
            else:
                again = Offer("Verify again", self.start)
                self._board.say("info", "The mapping was edited meanwhile.", again)
            self._board.publish()
        return result

    def repair(self) -> None:
        if self._repair is None or self._repair[0] is not self._session.mapping:
            raise CheckpointError("There is no repair for the mapping as it is now. Verify it.")
        _, repaired, label = self._repair
        self._session.adopt(repaired, label)

    def _show(self, result: Result, tested: Mapping) -> None:
        mended, offers = result.mapping, []
        changed = [] if mended is None else mended.changes(tested) if result.ok else result.changes
        self._repair = None
        if mended is not None and changed:
            verb, label = (
                ("Confirm", "The run confirmed") if result.ok else ("Repair", "The repair changed")
            )
            self._repair = tested, mended, label
            offers = [Offer(f"{verb} {plural(len(changed), 'target')}", self.repair)]
        self._pane.guilty = {
            name: found.cause for found in result.divergences for name in found.entries
        }
        if guilty := next((name for name in self._pane.guilty if name in tested), None):
            self._board.show(self._pane)
            self._pane.single_out(guilty)
        faults = [
            f"The models differ at {found.target or 'their outputs'}. {found.cause}"
            for found in result.divergences
        ]
        if faults and offers:
            passes = result.repaired is not None
            faults.append(
                "With the repair, they agree."
                if passes
                else "The last fault remains after the repair."
            )
        lines = [*faults, *result.notes] if faults else [repr(result)]
        self._board.say("done" if result.ok else "error", "\n".join(lines), *offers)
