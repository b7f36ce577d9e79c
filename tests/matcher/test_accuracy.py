"""No pair of the matching benchmark may score worse than its row of limits.csv."""

import pytest

import ckpt_inspect as ci
from benchmarks.matching.cases import PAIRS, load_cases, score
from benchmarks.matching.limits import read_limits

CASES = load_cases(PAIRS)
LIMITS = read_limits()


def test_every_pair_has_limits_and_none_is_missing():
    assert [case.name for case in CASES] == list(LIMITS)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_pair_stays_within_its_limits(case):
    least_right, least_sure, most_silent = LIMITS[case.name]
    result = score(case, ci.propose(case.source, case.target))
    assert result.right >= least_right
    assert result.sure >= least_sure
    assert len(result.silent) <= most_silent
