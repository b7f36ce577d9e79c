"""`ci.open(base, adapter=folder)`: finding the base's tensors, tied heads, errors and replay."""

import json
import pickle
import runpy
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import ckpt_inspect as ci
from tests.builders import assert_same, entry, noise, saved, values_of
from tests.encodings.adapted_models import (
    adapted,
    assert_computes_like,
    gpt2,
    llama,
    output,
    torch,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(base, model):
    base.save_pretrained("base")
    model.save_pretrained("lora")


def write_adapter(tensors, **config):
    named = {f"base_model.model.{name}": values for name, values in tensors.items()}
    folder = saved("lora/adapter_model.safetensors", named).parent
    (folder / "adapter_config.json").write_text(json.dumps({"r": 2, "lora_alpha": 2} | config))


A, B = noise(2, 6), noise(4, 2)
FACTORS = {"fc.lora_A.weight": A, "fc.lora_B.weight": B}


@pytest.mark.parametrize(
    ("targets", "options"),
    [
        (["lm_head"], {}),
        (["embed_tokens"], {}),
        (["embed_tokens", "lm_head"], {}),
        (["embed_tokens"], {"ensure_weight_tying": True}),
        (["q_proj"], {"modules_to_save": ["embed_tokens"]}),
        (["q_proj"], {"modules_to_save": ["lm_head"]}),
        (["q_proj"], {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
    ],
)
def test_an_adapter_parts_a_tied_head_from_its_embedding(targets, options):
    base = llama(tie_word_embeddings=True)
    save(base, model := adapted(base, targets, **options))
    assert "lm_head.weight" not in ci.open("base")
    for source in ("base", base):
        merged = ci.open(source, adapter="lora")
        assert_computes_like(model, llama(), merged)
        assert merged.description.config["tie_word_embeddings"] is False


def test_a_head_that_stays_tied_is_not_added():
    save(base := llama(tie_word_embeddings=True), adapted(base, ["q_proj"]))
    merged = ci.open("base", adapter="lora")
    assert (
        list(merged) == list(ci.open("base")) and merged.description.config["tie_word_embeddings"]
    )


def test_a_grown_vocabulary_and_a_new_head():
    (base := llama()).save_pretrained("base")
    base.resize_token_embeddings(20, mean_resizing=False)
    (model := adapted(base, ["q_proj"])).save_pretrained("lora", save_embedding_layers=True)
    assert_computes_like(model, llama(vocab_size=20), ci.open("base", adapter="lora"))

    classifier = llama("AutoModelForSequenceClassification")
    classifier.model.save_pretrained("trunk")
    (model := adapted(classifier, ["q_proj"], task_type="SEQ_CLS")).save_pretrained("task")
    merged = ci.open("trunk", adapter="task")
    whole = {n if n == "score.weight" else f"model.{n}": t for n, t in merged.items()}
    assert_computes_like(model, classifier, whole)


def test_the_base_may_have_a_prefix_more_or_less():
    base = gpt2()
    (model := adapted(base, ["c_attn"])).save_pretrained("lora")
    merged = ci.open(base.transformer, adapter="lora")
    whole = {f"transformer.{n}": t for n, t in merged.items()}
    assert_computes_like(model, base, whole | {"lm_head.weight": merged["wte.weight"]})
    merged = ci.open({"state": base}, adapter="lora")
    assert_computes_like(model, base, {n.removeprefix("state."): t for n, t in merged.items()})
    with pytest.raises(ci.CheckpointError, match="several places"):
        ci.open({"raw": base, "average": base}, adapter="lora")


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (lambda: llama(hidden_size=12), r"layers\.0\.self_attn\.q_proj.*product is \[8, 8\]"),
        (lambda: llama(num_hidden_layers=1), r"layers\.1\.self_attn\.q_proj.*base lacks"),
        (lambda: llama(num_hidden_layers=3), r"layers\.2\.self_attn\.q_proj.*nothing for it"),
        (gpt2, r"q_proj\.lora_A\.weight' is for"),
    ],
)
def test_an_adapter_for_another_base_names_the_tensor(other, cause):
    adapted(llama(), ["q_proj"]).save_pretrained("lora")
    with pytest.raises(ci.CheckpointError, match=cause):
        ci.open(other(), adapter="lora")


@pytest.mark.parametrize(
    ("tensors", "config", "cause"),
    [
        ({"stray.weight": noise(3)}, {}, "stray.weight.*has no"),
        ({"fc.bias": noise(5)}, {}, r"'fc.bias' is \[4\]"),
        ({"fc.lora_E": noise(2, 1)}, {}, "AdaLoRA"),
        ({"fc.lora_A.weight": noise(2, 4), "fc.lora_B.weight": noise(6, 2)}, {}, "fan_in_fan_out"),
        ({}, {"lora_alpha": None}, "do not hold the adapter's alpha"),
        ({}, {"r": 8}, "rank 2, but"),
        ({}, {"use_dora": True}, "lacks its DoRA magnitude"),
        ({}, {"alpha_pattern": {"(": 1}}, "regular expressions"),
        ({}, {"init_lora_weights": "pissa_niter_4"}, "changes the base"),
        ({}, {"alora_invocation_tokens": [1]}, "alora_invocation_tokens"),
        ({}, {"use_something_new": True}, "use_something_new"),
        ({}, {"peft_type": "PREFIX_TUNING"}, "PREFIX_TUNING"),
    ],
)
def test_what_cannot_be_merged_is_refused(tensors, config, cause):
    write_adapter(FACTORS | tensors, **config)
    with pytest.raises(ci.CheckpointError, match=cause):
        ci.open({"fc.weight": noise(4, 6), "fc.bias": noise(4)}, adapter="lora")


def test_an_adapter_alone_or_beside_its_base_says_so():
    write_adapter(FACTORS, peft_type="LORA", base_model_name_or_path="org/tiny")
    assert "only a PEFT adapter (LORA): open org/tiny with adapter=" in repr(ci.open("lora"))
    saved("lora/model.safetensors", {"fc.weight": noise(4, 6)})
    assert "without the adapter" in ci.open("lora").origin
    merged = ci.open("lora", adapter="lora")
    assert "merged with lora" in repr(merged)
    with pytest.raises(ci.CheckpointError, match="is no PEFT adapter"):
        ci.open("lora", adapter={"fc.weight": noise(4, 6)})
    with pytest.raises(ci.CheckpointError, match="adapter_model"):
        ci.convert(merged, None, "lora/adapter_model.safetensors", force=True)


def test_the_base_keeps_its_dtype_but_a_wider_target_is_not_rounded():
    write_adapter(FACTORS)
    narrow = noise(4, 6).astype(ml_dtypes.bfloat16)
    merged = ci.open(saved("base.safetensors", {"fc.weight": narrow, "k": narrow}), adapter="lora")
    exact = narrow.astype("float32") + B @ A
    rounded = {"fc.weight": exact.astype(narrow.dtype), "k": narrow}
    assert_same(values_of(saved("same.safetensors", merged)), rounded)
    assert_same(values_of(pickle.loads(pickle.dumps(merged))), rounded)
    fused = entry("fused", (8, 6), ["fc.weight", "k"], {"op": "concat", "axis": 0})
    ci.convert(merged, ci.Mapping([fused]), "wide.npz")
    wanted = np.concatenate([exact, narrow.astype("float32")])
    np.testing.assert_allclose(values_of("wide.npz")["fused"], wanted, atol=1e-6)


@pytest.mark.parametrize("suffix", [".json", ".csv"])
def test_a_mapping_made_with_the_adapter_refuses_the_bare_base(suffix):
    save(base := llama(), model := adapted(base, ["q_proj"]))
    merged, target = ci.open("base", adapter="lora"), llama()
    mapping = ci.Mapping.load(ci.propose(merged, target).confirm("*").save(f"mapping{suffix}"))
    assert json.loads(mapping.dumps())["version"] == 2
    assert "adapter 'lora'" in mapping.problems("base")[0]
    for use in (
        lambda: ci.convert("base", mapping, "out.npz"),
        lambda: ci.load_into(target, "base", mapping),
        lambda: ci.verify(base, target, torch.tensor([[1, 2]]), mapping=mapping),
    ):
        with pytest.raises(ci.CheckpointError, match="adapter 'lora'"):
            use()
    ci.load_into(target, merged, mapping)
    torch.testing.assert_close(output(target), output(model))
    assert not mapping.invert().source_adapter


def test_the_script_asks_for_a_merged_source(monkeypatch):
    write_adapter(FACTORS)
    merged = ci.open(saved("base.npz", {"fc.weight": noise(4, 6)}), adapter="lora")
    ci.propose(merged, {"fc.weight": noise(4, 6, seed=1)}).confirm("*").save("script.py")
    monkeypatch.setattr(sys, "argv", ["script.py", "base.npz", "out.npz"])
    with pytest.raises(SystemExit, match="must include the adapter lora"):
        runpy.run_path("script.py", run_name="__main__")
    saved("merged.npz", merged)
    monkeypatch.setattr(sys, "argv", ["script.py", "merged.npz", "out.npz", "--merged"])
    runpy.run_path("script.py", run_name="__main__")
    assert_same(values_of("out.npz"), values_of(merged))


def test_a_stored_mapping_keeps_its_adapter():
    stored = Path(__file__).parents[1] / "fixtures" / "v2-adapter.mapping.json"
    assert ci.Mapping.load(stored).source_adapter == "lora"
