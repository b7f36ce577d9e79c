"""Time a conversion with and without each hand-written fast path, in alternating runs.

    python benchmarks/convert_fast_paths.py [--folder DIR] [--repeats N]

Needs 6 GB of free disk.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
CONVERT = """
import sys
import ckpt_inspect as ci
from ckpt_inspect.computing import casting
from ckpt_inspect.conversion.output import output_file
{change}
ci.convert(*sys.argv[1:], progress=False)
"""
NO_KERNEL = "casting.round_to_float16 = lambda values, out: None"
NO_DIRECT_IO = "output_file.DIRECT_FROM = float('inf')"
# The title, the source, the mapping, and the statement that turns the fast path off.
CASES = [
    ("Direct I/O, renaming", "model.pth", "rename", NO_DIRECT_IO),
    ("float16 kernel, values around 0.02", "model.pth", "float16", NO_KERNEL),
    ("float16 kernel, values around 1e-5", "subnormal.pth", "float16", NO_KERNEL),
]


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(source, mapping, change):
    """CPU seconds and elapsed seconds of one process."""
    files = [source, source.with_suffix(f".{mapping}.json"), source.with_name("out.ckpt")]
    os.sync()
    cpu, began = cpu_seconds(), time.perf_counter()
    subprocess.run([sys.executable, "-c", CONVERT.format(change=change), *files], check=True)
    result = cpu_seconds() - cpu, time.perf_counter() - began
    files[-1].unlink()
    return result


def spread(seconds):
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", help="on the disk to measure; default: the temporary folder")
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    print("| Fast path | CPU, with | CPU, without | Elapsed, with | Elapsed, without |")
    print("| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory(dir=options.folder) as temporary:
        for title, name, mapping, off in CASES:
            if not (source := Path(temporary, name)).exists():
                subprocess.run([sys.executable, HERE / "convert_inputs.py", source], check=True)
            subprocess.run(["cat", source], stdout=subprocess.DEVNULL, check=True)
            turns = [
                (*measure(source, mapping, ""), *measure(source, mapping, off))
                for _ in range(options.repeats)
            ]
            cpu, elapsed, cpu_without, elapsed_without = map(spread, zip(*turns, strict=True))
            print(
                f"| {title} | {cpu} | {cpu_without} | {elapsed} | {elapsed_without} |", flush=True
            )


if __name__ == "__main__":
    main()
