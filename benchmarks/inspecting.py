"""Time the commands that read every value, as whole processes, on a model of 1.2 GB.

    python benchmarks/inspecting.py [--folder DIR] [--repeats N]

Needs 7 GB of free disk.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from convert import HERE, TOOL, measure, print_row, summary


def jobs(folder):
    model = folder / "model.pth"
    subprocess.run([sys.executable, HERE / "convert_inputs.py", model], check=True)
    for change in ("transpose", "bfloat16"):
        mapping, out = folder / f"model.{change}.json", folder / f"{change}.ckpt"
        subprocess.run([*TOOL, "convert", model, "-m", mapping, "-o", out, "-q"], check=True)
    turned = [folder / "transpose.ckpt", "-m", folder / "model.transpose.json"]
    rounded = [folder / "bfloat16.ckpt", "-m", folder / "model.rename.json"]
    return {
        "`show --stats`": ["show", model, "--stats"],
        "`health`, checksums included": ["health", model],
        "`diff`, all equal": ["diff", model, folder / "model.ckpt", "--check"],
        "`diff`, all changed": ["diff", model, *rounded],
        "`diff`, equal after transposing every matrix": ["diff", model, *turned, "--check"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", help="on the disk to measure; default: the temporary folder")
    parser.add_argument("--repeats", type=int, default=3, help="the median is shown")
    options = parser.parse_args()
    print_row(["Command", "Time", "Peak memory"])
    print_row(["---"] * 3)
    with tempfile.TemporaryDirectory(dir=options.folder) as temporary:
        for title, arguments in jobs(Path(temporary)).items():
            runs = [measure([*TOOL, *arguments]) for _ in range(options.repeats)]
            seconds, memory = summary(runs)
            print_row([title, f"{seconds:.1f} s", f"{memory:.0f} MB"])


if __name__ == "__main__":
    main()
