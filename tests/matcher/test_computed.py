"""Proposals that need arithmetic, judged by the values that they give."""

import json

import gguf
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import ckpt_inspect as ci
from tests.builders import noise, saved, values_of


def converted(source, mapping, tmp_path, **options):
    ci.convert(source, mapping, tmp_path / "out.npz", progress=False, force=True, **options)
    return values_of(tmp_path / "out.npz")


def zeros_like(tensors):
    return {name: np.zeros(values.shape, "float32") for name, values in tensors.items()}


def statuses(mapping):
    return {entry.status for entry in mapping.entries if "num_batches" not in entry.target}


def trained(model):
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point() and "mask" not in name:
            tensor.copy_(
                torch.rand_like(tensor) + 0.1 if "var" in name else torch.randn_like(tensor)
            )
    return model.eval()


def assert_same_outputs(source, target, mapping, shape=(2, 3, 8, 8), **options):
    ci.load_into(target, source, mapping, **options)
    given = torch.randn(shape)
    wanted = source.eval()(given)
    assert torch.allclose(target.eval()(given), wanted, atol=1e-5 * wanted.abs().max().item())


def convolutions(bias=True, norm=True, kind=nn.Conv2d):
    def block(inputs, outputs):
        follower = nn.BatchNorm2d(outputs, eps=0.01) if norm else nn.Identity()
        return nn.Sequential(kind(inputs, outputs, 3, bias=bias), follower, nn.ReLU())

    return nn.Sequential(block(3, 4), block(4, 6), block(6, 6))


# The rule


@pytest.mark.parametrize(
    "part",
    [
        "fc.bias",
        "fc.weight_step",
        "fc.gain",
        "fc.delta.left",
        "fc.smoothing.weight",
        "fc.weight_mask2",
    ],
)
def test_a_layer_with_an_unused_part_of_an_unknown_encoding_is_not_sure(part):
    source = {"fc.weight": noise(6, 4), part: noise(6), "out.weight": noise(3, 6)}
    mapping = ci.propose(source, zeros_like({"fc.weight": noise(6, 4), "out.weight": noise(3, 6)}))
    assert (mapping["fc.weight"].status, mapping["out.weight"].status) == ("review", "sure")
    assert part in mapping["fc.weight"].why


@pytest.mark.parametrize(("part", "value"), [("fc.bias", 0), ("fc.gain", 1)])
def test_an_unused_part_that_does_nothing_is_no_doubt(part, value):
    source = {"fc.weight": noise(6, 4), part: np.full(6, value, "float32")}
    assert statuses(ci.propose(source, {"fc.weight": np.zeros((6, 4), "float32")})) == {"sure"}


def test_codes_without_a_scale_are_not_sure_for_a_float_target():
    source = {"fc.weight": (noise(6, 4) * 20).astype("int8")}
    (entry,) = ci.propose(source, zeros_like(source)).entries
    assert entry.status == "review" and "no scale" in entry.why
    assert statuses(ci.propose(source, source)) == {"sure"}


def test_whole_unused_blocks_are_a_warning_and_a_new_head_is_not():
    def model(blocks, classes):
        layers = {f"layers.{i}.fc.weight": noise(4, 4, seed=i) for i in range(blocks)}
        return layers | {"head.0.weight": noise(5, 4), "head.1.weight": noise(classes, 5)}

    mapping = ci.propose(model(6, 7), zeros_like(model(4, 9)))
    (warning,) = mapping.warnings
    assert "layers.{4..5}" in warning
    assert ci.Mapping.loads(mapping.dumps()).warnings == [warning]
    assert not ci.propose(model(4, 7), zeros_like(model(4, 9))).warnings


def test_empty_placeholders_are_called_so():
    target = {"fc.weight": noise(6, 4), "fc.bias": noise(6)}
    entry = ci.propose(target | {"fc.weight": np.zeros(0, "float32")}, target)["fc.weight"]
    assert entry.status == "unmapped" and "placeholders, such as fc.weight" in entry.why


