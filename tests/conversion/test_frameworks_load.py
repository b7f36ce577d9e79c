"""The real frameworks load what is written, bit for bit."""

import json
import pickle
import zipfile

import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.formats.containers import encryption, zip_writing
from ckpt_inspect.formats.registry import writers
from ckpt_inspect.formats.writers import mindspore as ckpt_writer
from tests.builders import values_of
from tests.conversion.builders import bits_of, random_bits, weights

SHAPES = [(), (1,), (3, 5), (2, 0, 3), (2, 3, 1, 7)]
KEY = b"0123456789abcdef"
VALUES = {"epoch": 3, "rate": 0.1, "note": "première", "done": True, "betas": [0.9, None]}


def every_dtype(suffix):
    return {
        f"层.{dtype}/{i}": random_bits(dtype, shape, i)
        for dtype in writers()[suffix].dtypes
        for i, shape in enumerate(SHAPES)
    }


def torch_bits(state):
    import torch

    return {
        name: (str(t.dtype)[6:], tuple(t.shape), t.reshape(-1).view(torch.uint8).numpy().tobytes())
        for name, t in state.items()
    }


def mindspore_bits(path, **options):
    mindspore = pytest.importorskip("mindspore")
    loaded = mindspore.load_checkpoint(str(path), **options)
    return bits_of({name: parameter.asnumpy() for name, parameter in loaded.items()})


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("zip64_from", [zip_writing.ZIP64_FROM, 20])
def test_torch_loads_every_dtype(tmp_path, monkeypatch, mmap, zip64_from):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(zip_writing, "ZIP64_FROM", zip64_from)
    arrays = every_dtype(".pth")
    path = ci.convert(arrays, None, tmp_path / "a.pth").path
    state = torch.load(path, weights_only=True, mmap=mmap)
    assert list(state) == list(arrays)
    assert torch_bits(state) == bits_of(arrays) == bits_of(values_of(path))
    assert all(t.is_contiguous() and t.data_ptr() % 64 == 0 for t in state.values())
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None


def test_torch_loads_plain_values(tmp_path):
    torch = pytest.importorskip("torch")
    values = {**VALUES, "seed": 2**70, "args": {"depth": -300}}
    path = ci.convert(weights(1), None, tmp_path / "a.pt", metadata=values).path
    state = torch.load(path, weights_only=True)
    assert state.pop("w0").shape == (64, 48)
    assert state == values


@pytest.mark.parametrize("record_bytes", [ckpt_writer.RECORD_BYTES, 16])
@pytest.mark.parametrize("crc", [False, True])
def test_mindspore_loads_every_dtype(tmp_path, monkeypatch, record_bytes, crc):
    monkeypatch.setattr(ckpt_writer, "RECORD_BYTES", record_bytes)
    arrays = every_dtype(".ckpt")
    path = ci.convert(arrays, None, tmp_path / "a.ckpt", crc=crc).path
    assert mindspore_bits(path, crc_check=crc) == bits_of(arrays) == bits_of(values_of(path))


def test_mindspore_notices_damage_by_our_crc(tmp_path):
    path = ci.convert(weights(), None, tmp_path / "a.ckpt", crc=True).path
    data = bytearray(path.read_bytes())
    data[500] ^= 1
    path.write_bytes(data)
    assert len(mindspore_bits(path)) == 6
    with pytest.raises(ValueError, match="Failed to read"):
        mindspore_bits(path, crc_check=True)


def test_ckpt_has_the_bytes_that_mindspore_writes(tmp_path):
    mindspore = pytest.importorskip("mindspore")
    arrays, values = weights(), {"epoch": 3, "note": "première"}
    rows = [{"name": name, "data": mindspore.Tensor(array)} for name, array in arrays.items()]
    mindspore.save_checkpoint(rows, str(tmp_path / "b.ckpt"), append_dict=values, crc_check=True)
    ci.convert(arrays, None, tmp_path / "a.ckpt", metadata=values, crc=True)
    assert (tmp_path / "a.ckpt").read_bytes() == (tmp_path / "b.ckpt").read_bytes()


