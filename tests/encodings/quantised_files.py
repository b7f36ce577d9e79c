"""Builds quantised folders for tests."""

import json
import pickle

import ml_dtypes
import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.computing.casting import Losses
from ckpt_inspect.computing.source_views import InMemory
from ckpt_inspect.computing.views import view_of
from ckpt_inspect.encodings import decode
from ckpt_inspect.tensor import Tensor
from tests.builders import noise, saved


def float8(*shape, seed=0):
    return (noise(*shape, seed=seed) * 100).clip(-448, 448).astype(ml_dtypes.float8_e4m3fn)


def scales(*shape, dtype="float32"):
    return np.asarray((np.abs(noise(*shape, seed=1)) + 0.5) / 100).astype(dtype)


def codes(bits, *shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, 2**bits, shape)


def packed(values, bits, axis):
    """Into int32 words, from the low bits up, with Python's own long integers."""

    def line(row):
        number = sum(int(value) << bits * i for i, value in enumerate(row))
        return np.frombuffer(number.to_bytes(-(-len(row) * bits // 32) * 4, "little"), "int32")

    return np.apply_along_axis(line, axis, values)


def folder(path, tensors, config=None):
    saved(path / "model.safetensors", tensors, force=True)
    if config:
        (path / "config.json").write_text(json.dumps({"quantization_config": config}))
    return path


def plain(source):
    return {name: tensor.read() for name, tensor in ci.open(source, dequantize=True).items()}


def assert_decodes(source, wanted, rtol=0, streams=True):
    """Whole, after pickling, and box by box. `wanted` holds every tensor of the result."""
    opened, rng = ci.open(source, dequantize=True), np.random.default_rng(0)
    assert sorted(opened) == sorted(wanted)
    for name, values in wanted.items():
        tensor = pickle.loads(pickle.dumps(opened[name]))
        assert (tensor.shape, tensor.dtype) == (values.shape, "float32")
        np.testing.assert_allclose(whole := tensor.read(), values, rtol=rtol, atol=rtol / 1000)
        view = view_of(tensor, Losses())
        assert not (streams and (isinstance(view, InMemory) or view.runs_only))
        view.fill_flat(0, flat := np.empty(tensor.size, "float32"))
        np.testing.assert_array_equal(flat, whole.ravel())
        for _ in range(5 * streams):
            box = tuple(slice(*sorted(rng.choice(n + 1, 2, False).tolist())) for n in values.shape)
            np.testing.assert_array_equal(view.read(box), whole[box])


def listing(path):
    """The same folder without values."""
    return ci.Checkpoint(
        (Tensor(t.name, t.shape, t.dtype) for t in ci.open(path).values()),
        description=ci.open(path).description,
    )


def scheme(source):
    (steps,) = decoding(source).steps.values()
    return steps[0].scheme


def decoding(source):
    opened = ci.open(source)
    return decode(opened, opened.description)


def assert_refused(source, *words):
    with pytest.raises(ci.CheckpointError) as error:
        ci.open(source, dequantize=True)
    for word in words:
        assert word in str(error.value)
