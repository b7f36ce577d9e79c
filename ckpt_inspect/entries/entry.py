"""How one target tensor is made."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..dtypes import Shape
from ..errors import nearest
from ..ops import OpError, Ops, result_shape
from ..tensor import Tensor
from .reasons import DECIDERS, Decider, Doubt, DoubtKind, Status, sentence

Recipe = tuple[tuple[str, ...], Ops]


@dataclass(frozen=True)
class Candidate:
    """One way to fill a target. Scores rank the candidates of one target, from 0 to 1."""

    sources: tuple[str, ...]
    ops: Ops = ()
    why: str = ""
    score: float = field(default=0.0, compare=False)

    @property
    def recipe(self) -> Recipe:
        return self.sources, self.ops


@dataclass(frozen=True)
class Entry:
    target: str
    shape: Shape
    dtype: str
    sources: tuple[str, ...] = ()
    ops: Ops = ()
    status: Status = "unmapped"
    why: str = ""
    line: int | None = field(default=None, compare=False, repr=False)
    decided_by: Decider = "matcher"
    doubts: tuple[DoubtKind, ...] = ()

    def __post_init__(self) -> None:
        # A status that is changed alone, as by hand in a file, outdates the two fields.
        if self.decided_by not in DECIDERS[self.status]:
            object.__setattr__(self, "decided_by", DECIDERS[self.status][0])
        if self.doubts and self.status != "review":
            object.__setattr__(self, "doubts", ())

    @property
    def recipe(self) -> Recipe:
        """Two entries with equal recipes get the same values."""
        return self.sources, self.ops

    @property
    def decision(self) -> tuple[Recipe, Status]:
        """What an edit changes."""
        return self.recipe, self.status

    @property
    def is_settled(self) -> bool:
        """Whether a new proposal must leave it as it is."""
        return self.status in ("confirmed", "keep") and self.decided_by != "rule"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_filled(self) -> bool:
        """Whether the mapping gives it values: from sources, or from a `fill` op."""
        return self.status not in ("unmapped", "keep")

    def proposed(
        self, evidence: str, doubts: Sequence[Doubt] = (), by: Decider = "matcher"
    ) -> Entry:
        """`sure`, or `review` if anything is in doubt."""
        return self._decided("review" if doubts else "sure", by, evidence, doubts)

    def doubted(self, doubt: Doubt, *, first: bool = False) -> Entry:
        """`review`, with one more doubt after or before those that it has."""
        added = self.proposed("", [doubt], self.decided_by)
        if self.status != "review":
            return added
        one, other = (added, self) if first else (self, added)
        doubts = tuple(dict.fromkeys(one.doubts + other.doubts))
        return replace(added, doubts=doubts, why=f"{one.why} {other.why}".strip())

    def noted(self, sentence: str) -> Entry:
        """With one more sentence in its reason, such as the formula of its values."""
        return replace(self, why=f"{self.why} {sentence.strip()}".strip())

    def confirmed(self, by: Decider, evidence: str = "") -> Entry:
        return self._decided("confirmed", by, evidence)

    def kept(self, by: Decider, evidence: str) -> Entry:
        return replace(self, sources=(), ops=())._decided("keep", by, evidence)

    def judged_like(self, other: Entry) -> Entry:
        """With the other entry's status and reason."""
        return replace(
            self,
            status=other.status,
            why=other.why,
            decided_by=other.decided_by,
            doubts=other.doubts,
        )

    def _decided(
        self, status: Status, by: Decider, evidence: str, doubts: Sequence[Doubt] = ()
    ) -> Entry:
        why, kinds = sentence(by, evidence, doubts), tuple(dict.fromkeys(d.kind for d in doubts))
        return replace(self, status=status, why=why, decided_by=by, doubts=kinds)

    def problem(self, sources: Mapping[str, Tensor], *, suggest: bool = True) -> str | None:
        """Why this entry cannot be made from these sources, if it cannot."""
        if not self.is_filled:
            if self.sources:
                return f"it has a source but its status is {self.status}. Set it to confirmed."
            return None
        for name in self.sources:
            if name not in sources:
                return f"the source has no {name!r}.{nearest(name, sources) if suggest else ''}"
        try:
            shape = result_shape([sources[name].shape for name in self.sources], self.ops)
        except OpError as error:
            return f"{error}."
        if shape != self.shape:
            made = "the ops give" if self.ops else f"{self.sources[0]!r} is"
            return f"{made} {list(shape)}, but the target is {list(self.shape)}."
        return None
