import random

import numpy as np
import pytest

import ckpt_inspect as ci
from benchmarks.matching import scale
from ckpt_inspect.ops import evaluate
from tests.matcher import models
from tests.matcher.models import MINDSPORE_NORM, WIDTH, cnn, dense, listing, norm, prefixed

TRANSPOSE = ({"op": "transpose", "axes": [1, 0]},)


def propose(source, target, frameworks=("torch", "mindspore"), **options):
    return ci.propose(listing(source, frameworks[0]), listing(target, frameworks[1]), **options)


def made(entry, values):
    return evaluate([values[name] for name in entry.sources], entry.ops)


def test_a_split_a_square_transpose_and_a_tied_head():
    mapping = propose(models.fused_gpt(), models.split_gpt())
    values = models.arrays(models.fused_gpt())
    assert mapping.counts()["sure"] == len(mapping)
    key = values["h.1.attn.c_attn.weight"][:, WIDTH : 2 * WIDTH].T
    assert np.array_equal(made(mapping["blocks.1.attention.key.weight"], values), key)
    assert mapping["blocks.2.attention.out.weight"].ops == TRANSPOSE
    assert mapping["positions.embedding_table"].ops == ()
    assert mapping["lm_head.weight"].sources == ("wte.weight",)


def test_a_fusion_takes_its_parts_in_the_order_of_their_meaning():
    source = models.split_gpt(parts=("value", "key", "query"))
    entry = propose(source, models.fused_gpt(), ("mindspore", "torch"))["h.0.attn.c_attn.weight"]
    values = models.arrays(source)
    parts = [values[f"blocks.0.attention.{part}.weight"] for part in ("query", "key", "value")]
    assert np.array_equal(made(entry, values), np.concatenate(parts).T)


def test_parts_whose_names_say_nothing_are_not_sure():
    mapping = propose(models.split_gpt(), models.split_gpt(parts=("alpha", "beta_", "theta")))
    assert mapping["blocks.0.attention.alpha.weight"].status == "review"
    assert mapping["blocks.0.ffn.fc1.weight"].status == "sure"


def test_optimizer_state_and_wrappers_are_passed_over():
    weights = cnn(MINDSPORE_NORM)
    source = prefixed("network.", weights) | prefixed("moment1.network.", weights)
    mapping = propose(source | {"global_step": (1,)}, cnn(), ("mindspore", "torch"))
    assert mapping["stage1.bn.running_var"].sources == ("network.stage1.bn.moving_variance",)
    assert set(mapping.unused.values()) == {"optimizer state", "training state"}


def test_a_moving_average_is_asked_about_once():
    source = prefixed("model.", cnn()) | prefixed("model_ema.", cnn())
    mapping = propose(source, cnn(MINDSPORE_NORM))
    (asking,) = (entry for entry in mapping.entries if entry.status != "sure")
    assert "moving average" in asking.why
    answered = mapping.set_source(asking.target, mapping.candidates(asking.target)[1].sources)
    assert {entry.sources[0].split(".")[0] for entry in answered.entries} == {"model_ema"}
    assert answered.counts()["review"] == 0
    assert mapping.candidates("fc.bias")[1].sources == ("model_ema.fc.bias",)
    for copy in ("model", "model_ema"):
        chosen = mapping.set_source("fc.bias", f"{copy}.fc.bias")
        again = propose(source, cnn(MINDSPORE_NORM), start=chosen)
        assert again.counts()["review"] == 0
        assert {entry.sources[0].split(".")[0] for entry in again.entries} == {copy}


def test_two_whole_copies_are_not_chosen_between_in_silence():
    mapping = propose(prefixed("teacher.", cnn()) | prefixed("student.", cnn()), cnn())
    assert mapping.counts()["review"] == len(mapping)
    assert len({entry.sources[0].split(".")[0] for entry in mapping.entries}) == 1


