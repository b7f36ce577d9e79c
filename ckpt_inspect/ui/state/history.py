"""The steps that Undo and Redo move through."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ...errors import CheckpointError
from ...mapping import Mapping

UNDO_STEPS = 100


@dataclass(frozen=True)
class Step:
    """The mapping after an edit.

    `edited` are the targets that the edit changed, `followed` those that proposing again changed,
    and `highlighted` those to report, if not all of `edited`. `given` is the user's own mapping,
    and `pinned` are further entries that a proposal must leave. `basis` changes with a proposal.
    """

    mapping: Mapping
    label: str = ""
    edited: Sequence[str] = ()
    followed: Sequence[str] = ()
    highlighted: Sequence[str] = ()
    left_out: Sequence[str] = ()
    first_edited: Sequence[str] = ()  # those of `edited` that no earlier step edited
    failure: str = ""
    pending: bool = False
    has_new_recipes: bool = False  # since the last proposal
    offers_earlier: bool = True  # until the autosaved edits are restored or discarded
    given: Mapping | None = field(default=None, repr=False)
    pinned: frozenset[str] = frozenset()
    basis: object = field(default_factory=object)

    @property
    def subject(self) -> Sequence[str]:
        """The targets to report: for a repair, those repaired and not all that it confirmed."""
        return self.highlighted or self.edited


class History:
    """`edited` are the targets that the user changed, in any step up to the present one."""

    def __init__(self, first: Step) -> None:
        self.done = [first]
        self.undone: list[Step] = []
        self.edited: set[str] = set()

    def push(self, step: Step) -> None:
        step = replace(step, first_edited=[name for name in step.edited if name not in self.edited])
        self.edited.update(step.first_edited)
        self.done = [*self.done[-UNDO_STEPS:], step]
        self.undone.clear()

    def undo(self) -> None:
        if len(self.done) == 1:
            raise CheckpointError("There is nothing to undo.")
        self.undone.append(self.done.pop())
        self.edited.difference_update(self.undone[-1].first_edited)

    def redo(self) -> None:
        if not self.undone:
            raise CheckpointError("There is nothing to redo.")
        self.done.append(self.undone.pop())
        self.edited.update(self.done[-1].first_edited)
