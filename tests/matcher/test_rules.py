"""Rules that few of the real pairs exercise, each with the smallest pair that needs it."""

import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.matcher import settings, vocabulary
from ckpt_inspect.matcher.parse.paths import plain_paths
from tests.matcher import models
from tests.matcher.models import WIDTH, cnn, dense, listing, norm, prefixed
from tests.matcher.test_proposals import TRANSPOSE, made, propose


def test_numbered_norms_of_a_post_norm_block_are_not_sure():
    source, target = {}, {}
    for i in range(2):
        attention = dense(f"layer.{i}.attention.qkv", WIDTH, 3 * WIDTH)
        ffn = dense(f"layer.{i}.intermediate", WIDTH, 4 * WIDTH)
        source |= attention | norm(f"layer.{i}.attention.output.LayerNorm", WIDTH)
        source |= ffn | norm(f"layer.{i}.output.LayerNorm", WIDTH)
        target |= norm(f"layer.{i}.norm1", WIDTH) | norm(f"layer.{i}.norm2", WIDTH)
        target |= attention | ffn
    mapping = propose(source, target)
    doubted = {entry.target for entry in mapping.entries if entry.status == "review"}
    assert doubted == {name for name in target if "norm" in name}


def test_padding_rows_of_a_position_table_are_cut_off():
    source = {"embed_positions.weight": (18, 8)}
    entry = propose(source, {"position_embedding.weight": (16, 8)})["position_embedding.weight"]
    values = models.arrays(source)
    assert np.array_equal(made(entry, values), values["embed_positions.weight"][2:])
    assert entry.status == "review"


def test_blocks_that_mindspore_saved_under_the_first_ones_prefix_keep_their_index():
    plain = [(str(i), part, "fc") for i in range(3) for part in ("mix", "scan")]
    saved = [path if path[0] == "0" else ("0", "mix", *path) for path in plain]
    assert plain_paths(saved) == plain


def test_a_lineages_numbered_kernels_are_a_row_of_the_vocabulary(monkeypatch):
    monkeypatch.setitem(vocabulary.NUMBERED_FEED_FORWARD, "m", ("is_up", "is_gate", "is_down"))
    names = (*models.LONG[:4], "mlp.m2", "mlp.m1", "mlp.m3")
    entry = propose(models.rotary_model(names), models.rotary_model(models.LONG))[
        "layers.0.mlp.up_proj.weight"
    ]
    assert (entry.sources, entry.status) == (("layers.0.mlp.m1.weight",), "sure")


@pytest.mark.parametrize(
    ("source", "target", "framework", "words"),
    [
        ({"fc.weight_v": (4, 8)}, {"dense.weight": (4, 8)}, "torch", "normalised or pruned"),
        ({"upsample.0.weight": (32, 8, 3, 3)}, {"up.weight": (32, 8, 3, 3)}, "torch", "shuffle"),
        ({"ConvTranspose_0/kernel": (3, 3, 8, 4)}, {"up.weight": (8, 4, 3, 3)}, "flax", "flipped"),
    ],
)
def test_a_layer_that_may_be_stored_otherwise_is_not_sure(source, target, framework, words):
    (entry,) = propose(source, target, (framework, "mindspore")).entries
    assert (entry.sources, entry.status) == (tuple(source), "review")
    assert words in entry.why


def test_a_tied_head_whose_bias_the_source_lacks_is_not_sure():
    target = models.split_gpt() | {"lm_head.bias": (models.WORDS,)}
    entry = propose(models.fused_gpt(), target)["lm_head.weight"]
    assert (entry.sources, entry.status) == (("wte.weight",), "review")


def test_a_patch_embedding_as_a_dense_layer_is_reshaped_and_not_sure():
    source = {"patch_embed.proj.weight": (16, 3, 2, 2)}
    (entry,) = propose(source, {"patch_embed.proj.weight": (16, 12)}).entries
    values = models.arrays(source)
    assert np.array_equal(made(entry, values), values["patch_embed.proj.weight"].reshape(16, 12))
    assert entry.status == "review"


def test_optimizer_slots_and_averages_are_mapped_as_their_weight_is():
    source = {"fc/kernel": (8, 4), "fc/kernel/adam_m": (8, 4)}
    target = {"fc.weight": (4, 8), "moment1.fc.weight": (4, 8), "ema.fc.weight": (4, 8)}
    _, slot, average = propose(source, target, ("tensorflow", "mindspore")).entries
    assert (slot.sources, slot.ops, slot.status) == (("fc/kernel/adam_m",), TRANSPOSE, "sure")
    assert (average.sources, average.status) == (("fc/kernel",), "review")


def test_a_model_with_very_many_distinct_layers_is_sure_only_of_equal_names(monkeypatch):
    monkeypatch.setattr(settings, "MOST_LAYERS", 2)
    mapping = propose(cnn(), cnn(head="classifier"))
    assert mapping["stage2.conv.weight"].status == "sure"
    head = mapping["classifier.weight"]
    assert (head.sources, head.status) == (("fc.weight",), "review")


def test_very_many_repeats_that_cannot_be_lined_up_are_not_sure(monkeypatch):
    monkeypatch.setattr(settings, "MOST_LAYERS", 2)
    source, target = (
        {f"{stem}.{i}.fc.weight": (8, 4) for i in blocks}
        for stem, blocks in (("h", range(0, 12, 2)), ("blocks", range(4)))
    )
    assert propose(source, target).counts()["review"] == len(target)


def test_equal_names_in_two_files_of_unknown_framework_have_one_orientation():
    (entry,) = propose({"fc.weight": (8, 8)}, {"fc.weight": (8, 8)}, ("unknown",) * 2).entries
    assert (entry.ops, entry.status) == ((), "sure")


def test_a_bare_cls_tensor_is_the_class_token():
    mapping = propose({"extra": (1, 1, 8), "cls": (1, 1, 8)}, {"class_token": (1, 1, 8)})
    assert (mapping["class_token"].sources, mapping["class_token"].status) == (("cls",), "sure")


def test_choosing_a_source_brings_its_layout():
    source = {"a/kernel": (8, 8), "b/kernel": (8, 8)}
    mapping = ci.propose(listing(source, "tensorflow"), listing(prefixed("a.", {"weight": (8, 8)})))
    assert mapping.set_source("a.weight", "b/kernel")["a.weight"].ops == TRANSPOSE


def test_a_bias_shows_that_a_lone_kernel_has_its_outputs_last():
    source = {"stem.weight": (5, 3, 8), "stem.bias": (8,)}
    target = {"stem.weight": (8, 3, 5), "stem.bias": (8,)}
    entry = propose(source, target, ("unknown", "torch"))["stem.weight"]
    values = models.arrays(source)
    assert np.array_equal(made(entry, values), values["stem.weight"].transpose(2, 1, 0))
    assert entry.status == "sure"
