"""Write and open MindSpore rank files: python benchmarks/mindspore_ranks.py [SCRATCH_FOLDER]

Each measurement runs in a process of its own, with at most 64 open files.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import ckpt_inspect as ci

WIDTH, LARGE_TENSORS, SMALL_TENSORS = 4096, 18, 100


def write_strategy(path, tensors, ranks):
    """Row and column cuts in turn."""
    layouts = {
        f"layers.{n}.weight": {"dev_matrix": [ranks], "tensor_map": [[0, -1], [-1, 0]][n % 2]}
        for n in range(tensors)
    }
    path.write_text(json.dumps({"parallel_layout_item": layouts}))


def prepare(root):
    for name, count, width in (("large", LARGE_TENSORS, WIDTH), ("small", SMALL_TENSORS, 1024)):
        weight = np.random.default_rng(0).standard_normal((width, width), np.float32)
        tensors = {f"layers.{n}.weight": weight for n in range(count)}
        convert(tensors, root / f"{name}.safetensors")
    for ranks in (4, 8):
        write_strategy(root / f"{ranks}.json", LARGE_TENSORS, ranks)
    write_strategy(root / "1024.json", SMALL_TENSORS, 1024)


def convert(source, out, strategy=None):
    ci.convert(source, None, out, strategy=strategy, progress=False)


def copy(root):
    with shutil.copyfile(root / "large.safetensors", root / "copy").open("rb+") as file:
        os.fsync(file.fileno())
    (root / "copy").unlink()


CASES = {
    "copy 1.2 GB and fsync": copy,
    "one file to 8 ranks": lambda r: convert(r / "large.safetensors", r / "8", r / "8.json"),
    "8 ranks to 4": lambda r: convert(r / "8", r / "4", r / "4.json"),
    "8 ranks to one file": lambda r: convert(r / "8", r / "joined.ckpt"),
    "0.4 GB to 1,024 ranks": lambda r: convert(r / "small.safetensors", r / "n", r / "1024.json"),
    "open 1,024 ranks": lambda r: ci.open(r / "n"),
}


def measure(name, root):
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    began, cpu = time.perf_counter(), time.process_time()
    {"prepare": prepare, **CASES}[name](root)
    seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{name:24} {seconds:6.1f} s {cpu:6.1f} CPU s {peak:6.0f} MB", flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        measure(sys.argv[1], Path(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory(dir=(sys.argv[1:] or [None])[0]) as scratch:
            for case in ("prepare", *CASES):
                subprocess.run([sys.executable, __file__, case, scratch], check=True)