def test_another_class_count_is_kept_with_a_resize_on_offer():
    mapping = propose(cnn(), cnn(MINDSPORE_NORM, classes=4, head="classifier"))
    assert [mapping[f"classifier.{leaf}"].status for leaf in ("weight", "bias")] == ["keep"] * 2
    offer = mapping.candidates("classifier.weight")[0]
    assert (offer.sources, offer.ops[-1].name) == (("fc.weight",), "resize")


def test_a_backbone_leaves_the_rest_empty():
    neck = {"neck.0.weight": (16, 16, 3, 3)} | norm("neck.1", 16, MINDSPORE_NORM)
    backbone = {k: v for k, v in cnn(MINDSPORE_NORM).items() if not k.startswith("fc")}
    mapping = propose(cnn(), prefixed("backbone.", backbone) | neck)
    assert {name for name in mapping if mapping[name].status == "unmapped"} == set(neck)
    assert mapping.counts()["sure"] == len(backbone)


def test_a_wider_model_takes_no_layer_for_its_size_alone():
    mapping = propose(cnn(widths=(8, 16, 32, 64)), cnn(widths=(16, 32, 64, 128)))
    assert all(entry.sources in ((), (entry.target,)) for entry in mapping.entries)
    assert mapping.candidates("stage1.conv.weight")[0].sources == ("stage1.conv.weight",)


def test_reversed_numbering_is_seen_from_the_unequal_blocks():
    widths = [64, 64, 64, 32, 16]
    source, target = {}, {}
    for index, width in enumerate(widths):
        for conv in ("conv1", "conv2"):
            source |= {f"up.{index}.{conv}.weight": (widths[-1 - index],) * 2 + (3, 3)}
            target |= {f"up_blocks.{index}.{conv}.weight": (width, width, 3, 3)}
    mapping = propose(source, target)
    for index in range(5):
        assert mapping[f"up_blocks.{index}.conv2.weight"].sources == (
            f"up.{4 - index}.conv2.weight",
        )


def test_a_missing_block_stays_empty():
    mapping = propose(models.fused_gpt([0, 1, 3]), models.split_gpt(range(4)))
    assert mapping["blocks.2.ffn.fc1.weight"].status == "unmapped"
    assert mapping["blocks.3.ffn.fc1.weight"].sources == ("h.3.mlp.c_fc.weight",)


def test_numbering_from_one():
    mapping = propose(models.fused_gpt(range(1, 13)), models.split_gpt(range(12)))
    assert mapping["blocks.9.norm2.gamma"].sources == ("h.10.ln_2.weight",)
    assert mapping.counts()["sure"] == len(mapping)


def test_rotary_layers_ask_and_offer_the_permutation():
    mapping = propose(models.rotary_model(models.SHORT), models.rotary_model(models.LONG))
    asked = {entry.target.split(".")[3] for entry in mapping.entries if entry.status == "review"}
    assert asked == {"q_proj", "k_proj"}
    assert mapping["layers.0.mlp.up_proj.weight"].sources == ("layers.0.feed_forward.w3.weight",)
    offers = [way.why for way in mapping.candidates("layers.0.self_attn.q_proj.weight")]
    assert any("rotary pairs to halves, head size 8" in why for why in offers)


def test_the_same_names_ask_nothing():
    mapping = propose(models.rotary_model(models.LONG), models.rotary_model(models.LONG))
    assert mapping.counts()["sure"] == len(mapping)


def test_channels_last_kernels_and_the_flatten_order():
    source = {"conv/kernel": (3, 3, 3, 8), "dw/depthwise_kernel": (3, 3, 8, 1)}
    source |= {"dense/kernel": (32, 5), "dense/bias": (5,)}
    target = {"conv.weight": (8, 3, 3, 3), "dw.weight": (1, 8, 3, 3)} | dense("fc", 32, 5)
    mapping, values = propose(source, target, ("keras", "mindspore")), models.arrays(source)
    assert np.array_equal(
        made(mapping["conv.weight"], values)[5, 1], values["conv/kernel"][..., 1, 5]
    )
    assert np.array_equal(
        made(mapping["dw.weight"], values)[0, 6], values["dw/depthwise_kernel"][..., 6, 0]
    )
    by_pixel = values["dense/kernel"].reshape(4, 8, 5)
    assert np.array_equal(
        made(mapping["fc.weight"], values), by_pixel.transpose(2, 1, 0).reshape(5, 32)
    )
    assert mapping["fc.weight"].status == "review"