def test_a_piece_of_a_checkpoint_is_never_sure():
    tensors = {"fc.weight": noise(6, 4)}
    (entry,) = ci.propose(
        ci.open(tensors).marked("It is rank 0 of 2."), zeros_like(tensors)
    ).entries
    assert entry.status == "review" and "rank 0 of 2" in entry.why


# Codes


def quantised(names=("q_proj", "k_proj", "v_proj"), scale="weight_scale", seed=0):
    tensors = {}
    for at, name in enumerate(names):
        tensors[f"attn.{name}.weight"] = (noise(8, 12, seed=seed + at) * 20).astype("int8")
        tensors[f"attn.{name}.{scale}"] = abs(noise(8, 1, seed=seed + at))
    return tensors


def weight_of(tensors, name):
    return tensors[f"attn.{name}.weight"] * tensors[f"attn.{name}.weight_scale"]


def test_decoded_weights_are_fused_and_their_reason_gives_the_formula(tmp_path):
    source = quantised()
    mapping = ci.propose(source, {"attn.in_proj_weight": np.zeros((24, 12), "float32")})
    assert "codes * scale" in mapping["attn.in_proj_weight"].why and not mapping.unused
    wanted = np.concatenate([weight_of(source, f"{n}_proj") for n in "qkv"])
    found = converted(source, mapping, tmp_path, accept_review=True)
    assert np.allclose(found["attn.in_proj_weight"], wanted)


def test_a_target_of_the_same_scheme_takes_codes_and_scales_unchanged(tmp_path):
    source, target = quantised(), quantised(("value", "query", "key"), "scale", seed=9)
    mapping = ci.propose(source, target)
    found = converted(source, mapping, tmp_path)
    for old, new in (("q_proj", "query"), ("k_proj", "key"), ("v_proj", "value")):
        assert found[f"attn.{new}.weight"].tobytes() == source[f"attn.{old}.weight"].tobytes()
        assert np.array_equal(found[f"attn.{new}.scale"], source[f"attn.{old}.weight_scale"])
    assert not mapping.derived
    assert mapping.candidates("attn.key.scale")[0].sources == ("attn.k_proj.weight_scale",)


def test_a_scale_follows_the_codes_that_the_user_chose():
    source, target = quantised(), quantised(("a", "b", "c"), "scale", seed=9)
    start = ci.propose(source, target).set_source("attn.a.weight", "attn.v_proj.weight", [])
    entry = ci.propose(source, target, start=start)["attn.a.scale"]
    assert (entry.sources, entry.status) == (("attn.v_proj.weight_scale",), "sure")


def test_floats_are_not_cast_into_a_quantised_target():
    target = quantised(["q_proj"])
    mapping = ci.propose({"attn.q_proj.weight": noise(8, 12)}, target)
    assert statuses(mapping) == {"unmapped"}
    assert "int8" in mapping["attn.q_proj.weight"].why


def test_a_misshapen_scale_stops_the_conversion_by_name(tmp_path):
    source = quantised() | {"attn.k_proj.weight_scale": noise(7, 5, 3)}
    mapping = ci.propose(source, zeros_like({f"attn.{n}.weight": noise(8, 12) for n in "qkv"}))
    with pytest.raises(ci.CheckpointError, match=r"attn\.k_proj\.weight_scale"):
        converted(source, mapping, tmp_path, accept_review=True)


def test_a_mapping_for_floats_is_refused_on_the_quantised_model(tmp_path):
    source = quantised(["q_proj"])
    plain = {"attn.q_proj.weight": weight_of(source, "q_proj")}
    mapping = ci.propose(plain, zeros_like(plain)).confirm("*")
    with pytest.raises(ci.CheckpointError, match=r"weight_scale.*dequantize"):
        converted(source, mapping, tmp_path)
    found = converted(ci.open(source, dequantize=True), mapping, tmp_path)
    assert np.allclose(found["attn.q_proj.weight"], plain["attn.q_proj.weight"])


def test_a_renaming_finds_a_decoded_weight(tmp_path):
    source = quantised(["a", "b"])
    target = zeros_like({"x.weight": noise(8, 12), "y.weight": noise(8, 12)})
    mapping = ci.propose(source, target, rename={"attn.a.weight": "y.weight", "attn.b": "x"})
    assert np.allclose(converted(source, mapping, tmp_path)["y.weight"], weight_of(source, "a"))


