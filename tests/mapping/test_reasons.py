import json

import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.entries import Doubt, Entry

BOTH = {"body.weight": np.ones((4, 3), "float32"), "head.weight": np.ones((2, 4), "float32")}
NEW_HEAD = "A new head: it has 2 outputs, and head has 10."
PLAIN = Entry("w", (2,), "float32", ("v",))


def with_head(**fields):
    document = json.loads(ci.propose(BOTH, BOTH).dumps())
    document["entries"][1] |= {"sources": [], "status": "keep"} | fields
    return ci.Mapping.loads(json.dumps(document))


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"why": "A new head for our own classes."}, "keep"),
        ({"why": "This one keeps its own value."}, "keep"),
        ({"why": NEW_HEAD, "decided_by": "user"}, "keep"),
        ({"decided_by": "the whole team"}, "keep"),
        ({"decided_by": "values"}, "keep"),  # the status was edited, and the decider left
        ({"why": "Reworded.", "decided_by": "rule"}, "sure"),
        ({"why": NEW_HEAD}, "sure"),  # as files without the key have it
    ],
)
def test_only_the_matchers_own_keep_is_proposed_again(fields, status):
    assert ci.propose(BOTH, BOTH, start=with_head(**fields))["head.weight"].status == status


@pytest.mark.parametrize("suffix", [".json", ".csv"])
def test_the_state_survives_the_file(tmp_path, suffix):
    states = [
        PLAIN.proposed("", [Doubt("pairing", "Two fit."), Doubt("layout", "Halves?")]),
        PLAIN.proposed("Equal values.", by="values"),
        PLAIN.confirmed("run"),
        PLAIN.confirmed("repair", "it was transposed."),
        PLAIN.kept("rule", "A counter."),
        PLAIN.kept("user", NEW_HEAD),
    ]
    for entry in states:
        assert ci.Mapping.load(ci.Mapping([entry]).save(tmp_path / f"m{suffix}"))["w"] == entry


def test_the_sentence_is_written_from_the_state():
    guess = PLAIN.proposed("The names agree.", [Doubt("pairing", "Two fit.")])
    more = guess.doubted(Doubt("average", "Or its average."))
    assert (more.status, more.doubts) == ("review", ("pairing", "average"))
    assert more.why == "A guess. Two fit. Or its average."
    proven = more.confirmed("run")
    assert (proven.why, proven.doubts, proven.is_settled) == ("Proven by a run.", (), True)
