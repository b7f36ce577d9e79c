"""Adapters inside a file or a live model, and the same ones as a PEFT folder."""

import json

import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.computing import casting, views
from ckpt_inspect.ops import tiles
from tests.builders import noise, saved
from tests.encodings.adapted_models import (
    Mixed,
    adapted,
    assert_computes_like,
    decoded,
    doubts,
    gpt2,
    llama,
    output,
    peft,
    torch,
    trained,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:.*alpha_pattern")

LAYERS = ["table", "line", "plane", "point", "square", "wide"]
PATTERNS = {"rank_pattern": {"wide": 3}, "alpha_pattern": {"^squ.re": 11, "oint": 99}}
CASES = {
    "every kind of layer": (Mixed, [*LAYERS, "attention"], {}),
    "DoRA": (Mixed, LAYERS, {"use_dora": True}),
    "rsLoRA with patterns": (Mixed, LAYERS, {"use_rslora": True, **PATTERNS}),
    "lora_bias": (Mixed, LAYERS[1:], {"lora_bias": True}),
    "trained biases": (Mixed, ["square"], {"bias": "all"}),
    "modules_to_save": (Mixed, ["square"], {"modules_to_save": ["wide", "table"]}),
    "a bias where the base has none": (llama, ["q_proj"], {"lora_bias": True}),
    "llama": (llama, "all-linear", {}),
    "[in, out]": (gpt2, ["c_attn", "c_proj"], {}),
    "[in, out] with DoRA": (gpt2, ["attn.c_proj"], {"use_dora": True}),
    "[in, out] and a plain head": (
        lambda: gpt2(tie_word_embeddings=False),
        ["c_proj", "lm_head"],
        {},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_merged_weights_compute_what_peft_computes(tmp_path, case):
    build, targets, options = CASES[case]
    base = plain = build().eval()
    model = adapted(base, targets, **options)
    if build is llama and "lora_bias" in options:
        plain = llama()
        for block in plain.model.layers:
            block.self_attn.q_proj.bias = torch.nn.Parameter(torch.zeros(8))
    model.save_pretrained(tmp_path)
    torch.save(model.state_dict(), tmp_path / "whole.pth")
    for source in (model, tmp_path / "whole.pth"):
        decoding = decoded(source)
        assert not decoding.refused and not doubts(decoding)
        assert_computes_like(model, plain, decoding.tensors)
    assert_computes_like(model, plain, ci.open(base, adapter=tmp_path))


def test_without_alpha_it_asks_and_the_answer_works(tmp_path):
    model = adapted(Mixed(), ["square", "wide"])
    torch.save(model.state_dict(), path := tmp_path / "whole.pth")
    assert 'write one: {"r": 2, "lora_alpha": ALPHA}' in doubts(decoded(path))
    asked = ci.propose(path, Mixed())["square.weight"]
    assert asked.status == "review" and "lora_alpha" in asked.why
    for text, cause in [
        ('{"r": 4, "lora_alpha": 5}', "says 4"),
        ("{", "adapter_config.json"),
        ('{"lora_alpha": "x"}', "a number"),
    ]:
        (tmp_path / "adapter_config.json").write_text(text)
        assert cause in doubts(decoded(path))
    (tmp_path / "adapter_config.json").write_text('{"r": 2, "lora_alpha": 5}')
    ci.load_into(target := Mixed().eval(), path, ci.propose(path, Mixed()))
    torch.testing.assert_close(output(target), output(model))


def test_several_adapters(tmp_path):
    model = adapted(base := Mixed().eval(), ["square"], modules_to_save=["table"])
    model.add_adapter(
        "other", peft.LoraConfig(r=3, lora_alpha=1, target_modules=["square", "wide"])
    )
    model.set_adapter("other")
    trained(model).save_pretrained(tmp_path)
    assert_computes_like(model, base, decoded(model).tensors)
    torch.save(model.state_dict(), path := tmp_path / "whole.pth")
    assert "'default', 'other', and only 'default'" in doubts(decoded(path))
    config = json.loads((tmp_path / "adapter_config.json").read_text())
    config["active_adapters"] = ["default", "other"]
    (tmp_path / "adapter_config.json").write_text(json.dumps(config))
    model.base_model.set_adapter(["default", "other"])
    for source in (model, path):
        assert not doubts(decoded(source))
        assert_computes_like(model, base, decoded(source).tensors)


def test_a_live_model_that_is_merged_rescaled_or_off():
    model = adapted(base := Mixed().eval(), ["square", "wide"], modules_to_save=["table"])
    with model.disable_adapter():
        off = decoded(model).tensors
    assert_computes_like(base, Mixed().eval(), off)
    model.base_model.model.wide.set_scale("default", 3)
    assert_computes_like(model, base, decoded(model).tensors)
    model.merge_adapter()
    assert_computes_like(model, base, decoded(model).tensors)
    nested = decoded({"net": model}).tensors
    assert_computes_like(model, base, {name[4:]: tensor for name, tensor in nested.items()})


@pytest.mark.parametrize(
    ("config", "name"),
    [
        (lambda: peft.IA3Config(target_modules=["wide"], feedforward_modules=[]), "IA3"),
        (lambda: peft.LoHaConfig(target_modules=["wide"]), "LoHa"),
        (lambda: peft.AdaLoraConfig(target_modules=["wide"], total_step=9), "AdaLoRA"),
        (lambda: peft.VeraConfig(target_modules=["wide"], r=2), "VeRA"),
    ],
)
def test_other_methods_are_refused_by_name(tmp_path, config, name):
    model = peft.get_peft_model(Mixed(), config())
    (refused,) = decoded(model.state_dict()).refused
    assert f"belongs to {name}" in refused.problem
    model.save_pretrained(tmp_path)
    with pytest.raises(ci.CheckpointError, match=f"(?i)is {name}"):
        ci.open(Mixed(), adapter=tmp_path)


def test_a_layer_that_is_only_called_base_layer_stays():
    names = ["base_layer.0.weight", "base_layer.weight", "level0.0.weight"]
    decoding = decoded({name: noise(2, 2) for name in names})
    assert list(decoding.tensors) == names and not decoding.refused


A, B = noise(2, 6), noise(4, 2)


@pytest.mark.parametrize(
    ("weight", "factors", "product"),
    [
        ((4, 6), {"lora_A": A, "lora_B": B}, B @ A),
        ((6, 4), {"lora_A": A, "lora_B": B}, (B @ A).T),
        ((6, 4), {"lora_A": A.T, "lora_B": B.T}, (B @ A).T),
        ((4, 6), {"lora_a.weight": A, "lora_b.weight": B}, B @ A),
        ((4, 6), {"mindpet_delta_lora_a": A, "mindpet_delta_lora_b": B}, B @ A),
        ((2, 3, 2, 2), {"lora_A": A, "lora_B": B}, 2 * (B @ A).reshape(2, 3, 2, 2)),
    ],
)
def test_other_spellings(tmp_path, weight, factors, product):
    state = {f"fc.{name}": v for name, v in {"weight": noise(*weight), **factors}.items()}
    (tmp_path / "adapter_config.json").write_text('{"lora_alpha": 6}')
    decoding = decoded(saved(tmp_path / "model.npz", state))
    assert list(decoding.tensors) == ["fc.weight"]
    merged = decoding.tensors["fc.weight"].read()
    np.testing.assert_allclose(merged, noise(*weight) + 3 * product, atol=1e-5)
    assert ("eval mode" in doubts(decoding)) == ("lora_A" in factors)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"fc.lora_B.weight": None}, "lacks its matrix B"),
        ({"fc.weight": None}, "adapter=FOLDER"),
        ({"fc.weight": noise(5, 6)}, "the product is [4, 6]"),
        ({"fc.weight": np.ones((4, 6), "int8")}, "int8 codes"),
        ({"fc.lora_A.weight": noise(6)}, "no matrix"),
    ],
)
def test_a_broken_adapter_is_refused_and_its_tensors_stay(change, cause):
    state = {"fc.weight": noise(4, 6), "fc.lora_A.weight": A, "fc.lora_B.weight": B} | change
    state = {name: values for name, values in state.items() if values is not None}
    decoding = decoded(state)
    assert cause in decoding.refused[-1].problem
    assert list(decoding.tensors) == list(state)


