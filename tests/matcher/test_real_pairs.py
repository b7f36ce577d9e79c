"""Listings of real, independently written models. Their true mappings are model-labelled."""

import random
from pathlib import Path

import pytest

import ckpt_inspect as ci
from benchmarks.matching.cases import load_cases, score
from benchmarks.matching.perturbations import PERTURBATIONS

CASES = load_cases(Path(__file__).with_name("pairs"))
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


@each_case
def test_every_entry_is_right_and_most_are_sure(case):
    mapping = ci.propose(case.source, case.target)
    result = score(case, mapping)
    assert result.wrong == []
    assert result.sure > 0.6 * result.needed
    assert all(entry.why.endswith(".") for entry in mapping.entries)
    assert all(bool(entry.doubts) == (entry.status == "review") for entry in mapping.entries)


@each_case
@pytest.mark.parametrize("label", ["sides swapped", "shuffled", "a block missing", "no names"])
def test_a_harder_pair_is_never_wrong_in_silence(case, label):
    harder = PERTURBATIONS[label](case, random.Random(case.name))
    assert score(harder, ci.propose(harder.source, harder.target)).silent == []


def test_the_score_sees_a_wrong_entry():
    case = next(case for case in CASES if case.name.startswith("bert"))
    mapping = ci.propose(case.source, case.target).set_ops("bert.pooler.dense.weight", [])
    assert [row["target"] for row in score(case, mapping).silent] == ["bert.pooler.dense.weight"]
