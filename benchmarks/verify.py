"""Plant faults in ports, and measure the time and the memory that verification takes.

python benchmarks/verify.py [--seed N] [--networks N] [--only faults|random|distilgpt2|memory]
"""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path

import mindspore as ms
import numpy as np
import torch

import ckpt_inspect as ci

sys.path.insert(0, str(Path(__file__).parents[1]))
from notebooks.networks import gpt2_mindspore, gpt2_torch
from tests.verification.faults import FAULTS, TRIPLES, swapped, without
from tests.verification.ports import FAMILIES, port
from tests.verification.random_faults import TRIALS, Case


def outcome(fault, seed):
    """Whether it was detected, located, explained and, for a mapping fault, repaired."""
    planted = fault.planted(seed)
    result = ci.verify(*planted)
    found = result.first_divergence
    is_repaired = result.repaired is not None and ci.verify(*planted[:3], result.repaired).ok
    marks = (
        not result.ok,
        bool(found) and found.target == fault.where,
        bool(found) and fault.word in found.cause and found.fault != "unknown",
        is_repaired if fault.edits else None,
    )
    if False in marks:
        print(f"{fault}: {result}", file=sys.stderr)
    return marks


def correct_ports(seed):
    """Each family in both directions, and with the target in float16 and bfloat16."""
    for family in FAMILIES:
        source, target, inputs, mapping = port(family, seed=seed)
        yield source, target, inputs, mapping
        yield source, type(target)().to_float(ms.float16), inputs, mapping
        ci.load_into(target, source, mapping)
        back = mapping.with_source(ci.open(source)).invert()
        for dtype in (torch.float32, torch.float16, torch.bfloat16):
            yield target, type(source)().eval().to(dtype), inputs, back


def faults(seed):
    groups = {family: [f for f in FAULTS if f.family == family] for family in FAMILIES}
    groups |= {"all single faults": FAULTS, "three at once": TRIPLES}
    outcomes = {str(fault): outcome(fault, seed) for fault in (*FAULTS, *TRIPLES)}
    print("| faults | detected | located | cause named | mapping repaired |\n|---|---|---|---|---|")
    for title, group in groups.items():
        columns = zip(*(outcomes[str(fault)] for fault in group), strict=True)
        counts = [f"{c.count(True)} of {len(c) - c.count(None)}" for c in columns]
        print(f"| {title} | {' | '.join(counts)} |")
    alarms = [not ci.verify(*arguments, repair_seconds=0).ok for arguments in correct_ports(seed)]
    print(f"\nAlarms on correct ports: {sum(alarms)} of {len(alarms)}\n")


def random_networks(first, count):
    """Each kind of trial on `count` networks."""
    rows = {}
    for title, trial in TRIALS.items():
        for seed in range(first, first + count):
            marks = trial(case := Case(seed))
            if False in marks.values():
                planted = getattr(case, "planted", "")
                print(f"{title}, seed {seed}, {planted}: {marks}\n{case.result}", file=sys.stderr)
            for name, mark in marks.items():
                rows.setdefault(title, {}).setdefault(name, []).append(mark)
    columns = list(dict.fromkeys(name for row in rows.values() for name in row))
    print(f"| random networks | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for title, row in rows.items():
        marks = ([mark for mark in row.get(name, ()) if mark is not None] for name in columns)
        print(f"| {title} | {' | '.join(f'{sum(m)} of {len(m)}' if m else '' for m in marks)} |")
    print()


def seconds(work, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def distilgpt2():
    source, target = gpt2_torch.GPT2().eval(), gpt2_mindspore.GPT2()
    weights = ci.open("hf://distilbert/distilgpt2")
    ci.load_into(source, weights, ci.propose(weights, source))
    right = ci.propose(source, target)
    broken = swapped("*.query.*", "*.key.*")(without("*.output.weight", "transpose")(right))
    broken = swapped("blocks.3.ffn_norm.gamma", "blocks.3.ffn_norm.beta")(broken)
    print(
        "| tokens | a pass of each side | verify | in such pairs of passes | repair of 3 faults |"
    )
    print("|---|---|---|---|---|")
    for length in (16, 128):
        timed(
            source, target, np.random.default_rng(0).integers(0, 5000, (1, length)), right, broken
        )


def timed(source, target, ids, right, broken):
    def both():
        with torch.no_grad():
            source(torch.from_numpy(ids))
        target(ms.Tensor(ids)).asnumpy()

    def check():
        assert ci.verify(source, target, (ids,), right).ok

    def repair():
        assert ci.verify(source, target, (ids,), broken).repaired

    passes, checking, repairing = seconds(both), seconds(check), seconds(repair, 1)
    cells = f"{passes:.2f} s | {checking:.2f} s | {checking / passes:.1f} | {repairing:.1f} s"
    print(f"| {ids.size} | {cells} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--networks", type=int, default=60)
    parser.add_argument("--only", choices=["faults", "random", "distilgpt2", "memory"])
    arguments = parser.parse_args()
    if arguments.only in (None, "faults"):
        faults(arguments.seed)
    if arguments.only in (None, "random"):
        random_networks(arguments.seed, arguments.networks)
    if arguments.only in (None, "distilgpt2"):
        distilgpt2()
    if arguments.only in (None, "memory"):
        subprocess.run([sys.executable, Path(__file__).with_name("verify_memory.py")], check=True)
