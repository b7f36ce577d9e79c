"""What holds for every format: found by content, lazy, portable, and never misread when damaged."""

import os
import pickle
import random
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import ckpt_inspect as ci
from tests.formats import builders
from tests.formats.builders import EVERY_FORMAT, WEIGHTS, values, written

every_format = pytest.mark.parametrize("kind", EVERY_FORMAT)


def contents(arrays):
    return sorted((array.shape, array.tobytes()) for array in arrays.values())


@every_format
def test_is_found_by_content_under_a_wrong_suffix(kind, tmp_path):
    path = EVERY_FORMAT[kind](tmp_path / "model.txt")
    checkpoint = ci.open(path)
    assert contents(values(checkpoint)) == contents(WEIGHTS)
    assert set(checkpoint.files) == set(tmp_path.iterdir())
    if kind != "darknet":
        assert set(checkpoint) == set(WEIGHTS)


@every_format
def test_can_be_sent_to_another_process(kind, tmp_path):
    checkpoint = ci.open(EVERY_FORMAT[kind](tmp_path / "model"))
    assert contents(values(pickle.loads(pickle.dumps(checkpoint)))) == contents(WEIGHTS)


def test_no_framework_is_imported(tmp_path):
    paths = [build(tmp_path / kind) for kind, build in EVERY_FORMAT.items()]
    script = (
        "import sys, ckpt_inspect as ci\n"
        "for path in sys.argv[1:]: [tensor.read() for tensor in ci.open(path).values()]\n"
        "print(*sys.modules)"
    )
    imported = subprocess.check_output([sys.executable, "-c", script, *paths], text=True).split()
    assert "h5py" in imported
    assert not {"torch", "mindspore", "onnx", "gguf", "pandas", "scipy"} & set(imported)


@every_format
def test_a_cut_is_refused(kind, tmp_path):
    path = EVERY_FORMAT[kind](tmp_path / "model")
    size, survivors = path.stat().st_size, {}
    for length in reversed(range(0, size, 1 + size // 400)):
        os.truncate(path, length)
        try:
            survivors[length] = values(ci.open(path))
        except ci.CheckpointError as error:
            assert str(tmp_path) in str(error)
    if kind == "mindspore":  # nothing marks its end
        assert [list(found) for found in survivors.values()] == [["conv.weight"]]
    else:  # only padding was lost
        assert all(contents(found) == contents(WEIGHTS) for found in survivors.values())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [kind for kind in EVERY_FORMAT if kind != "hdf5"])
def test_a_changed_byte_raises_nothing_but_our_error(kind, tmp_path):
    path = EVERY_FORMAT[kind](tmp_path / "model")
    data, chance, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(150):
        changed = bytearray(data)
        changed[chance.randrange(len(data.rstrip(b"\0")))] = chance.randrange(256)
        with path.open("r+b") as file:
            file.write(changed)
        try:
            values(ci.open(path))
        except ci.CheckpointError:
            refused += 1
    assert refused


@pytest.mark.parametrize("kind", ["torch", "npz", "tensorflow", "tensorflow-v1"])
def test_a_flipped_value_fails_its_checksum(kind, tmp_path):
    path = EVERY_FORMAT[kind](tmp_path / "model")
    bias = WEIGHTS["conv.bias"].tobytes()
    for file in tmp_path.iterdir():
        written(file, file.read_bytes().replace(bias, bias[:-1] + b"\x01"))
    with pytest.raises(ci.CheckpointError, match="checksum"):
        ci.open(path)["conv.bias"].read()
    with pytest.raises(ci.CheckpointError, match="checksum"):
        ci.convert(path, None, tmp_path / "out.safetensors", progress=False)


@every_format
def test_a_file_that_changed_after_opening_is_refused(kind, tmp_path):
    checkpoint = ci.open(EVERY_FORMAT[kind](tmp_path / "model"))
    for file in tmp_path.iterdir():
        os.utime(file, (1, 1))
    if kind == "pickle-2":  # small arrays come with the index
        assert contents(values(checkpoint)) == contents(WEIGHTS)
        return
    with pytest.raises(ci.CheckpointError, match="changed after it was opened"):
        values(checkpoint)


BIG = {"w": np.ones((1024, 2048), np.float32)}


@pytest.mark.parametrize(
    "build",
    [
        lambda path: written(path, builders.ckpt_bytes(BIG)),
        lambda path: written(path, builders.zipped(builders.torch_members(BIG))),
        lambda path: written(path, builders.torch_legacy_bytes(BIG)),
        lambda path: written(path, pickle.dumps(BIG, 2)),
        lambda path: written(path, pickle.dumps(BIG, 4)),
        lambda path: written(path, builders.flax_bytes(BIG)),
        lambda path: written(path, builders.tf_single_file_bytes(BIG)),
        lambda path: builders.tf_bundle(path, BIG),
        lambda path: builders.gguf_file(path, BIG),
        lambda path: builders.hdf5_file(path, BIG),
    ],
)
def test_opening_does_not_load_the_values(build, tmp_path):
    path = build(tmp_path / "model")
    ci.open(path)  # imports
    tracemalloc.start()
    checkpoint = ci.open(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < BIG["w"].nbytes / 4
    builders.assert_holds(checkpoint, BIG)
