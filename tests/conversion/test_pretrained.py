"""A conversion to a folder, loaded by the real Transformers."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors import safe_open

import ckpt_inspect as ci
from ckpt_inspect.cli import main

WEIGHTS = {"fc.weight": np.ones((3, 2), "float32")}


def bert(seed):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 8, "intermediate_size": 12, "max_position_embeddings": 6}
    config = transformers.BertConfig(
        vocab_size=11, num_hidden_layers=1, num_attention_heads=2, **sizes
    )
    return transformers.BertForMaskedLM(config).eval()


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", ["folder", "live", "shards", "command"])
def test_from_pretrained_loads_the_folder(kind, tmp_path):
    trained, blank = bert(1), bert(2)
    blank.config.save_pretrained("hf")
    ci.convert(blank, None, "hf/model.safetensors")
    ci.convert({f"net.{n}": t for n, t in trained.state_dict().items()}, None, "run/trained.ckpt")
    (tmp_path / "run" / "vocab.txt").write_text("a\n")
    (tmp_path / "run" / "config.json").write_text('{"learning_rate": 1}')
    if kind == "command":
        assert main(["convert", "run/trained.ckpt", "hf", "-o", "out/", "--accept-review"]) == 0
    else:
        target, size = bert(2) if kind == "live" else "hf", 1000 if kind == "shards" else None
        mapping = ci.propose("run/trained.ckpt", target).confirm("*")
        ci.convert("run/trained.ckpt", mapping, tmp_path / "out", target=target, shard_size=size)
    loaded, tokens = transformers.AutoModelForMaskedLM.from_pretrained("out"), torch.arange(6)[None]
    assert torch.equal(loaded(tokens).logits, trained(tokens).logits)
    assert (tmp_path / "out" / "vocab.txt").exists()


def described(folder, **config):
    ci.convert(WEIGHTS, None, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"model_type": "toy", **config}))
    return folder


def test_the_config_follows_the_weights(tmp_path):
    source = described(tmp_path / "a", dtype="float32", quantization_config={"bits": 4})
    report = ci.convert(source, None, "out/", dtype="float16")
    config = json.loads((tmp_path / "out" / "config.json").read_text())
    assert config == {"model_type": "toy", "dtype": "float16"}
    assert "quantization_config, dtype" in str(report)
    with pytest.raises(ci.CheckpointError, match=r"config\.json is an input"):
        ci.convert(source, None, source / "half.pth", dtype="float16", side_files=True, force=True)


def test_two_tokenizers_are_not_mixed(tmp_path):
    source, target = described(tmp_path / "a"), described(tmp_path / "b", width=2)
    (source / "tokenizer.json").write_text("{}")
    (target / "vocab.txt").write_text("a")
    report = ci.convert(source, None, "out/", target=target)
    assert {path.name for path in report.files} == {"model.safetensors", "config.json", "vocab.txt"}
    assert (tmp_path / "out" / "config.json").read_text() == (target / "config.json").read_text()


def test_a_folder_needs_a_config_that_describes_it(tmp_path):
    with pytest.raises(ci.CheckpointError, match=r"has no config\.json"):
        ci.convert(WEIGHTS, None, "out/")
    mapping = ci.propose(WEIGHTS, {"head.weight": np.ones((3, 2))}).confirm("*")
    with pytest.raises(ci.CheckpointError, match="does not describe the mapped tensors"):
        ci.convert(described(tmp_path / "a"), mapping, "out/")
    assert "Copied nothing" in str(ci.convert(WEIGHTS, None, "out/m.pth", side_files=True))


@pytest.mark.parametrize("framework", ["mindspore", "paddle", "unknown", "torch"])
def test_the_format_is_one_of_transformers_and_the_framework_is_kept(framework):
    ci.convert(ci.open(WEIGHTS, framework=framework), None, "m.safetensors")
    assert safe_open("m.safetensors", "np").metadata()["format"] == "pt"
    again = ci.open("m.safetensors")
    assert (again.framework, again.metadata) == (framework, {"format": "pt"})


@pytest.mark.parametrize("name", ["Qwen2.5-0.5B", "resnet18.a1_in1k"])
def test_a_dot_in_a_folders_name_makes_no_file_of_it(name, tmp_path):
    source = described(tmp_path / "a")
    assert ci.convert(source, None, name).path == Path(name, "model.safetensors")
    with pytest.raises(ci.CheckpointError, match="Cannot tell what to write"):
        ci.convert(source, None, "model.h5")


def test_a_models_own_code_comes_along(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "m"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    (trained := bert(1)).config.auto_map = {"AutoModelForMaskedLM": "modeling.Own"}
    trained.save_pretrained("hf")
    Path("hf/modeling.py").write_text("from .base import Base\n\nclass Own(Base): pass\n")
    Path("hf/base.py").write_text("from transformers import BertForMaskedLM as Base\n")
    Path("hf/train.py").write_text("")
    report = ci.convert("hf", None, "out/")
    assert {path.name for path in report.files if path.suffix == ".py"} == {
        "modeling.py",
        "base.py",
    }
    loaded = transformers.AutoModelForMaskedLM.from_pretrained("out", trust_remote_code=True)
    tokens = torch.arange(6)[None]
    assert type(loaded).__name__ == "Own"
    assert torch.equal(loaded(tokens).logits, trained(tokens).logits)
