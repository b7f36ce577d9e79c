"""How one target tensor is made."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

from ..checkpoint import Tensor
from ..dtypes import Shape
from ..errors import nearest
from ..ops import OpError, Ops, result_shape

Status = Literal["sure", "review", "confirmed", "unmapped", "keep"]
STATUSES: tuple[Status, ...] = get_args(Status)
OPEN_STATUSES = ("review", "unmapped")


@dataclass(frozen=True)
class Candidate:
    """One way to fill a target. Scores rank the candidates of one target, from 0 to 1."""

    sources: tuple[str, ...]
    ops: Ops = ()
    why: str = ""
    score: float = field(default=0.0, compare=False)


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

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_filled(self) -> bool:
        """Whether the mapping gives it values: from sources, or from a `fill` op."""
        return self.status not in ("unmapped", "keep")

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
