"""A small port to practise on: a GPT as torch stores it, and a MindSpore classifier built on it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from ...checkpoint import Checkpoint
from ...dtypes import Array, Shape
from ...storage import Computed
from ...tensor import Tensor

_WIDTH, _VOCABULARY, _CONTEXT, _BLOCKS, _CLASSES = 64, 500, 32, 6, 3


def example_pair() -> tuple[Checkpoint, Checkpoint]:
    """The source has random values; the target is a listing."""
    source = (
        Tensor(name, shape, "float32", Computed(partial(_random, seed, shape)))
        for seed, (name, shape) in enumerate(_source_shapes())
    )
    target = (Tensor(name, shape, "float32") for name, shape in _target_shapes())
    return (
        Checkpoint(source, label="example GPT", framework="torch", metadata={"epoch": 3}),
        Checkpoint(target, label="example classifier", framework="mindspore"),
    )


def _random(seed: int, shape: Shape) -> Array:
    return np.random.default_rng(seed).normal(0, 0.02, shape).astype(np.float32)


def _source_shapes() -> Iterator[tuple[str, Shape]]:
    yield "wte.weight", (_VOCABULARY, _WIDTH)
    yield "wpe.weight", (_CONTEXT, _WIDTH)
    dense = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    for block in (f"h.{index}" for index in range(_BLOCKS)):
        yield from _norms(("weight", "bias"), f"{block}.ln_1", f"{block}.ln_2")
        yield f"{block}.attn.bias", (1, 1, _CONTEXT, _CONTEXT)
        for layer, (inputs, outputs) in dense.items():
            yield f"{block}.{layer}.weight", (inputs * _WIDTH, outputs * _WIDTH)
            yield f"{block}.{layer}.bias", (outputs * _WIDTH,)
    yield from _norms(("weight", "bias"), "ln_f")


def _target_shapes() -> Iterator[tuple[str, Shape]]:
    yield "tokens.embedding_table", (_VOCABULARY, _WIDTH)
    yield "positions.embedding_table", (2 * _CONTEXT, _WIDTH)
    dense = {f"attention.{name}": (1, 1) for name in ("query", "key", "value", "output")}
    dense |= {"mlp.up": (1, 4), "mlp.down": (4, 1)}
    for block in (f"blocks.{index}" for index in range(_BLOCKS)):
        yield from _norms(("gamma", "beta"), f"{block}.norm1", f"{block}.norm2")
        for layer, (inputs, outputs) in dense.items():
            yield f"{block}.{layer}.weight", (outputs * _WIDTH, inputs * _WIDTH)
            yield f"{block}.{layer}.bias", (outputs * _WIDTH,)
    yield from _norms(("gamma", "beta"), "final_norm")
    yield "classifier.weight", (_CLASSES, _WIDTH)
    yield "classifier.bias", (_CLASSES,)


def _norms(leaves: tuple[str, str], *layers: str) -> Iterator[tuple[str, Shape]]:
    return ((f"{layer}.{leaf}", (_WIDTH,)) for layer in layers for leaf in leaves)
