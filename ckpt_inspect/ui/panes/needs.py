"""What needs the user beside the open rows: questions, and learned tensors that nothing takes."""

from __future__ import annotations

from collections.abc import Sequence

from ...mapping import Mapping, Question
from ...naming.families import families, folded
from ...render.units import count_text, plural
from ..frontend.board import Board, Data
from ..frontend.jobs import Debouncer
from ..state.session import Session

_LABELS_SHOWN = 3
_GROUPS_SHOWN = 20


class Needs:
    def __init__(self, board: Board, session: Session) -> None:
        self._board, self._session = board, session
        self._asker = Debouncer(board.guard, delay=0.3)
        self._asked_of: tuple[object, object] = None, None
        self._questions: list[Data] = []
        self.find_unused()

    def find_unused(self) -> None:
        mapping = self._session.mapping
        self.to_be_dropped = mapping.to_be_dropped
        self._groups = {names[0]: names for names in families(self.to_be_dropped).values()}
        self._dropped = [self._group(mapping, n) for n in list(self._groups)[:_GROUPS_SHOWN]]

    def sources_of(self, first: str | None) -> list[str]:
        """The tensors of the line that starts with this one, or of all lines."""
        return list(self.to_be_dropped) if first is None else self._groups.get(first, [])

    def describe(self) -> Data:
        mapping, advisor = self._session.mapping, self._session.proposer.latest
        if advisor and (self._asked_of[0] is not mapping or self._asked_of[1] is not advisor):
            self._asked_of = mapping, advisor
            if self._session.is_large:
                self._asker.request(self._board.then_publish(self._ask))
            else:
                self._ask()
        return {
            "questions": self._questions,
            "dropped": self._dropped,
            "dropped_count": len(self.to_be_dropped),
        }

    def _ask(self) -> None:
        self._questions = list(map(_question, self._session.mapping.questions()))

    def _group(self, mapping: Mapping, first: str) -> Data:
        names, tensors = self._groups[first], mapping.source_tensors
        values = count_text(sum(tensors[name].size for name in names))
        note = f"{values} values; {self.to_be_dropped[first]}"
        return {"id": first, "label": folded(names), "note": note}


def _question(question: Question) -> Data:
    return {
        "topic": question.topic,
        "text": question.text,
        "answers": question.answers,
        "count": plural(len(question.targets), "target"),
        "targets": _labels(question.targets),
    }


def _labels(names: Sequence[str]) -> str:
    groups = list(families(names).values())
    more = f" and {len(groups) - _LABELS_SHOWN} more" if len(groups) > _LABELS_SHOWN else ""
    return ", ".join(map(folded, groups[:_LABELS_SHOWN])) + more
