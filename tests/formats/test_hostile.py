"""Files that are not checkpoints, that ask to run code, that point elsewhere, or that are bombs."""

import gzip
import json
import os
import pickle
import struct
import zipfile

import h5py
import numpy as np
import pytest
from onnx import TensorProto

import ckpt_inspect as ci
from tests.formats import builders
from tests.formats.builders import ckpt_bytes, field, safetensors_bytes, written, zipped


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html>Sign in", "web page"),
        (b'<?xml version="1.0"?><Error>AccessDenied', "web page"),
        (gzip.compress(b"x"), "gzip"),
        (zipped({"a.txt": "x"}), "zip file, but not"),
        (field(1, field(1, "x"), field(2, "Placeholder")), "frozen TensorFlow graph"),
        (bytes(4096), "unfinished download"),
        (b'{"entries": []}', "is a mapping"),
        (b"0123456789secret", "16 bytes of text"),
        (pickle.dumps({"a": 1}), "holds no arrays"),
    ],
    ids=range(11),
)
def test_says_what_the_file_is(data, cause, tmp_path):
    with pytest.raises(ci.CheckpointError, match=rf"model\.ckpt .*{cause}") as caught:
        ci.open(written(tmp_path / "model.ckpt", data))
    assert "secret" not in str(caught.value)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_does_not_hang(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ci.CheckpointError, match="not a regular file"):
        ci.open(tmp_path / "pipe")


def containers(data):
    npy = b"\x93NUMPY\1\0\x37\0{'descr': '|O', 'fortran_order': False, 'shape': ()}  \n"
    legacy = b"".join(pickle.dumps(item, 2) for item in (0x1950A86A20F9469CFC6C, 1001, {}))
    return [data, zipped({"m/data.pkl": data}), npy + data, legacy + data + b"]."]


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        ("os\nsystem", "touch ran"),
        ("builtins\neval", "open('ran', 'w')"),
        ("__builtin__\nexec", "open('ran', 'w')"),
        ("os\nmkdir", "ran"),
        ("planted\nanything", ""),
    ],
)
def test_a_pickle_runs_and_imports_nothing(function, argument, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(written(tmp_path / "planted.py", "open('ran', 'w')").parent)
    for data in containers(f"\x80\2c{function}\n(V{argument}\ntR.".encode("latin1")):
        with pytest.raises(ci.CheckpointError, match=r"Nothing was run|holds no"):
            ci.open(written(tmp_path / "m", data))
    assert not (tmp_path / "ran").exists()


def onnx_pointing_to(location):
    tensor = TensorProto(name="w", dims=[1], data_type=1, data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value=location)
    return builders.onnx_bytes([tensor])


@pytest.mark.parametrize("name", ["../private", "{}/private", "link", "up/private", "..\\private"])
@pytest.mark.parametrize(
    "build",
    [
        onnx_pointing_to,
        lambda name: json.dumps({"weight_map": {"conv.bias": name}}),
        lambda name: json.dumps({"weight_map": {"/layers/a/vars": [name]}}),
    ],
)
def test_nothing_outside_the_folder_is_read(name, build, tmp_path):
    private = written(tmp_path / "private", ckpt_bytes())
    path = written(tmp_path / "model" / "m", build(name.format(tmp_path)))
    (path.parent / "link").symlink_to(private)
    (path.parent / "up").symlink_to(tmp_path)
    with pytest.raises(ci.CheckpointError, match="outside its folder"):
        ci.open(path)


@pytest.mark.parametrize("kind", ["link", "storage", "virtual"])
def test_hdf5_cannot_point_to_another_file(kind, tmp_path):
    private = str(builders.hdf5_file(tmp_path / "private", {"w": np.ones(1)}))
    with h5py.File(tmp_path / "m.h5", "w") as file:
        if kind == "link":
            file["w"] = h5py.ExternalLink(private, "w")
        elif kind == "storage":
            file.create_dataset("w", (1,), "f8", external=private)
        else:
            layout = h5py.VirtualLayout((1,), "f8")
            layout[:] = h5py.VirtualSource(private, "w", (1,))
            file.create_virtual_dataset("w", layout)
    with pytest.raises(ci.CheckpointError, match="outside its folder"):
        ci.open(tmp_path / "m.h5")


def test_an_index_that_names_itself(tmp_path):
    with pytest.raises(ci.CheckpointError, match="is a JSON file"):
        ci.open(written(tmp_path / "m", json.dumps({"weight_map": {"w": "m"}})))


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_duplicates_in_a_zip_or_a_pickle(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.npz", "w") as archive:
        archive.writestr("w.npy", "a")
        archive.writestr("w.npy", "b")
    twice = pickle.dumps(builders.WEIGHTS, 0).replace(b"conv.bias", b"conv.weight")
    for path in (tmp_path / "m.npz", written(tmp_path / "m.pkl", twice)):
        with pytest.raises(ci.CheckpointError, match=r"two \w+ named"):
            ci.open(path)


def doubling(levels):
    tree = [np.ones(1)]
    for _ in range(levels):
        tree = [tree, tree]
    return tree


def claiming_size(size):
    data = bytearray(zipped({"w.npy": bytes(1000)}, zipfile.ZIP_DEFLATED))
    struct.pack_into("<I", data, data.index(b"PK\1\2") + 24, size)
    return data


BOMBS = {
    "header": lambda: safetensors_bytes("{" + " " * (65 << 20) + "}", b""),
    "json items": lambda: '{"tensors": [' + "[]," * 3_000_000 + "[]]}",
    "json nesting": lambda: "[" * 100_000,
    "rank": lambda: builders.ckpt_record("w", [1] * 33, bytes(4)),
    "records": lambda: builders.ckpt_record("w", [], bytes(4)) * 250_001,
    "gguf count": lambda: b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0),
    "gguf array": lambda: b"GGUF" + struct.pack("<IQQQIIQ", 3, 0, 1, 0, 9, 0, 2**40),
    "msgpack nesting": lambda: b"\x81\xa1a" * 5000,
    "pickle nesting": lambda: b"\x80\2)" + b"\x85" * 100_000 + b".",
    "pickle steps": lambda: b"\x80\2" + b"N0" * 2_000_000,
    "pickle doubling": lambda: pickle.dumps(doubling(60)),
    "deflate": lambda: claiming_size(2**31),
}


@pytest.mark.parametrize("kind", BOMBS)
def test_past_a_limit(kind, tmp_path):
    with pytest.raises(ci.CheckpointError, match=r"past the limit|nested too deeply"):
        ci.open(written(tmp_path / "m", BOMBS[kind]()))


def test_one_value_cannot_be_expanded_to_terabytes(tmp_path):
    huge = np.broadcast_to(np.float32(1), (2**20, 2**20))
    members = {"m/data.pkl": builders.torch_pickle({"w": huge}), "m/data/0": bytes(4)}
    with pytest.raises(ci.CheckpointError, match="past the limit"):
        ci.open(written(tmp_path / "m", zipped(members)))["w"].read()


def test_pickles_that_crash_python_itself(tmp_path):
    deep_key = b"\x80\2})" + b"\x85" * 500_000 + b"Ns."
    far_memo = b"\x80\2Nr\xff\xff\xff\x7f."
    for data in (deep_key, far_memo):
        with pytest.raises(ci.CheckpointError, match="holds no arrays"):
            ci.open(written(tmp_path / "m", data))