def test_values_find_a_decoded_weight_that_the_target_holds_rounded():
    source = quantised(["a", "b"])
    target = {f"attn.{n}.weight": weight_of(source, n).astype("float16") for n in "ab"}
    mapping = ci.propose(source, target, values=True)
    assert {(entry.status, entry.decided_by) for entry in mapping.entries} == {("sure", "values")}


# Reparametrised weights


def reparametrised(wrap):
    model = convolutions(norm=False)
    for block in model:
        wrap(block[0])
    return trained(model)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("old", [nn.utils.weight_norm, parametrizations.weight_norm, lambda _: 0])
@pytest.mark.parametrize("new", [nn.utils.weight_norm, parametrizations.weight_norm, lambda _: 0])
def test_weight_norm_goes_between_both_spellings_and_plain_weights(old, new):
    source, target = reparametrised(old), reparametrised(new)
    mapping = ci.propose(source, target, values=False)
    assert statuses(mapping) == {"sure"} and not mapping.unused
    for tensor in target.parameters():
        tensor.data.zero_()
    assert_same_outputs(source, target, mapping)


def test_a_plain_weight_is_not_sure_for_a_pruned_target():
    target = reparametrised(lambda layer: prune.l1_unstructured(layer, "weight", 0.5))
    mapping = ci.propose(convolutions(norm=False), target)
    assert mapping["0.0.weight_orig"].status == "review"
    assert mapping["0.0.weight_mask"].status == "unmapped"


# Folds


def test_a_bias_that_the_target_lacks_goes_into_the_norms_mean():
    source, target = trained(convolutions()), convolutions(bias=False)
    mapping = ci.propose(source, target)
    assert statuses(mapping) == {"sure"} and not mapping.unused
    assert_same_outputs(source, target, mapping)


def test_a_bias_before_a_shortcut_does_not_go_into_the_next_blocks_norm():
    def blocks(bias):
        def block():
            return nn.ModuleDict({"bn": nn.BatchNorm2d(4), "conv": nn.Conv2d(4, 4, 3, bias=bias)})

        return nn.Sequential(block(), block(), block())

    mapping = ci.propose(trained(blocks(True)), blocks(False))
    assert not mapping.derived
    assert {mapping[f"{i}.conv.weight"].status for i in range(3)} == {"review"}


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("kind", [nn.Conv2d, nn.ConvTranspose2d])
def test_a_norm_that_the_target_lacks_is_folded_into_its_kernel(bias, kind):
    source, target = trained(convolutions(bias, kind=kind)), convolutions(norm=False, kind=kind)
    mapping = ci.propose(source, target)
    assert statuses(mapping) == {"sure"}
    assert_same_outputs(source, target, mapping)


def test_a_fold_asks_for_an_epsilon_that_no_file_gives_and_survives_a_confirmation(tmp_path):
    source, target = trained(convolutions()), convolutions(norm=False)
    path = saved(tmp_path / "model.safetensors", source)
    mapping = ci.propose(path, target)
    assert statuses(mapping) == {"review"} and "epsilon" in mapping["0.0.weight"].why
    again = ci.propose(path, target, start=mapping.confirm("1.0.weight"))
    assert [e.recipe for e in again.entries] == [e.recipe for e in mapping.entries]
    (tmp_path / "config.json").write_text(json.dumps({"batch_norm_eps": 0.01}))
    ci.load_into(target, path, ci.propose(path, target))
    given = torch.randn(2, 3, 8, 8)
    assert torch.allclose(target(given), source(given), atol=1e-2)


@pytest.mark.filterwarnings("ignore")
def test_an_onnx_export_with_folded_norms_fills_a_target_that_has_them(tmp_path):
    source, target = trained(convolutions(bias=False)), convolutions(bias=False)
    given = torch.randn(2, 3, 8, 8)
    torch.onnx.export(source, (given,), tmp_path / "model.onnx", dynamo=False)
    ci.load_into(target, tmp_path / "model.onnx", ci.propose(tmp_path / "model.onnx", target))
    assert torch.allclose(target.eval()(given), source(given), rtol=1e-4, atol=1e-2)


