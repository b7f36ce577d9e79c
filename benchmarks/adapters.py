"""Time a rank-16 merge with 1.2 GB of output against the torch script and a copy of the base.

    python benchmarks/adapters.py [--folder DIR] [--repeats N] [--only TEXT]

Needs 3 GB of free disk, torch, and a system with `cp` and `sync`.
"""

import argparse
import compileall
import json
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from convert import HERE, TOOL, measure, print_row, summary

RANK, ALPHA = 16, 32
# The title, then the number, shape and dtype of the weights, and whether it is DoRA.
JOBS = {
    "bfloat16": (36, (4096, 4096), "bfloat16", False),
    "float32": (18, (4096, 4096), "float32", False),
    "bfloat16, one tensor": (1, (147456, 4096), "bfloat16", False),
    "bfloat16, DoRA": (36, (4096, 4096), "bfloat16", True),
}


def make_inputs(folder, job):
    import torch
    from safetensors.torch import save_file

    count, (rows, columns), dtype, is_dora = JOBS[job]
    block = (0.02 * torch.randn(4096, columns)).to(getattr(torch, dtype))
    base, adapter = {}, {}
    for layer in (f"layers.{i}.proj" for i in range(count)):
        base[f"{layer}.weight"] = block.repeat(rows // 4096, 1)
        parts = {"A.weight": (RANK, columns), "B.weight": (rows, RANK)}
        for part, shape in (parts | ({"magnitude_vector": (rows,)} if is_dora else {})).items():
            adapter[f"base_model.model.{layer}.lora_{part}"] = 0.02 * torch.randn(shape)
    (folder / "lora").mkdir(exist_ok=True)
    save_file(base, folder / "base.safetensors")
    save_file(adapter, folder / "lora/adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": ALPHA, "use_dora": is_dora}
    (folder / "lora/adapter_config.json").write_text(json.dumps(config))


def by_hand(folder, job):
    import os

    from safetensors.torch import load_file, save_file

    base = load_file(folder / "base.safetensors")
    adapter = load_file(folder / "lora/adapter_model.safetensors")
    for name, weight in base.items():
        lora = f"base_model.model.{name.removesuffix('weight')}lora_"
        product = adapter[f"{lora}B.weight"] @ adapter[f"{lora}A.weight"]
        merged = product.mul_(ALPHA / RANK).add_(weight)
        if (magnitude := adapter.get(f"{lora}magnitude_vector")) is not None:
            merged *= (magnitude / merged.norm(dim=1))[:, None]
        base[name] = merged.to(weight.dtype)
    save_file(base, folder / "out.safetensors")
    os.sync()


def timed(command, out):
    """Seconds, peak megabytes and processor seconds."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    return *measure(command, out), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def row(folder, job, repeats):
    myself = [sys.executable, __file__, "--folder", folder, "--only", job, "--step"]
    subprocess.run([*myself, "make_inputs"], check=True)
    base, out = folder / "base.safetensors", folder / "out.safetensors"
    commands = (
        ["sh", "-c", 'cp "$0" "$1" && sync', base, out],
        [*TOOL, "convert", base, "--adapter", folder / "lora", "-o", out],
        [*myself, "by_hand"],
    )
    turns = [[timed(command, out) for command in commands] for _ in range(repeats)]
    cells, times = [job], []
    for runs in zip(*turns, strict=True):
        seconds, memory = summary([run[:2] for run in runs])
        processor = statistics.median(run[2] for run in runs)
        cells.append(f"{seconds:.2f} s ({processor:.1f} s CPU), {memory:,.0f} MB")
        times.append(seconds)
    return [*cells, f"{times[1] / times[0]:.1f}", f"{times[2] / times[1]:.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="on the disk to measure")
    parser.add_argument("--repeats", type=int, default=3, help="the median is shown")
    parser.add_argument("--only", choices=JOBS, help="only this job")
    parser.add_argument("--step", choices=("make_inputs", "by_hand"), help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.step:
        return globals()[options.step](options.folder, options.only)
    compileall.compile_dir(HERE.parent / "ckpt_inspect", quiet=1)
    print_row(["Base", "`cp`, `sync`", "ckpt-inspect", "Script", "Times the copy", "Times faster"])
    print_row(["---"] * 6)
    with tempfile.TemporaryDirectory(dir=options.folder) as temporary:
        for job in [options.only] if options.only else JOBS:
            print_row(row(Path(temporary), job, options.repeats))


if __name__ == "__main__":
    main()
