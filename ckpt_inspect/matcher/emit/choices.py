"""An entry's doubt as a question, with the sources and ops that each answer gives it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...entries import Candidate, Doubt, Entry
from ...mapping.questions import Choice
from ...ops import TRANSPOSE
from ..layer import Pair
from .ambiguities import Ambiguities, answered
from .training_state import ASK_FOR_COPY


def choice_for(
    entry: Entry, pairs: Sequence[Pair], ambiguities: Ambiguities, averages: Mapping[str, str]
) -> Choice | None:
    present = Candidate(entry.sources, entry.ops)
    if "average" in entry.doubts and any(name in averages for name in entry.sources):
        averaged = Candidate(tuple(averages.get(name, name) for name in entry.sources), entry.ops)
        ways = {"the weights": present, "their moving average": averaged}
        return Choice("average", Doubt("average", ASK_FOR_COPY), ways)
    if not pairs:
        return None
    param = pairs[0].target.origin.param_of(entry.target)
    asked = ambiguities.about(pairs)
    if asked and asked.doubt.kind in entry.doubts and param in asked.params:
        ways = {x: way for x, a in asked.answers.items() if (way := answered(pairs, param, a))}
        # An entry that was folded or padded since is none of the answers.
        is_among = any(way.recipe == entry.recipe for way in ways.values())
        return Choice(asked.topic.strip(), asked.doubt, ways) if is_among else None
    text = pairs[0].orientation_doubt
    if text and "orientation" in entry.doubts and entry.ops in ((), (TRANSPOSE,)):
        ways = {
            "not transposed": Candidate(entry.sources),
            "transposed": Candidate(entry.sources, (TRANSPOSE,)),
        }
        # Where the guesses differ, so does the evidence, and one answer may not suit both.
        topic = "square, guessed " + ("transposed" if entry.ops else "not transposed")
        return Choice(topic, Doubt("orientation", text), ways)
    return None
