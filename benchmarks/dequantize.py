"""Time quantised weights to 1.2 GB of bfloat16, against a copy of the result and a torch script.

    python benchmarks/dequantize.py [--folder DIR] [--repeats N] [--only TEXT]

Needs 4 GB of free disk, and a system with `cp` and `sync`.
"""

import argparse
import compileall
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from convert import HERE, TOOL, measure, print_row, summary

# The title, the kind of input, and whether the script is run too.
JOBS = [
    ("float8 in blocks", "float8", True),
    ("float8 in blocks, one tensor", "one-tensor", True),
    ("GPTQ, 4 bits in act order", "gptq", False),
    ("NF4", "nf4", False),
]


def processor_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def row(folder, repeats, title, kind, with_script):
    source, result, out = folder / kind, folder / "result.safetensors", folder / "out.safetensors"
    subprocess.run([sys.executable, HERE / "dequantize_inputs.py", source], check=True)
    ours = [*TOOL, "convert", source, "--dequantize", "--dtype", "bfloat16", "--force", "-o"]
    measure([*ours, result])
    subprocess.run(["cat", result], stdout=subprocess.DEVNULL, check=True)
    copy = ["sh", "-c", 'cp "$0" "$1" && sync', result, out]
    script = [sys.executable, HERE / "dequantize_by_hand.py", source / "model.safetensors", out]
    copies, runs, scripts, work = [], [], [], []
    for _ in range(repeats):
        copies.append(measure(copy, out))
        before = processor_seconds()
        runs.append(measure([*ours, out], out))
        work.append(processor_seconds() - before)
        scripts += [measure(script, out)] if with_script else []
    shutil.rmtree(source)
    (copied, _), (seconds, memory) = summary(copies), summary(runs)
    cells = [title, f"{copied:.2f} s", f"{seconds:.2f} s", f"{statistics.median(work):.1f} s"]
    cells += [f"{seconds / copied:.1f}", f"{memory:.0f} MB"]
    if not with_script:
        return [*cells, "", ""]
    slow, large = summary(scripts)
    return [*cells, f"{slow:.1f} s, {large:,.0f} MB", f"{slow / seconds:.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", help="on the disk to measure; default: the temporary folder")
    parser.add_argument("--repeats", type=int, default=3, help="the median is shown")
    parser.add_argument("--only", default="", help="only the jobs whose title holds this")
    options = parser.parse_args()
    compileall.compile_dir(HERE.parent / "ckpt_inspect", quiet=1)
    print_row(["Job", "`cp`, `sync`", "ckpt-inspect", "CPU time", "Times the copy", "Peak memory",
               "Script", "Times faster"])  # fmt: skip
    print_row(["---"] * 8)
    with tempfile.TemporaryDirectory(dir=options.folder) as temporary:
        for job in JOBS:
            if options.only in job[0]:
                print_row(row(Path(temporary), options.repeats, *job))


if __name__ == "__main__":
    main()
