"""Layers that one side stacks, joins, wraps or lays out in its own way, judged by their values."""

import numpy as np
import pytest
import torch
from torch import nn

import ckpt_inspect as ci
from benchmarks.matching import scale
from ckpt_inspect.matcher import settings
from ckpt_inspect.matcher.thinning import RepeatingFinder
from ckpt_inspect.tensor import Tensor
from tests.builders import assert_same
from tests.matcher import models
from tests.matcher.models import WIDTH, dense, norm
from tests.matcher.test_computed import converted
from tests.matcher.test_disagreements import conv, joined
from tests.matcher.test_proposals import made, propose


def stacked_blocks(count):
    stacked = {
        "layers.attn.linear_qkv.layer_norm_weight": (WIDTH,),
        "layers.attn.linear_qkv.weight": (3 * WIDTH, WIDTH),
        "layers.attn.linear_proj.weight": (WIDTH, WIDTH),
        "layers.mlp.linear_fc1.layer_norm_weight": (WIDTH,),
        "layers.mlp.linear_fc1.weight": (80, WIDTH),
        "layers.mlp.linear_fc2.weight": (WIDTH, 80),
    }
    listed = joined(
        norm(f"h.{i}.input_layernorm", WIDTH, ("weight",))
        | joined(dense(f"h.{i}.attn.{n}_proj", WIDTH, WIDTH, bias=False) for n in "qkvo")
        | norm(f"h.{i}.post_attention_layernorm", WIDTH, ("weight",))
        | dense(f"h.{i}.mlp.up_proj", WIDTH, 80, bias=False)
        | dense(f"h.{i}.mlp.down_proj", 80, WIDTH, bias=False)
        for i in range(count)
    )
    return {name: (count, *shape) for name, shape in stacked.items()}, listed


def test_stacked_blocks_are_taken_apart_and_put_together(tmp_path):
    stacked, listed = stacked_blocks(3)
    values = models.arrays(stacked)
    there = propose(stacked, listed, ("torch", "torch"))
    assert {e.status for e in there.entries if "attn" not in e.target} == {"sure"}
    apart = converted(values, there, tmp_path, accept_review=True)
    wanted = values["layers.attn.linear_qkv.weight"][1, WIDTH : 2 * WIDTH]
    assert np.array_equal(apart["h.1.attn.k_proj.weight"], wanted)
    back = propose(listed, stacked, ("torch", "torch"))
    assert_same(converted(apart, back, tmp_path, accept_review=True), values)


def test_tensorflow_1s_lstm_kernel_is_cut_and_its_forget_bias_added(tmp_path):
    values = models.arrays({"rnn/lstm_cell/kernel": (8, 12), "rnn/lstm_cell/bias": (12,)})
    lstm = nn.ModuleDict({"lstm": nn.LSTM(5, 3)})
    ci.load_into(lstm, values, ci.propose(values, lstm), accept_review=True)
    x, h, c = (torch.randn(1, 1, n) for n in (5, 3, 3))
    kernel, bias = map(torch.from_numpy, values.values())
    i, j, f, o = (torch.cat([x, h], -1) @ kernel + bias).chunk(4, -1)
    wanted = ((f + 1).sigmoid() * c + i.sigmoid() * j.tanh()).tanh() * o.sigmoid()
    assert torch.allclose(lstm["lstm"](x, (h, c))[0], wanted, atol=1e-5)


@pytest.mark.parametrize(("bias", "status"), [((9,), "unmapped"), ((2, 9), "review")])
def test_a_gru_that_resets_before_its_product_cannot_be_ported(bias, status):
    cell = {"gru/kernel": (5, 9), "gru/recurrent_kernel": (3, 9), "gru/bias": bias}
    mapping = ci.propose(models.listing(cell, "keras"), nn.ModuleDict({"gru": nn.GRU(5, 3)}))
    assert {(e.status, "reset" in e.why) for e in mapping.entries} == {(status, len(bias) == 1)}


