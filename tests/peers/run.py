"""Build the environments that cannot share .venv, and run the tests that belong to each.

`./run peers` calls this. The environments work side by side, and a skipped test fails its run.
"""

import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PROJECT = (ROOT / "pyproject.toml").read_text()
TORCH = "torch==2.13.0"
TOOLS = ["pytest", "hypothesis", "jsonschema", "msgpack", "safetensors"]
# In Transformers 4. `./run test` runs it with Transformers 5.
NEEDS_A_GPU = "tests/encodings/test_dequantize.py::test_a_float8_model_equals_what_transformers"


class Environment(NamedTuple):
    packages: list[str]
    runs: list[tuple[str, str]]  # Keras' backend, and the files or folders of tests/
    python: str = sys.executable


def floors():
    """Each dependency at its lowest declared version. An old torch needs gigabytes of CUDA."""
    declared = PROJECT.partition("\ndependencies = [")[2].partition("\nall = [")[0]
    found = re.findall(r'"([\w-]+)>=([\d.]+)', declared)
    return [f"{name}=={low}" for name, low in found if name != "torch"]


ENVIRONMENTS = {
    # NumPy 2, which JAX needs and MindSpore cannot use.
    "latest": Environment(
        [
            TORCH,
            "--editable=.[keras,onnx,orbax,gguf,zstd]",
            *("tensorflow-cpu" if sys.platform == "linux" else "tensorflow", "keras"),
            *("paddlepaddle", "flax", "orbax-checkpoint", "transformers>=5", "peft"),
        ],
        [
            ("tensorflow", "peers/test_tensorflow.py peers/test_keras_*.py"),
            ("torch", "peers/test_keras_models.py verification/test_onnx_source.py"),
            ("jax", "peers/test_keras_models.py peers/test_flax_orbax.py"),
            ("", "peers/test_paddle.py conversion/test_pretrained.py"),
            ("", "encodings/test_lora.py encodings/test_peft_folder.py"),
        ],
    ),
    # Transformers 4 needs a huggingface_hub that Transformers 5 refuses.
    "lowest": Environment(
        [TORCH, "--editable=.", *floors(), "transformers<5", "peft"],
        [
            ("", f"formats conversion encodings inspection ops sharded --deselect={NEEDS_A_GPU}"),
            ("", "mapping exports selection cli matcher verification/test_onnx_source.py"),
        ],
    ),
    # Our oldest Python, with no framework.
    "python3.10": Environment(
        ["--editable=.[dask]"], [("", "mapping naming selection")], "python3.10"
    ),
}


def call(name, command, **variables):
    """Whether it succeeded. The output is printed in one piece, since several run at a time."""
    began, variables = time.monotonic(), os.environ | variables
    done = subprocess.run(
        command, cwd=ROOT, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    output = done.stdout.decode(errors="replace")
    print(f"== {name} ({time.monotonic() - began:.0f} s)\n{output}", flush=True)
    return done.returncode == 0


def paths(pattern):
    return sorted((ROOT / "tests").glob(pattern)) or [pattern]  # an option, or a missing file


def passes(name):
    packages, runs, base = ENVIRONMENTS[name]
    folder = ROOT / f".venv-{name}"
    python, stamp = folder / "bin" / "python", folder / "installed"
    wanted = " ".join([*TOOLS, *packages, PROJECT.partition("\n[project.scripts]")[0]])
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing into {folder.name}. The first time takes a few minutes.", flush=True)
        if not shutil.which(base):
            print(f"{name}: {base} is not on the PATH. Install it, or name the other environments.")
            return False
        create = [base, "-m", "venv", folder]
        install = [python, "-m", "pip", "install", "-qq", "--no-compile", *TOOLS, *packages]
        is_made = call(f"{name}: create", create, PYENV_VERSION="3.10")  # for a shim of pyenv
        if not is_made or not call(f"{name}: install", install):
            return False
        stamp.write_text(wanted)
    pytest = [python, "-m", "pytest", "--quiet", "-p", "tests.peers.no_skips"]
    results = [
        call(
            f"{name}: {tests}" + f", Keras on {backend}" * bool(backend),
            [*pytest, *(path for pattern in tests.split() for path in paths(pattern))],
            KERAS_BACKEND=backend,
            OMP_NUM_THREADS="1",
            PYTHONDONTWRITEBYTECODE="",  # so that what is imported is compiled only once
            PYTHONPYCACHEPREFIX=str(folder / "bytecode"),
            JAX_NUM_CPU_DEVICES="4",  # so that arrays can be sharded
        )
        for backend, tests in runs
    ]
    return all(results)


def main(names):
    if unknown := set(names) - ENVIRONMENTS.keys():
        sys.exit(f"{', '.join(unknown)}: the environments are {', '.join(ENVIRONMENTS)}.")
    with ThreadPoolExecutor() as pool:
        results = dict(zip(names, pool.map(passes, names), strict=True))
    for name, has_passed in results.items():
        print(f"{name}: {'passed' if has_passed else 'FAILED'}")
    sys.exit(not all(results.values()))


if __name__ == "__main__":
    main(sys.argv[1:] or list(ENVIRONMENTS))
