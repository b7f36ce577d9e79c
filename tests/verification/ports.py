"""Four correct ports from torch to MindSpore, each with its true mapping."""

import re
from typing import Any, NamedTuple

import numpy as np

import ckpt_inspect as ci
from ckpt_inspect.mapping import Entry
from ckpt_inspect.ops import TRANSPOSE, Op, part
from ckpt_inspect.ops.kinds.permutations import regroup
from tests.verification import mindspore_networks, torch_networks

FAMILIES = ("Cnn", "Gpt", "Rotary", "Recurrent")
LEAVES = {
    **{"gamma": "weight", "beta": "bias", "scale": "weight", "embedding_table": "weight"},
    **{"moving_mean": "running_mean", "moving_variance": "running_var"},
}
LAYERS = {
    "Cnn": {"skip": "shortcut"},
    "Gpt": {
        **{"tokens": "wte", "positions": "wpe", "blocks": "h", "norm1": "ln_1", "norm2": "ln_2"},
        **{"attn.out": "c_proj", "attn.[qkv]": "c_attn", "fc1": "mlp.0", "fc2": "mlp.2"},
        **{"norm": "ln_f", "head": "lm_head"},
    },
    "Rotary": {
        **{"norm1": "input_norm", "norm2": "post_norm", "w([qkvo])": r"\1_proj"},
        **{"down": "down_proj", "head": "lm_head"},
    },
    "Recurrent": {r"from_input\.(\w+)": r"\1_ih_l0", r"from_state\.(\w+)": r"\1_hh_l0"},
}


class Port(NamedTuple):
    """The arguments of `ci.verify`."""

    source: Any
    target: Any
    inputs: tuple
    mapping: ci.Mapping


def port(family, fault=None, seed=0):
    source = torch_networks.trained(getattr(torch_networks, family)(), seed)
    target = getattr(mindspore_networks, family)(fault)
    random = np.random.default_rng(seed)
    images = random.standard_normal((2, 3, 32, 32), np.float32)
    inputs = images if family == "Cnn" else random.integers(0, 50, (2, 10))
    return Port(source, target, (inputs,), mapping_by(lambda name: _true(family, name), target))


def identity(model):
    return mapping_by(lambda name: ([name], []), model)


def mapping_by(rule, target):
    """From a function that gives a target name's sources and ops."""
    entries = []
    for name, tensor in ci.open(target).items():
        sources, ops = rule(name)
        status = "sure" if sources or ops else "keep"
        entries.append(Entry(name, tensor.shape, tensor.dtype, tuple(sources), tuple(ops), status))
    return ci.Mapping(entries)


def rotary_to_pairs(heads):
    return regroup(2, 0, "heads two d", "heads d two", heads=heads, two=2)


def blocks(order):
    return Op("reorder", axis=0, order=order)


def _true(family, target):
    name = target
    for old, new in (LAYERS[family] | LEAVES).items():
        name = re.sub(rf"\b{old}\b", new, name)
    ops, is_matrix = [], target.endswith(".weight")
    if family == "Cnn" and target == "fc1.weight":
        ops = [regroup(2, 1, "channels pixels", "pixels channels", channels=12)]
    if family == "Gpt" and target.startswith("blocks"):
        ops = [TRANSPOSE] * is_matrix
        if letter := re.search(r"attn\.([qkv])\.", target):
            ops.append(part(96, 0, "qkv".index(letter[1]), 3))
    if family == "Rotary" and (letter := re.search(r"w([qk])\.", target)):
        ops = [rotary_to_pairs(4 if letter[1] == "q" else 2)]
    if "gate_up" in target:
        return [name.replace("gate_up", f"{x}_proj") for x in ("gate", "up")], [
            Op("concat", axis=0)
        ]
    if target.startswith("gru"):
        ops = [blocks((1, 0, 2))]
    return [name], ops
