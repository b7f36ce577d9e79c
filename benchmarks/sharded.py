"""Time the joining of torch distributed checkpoints, each job as a whole process.

    python benchmarks/sharded.py [--folder DIR] [--repeats N]

Needs 3 GB of free disk, and a system with `cat` and `sync`.
"""

import argparse
import compileall
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from convert import HERE, TOOL, measure, print_row

OPEN_FILES = 1024
TORCH_TOOL = (
    "import os, sys; from torch.distributed.checkpoint.format_utils import dcp_to_torch_save; "
    "dcp_to_torch_save(*sys.argv[1:]); os.sync()"
)


def processor_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def print_jobs(jobs, repeats):
    """The jobs take turns, so that a change in the machine's load reaches them all."""
    runs = {title: [] for title in jobs}
    for _ in range(repeats):
        for title, (command, out) in jobs.items():
            before = processor_seconds()
            runs[title].append((*measure(command, out), processor_seconds() - before))
    for title, found in runs.items():
        seconds, memory, busy = zip(*found, strict=True)
        medians = [f"{statistics.median(times):.2f} s" for times in (seconds, busy)]
        print_row([title, *medians, f"{max(memory):,.0f} MB"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", help="on the disk to measure; default: the temporary folder")
    parser.add_argument("--repeats", type=int, default=5, help="the median is shown")
    options = parser.parse_args()
    compileall.compile_dir(HERE.parent / "ckpt_inspect", quiet=1)
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
    print_row(["Job", "Time", "CPU time", "Peak memory"])
    print_row(["---"] * 4)
    with tempfile.TemporaryDirectory(dir=options.folder) as temporary:
        large, wide, out = (Path(temporary, name) for name in ("large", "wide", "out.pth"))
        for folder in (large, wide):
            command = [sys.executable, HERE / "sharded_inputs.py", folder.name, folder]
            subprocess.run(command, check=True)
        copy = ["sh", "-c", 'cat "$0"/*.distcp > "$1" && sync', large, out]
        jobs = {
            "1.2 GB: `cat`, `sync`": (copy, out),
            "1.2 GB: `convert`": ([*TOOL, "convert", large, "-o", out], out),
            "1.2 GB: `dcp_to_torch_save`": ([sys.executable, "-c", TORCH_TOOL, large, out], out),
        }
        print_jobs(jobs, options.repeats)
        jobs = {
            "1,024 ranks: `show`": ([*TOOL, "show", wide], None),
            "1,024 ranks: `convert`": ([*TOOL, "convert", wide, "-o", out], out),
        }
        print_jobs(jobs, 1)


if __name__ == "__main__":
    main()
