"""The Verify button: run both models, point at the guilty row and offer the repair."""

from __future__ import annotations

from typing import Any

from ..errors import CheckpointError
from ..mapping import Mapping
from ..render.units import plural
from .board import Offer
from .mapping_pane import MappingPane


class Prover:
    def __init__(self, pane: MappingPane, models: tuple[Any, Any], inputs: Any) -> None:
        self._pane, self._board, self._session = pane, pane.board, pane.session
        self._models, self._inputs = models, inputs
        self._repair: tuple[Mapping, Mapping, str] | None = None

    def start(self) -> None:
        self._board.jobs.start("Verifying", self.verify, cancellable=False)

    def verify(self) -> Any:
        from ..verification import verify

        self._session.settle()
        tested = self._session.mapping
        result = verify(*self._models, self._inputs, tested)
        with self._board.lock:
            if self._session.mapping is tested:
                self._show(result, tested)
            else:
                self._board.say("info", "The mapping was edited meanwhile.", self._again)
            self._board.publish()
        return result

    def repair(self) -> None:
        if self._repair is None or self._repair[0] is not self._session.mapping:
            raise CheckpointError("There is no repair for the mapping as it is now. Verify it.")
        _, repaired, label = self._repair
        self._session.adopt(repaired, label)

    @property
    def _again(self) -> Offer:
        return Offer("Verify again", self.start)

    def _show(self, result: Any, tested: Mapping) -> None:
        repaired, offers = result.repaired, []
        changed = [] if repaired is None else repaired.changes(tested)
        label = "The run confirmed" if result.ok else "Repaired, which changed"
        self._repair = (tested, repaired, label) if changed else None
        if result.ok:
            self._pane.guilty = {}
            if changed:
                offers = [Offer(f"Confirm {plural(len(changed), 'proven target')}", self.repair)]
            self._board.say("done", "Verified: the models agree on these inputs.", *offers)
            return
        found = result.first_divergence
        guilty = [name for name in found.entries if name in tested]
        self._pane.guilty = dict.fromkeys(guilty, found.cause)
        if guilty:
            self._board.show(self._pane)
            self._pane.single_out(guilty[0])
        if changed:
            fixed = sum(
                (tested[name].sources, tested[name].ops) != (entry.sources, entry.ops)
                for name, entry in repaired.items()
            )
            offers = [Offer(f"Repair {plural(fixed, 'target')}", self.repair)]
        where = found.target or "the output"
        self._board.say("error", f"The models first differ at {where}. {found.cause}", *offers)
