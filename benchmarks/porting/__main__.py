"""Port seeded random networks that have no usable names: `python -m benchmarks.porting`."""

import argparse
import os
import warnings
from itertools import cycle, repeat

from . import libraries
from .cases import KINDS, drawn, score

FAULTS = {
    "branches": ("activation",),
    "decoder": ("activation", "scale"),
    "vision_transformer": ("eps", "scale"),
    "experts": ("eps",),
}


def report(label, kind, seeds, fault, is_verbose):
    scores = []
    is_library = kind == "libraries"  # each of these is ported once
    for name, seed in (
        zip(libraries.NAMES, cycle(seeds)) if is_library else zip(repeat(kind), seeds)
    ):
        scores.append(one := score(drawn(name, seed, fault=fault), has_fault=bool(fault)))
        if is_verbose and (not one.solved or one.false_agreement or one.false_confirmed):
            print(f"{name}, seed {seed}, {one.false_confirmed[:3]}: {str(one.result)[:900]}")
    cells = (
        label,
        f"{sum(one.solved for one in scores)} of {len(scores)}",
        sum(one.false_agreement for one in scores),
        sum(len(one.false_confirmed) for one in scores),
        max(one.layers for one in scores),
        f"{max(one.seconds for one in scores):.1f} s",
        f"{max(one.cpu_seconds for one in scores):.1f} s",
    )
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    kinds = (*KINDS, "libraries")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", help=", ".join(kinds))
    parser.add_argument("--seeds", type=int, default=4, help="ports of each kind")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--faults", action="store_true", help="plant faults in the target's code")
    parser.add_argument("--verbose", action="store_true", help="show each port that fails")
    given = parser.parse_args()
    os.environ.setdefault("GLOG_v", "3")  # MindSpore's log
    warnings.simplefilter("ignore")
    seeds = range(given.first, given.first + given.seeds)
    print(
        '| kind | solved | false "agrees" | false `confirmed` | most layers | slowest | its CPU |'
    )
    print("|---|---|---|---|---|---|---|")
    for name in given.kinds or kinds:
        for fault in FAULTS.get(name, ()) if given.faults else [None]:
            report(f"{name}, {fault}" if fault else name, name, seeds, fault, given.verbose)


if __name__ == "__main__":
    main()
