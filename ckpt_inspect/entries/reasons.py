"""An entry's state: its status, who decided it and what is in doubt. `why` is written from these.

Code decides by these fields only. People may reword `why` as they like.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

Status = Literal["sure", "review", "confirmed", "unmapped", "keep"]
STATUSES: tuple[Status, ...] = get_args(Status)
OPEN_STATUSES = ("review", "unmapped")

Decider = Literal[
    "matcher",  # from names, shapes and order
    "values",  # the target holds the same values
    "answer",  # the matcher, repeating a user's answer for a layer like it
    "rule",  # kept without a source by the matcher; a new proposal may fill it
    "user",
    "run",  # `verify` showed it to be right
    "repair",  # `verify` changed it, and showed the change to be right
]
# Who can have given each status. The first is meant where nobody is named.
DECIDERS: dict[Status, tuple[Decider, ...]] = {
    "sure": ("matcher", "values", "answer"),
    "review": ("matcher", "values", "answer", "repair"),
    "confirmed": ("user", "run", "repair"),
    "unmapped": ("matcher",),
    "keep": ("user", "rule"),
}

DoubtKind = Literal[
    "pairing",  # which source layer belongs to this target layer
    "source",  # whether this one tensor is the right one: a tied head, a stray bias
    "orientation",  # whether it needs a transpose or a flip
    "layout",  # the order of values within an axis
    "encoding",  # whether the stored tensor is the weight itself
    "average",  # whether the weights or their moving average are meant
    "values",  # the target's values disagree with the names
    "conflict",  # it disagrees with a hint or with an earlier decision
]
DOUBT_KINDS: tuple[DoubtKind, ...] = get_args(DoubtKind)


class Doubt(NamedTuple):
    kind: DoubtKind
    text: str


def sentence(by: Decider, evidence: str, doubts: Sequence[Doubt]) -> str:
    """The doubts if there are any, since they are what a person must act on; else the evidence."""
    if doubts:
        is_guess = any(doubt.kind == "pairing" for doubt in doubts)
        return " ".join(["A guess."] * is_guess + [doubt.text for doubt in doubts])
    if by == "repair":
        return f"Repaired by a run: {evidence}"
    return evidence or {"run": "Proven by a run.", "user": "Set by hand."}.get(by, "")
