"""Score the matcher: python -m benchmarks.matching [FOLDER ...] [--only TEXT] [--misses]."""

import argparse
import random
import time
from statistics import mean, median

import ckpt_inspect as ci

from .cases import PAIRS, load_cases, score, true_entry
from .perturbations import PERTURBATIONS

CORRECTIONS = 3


def corrections_needed(case, mapping):
    """How often a user must correct the first wrong row and propose again; None if too often."""
    for count in range(CORRECTIONS + 1):
        wrong = score(case, mapping).wrong
        if not wrong:
            return count
        corrected = mapping.with_entries([true_entry(case, wrong[0])])
        mapping = ci.propose(case.source, case.target, start=corrected)
    return None


def row_of(label, cases, misses):
    scores, seconds, settled = [], [], 0
    for case in cases:
        start = time.process_time()
        mapping = ci.propose(case.source, case.target)
        seconds.append(time.process_time() - start)
        scores.append(result := score(case, mapping))
        needed = corrections_needed(case, mapping) if result.wrong else 0
        settled += needed is not None
        if misses and result.wrong:
            row = (result.silent or result.wrong)[0]
            got = mapping[row["target"]]
            print(
                f"  {case.name}: {len(result.wrong)} wrong, {len(result.silent)} silent, "
                f"{needed} corrections; {got.target} is {row['sources'][:1]}, "
                f"not {list(got.sources[:1])} ({got.status})"
            )
    cells = (
        f"{mean(s.right / max(s.needed, 1) for s in scores):.3f}",
        f"{sum(not s.wrong for s in scores)} of {len(scores)}",
        f"{mean(s.sure / max(s.needed, 1) for s in scores):.3f}",
        f"{sum(len(s.silent) for s in scores)} of {sum(s.scored for s in scores):,}",
        f"{median(len(s.touches) for s in scores):g}",
        f"{settled} of {len(scores)}",
        f"{max(seconds):.1f} s",
    )
    return f"| {label} | {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", default=[PAIRS])
    parser.add_argument("--only", default="", help="cases whose name holds this text")
    parser.add_argument("--perturbation", default="", help="perturbations that hold this text")
    parser.add_argument("--misses", action="store_true", help="show a wrong entry of each case")
    args = parser.parse_args()
    cases = [
        case for folder in args.folders for case in load_cases(folder) if args.only in case.name
    ]
    import scipy.optimize  # noqa: F401  its import is not the matcher's time

    print("| pairs | right | exact | sure | silent | touches | exact in 3 corrections | slowest |")
    print("|---" * 8 + "|")
    for label, perturb in PERTURBATIONS.items():
        if args.perturbation in label:
            changed = [perturb(case, random.Random(case.name)) for case in cases]
            print(row_of(label, changed, args.misses), flush=True)


if __name__ == "__main__":
    main()
