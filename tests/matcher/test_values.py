import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.ops import evaluate
from tests.matcher import models


def ported(source, target_shapes):
    mapping = ci.propose(source, models.listing(target_shapes, "mindspore"))
    return {e.target: evaluate([source[n] for n in e.sources], e.ops) for e in mapping.entries}


def assert_gives(mapping, source, target):
    for entry in mapping.entries:
        made = evaluate([source[name] for name in entry.sources], entry.ops)
        assert np.array_equal(made.astype(entry.dtype), target[entry.target]), entry.target


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("joins", [False, True])
def test_values_recover_a_mapping_without_names(dtype, joins):
    fused = models.arrays(models.fused_gpt())
    split = ported(fused, models.split_gpt())
    source, target = (split, fused) if joins else (fused, split)
    arrays = list(target.values())
    order = np.random.default_rng(0).permutation(len(arrays))
    target = {f"t{place}": arrays[index].astype(dtype) for place, index in enumerate(order)}
    mapping = ci.propose(source, target)
    assert_gives(mapping, source, target)
    assert mapping.counts()["sure"] == len(mapping)


def test_values_that_contradict_the_names_are_flagged():
    source = models.arrays(models.fused_gpt())
    target = ported(source, models.split_gpt())
    forgotten, damaged = "blocks.1.attention.out.weight", "blocks.2.ffn.fc1.bias"
    target[forgotten], target[damaged] = target[forgotten].T, target[damaged] * 2
    mapping = ci.propose(ci.open(source, framework="torch"), ci.open(target, framework="mindspore"))
    assert {e.target for e in mapping.entries if e.status == "review"} == {forgotten, damaged}
    assert mapping[forgotten].ops == () and "contradict" in mapping[forgotten].why
    assert mapping.candidates(forgotten)[1].ops == ({"op": "transpose", "axes": [1, 0]},)


def test_values_answer_the_rotary_question():
    source = models.arrays(models.rotary_model(models.SHORT))
    target = ported(source, models.rotary_model(models.LONG))
    name = "layers.1.self_attn.q_proj.weight"
    target[name] = evaluate([target[name]], [models.rotary(4)])
    mapping = ci.propose(source, target)
    assert_gives(mapping, source, target)
    assert mapping.counts()["review"] == 0


def test_other_values_change_nothing():
    source, target = models.arrays(models.fused_gpt()), models.arrays(models.split_gpt(), seed=1)
    assert ci.propose(source, target).dumps() == ci.propose(source, target, values=False).dumps()


def test_a_listing_has_no_values_to_compare():
    with pytest.raises(ci.CheckpointError, match="listing"):
        ci.propose(models.arrays(models.cnn()), models.listing(models.cnn()), values=True)


def test_values_show_that_a_fused_layer_goes_head_by_head():
    fused = models.arrays(models.dense("attn.qkv", 64, 192) | models.dense("fc", 64, 24))
    split = {name: array for name, array in fused.items() if name.startswith("fc")}
    for leaf in ("weight", "bias"):
        whole = fused[f"attn.qkv.{leaf}"]
        for index, part in enumerate("qkv"):
            rows = whole.reshape(4, 3, 16, -1)[:, index]
            split[f"attn.{part}.{leaf}"] = rows.reshape(64, *whole.shape[1:])
    assert_gives(ci.propose(fused, split), fused, split)
    assert_gives(ci.propose(split, fused), split, fused)
