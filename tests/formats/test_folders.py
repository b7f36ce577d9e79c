"""safetensors, shards, folders, and formats added by other packages."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save

import ckpt_inspect as ci
from ckpt_inspect.formats.readers.safetensors import DTYPES
from tests.formats import builders
from tests.formats.builders import WEIGHTS, assert_holds, safetensors_bytes, written

WRITERS = {
    "safetensors": save,
    "ckpt": builders.ckpt_bytes,
    "bin": lambda arrays: builders.zipped(builders.torch_members(arrays)),
}


def sharded(folder, suffix="safetensors"):
    homes = {name: f"model-{i:05}-of-00002.{suffix}" for i, name in enumerate(WEIGHTS, 1)}
    for name, home in homes.items():
        written(folder / home, WRITERS[suffix]({name: WEIGHTS[name]}))
    index = {"metadata": {"total_size": 104, "step": 3}, "weight_map": dict(sorted(homes.items()))}
    return written(folder / f"model.{suffix}.index.json", json.dumps(index))


def test_safetensors_dtypes_agree_with_torch(tmp_path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_file

    from ckpt_inspect.frameworks import to_array

    state = {name: torch.arange(1.0, 4).to(getattr(torch, name)) for name in DTYPES.values()}
    save_file(state, tmp_path / "m", {"format": "pt"})
    checkpoint = ci.open(tmp_path / "m")
    assert set(checkpoint) == set(state)
    assert_holds(checkpoint, {name: to_array(state[name]) for name in checkpoint})
    assert checkpoint.framework == "torch"


def entry(start, stop, shape=(1,), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, stop]}


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ({"a": entry(0, 8)}, "takes 4 bytes, not 8"),
        ({"a": entry(0, 4)}, "4 bytes follow the last tensor"),
        ({"a": entry(4, 8)}, "follows a gap"),
        ({"a": entry(0, 8, (2,)), "b": entry(4, 8)}, "overlaps"),
        ({"a": entry(0, 12, (3,))}, "cut short"),
        ({"a": entry(8, 0)}, "not a range"),
        ({"a": entry(0, 8, dtype="F 65")}, "unknown dtype"),
        ({"a": entry(0, 8, (2**62, 2**62))}, "impossibly large"),
        (json.dumps({"a": entry(0, 4), "b": entry(4, 8)}).replace('"b"', '"a"'), "'a' twice"),
    ],
)
def test_a_safetensors_header_is_not_trusted(header, cause, tmp_path):
    with pytest.raises(ci.CheckpointError, match=cause):
        ci.open(written(tmp_path / "m", safetensors_bytes(header, bytes(8))))


@pytest.mark.parametrize("suffix", WRITERS)
def test_shards_by_index_name_or_folder(suffix, tmp_path):
    index = sharded(tmp_path, suffix)
    for path in (index, tmp_path / f"model.{suffix}", tmp_path):
        assert_holds(ci.open(path), WEIGHTS)
    assert set(ci.open(index).files) == set(tmp_path.iterdir())
    assert ci.open(index).metadata == {"step": 3}
    index.unlink()
    assert_holds(ci.open(tmp_path), WEIGHTS)


@pytest.mark.parametrize("number", [1, 2])
@pytest.mark.parametrize("with_index", [True, False])
def test_a_missing_shard(number, with_index, tmp_path):
    index, name = sharded(tmp_path), f"model-{number:05}-of-00002.safetensors"
    (tmp_path / name).unlink()
    if not with_index:
        index.unlink()
    with pytest.raises(ci.CheckpointError, match=f"{name}', which is missing"):
        ci.open(tmp_path)


def test_a_shard_that_lacks_its_tensor(tmp_path):
    index = sharded(tmp_path)
    written(tmp_path / "model-00002-of-00002.safetensors", save({"other": np.ones(1)}))
    with pytest.raises(ci.CheckpointError, match=r"puts 'conv\.bias' in"):
        ci.open(index)


def test_a_folder_is_not_guessed_at(tmp_path):
    with pytest.raises(ci.CheckpointError, match="holds no checkpoint"):
        ci.open(tmp_path)
    for name in ("a.ckpt", "optimizer.pt", "training_args.bin"):
        written(tmp_path / name, builders.ckpt_bytes())
    assert ci.open(tmp_path).files == (tmp_path / "a.ckpt",)
    written(tmp_path / "b.ckpt", builders.ckpt_bytes())
    with pytest.raises(ci.CheckpointError, match=r"2 checkpoints \(a\.ckpt, b\.ckpt\)"):
        ci.open(tmp_path)
    with pytest.raises(ci.CheckpointError, match=r"Did you mean 'b\.ckpt'"):
        ci.open(tmp_path / "b.ckp")


def test_the_links_of_the_hugging_face_cache_work(tmp_path):
    snapshot = tmp_path / "models--a--b" / "snapshots" / "0f3"
    sharded(snapshot)
    for number, file in enumerate(list(snapshot.iterdir())):
        written(snapshot.parents[1] / "blobs" / str(number), file.read_bytes())
        file.unlink()
        file.symlink_to(f"../../blobs/{number}")
    assert_holds(ci.open(snapshot), WEIGHTS)


PLUGIN = """
from ckpt_inspect.formats.regions import raw_tensor

def recognises(file):
    return file.head.startswith(b"TOY!")

def read(file):
    return file.checkpoint([raw_tensor("w", [2], "uint8", file.whole.part(4, 2))], "toy")
"""


def test_another_package_adds_a_format(tmp_path):
    written(tmp_path / "toy.py", PLUGIN)
    written(tmp_path / "toy-1.dist-info" / "METADATA", "Name: toy\nVersion: 1\n")
    entries = "[ckpt_inspect.formats]\nbroken = no_such_module\ntoy = toy\n"
    written(tmp_path / "toy-1.dist-info" / "entry_points.txt", entries)
    script = "import sys, ckpt_inspect as ci; print(ci.open(sys.argv[1])['w'].read())"
    done = subprocess.run(
        [sys.executable, "-c", script, written(tmp_path / "m", b"TOY!\x07\x09")],
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "[7 9]\n"
    assert "'broken' failed to load" in done.stderr


@pytest.mark.parametrize("length", [0x0A00, 0x0B20, 0x2020, 0x5B00, 0x7B20])
def test_a_shard_whose_header_length_reads_like_text(length, tmp_path):
    header = json.dumps({"w": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}})
    written(tmp_path / "a", length.to_bytes(8, "little") + header.ljust(length).encode() + b"\xf7")
    index = written(tmp_path / "m.index.json", json.dumps({"weight_map": {"w": "a"}}))
    assert ci.open(index)["w"].read().tolist() == [0xF7]
