"""Small arrays, files and entries that tests of several folders share."""

from pathlib import Path

import numpy as np

import ckpt_inspect as ci
from ckpt_inspect.mapping import Entry
from ckpt_inspect.ops import parse_ops

TRANSPOSE = {"op": "transpose", "axes": [1, 0]}


def noise(*shape, seed=0, dtype="float32"):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def saved(path, tensors, **options) -> Path:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    ci.convert(tensors, None, path, progress=False, **options)
    return Path(path)


def values_of(thing, **options):
    return {name: tensor.read() for name, tensor in ci.open(thing, **options).items()}


def entry(target, shape, sources=(), *ops, dtype="float32", status="sure", why=""):
    names = (sources,) if isinstance(sources, str) else tuple(sources)
    return Entry(target, tuple(shape), dtype, names, parse_ops(ops), status, why)


def assert_same(found, expected):
    """The same names, and bit for bit the same tensors."""
    assert sorted(found) == sorted(expected)
    for name, array in expected.items():
        assert (found[name].shape, found[name].dtype) == (array.shape, array.dtype), name
        assert found[name].tobytes() == array.tobytes(), name