@pytest.mark.parametrize("outputs", [3, 5])
def test_a_transposed_convolution_is_flipped_for_flax_and_back(outputs, tmp_path):
    source = nn.ModuleDict({"up": nn.ConvTranspose2d(3, outputs, 2, 2, bias=False)})
    kernel = source["up"].weight.detach().numpy()
    wanted = {"up.kernel": np.ascontiguousarray(kernel.transpose(2, 3, 0, 1)[::-1, ::-1])}
    flax = ci.open(wanted, framework="flax")
    there, back = (ci.propose(*pair, values=False) for pair in ((source, flax), (flax, source)))
    assert there["up.kernel"].status == "review"
    assert_same(converted(source, there, tmp_path, accept_review=True), wanted)
    assert_same(converted(flax, back, tmp_path, accept_review=True), {"up.weight": kernel})


def test_a_depthwise_kernel_with_more_multiples_than_channels_fits():
    source = {"dw/depthwise_kernel": (3, 3, 3, 8)}
    (entry,) = propose(source, {"dw.weight": (24, 1, 3, 3)}, ("keras", "torch")).entries
    (kernel,) = (values := models.arrays(source)).values()
    assert np.array_equal(made(entry, values), kernel.transpose(2, 3, 0, 1).reshape(24, 1, 3, 3))


@pytest.mark.parametrize(
    ("parts", "fused", "groups"),
    [
        ({"mlp.gate_proj": 20, "mlp.up_proj": 20}, "mlp.w_gate_hidden", 20),
        ({"attn.q_proj": 12, "attn.k_proj": 6, "attn.v_proj": 6}, "attn.linear_qkv", 2),
    ],
)
def test_a_fused_layer_is_offered_row_by_row_and_group_by_group(parts, fused, groups):
    values = models.arrays({f"{name}.weight": (rows, 8) for name, rows in parts.items()})
    wanted = np.concatenate([v.reshape(groups, -1, 8) for v in values.values()], 1).reshape(-1, 8)
    mapping = ci.propose(values, {f"{fused}.weight": np.zeros_like(wanted)})
    assert mapping[f"{fused}.weight"].status == "review"
    assert any(
        np.array_equal(made(c, values), wanted) for c in mapping.candidates(f"{fused}.weight")
    )


@pytest.mark.parametrize(("kernel", "bias"), [("conv.inner", "conv"), ("conv", "conv.inner")])
def test_a_bias_one_level_from_its_wrapped_kernel_stays_with_it(kernel, bias):
    target = joined(conv(f"h.{i}.conv", 4, 4) for i in range(3))
    source = joined(
        {f"h.{i}.{kernel}.weight": (4, 4, 3, 3), f"h.{i}.{bias}.bias": (4,)} for i in range(3)
    )
    mapping = propose(source, target)
    assert [(e.sources[0], e.status) for e in mapping.entries] == [(n, "sure") for n in source]


def test_a_scale_stays_with_its_expert_among_very_many_layers():
    pairs = {
        f"layers.{i}.experts.{e}.{new}.{ours}": f"h.{i}.experts.{e}.{old}_proj.{theirs}"
        for i in range(12)
        for e in range(24)
        for old, new in (("gate", "w1"), ("down", "w2"), ("up", "w3"))
        for theirs, ours in (("weight", "weight"), ("weight_step", "scale"))
    }
    shapes = {n: ((16, 32) if "w2" in n else (32, 16)) if "weight" in n else (2, 2) for n in pairs}
    mapping = propose({pairs[name]: shape for name, shape in shapes.items()}, shapes)
    assert {entry.target: entry.sources[0] for entry in mapping.entries} == pairs


@pytest.mark.parametrize("odd", [None, "bias", "shape"])
def test_thinning_a_series_changes_no_entry(monkeypatch, odd):
    source, target = scale.checkpoints(list(scale.true_pairs(2, experts=17)))
    last = "model.layers.1.mlp.experts.16.up_proj"
    changes = {"bias": Tensor(f"{last}.bias", (384,), "float32")}
    changes["shape"] = Tensor(f"{last}.weight", (8, 8), "float32")
    source = source.with_tensors([*source.values(), *filter(None, [changes.get(odd)])])
    whole = ci.propose(source, target)
    monkeypatch.setattr(settings, "THINNED_TENSORS", 0)
    thin = ci.propose(source, target)
    assert not thin.changes(whole)
    assert isinstance(thin._advisor, RepeatingFinder) == (odd is None)
    name = "blocks.0.moe.experts.9.w1.weight"
    offered = [way.sources[0] for way in thin.candidates(name)]
    assert offered[0] == thin[name].sources[0] and "experts.9.up_proj" in offered[1]