# What the description says

LLAMA = {
    "model.embed_tokens": ("token_embd", (20, 24)),
    "model.layers.0.self_attn.q_proj": ("blk.0.attn_q", (24, 24)),
    "model.layers.0.self_attn.k_proj": ("blk.0.attn_k", (12, 24)),
    "model.layers.0.self_attn.v_proj": ("blk.0.attn_v", (12, 24)),
    "model.layers.0.self_attn.o_proj": ("blk.0.attn_output", (24, 24)),
    "model.layers.0.post_attention_layernorm": ("blk.0.ffn_norm", (24,)),
    "model.norm": ("output_norm", (24,)),
}


def written_as_gguf(path, architecture, change, heads=4):
    plain = {f"{name}.weight": noise(*LLAMA[name][1], seed=i) for i, name in enumerate(LLAMA)}
    writer = gguf.GGUFWriter(path, architecture)
    if heads:
        writer.add_head_count(heads)
        writer.add_head_count_kv(heads // 2)
    for name, (theirs, _) in LLAMA.items():
        writer.add_tensor(f"{theirs}.weight", change(theirs, plain[f"{name}.weight"]))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return plain


def paired(name, values):
    if not name.endswith(("_q", "_k")):
        return values
    return values.reshape(-1, 2, 3, 24).swapaxes(1, 2).reshape(-1, 24)


@pytest.mark.parametrize(
    ("architecture", "change"),
    [
        ("llama", paired),
        ("qwen2", lambda name, values: values),
        ("gemma2", lambda name, values: values + ("norm" in name)),
    ],
)
def test_what_ggufs_writer_did_is_undone_in_both_directions(tmp_path, architecture, change):
    path = tmp_path / "model.gguf"
    plain = written_as_gguf(path, architecture, change)
    found = converted(path, ci.propose(path, zeros_like(plain)), tmp_path)
    assert all(np.allclose(found[name], plain[name], atol=1e-6) for name in plain)
    back = converted(plain, ci.propose(plain, path, values=False), tmp_path)
    assert all(np.allclose(back[name], values) for name, values in values_of(path).items())


@pytest.mark.parametrize(("architecture", "heads"), [("llama", 0), ("llama", 10), ("unheard", 4)])
def test_rotary_stays_a_question_where_the_header_does_not_settle_it(tmp_path, architecture, heads):
    plain = written_as_gguf(tmp_path / "model.gguf", architecture, paired, heads)
    mapping = ci.propose(tmp_path / "model.gguf", zeros_like(plain))
    assert mapping["model.layers.0.self_attn.q_proj.weight"].status == "review"


# Padding


def vocabulary(table, head, tokens, padding):
    rows = {table: noise(tokens, 8), head: noise(tokens, 8, seed=1)}
    return {f"{name}.weight": np.concatenate([values, padding]) for name, values in rows.items()}


def test_zero_rows_of_a_padded_vocabulary_are_cut_off_and_added(tmp_path):
    padded = vocabulary("word_embeddings", "output_layer", 100, np.zeros((28, 8), "float32"))
    plain = vocabulary("embed_tokens", "lm_head", 100, np.zeros((0, 8), "float32"))
    cut = converted(padded, ci.propose(padded, zeros_like(plain)), tmp_path)
    assert all(np.array_equal(cut[name], plain[name]) for name in plain)
    mapping = ci.propose(plain, zeros_like(padded))
    grown = converted(plain, mapping, tmp_path, accept_review=True)
    assert statuses(mapping) == {"review"}
    assert all(np.array_equal(grown[name], padded[name]) for name in padded)


def test_rows_that_hold_values_are_not_sure_to_be_padding():
    source = vocabulary("word_embeddings", "output_layer", 100, noise(28, 8))
    target = vocabulary("embed_tokens", "lm_head", 100, noise(0, 8))
    assert statuses(ci.propose(source, zeros_like(target))) == {"review"}
