"""A doubt that many entries share is asked once, and its answer is given to them all."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..entries import Candidate, Doubt, Entry
from ..naming.families import family_of


class Choice(NamedTuple):
    """One entry's part in a question. A label means the same for every entry of the `topic`."""

    topic: str
    doubt: Doubt
    ways: dict[str, Candidate]


@dataclass(frozen=True)
class Question:
    """`answers` are labels, the present guess first. `targets` are the entries that wait for it."""

    topic: str
    text: str
    answers: tuple[str, ...]
    targets: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<Question for {len(self.targets):,} targets: {self.text} {list(self.answers)}>"


Chooser = Callable[[Entry], Choice | None]


def open_questions(entries: Iterable[Entry], choice_of: Chooser) -> list[Question]:
    alike: dict[Hashable, list[Entry]] = {}
    for entry in entries:
        if entry.doubts:
            made = entry.shape, entry.ops, *map(family_of, entry.sources)
            alike.setdefault((family_of(entry.target), entry.doubts, made), []).append(entry)
    found: dict[str, Question] = {}
    for group in alike.values():
        if choice := choice_of(group[0]):
            labels = sorted(choice.ways, key=lambda x: choice.ways[x].recipe != group[0].recipe)
            asked = found.get(choice.topic) or Question(choice.topic, choice.doubt.text, (), ())
            found[choice.topic] = replace(
                asked,
                answers=tuple(dict.fromkeys((*asked.answers, *labels))),
                targets=(*asked.targets, *(entry.target for entry in group)),
            )
    return list(found.values())


def answered(
    entries: Iterable[Entry], topic: str, answer: str, choice_of: Chooser
) -> Iterator[Entry]:
    """The entries that the answer fits. One with other doubts stays `review` for those."""
    for entry in entries:
        choice = choice_of(entry) if entry.doubts else None
        if choice and choice.topic == topic and (way := choice.ways.get(answer)):
            made = replace(entry, sources=way.sources, ops=way.ops)
            if others := tuple(kind for kind in entry.doubts if kind != choice.doubt.kind):
                why = " ".join(entry.why.replace(choice.doubt.text, "").split())
                yield replace(made, doubts=others, why=why, decided_by="answer")
            else:
                yield made.confirmed("user", f"Answered by hand: {answer}.")
