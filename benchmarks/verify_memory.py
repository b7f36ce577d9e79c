"""The peak memory of verifying GPT-2 (124M parameters) on 1,024 tokens, beyond the models. Linux.

python benchmarks/verify_memory.py
"""

import re
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np
import torch

import ckpt_inspect as ci
from ckpt_inspect.frameworks import adapter_for

sys.path.insert(0, str(Path(__file__).parents[1]))
from notebooks.networks import gpt2_torch

BLOCKS, TOKENS = 12, 1024


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def models(framework):
    """The target holds other weights, and all of both models is resident."""
    gpt2_torch.BLOCKS = BLOCKS
    source, other = gpt2_torch.GPT2().eval(), gpt2_torch.GPT2().eval()
    for parameter in (*source.parameters(), *other.parameters()):
        parameter.data.normal_(float(parameter.ndim == 1) / 2, 0.02)
    if framework == "torch":
        return source, other
    from notebooks.networks import gpt2_mindspore

    gpt2_mindspore.BLOCKS = BLOCKS
    target = gpt2_mindspore.GPT2()
    ci.load_into(target, other, ci.propose(other, target))
    return source, target


def plain_pass(source, target, ids):
    for model in (source, target):
        adapter = adapter_for(model)
        with adapter.running():
            adapter.to_array(model(adapter.to_tensor(ids)))


def measure(framework, work):
    torch.manual_seed(0)
    source, target = models(framework)
    mapping = ci.propose(source, target)
    ids = np.random.default_rng(0).integers(0, 5000, (1, TOKENS))
    for model in (source, target):  # what a framework loads on its first run is not counted
        ci.record(model, (ids[:, :4],))
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, began, cpu = megabytes("VmRSS"), time.perf_counter(), time.process_time()
    if work == "verify":
        result = ci.verify(source, target, (ids,), mapping, progress=False, repair_seconds=600)
        assert result.ok and not result.unexercised, result
    else:
        plain_pass(source, target, ids)
    seconds = f"{time.perf_counter() - began:.0f} s | {time.process_time() - cpu:.0f} s"
    print(f"| torch to {framework} | {work} | {megabytes('VmHWM') - before:.0f} MB | {seconds} |")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(*sys.argv[1:])
    else:
        print("| port | work | beyond the models | time | CPU time |")
        print("|---|---|---|---|---|", flush=True)
        for case in product(("torch", "MindSpore"), ("a plain pass of each", "verify")):
            subprocess.run([sys.executable, __file__, *case], check=True)