def test_an_adapter_on_codes(tmp_path):
    codes, scale = (noise(4, 6) * 30).astype("int8"), abs(noise(4, 1))
    factors = {"fc.lora_A.weight": A, "fc.lora_B.weight": B}
    saved(tmp_path / "adapter_model.safetensors", factors)
    (tmp_path / "adapter_config.json").write_text('{"r": 2, "lora_alpha": 2}')
    inside = {"fc.base_layer.weight": codes, "fc.base_layer.weight_scale": scale} | factors
    apart = ci.open({"fc.weight": codes, "fc.weight_scale": scale}, adapter=tmp_path)
    for tensors in (decoded(inside).tensors, apart):
        assert list(tensors) == ["fc.weight"]
        np.testing.assert_allclose(tensors["fc.weight"].read(), codes * scale + B @ A, atol=1e-4)


@pytest.mark.parametrize("build", [Mixed, gpt2])
def test_streaming_in_small_tiles_gives_the_same_values(monkeypatch, build):
    monkeypatch.setattr(tiles, "TILE_BYTES", 20)
    model = adapted(build(), LAYERS if build is Mixed else ["c_attn"], use_dora=True)
    targets = model.peft_config["default"].target_modules
    model.add_adapter("other", peft.LoraConfig(target_modules=targets, use_dora=True))
    model.base_model.set_adapter(["default", "other"])  # one view then lies within another
    trained(model)
    for tensor in decoded(model).tensors.values():
        streamed = views.view_of(tensor, casting.Losses())
        assert isinstance(streamed, tiles.Tiled) == (":" in tensor.name)
        values = streamed.read(tuple(slice(0, n) for n in tensor.shape))
        np.testing.assert_allclose(values, tensor.read(), rtol=1e-5, atol=1e-6)


def test_an_adapter_keeps_its_effect_in_a_target_with_another_alpha():
    source = adapted(Mixed(), ["square", "wide"])
    target = peft.get_peft_model(
        Mixed(), peft.LoraConfig(r=2, lora_alpha=64, target_modules=["square", "wide"])
    ).eval()
    mapping = ci.propose(source, target)
    asked = [entry.target for entry in mapping.entries if entry.status == "review"]
    assert len(asked) == 2 and all("lora_B" in name for name in asked)
    ci.load_into(target, source, mapping.confirm(*asked))
    np.testing.assert_allclose(output(target), output(source), atol=1e-5)
