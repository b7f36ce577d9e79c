"""Fuzz the readers with atheris: python -m tests.formats.fuzz [SECONDS] [SEED_NAME...]

Each run starts from one small file and may raise nothing but CheckpointError. Checksums are
switched off, so that changes reach the parsers behind them. Keep each finding in test_findings.py.
"""

import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

# HDF5 is parsed by its own library.
SKIPPED = ("hdf5",)
KEY = bytes(16)


def seeds():
    import pickle

    import numpy as np

    import ckpt_inspect as ci
    from ckpt_inspect.formats import listing
    from tests.formats import builders
    from tests.formats.test_darknet import ARRAYS, CFG
    from tests.sharded.fuzz_seeds import FOLDERS

    def encrypted(path):
        out = path.with_suffix(".ckpt")
        ci.convert(builders.WEIGHTS, None, out, key=KEY, cipher="AES-CBC", progress=False)
        return out

    def cfg(path):
        builders.darknet_file(path, CFG, *ARRAYS.values())
        return path.with_suffix(".cfg")

    def torch_objects(path):
        import torch

        square, noted = torch.eye(2), torch.ones(1)
        noted.note = Path("a")
        things = [torch.nn.PReLU(), square.T, square.to_sparse(), square.to_sparse_csr(), noted]
        things += [torch.quantize_per_tensor(square, 1, 0, torch.qint8), square.to("meta")]
        torch.save(things, path, _use_new_zipfile_serialization=False)
        return path

    def folder_of_ranks(path, suffix):
        from tests.sharded import mindspore_jobs as jobs

        strategy = jobs.strategy_file(path / f"strategy.{suffix}", jobs.STRATEGIES["pipeline"])
        ci.convert(jobs.WEIGHTS, None, path, strategy=strategy, progress=False)
        if suffix == "ckpt":
            (path / "strategy.json").unlink()
        return strategy, path

    def mindir(path):
        import mindspore as ms

        inputs = ms.Tensor(np.ones((1, 2), np.float32))
        ms.export(ms.nn.Dense(2, 2), inputs, file_name=str(path), file_format="MINDIR")
        return path.with_suffix(".mindir")

    def mindformers(path):
        from tests.sharded.mindspore_jobs import mindformers_step

        mindformers_step(path)
        return path / "metadata.json", path

    def zarr(path, changed):
        from tests.sharded.test_orbax_keras import orbax_tree, t5x_folder

        return (t5x_folder if changed == "checkpoint" else orbax_tree)(path) / changed, path

    mixed = {"a": [np.ones((2, 2)).T, np.float32(1), np.array("x"), {1: {2}}], "b": np.array([{}])}
    return {
        **{name: build for name, build in builders.EVERY_FORMAT.items() if name not in SKIPPED},
        "listing": lambda path: builders.written(path, listing.dumps(ci.open(builders.WEIGHTS))),
        "pickle-0": lambda path: builders.written(path, pickle.dumps(mixed, 0)),
        "pickle-5": lambda path: builders.written(path, pickle.dumps(mixed, 5)),
        "encrypted": encrypted,
        "cfg": cfg,
        "mindir": mindir,
        "strategy": lambda path: folder_of_ranks(path, "ckpt"),
        "strategy-json": lambda path: folder_of_ranks(path, "json"),
        "mindformers": mindformers,
        "orbax": lambda path: zarr(path, "_METADATA"),
        "zarr": lambda path: zarr(path, "params.embed/.zarray"),
        "t5x": lambda path: zarr(path, "checkpoint"),
        "torch-objects": torch_objects,
        **FOLDERS,
    }


def fuzz(changed: Path, opened: Path, seconds: str) -> None:
    import atheris

    with atheris.instrument_imports(include=["ckpt_inspect"]):
        import ckpt_inspect as ci
        from ckpt_inspect.formats import registry
        from ckpt_inspect.storage import Checksum

        registry.readable_suffixes()  # imports every reader
        registry.layouts()

    def attempt(data: bytes) -> None:
        with changed.open("r+b") as file:
            file.write(data)
            file.truncate()
        try:
            checkpoint = ci.open(opened, key=KEY, dequantize=True)
            json.dumps(checkpoint.metadata)
            for tensor in checkpoint.values():
                if tensor.nbytes < 1 << 24:
                    values = tensor.read()
                    assert (values.shape, values.dtype.name) == (tensor.shape, tensor.dtype)
        except ci.CheckpointError:
            pass

    warnings.simplefilter("ignore")
    Checksum.compare = lambda self, found: None
    corpus = Path(tempfile.mkdtemp(prefix="fuzz-"), "corpus")
    corpus.mkdir()
    (corpus / "seed").write_bytes(changed.read_bytes())
    limits = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=1000"]
    atheris.Setup([sys.argv[0], str(corpus), *limits, f"-artifact_prefix={corpus}-"], attempt)
    atheris.Fuzz()


def main(seconds: str = "30", *names: str) -> int:
    failures, root = 0, Path(tempfile.mkdtemp(prefix="fuzz-"))
    for name, build in seeds().items():
        if names and name not in names:
            continue
        (root / name).mkdir()
        changed = build(root / name / "model")
        changed, opened = changed if isinstance(changed, tuple) else (changed, changed)
        opened = changed.with_suffix("") if name == "cfg" else opened
        command = [sys.executable, "-m", __spec__.name, "--one", changed, opened, seconds]
        done = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
        )
        print(
            f"{name}:",
            *done.stdout.splitlines()[-25 if done.returncode else -1 :],
            sep="\n  ",
            flush=True,
        )
        failures += bool(done.returncode)
    return failures


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        fuzz(Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4])
    sys.exit(main(*sys.argv[1:]))