@pytest.mark.parametrize("inputs_first", [False, True])
def test_experts_are_stacked_and_unstacked(inputs_first):
    apart = {"layers.0.norm.weight": (WIDTH,)}
    stacked = dict(apart)
    for expert in range(12):
        for name in ("gate_proj", "up_proj"):
            apart |= dense(f"layers.0.mlp.experts.{expert}.{name}", WIDTH, 24, bias=False)
    stacked["layers.0.mlp.experts.gate_up_proj"] = (
        (12, WIDTH, 48) if inputs_first else (12, 48, WIDTH)
    )
    values = models.arrays(apart)
    whole = made(propose(apart, stacked)["layers.0.mlp.experts.gate_up_proj"], values)
    up = values["layers.0.mlp.experts.10.up_proj.weight"]
    assert np.array_equal((whole[10].T if inputs_first else whole[10])[24:], up)
    back = propose(stacked, apart)["layers.0.mlp.experts.10.up_proj.weight"]
    assert np.array_equal(made(back, {"layers.0.mlp.experts.gate_up_proj": whole}), up)


def recurrent(gates):
    size = 8 * gates
    shapes = {"weight_ih_l0": (size, 6), "weight_hh_l0": (size, 8)}
    return prefixed("rnn.", shapes | {"bias_ih_l0": (size,), "bias_hh_l0": (size,)})


def test_one_lstm_bias_is_not_counted_twice():
    keras = {"lstm/kernel": (6, 32), "lstm/recurrent_kernel": (8, 32), "lstm/bias": (32,)}
    mapping = propose(keras, recurrent(4), ("keras", "torch"))
    assert mapping["rnn.bias_ih_l0"].sources == ("lstm/bias",)
    assert not made(mapping["rnn.bias_hh_l0"], {}).any()
    back = propose(recurrent(4), keras, ("torch", "keras"))["lstm/bias"]
    assert (back.sources, back.ops) == (("rnn.bias_ih_l0", "rnn.bias_hh_l0"), ({"op": "sum"},))


def test_gru_gates_are_reordered_and_asked_about():
    keras = {"gru/kernel": (6, 24), "gru/recurrent_kernel": (8, 24), "gru/bias": (2, 24)}
    mapping, values = propose(keras, recurrent(3), ("keras", "torch")), models.arrays(keras)
    assert mapping.counts()["review"] == 4
    assert np.array_equal(
        made(mapping["rnn.weight_hh_l0"], values)[:8], values["gru/recurrent_kernel"].T[8:16]
    )
    assert np.array_equal(made(mapping["rnn.bias_hh_l0"], values)[:8], values["gru/bias"][1, 8:16])


def test_tensors_without_names_follow_the_order_and_are_not_sure():
    source = {f"arr_{index}": shape for index, shape in enumerate(cnn().values())}
    mapping = propose(source, cnn(MINDSPORE_NORM), ("numpy", "mindspore"))
    assert mapping["stage2.bn.moving_mean"].sources == ("arr_13",)
    assert mapping.counts()["sure"] == 0


def test_execution_order_pairs_layers_of_opaque_names():
    source = {f"{name}.weight": (8, 8, 3, 3) for name in ("zeta", "rho", "mu_", "kappa")}
    target = {f"{name}.weight": (8, 8, 3, 3) for name in ("one", "two", "three", "four")}
    order = (["rho", "kappa", "zeta", "mu_"], ["one", "two", "three", "four"])
    mapping = propose(source, target, order=order)
    assert [entry.sources[0] for entry in mapping.entries] == [f"{n}.weight" for n in order[0]]


