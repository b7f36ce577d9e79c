"""Faults to plant in the ports, with where each must be found and a word that explains it."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import ckpt_inspect as ci
from ckpt_inspect.naming.patterns import matching
from ckpt_inspect.ops import TRANSPOSE, Op
from ckpt_inspect.ops.kinds.permutations import regroup
from tests.verification.ports import blocks, port, rotary_to_pairs


class Fault(NamedTuple):
    """With `edits` it is in the mapping; without, `name` tells the network what to get wrong."""

    family: str
    name: str
    where: str
    word: str
    edits: tuple[Callable[[ci.Mapping], ci.Mapping], ...] = ()

    def planted(self, seed=0):
        made = port(self.family, None if self.edits else self.name, seed)
        for edit in self.edits:
            made = made._replace(mapping=edit(made.mapping))
        return made

    def __str__(self):
        return f"{self.family}: {self.name}"


def changed(pattern, change):
    def edit(mapping):
        names = matching(mapping, pattern)
        assert names, pattern
        return mapping.with_entries(change(mapping[name]) for name in names)

    return edit


def added(pattern, *ops):
    return changed(pattern, lambda entry: replace(entry, ops=(*entry.ops, *ops)))


def without(pattern, kind):
    return changed(pattern, lambda e: replace(e, ops=tuple(o for o in e.ops if o.name != kind)))


def unloaded(pattern, status="unmapped"):
    return changed(pattern, lambda entry: replace(entry, sources=(), ops=(), status=status))


def taken(target, *sources):
    return changed(target, lambda entry: replace(entry, sources=sources))


def swapped(one, other):
    def edit(mapping):
        pairs = list(zip(matching(mapping, one), matching(mapping, other), strict=True))
        assert pairs, one
        return mapping.with_entries(
            replace(mapping[b], target=a) for pair in pairs for a, b in (pair, pair[::-1])
        )

    return edit


def _per_head(entry):
    *first, part = entry.ops
    mixed = regroup(len(entry.shape), 0, "heads parts d", "parts heads d", heads=4, parts=3)
    return replace(entry, ops=(*first, mixed, part))


def _reshaped(entry):
    return replace(entry, ops=(Op("reshape", shape=entry.shape),))


def _reversed(entry):
    return replace(entry, sources=entry.sources[::-1])


def _family(family, rows):
    return [Fault(family, name, where, word, tuple(edits)) for name, where, word, *edits in rows]


FAULTS = [
    *_family(
        "Cnn",
        [
            ("square dense", "fc2", "transposed", added("fc2.weight", TRANSPOSE)),
            (
                "kernel axes",
                "stem",
                "transposed",
                added("stem.weight", Op("transpose", axes=(0, 1, 3, 2))),
            ),
            (
                "conv in and out",
                "blocks.1.conv2",
                "transposed",
                added("blocks.1.conv2.weight", Op("transpose", axes=(1, 0, 2, 3))),
            ),
            (
                "flipped kernel",
                "blocks.0.conv1",
                "flipped",
                added("blocks.0.conv1.weight", Op("flip", axes=(2, 3))),
            ),
            (
                "mean and variance",
                "blocks.0.bn2",
                "swapped",
                swapped("blocks.0.bn2.moving_mean", "blocks.0.bn2.moving_variance"),
            ),
            ("gamma and beta", "norm", "swapped", swapped("norm.gamma", "norm.beta")),
            ("two norms", "blocks.1.bn1", "swapped", swapped("blocks.1.bn1.*", "blocks.1.bn2.*")),
            ("two blocks", "blocks.0.conv1", "swapped", swapped("blocks.0.*", "blocks.1.*")),
            ("flatten order", "fc1", "flatten order", without("fc1.weight", "rearrange")),
            ("unloaded statistics", "blocks.2.bn1", "unloaded", unloaded("blocks.2.bn1.moving_*")),
            ("kept head", "head", "unloaded", unloaded("head.*", "keep")),
            (
                "norm by suffix",
                "blocks.0.bn1",
                "wrong source",
                taken("blocks.0.bn1.gamma", "norm.weight"),
            ),
            ("conv padding", "blocks.2.conv1", "pad_mode='pad', padding=1"),
            ("pool padding", "pool", "pad_mode='pad', padding=1"),
            ("pool size", "pool", "padding"),
            ("stem bias", "stem", "has_bias=True"),
            ("shortcut bias", "blocks.2.skip", "has_bias=True"),
            ("norm epsilon", "blocks.2.bn1", "eps=1e-05"),
            ("leaky ReLU", "blocks.2.conv2", "slope 0.1"),
            ("no ReLU", "head", "ReLU"),
            ("train mode", "norm", "train mode"),
            ("dropout", "drop", "train mode"),
        ],
    ),
    *_family(
        "Gpt",
        [
            (
                "every square matrix",
                "blocks.0.attn.out",
                "transposed",
                without("*.out.weight", "transpose"),
            ),
            (
                "one value matrix",
                "blocks.2.attn.v",
                "transposed",
                added("blocks.2.attn.v.weight", TRANSPOSE),
            ),
            ("position table", "positions", "transposed", added("positions.*", TRANSPOSE)),
            (
                "reshape for transpose",
                "blocks.0.fc1",
                "transposed",
                changed("*.fc1.weight", _reshaped),
            ),
            ("q and k", "blocks.0.attn.q", "swapped", swapped("*.q.*", "*.k.*")),
            (
                "k and v in one block",
                "blocks.1.attn.k",
                "swapped",
                swapped("blocks.1.attn.k.*", "blocks.1.attn.v.*"),
            ),
            (
                "q and v biases",
                "blocks.1.attn.q",
                "swapped",
                swapped("blocks.1.attn.q.bias", "blocks.1.attn.v.bias"),
            ),
            (
                "per-head qkv",
                "blocks.0.attn.q",
                "per-head",
                *(changed(f"*.attn.{x}.*", _per_head) for x in "qkv"),
            ),
            (
                "norms of a block",
                "blocks.1.norm1",
                "swapped",
                swapped("blocks.1.norm1.*", "blocks.1.norm2.*"),
            ),
            ("bias of another layer", "norm", "wrong source", taken("norm.beta", "h.0.ln_1.bias")),
            ("unloaded head", "head", "unloaded", unloaded("head.weight")),
            ("unloaded slice", "blocks.1.attn.k", "unloaded", unloaded("blocks.1.attn.k.*")),
            ("norm epsilon", "blocks.1.norm1", "epsilon=1e-05"),
            ("GELU module", "blocks.1.act", "approximate=False"),
            ("GELU call", "blocks.1.fc2", "tanh GELU"),
            ("dense bias", "blocks.1.attn.out", "missing bias"),
            ("score scale", "blocks.1.attn.out", "attention scale"),
            ("no mask", "blocks.1.attn.out", "causal mask"),
            ("no residual", "blocks.1.norm2", "residual"),
            ("embedding scale", "blocks.0.norm1", "5.6569"),
        ],
    ),
    *_family(
        "Rotary",
        [
            ("no rotary permutation", "layers.0.wq", "rotary", without("*", "rearrange")),
            ("keys not permuted", "layers.0.wk", "rotary", without("*.wk.weight", "rearrange")),
            (
                "keys with the heads of q",
                "layers.1.wk",
                "rotary",
                without("layers.1.wk.weight", "rearrange"),
                added("layers.1.wk.weight", rotary_to_pairs(4)),
            ),
            (
                "values permuted",
                "layers.2.wv",
                "rotary",
                added("layers.2.wv.weight", rotary_to_pairs(2)),
            ),
            ("k and v", "layers.0.wk", "swapped", swapped("*.wk.weight", "*.wv.weight")),
            ("gate and up", "layers.0.gate_up", "swapped", changed("*.gate_up.weight", _reversed)),
            ("square output", "layers.1.wo", "transposed", added("layers.1.wo.weight", TRANSPOSE)),
            (
                "head from the embedding",
                "head",
                "wrong source",
                taken("head.weight", "embed.weight"),
            ),
            ("unloaded norm", "layers.2.norm2", "unloaded", unloaded("layers.2.norm2.scale")),
            ("norm epsilon", "layers.1.norm2", "epsilon"),
            ("gate GELU", "layers.1.down", "SiLU"),
            ("rotary base", "layers.1.wo", "rotary base"),
            ("head groups", "layers.1.wo", "grouping of heads"),
        ],
    ),
    *_family(
        "Recurrent",
        [
            ("LSTM gates", "lstm", "gate order", added("lstm.*", blocks((0, 2, 1, 3)))),
            (
                "gates of one direction",
                "lstm",
                "gate order",
                added("lstm.*_l1_reverse", blocks((1, 0, 3, 2))),
            ),
            ("GRU gates", "gru.from_input", "gate order", without("gru.*", "reorder")),
            (
                "input and state weights",
                "lstm",
                "swapped",
                swapped("lstm.weight_ih_l0", "lstm.weight_hh_l0"),
            ),
            ("directions", "lstm", "swapped", swapped("lstm.*_l0", "lstm.*_l0_reverse")),
            (
                "bias taken twice",
                "lstm",
                "wrong source",
                taken("lstm.bias_hh_l0", "lstm.bias_ih_l0"),
            ),
            ("unloaded bias", "gru.from_state", "unloaded", unloaded("gru.from_state.bias")),
            ("square head", "head", "transposed", added("head.weight", TRANSPOSE)),
            ("LSTM bias", "lstm", "missing bias"),
        ],
    ),
]


def _together(family, *names):
    parts = [next(f for f in FAULTS if (f.family, f.name) == (family, name)) for name in names]
    edits = tuple(edit for fault in parts for edit in fault.edits)
    return Fault(family, " + ".join(names), parts[0].where, parts[0].word, edits)


TRIPLES = [
    _together("Cnn", "kernel axes", "mean and variance", "flatten order"),
    _together("Gpt", "q and k", "every square matrix", "unloaded head"),
    _together("Rotary", "no rotary permutation", "gate and up", "square output"),
    _together("Recurrent", "LSTM gates", "GRU gates", "square head"),
]
