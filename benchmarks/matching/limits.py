"""Record each pair's score as its limit in the tests: python -m benchmarks.matching.limits."""

import csv
from pathlib import Path

import ckpt_inspect as ci

from .cases import PAIRS, load_cases, score

LIMITS = Path(__file__).with_name("limits.csv")
COLUMNS = ("pair", "least right", "least sure", "most silent")


def read_limits():
    with LIMITS.open(newline="") as file:
        _, *rows = csv.reader(file)
    return {name: tuple(map(int, counts)) for name, *counts in rows}


def main():
    rows = [COLUMNS]
    for case in load_cases(PAIRS):
        result = score(case, ci.propose(case.source, case.target))
        rows.append((case.name, result.right, result.sure, len(result.silent)))
    with LIMITS.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    main()
