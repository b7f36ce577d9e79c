"""What an edit of several rows would change and skip, shown before it is made."""

from __future__ import annotations

from itertools import zip_longest

from ...errors import CheckpointError
from ...mapping import Entry, Mapping
from ...naming.families import split_indices
from ...naming.patterns import Pattern
from ..frontend.board import Data
from ..state.session import Plan
from .mapping_rows import in_words

ROWS_SHOWN = 50
_FIELDS = "ijklmn"


class Preview:
    """`label` names the edit once it is made. With `overwrite`, decisions are replaced too."""

    def __init__(self, label: str, plan: Plan, *, overwrite: bool = False) -> None:
        self.label, self.plan, self.overwrite = label, plan, overwrite
        self._known: tuple[Mapping, Data] | None = None

    def describe(self, mapping: Mapping) -> Data:
        if self._known is None or self._known[0] is not mapping:
            self._known = mapping, self._described(mapping)
        return self._known[1]

    def _described(self, mapping: Mapping) -> Data:
        try:
            reach = self.plan(mapping)
        except CheckpointError as error:
            return {**NOTHING, "problem": str(error).splitlines()}
        reach = reach.overwriting() if self.overwrite else reach
        changed = [new for new in reach.entries if new.decision != mapping[new.target].decision]
        rows = [*((new, "") for new in changed[:ROWS_SHOWN])]
        rows += [(new, "decided") for new in reach.spared[:ROWS_SHOWN]]
        return {
            "count": len(changed),
            "spared": len(reach.spared),
            "more": len(changed) + len(reach.spared) - len(rows),
            "left_out": reach.left_out(),
            "problem": [],
            "pairs": [
                [
                    new.target,
                    in_words(new, status=new.status == "review"),
                    in_words(mapping[new.target]),
                    flag,
                ]
                for new, flag in rows
            ],
        }


NOTHING: Data = {"count": 0, "spared": 0, "more": 0, "left_out": [], "problem": [], "pairs": []}


def rename_patterns(entries: list[Entry]) -> tuple[str, str]:
    """Patterns that give these entries their present sources, or else the first one's names."""
    first = entries[0]
    source = first.sources[0] if first.sources else ""
    ours, theirs = split_indices(first.target)[1], split_indices(source)[1]
    fields = [f"{{{field}}}" for field in _FIELDS[: len(ours)]]
    shifted = [
        f"{{{field}{there - here:+}}}".replace("+0", "")
        for field, here, there in zip(_FIELDS, ours, theirs, strict=False)
    ]
    old, new = _with_fields(source, shifted), _with_fields(first.target, fields)
    if not source:
        return old, new
    if len(shifted) == len(fields):
        rule = Pattern(old), Pattern(new)
        if all(rule[0].rewrite(e.sources[0], rule[1]) == e.target for e in entries[:ROWS_SHOWN]):
            return old, new
    return source, first.target


def _with_fields(name: str, fields: list[str]) -> str:
    texts, indices = split_indices(name)
    filled = (field or str(index) for index, field in zip_longest(indices, fields))
    return texts[0] + "".join(f + text for f, text in zip(filled, texts[1:], strict=True))
