"""Score the matcher with other evidence weights: python -m benchmarks.matching.stability."""

import random
from statistics import mean

import ckpt_inspect as ci
from ckpt_inspect.matcher import settings

from .cases import PAIRS, load_cases, score

WEIGHTS = (
    *("NAME", "SAME_PATH", "NUMBER", "ORDER", "ORDER_IN_SERIES", "FIT", "CONTEXT", "STEP"),
    *("OWN_KERNEL", "RENAMING", "CONFLICT", "OTHER_TASK", "NEARNESS"),
)
SHIFT, DRAWS = 0.3, 4


def main():
    cases, tuned = load_cases(PAIRS), {name: getattr(settings, name) for name in WEIGHTS}
    print("| draw | right | sure | silent |\n|---|---|---|---|")
    for draw in range(DRAWS):
        signs = random.Random(draw)
        for name, weight in tuned.items():
            setattr(settings, name, weight * (1 + signs.choice((-SHIFT, SHIFT))))
        scores = [score(case, ci.propose(case.source, case.target)) for case in cases]
        right = mean(s.right / max(s.needed, 1) for s in scores)
        sure = mean(s.sure / max(s.needed, 1) for s in scores)
        silent = {c.name: len(s.silent) for c, s in zip(cases, scores, strict=True) if s.silent}
        print(
            f"| {draw} | {right:.3f} | {sure:.3f} | {sum(silent.values())}: {silent} |", flush=True
        )


if __name__ == "__main__":
    main()