def test_mindspore_loads_plain_values(tmp_path):
    mindspore = pytest.importorskip("mindspore")
    path = ci.convert(weights(1), None, tmp_path / "a.ckpt", metadata={**VALUES, "no": ""}).path
    loaded = mindspore.load_checkpoint(str(path))
    assert [loaded[name].asnumpy().item() for name in ("epoch", "rate", "done")] == [3, 0.1, True]
    assert (loaded["note"], loaded["no"], loaded["betas"]) == ("première", "", "[0.9, null]")


@pytest.mark.parametrize("cipher", ["AES-GCM", "AES-CBC", "SM4-CBC"])
@pytest.mark.parametrize("block_bytes", [encryption.BLOCK_BYTES, 4096])
def test_mindspore_decrypts(tmp_path, monkeypatch, cipher, block_bytes):
    monkeypatch.setattr(encryption, "BLOCK_BYTES", block_bytes)
    arrays = weights()
    path = ci.convert(arrays, None, tmp_path / "a.ckpt", key=KEY, cipher=cipher).path
    assert arrays["w0"].tobytes()[:16] not in path.read_bytes()
    assert mindspore_bits(path, dec_key=KEY, dec_mode=cipher) == bits_of(arrays)
    assert bits_of(values_of(path, key=KEY)) == bits_of(arrays)


def test_safetensors_loads_every_dtype(tmp_path):
    pytest.importorskip("torch")
    from safetensors import safe_open
    from safetensors.torch import load_file

    arrays = every_dtype(".safetensors")
    path = ci.convert(arrays, None, tmp_path / "a.safetensors", metadata=VALUES).path
    assert torch_bits(load_file(path)) == bits_of(arrays)
    with safe_open(path, "pt") as file:
        assert (file.metadata()["epoch"], file.metadata()["note"]) == ("3", "première")


def test_mindspore_loads_safetensors(tmp_path):
    arrays = {"odd": random_bits("int8", (3,)), **weights(), "half": random_bits("float16", (5,))}
    path = ci.convert(arrays, None, tmp_path / "a.safetensors", metadata={"epoch": 1}).path
    assert mindspore_bits(path, format="safetensors") == bits_of(arrays)


def test_mindspore_loads_each_shard(tmp_path):
    arrays = weights()
    index = ci.convert(arrays, None, tmp_path / "a.ckpt", shard_size="25kB", crc=True).path
    names = set(json.loads(index.read_text())["weight_map"].values())
    shards = [mindspore_bits(tmp_path / name, crc_check=True) for name in names]
    assert len(shards) == 3
    assert {name: bits for shard in shards for name, bits in shard.items()} == bits_of(arrays)


def test_numpy_loads_every_dtype(tmp_path):
    arrays = every_dtype(".npz")
    with np.load(ci.convert(arrays, None, tmp_path / "a.npz", metadata=VALUES).path) as file:
        loaded = dict(file)
    values = [loaded.pop(name).item() for name in VALUES]
    assert values == [3, 0.1, "première", True, "[0.9, null]"]
    assert bits_of(loaded) == bits_of(arrays)


@pytest.mark.filterwarnings("ignore:numpy.core")
def test_pdparams_is_the_pickle_that_paddle_loads(tmp_path):
    arrays = every_dtype(".pdparams")
    path = ci.convert(arrays, None, tmp_path / "a.pdparams", metadata=VALUES).path
    loaded = pickle.loads(path.read_bytes())
    assert {name: loaded.pop(name) for name in VALUES} == VALUES
    as_paddle = {k: a.view(np.uint16) if "bfloat16" in k else a for k, a in arrays.items()}
    assert bits_of(loaded) == bits_of(as_paddle)
