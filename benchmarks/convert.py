"""Time ckpt-inspect, the usual script and a copy of the file, each as a whole process.

    python benchmarks/convert.py [--folder DIR] [--repeats N] [--only TEXT] [--small]

Needs 26 GB of free disk, or 5 GB with --small, and a system with `cp` and `sync`.
"""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
TOOL = [sys.executable, "-m", "ckpt_inspect"]

# The title, the source, the mapping, the output's suffix, and whether the script is run too.
JOBS = [
    (".pth to .ckpt, renamed", "model.pth", "rename", ".ckpt", True),
    (".ckpt to .pth, renamed", "model.ckpt", "rename", ".pth", True),
    (".pth to .ckpt, transposed", "model.pth", "transpose", ".ckpt", True),
    (".ckpt to .pth, transposed", "model.ckpt", "transpose", ".pth", True),
    (".pth to .ckpt, float16", "model.pth", "float16", ".ckpt", False),
    (".pth to .ckpt, bfloat16", "model.pth", "bfloat16", ".ckpt", False),
]
LARGE_JOBS = [
    ("one square tensor, transposed", "square.pth", "transpose", ".ckpt", False),
    ("one tall tensor, transposed", "tall.pth", "transpose", ".ckpt", False),
    ("ten times the model, transposed", "tenfold.pth", "transpose", ".ckpt", False),
]


def measure(command, out=None):
    """Seconds and peak resident megabytes. This process stays small: a child inherits its peak."""
    os.sync()
    began = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"Failed: {command}")
    if out:
        out.unlink()
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def summary(runs):
    return statistics.median(s for s, _ in runs), max(memory for _, memory in runs)


def row(folder, repeats, title, name, change, suffix, with_script):
    source, out = folder / name, folder / f"out{suffix}"
    if not source.exists():
        subprocess.run([sys.executable, HERE / "convert_inputs.py", source], check=True)
    subprocess.run(["cat", source], stdout=subprocess.DEVNULL, check=True)
    mapping = folder / f"{source.stem}.{change}.json"
    copy = ["sh", "-c", 'cp "$0" "$1" && sync', source, out]
    ours = [*TOOL, "convert", source, "--mapping", mapping, "-o", out]
    turns = [(measure(copy, out), measure(ours, out)) for _ in range(repeats)]
    (copied, _), (seconds, memory) = map(summary, zip(*turns, strict=True))
    cells = [title, f"{source.stat().st_size / 1e9:.1f} GB", f"{copied:.2f} s", f"{seconds:.2f} s"]
    cells += [f"{seconds / copied:.1f}", f"{memory:.0f} MB"]
    if not with_script:
        return [*cells, "", ""]
    slow, large = measure([sys.executable, HERE / "convert_by_hand.py", source, out, change], out)
    return [*cells, f"{slow:.1f} s, {large:,.0f} MB", f"{slow / seconds:.1f}"]


def show_row(source, repeats):
    seconds, memory = summary([measure([*TOOL, "show", source]) for _ in range(repeats)])
    size = f"{source.stat().st_size / 1e9:.1f} GB"
    return [
        f"`show` on {source.suffix}",
        size,
        "",
        f"{seconds:.2f} s",
        "",
        f"{memory:.0f} MB",
        "",
        "",
    ]


def print_row(cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", help="on the disk to measure; default: the temporary folder")
    parser.add_argument("--repeats", type=int, default=5, help="the median is shown")
    parser.add_argument("--only", default="", help="only the jobs whose title holds this")
    parser.add_argument("--small", action="store_true", help="only the jobs of 1.2 GB")
    options = parser.parse_args()
    # pip does this on installing; a checkout that may not write bytecode compiles at every start.
    compileall.compile_dir(HERE.parent / "ckpt_inspect", quiet=1)
    print_row(["Job", "Size", "`cp`, `sync`", "ckpt-inspect", "Times the copy", "Peak memory",
               "Script", "Times faster"])  # fmt: skip
    print_row(["---"] * 8)
    with tempfile.TemporaryDirectory(dir=options.folder) as temporary:
        folder = Path(temporary)
        for job in JOBS + LARGE_JOBS * (not options.small):
            if options.only in job[0]:
                large = job in LARGE_JOBS
                print_row(row(folder, 1 if large else options.repeats, *job))
                if large:
                    (folder / job[1]).unlink()
        for source in sorted(folder.glob("model.*")):
            if source.suffix != ".json":
                print_row(show_row(source, options.repeats))


if __name__ == "__main__":
    main()