def test_thousands_of_experts():
    pairs = list(scale.true_pairs(blocks=8, experts=64))
    mapping = ci.propose(*scale.checkpoints(pairs))
    assert all(mapping[new].sources == (old,) for old, new, _ in pairs)


def test_any_two_listings_give_a_mapping_that_fits():
    rng = random.Random(0)
    words = ["attn", "q", "qkv", "0", "1", "experts", "bn", "embed", "vars", "conv_1", "", "名"]
    leaves = ["weight", "bias", "kernel", "gamma", "mean", "weight_ih_l0", "weight_hh_l0", "0", "m"]
    frameworks = ["torch", "keras", "paddle", "unknown", "onnx", "flax"]

    def some():
        names = (
            ".".join([*rng.choices(words, k=rng.randint(0, 3)), rng.choice(leaves)])
            for _ in range(rng.randint(0, 25))
        )
        shapes = {
            n: rng.choices([0, 1, 2, 2, 4, 4, 4, 12], k=rng.choice([0, 1, 1, 2, 2, 3, 4]))
            for n in names
        }
        return listing(shapes, rng.choice(frameworks))

    for _ in range(100):
        source, target = some(), some()
        mapping = ci.propose(source, target)
        assert list(mapping) == list(target)
        assert mapping.problems(source) == []
        for entry in mapping.entries[:4]:
            assert entry.why
            assert bool(entry.doubts) == (entry.status == "review")
            for way in mapping.candidates(entry.target)[:2]:
                edited = mapping.set_source(entry.target, way.sources, way.ops)
                again = ci.propose(source, target, start=edited)
                assert again[entry.target] == edited[entry.target]
                assert again.problems(source) == []


def test_blocks_that_are_stacked_along_an_axis_are_taken_apart():
    apart = models.split_gpt(range(4))
    stacked = {k: v for k, v in apart.items() if not k.startswith("blocks")}
    stacked |= {k.replace(".0.", "."): (4, *v) for k, v in apart.items() if ".0." in k}
    mapping = propose(stacked, models.fused_gpt(range(4)), ("mindspore", "torch"))
    values = models.arrays(stacked)
    assert np.array_equal(made(mapping["h.2.ln_2.bias"], values), values["blocks.norm2.beta"][2])
    fused = made(mapping["h.3.attn.c_attn.weight"], values)
    assert np.array_equal(fused[:, -WIDTH:], values["blocks.attention.value.weight"][3].T)


def test_a_grouped_convolution_is_cut_into_its_groups():
    source = {"conv.weight": (40, 4, 3, 3)}
    target = {f"conv.convs.{group}.weight": (4, 4, 3, 3) for group in range(10)}
    values = models.arrays(source)
    entry = propose(source, target)["conv.convs.7.weight"]
    assert np.array_equal(made(entry, values), values["conv.weight"][28:32])
    assert propose(target, source)["conv.weight"].sources == tuple(target)


@pytest.mark.parametrize("name", ["blocks.{}.fc", "layers.{}", "conv{}"])
def test_equal_names_that_count_from_one_and_from_zero_are_shifted(name):
    source, target = ({f"{name.format(i + n)}.weight": (8, 8) for i in range(4)} for n in (1, 0))
    mapping = propose(source, target)
    assert [entry.sources[0] for entry in mapping.entries] == list(source)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (dense("fc3", 8, 8) | dense("fc4", 8, 8), dense("head", 8, 8)),
        (dense("angle_head", 8, 4), dense("bbox_reg", 8, 4)),
        (dense("aux_head", 8, 4), dense("head", 8, 4)),
    ],
)
def test_a_head_that_only_fits_is_not_sure(source, target):
    mapping = propose(dense("fc1", 6, 8) | source, dense("fc1", 6, 8) | target)
    assert {mapping[name].status for name in target} == {"review"}


def test_a_head_that_was_left_out_is_not_tied_in_silence():
    mapping = propose(models.split_gpt(), models.split_gpt(), exclude="lm_head")
    assert mapping["lm_head.weight"].status == "review"
