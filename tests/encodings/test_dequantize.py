"""What holds for every scheme: nothing stays undecoded in silence, and scripts agree."""

import subprocess
import sys
import warnings

import ml_dtypes
import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.mapping import Mapping
from ckpt_inspect.tensor import Tensor
from tests.builders import assert_same, entry, noise, saved, values_of
from tests.encodings import test_bitsandbytes, test_compressed_tensors, test_float4, test_gptq_awq
from tests.encodings.quantised_files import (
    assert_refused,
    codes,
    decoding,
    float8,
    folder,
    plain,
    scales,
)


@pytest.mark.parametrize("method", ["hqq", "eetq", "next_year"])
def test_an_unknown_method_is_refused_even_if_it_looks_like_a_known_one(tmp_path, method):
    int8 = {"fc.weight": codes(7, 4, 6).astype("int8"), "fc.weight_scale": scales(4, 1)}
    for tensors in (int8, test_gptq_awq.awq()[0]):
        assert_refused(folder(tmp_path, tensors, {"quant_method": method}), repr(method), "'fc.")
        assert not decoding(tmp_path).steps


@pytest.mark.parametrize(
    ("leaves", "words"),
    [
        (("W_q", "scale", "zero"), "HQQ"),
        (("codes", "codebooks", "scales"), "AQLM"),
        (("weight", "scales", "biases"), "MLX"),
        (("table_rows", "table_scales"), "int32 codes of an unknown scheme"),
        (("weight",), "has no scale"),
    ],
)
def test_codes_without_a_configuration_are_not_passed_on(leaves, words):
    others = {f"fc.{leaf}": scales(4, 1) for leaf in leaves[1:]}
    source = {f"fc.{leaves[0]}": codes(8, 4, 6).astype("int32")} | others
    assert_refused(source, f"'fc.{leaves[0]}'", words)


def test_a_type_that_is_only_listed_is_refused():
    assert_refused(ci.Checkpoint([Tensor("w", (4, 32), "type_99")]), "'w' is type_99")


def test_a_listing_of_gguf_blocks_becomes_float32():
    listed = ci.Checkpoint([Tensor("w", (4, 256), "q4_k")])
    assert ci.open(listed, dequantize=True)["w"].dtype == "float32"


def test_a_scale_beside_codes_that_were_cast_up_is_not_ignored():
    source = {"fc.weight": float8(4, 6).astype("float32"), "fc.weight_scale": scales()}
    assert_refused(source, "'fc.weight_scale' belongs to a quantised weight")


def test_a_float8_model_equals_what_transformers_loads(tmp_path):
    import torch
    import transformers

    sizes = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 20}
    config = transformers.LlamaConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    tensors = values_of(transformers.LlamaForCausalLM(config))
    for seed, name in enumerate([name for name in tensors if "_proj" in name]):
        rows, columns = tensors[name].shape
        tensors[name] = float8(rows, columns, seed=seed)
        tensors[f"{name}_scale_inv"] = scales(rows // 16, columns // 8)
    config.quantization_config = {"quant_method": "fp8", "weight_block_size": [16, 8]}
    config.save_pretrained(folder(tmp_path, tensors))
    wanted = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path,
        dtype=torch.float32,
        quantization_config=transformers.FineGrainedFP8Config(
            weight_block_size=(16, 8), dequantize=True
        ),
    )
    found = plain(tmp_path)
    assert sorted(found) == sorted(wanted.state_dict())
    for name, values in wanted.state_dict().items():
        np.testing.assert_allclose(found[name], values.float(), rtol=2**-7)


def test_buffers_are_not_codes_and_a_plain_model_gets_a_warning(tmp_path):
    tensors = {"fc.weight": noise(4, 6), "attn.bias": np.ones((1, 1, 4, 4), "uint8")}
    tensors |= {"position_ids": np.arange(4, dtype="int32")[None], "attn.scale": scales()}
    with pytest.warns(UserWarning, match="holds no quantised weights"):
        assert_same(plain(folder(tmp_path, tensors, {"quant_method": "hqq"})), tensors)


@pytest.mark.filterwarnings("ignore")
def test_torchs_quantised_layers_get_their_plain_names(tmp_path):
    import torch

    net = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(torch.nn.Linear(6, 4)))
    torch.save(net.state_dict(), tmp_path / "net.pt")
    wanted = {"0.weight": net[0].weight().dequantize(), "0.bias": net[0].bias().detach()}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_same(plain(tmp_path / "net.pt"), {k: v.numpy() for k, v in wanted.items()})


def test_an_exported_script_computes_every_scheme(tmp_path):
    in_floats = test_bitsandbytes.layer(offset=0.03)[0]
    in_floats["fc.weight"] = in_floats["fc.weight"].ravel().view(ml_dtypes.bfloat16).reshape(-1, 1)
    nvfp4 = {"fc.weight": test_float4.e2m1(6, 64)[0], "fc.weight_scale": float8(6, 4)}
    layers = [
        {"fc.weight": float8(256, 384), "fc.weight_scale_inv": scales(2, 3)},
        {
            "fc.w_blocks": codes(8, 2, 4, 2, 16).astype("u1"),
            "fc.w_scales": codes(7, 2, 4, 2).astype("u1"),
        },
        nvfp4 | {"fc.weight_scale_2": scales()},
        test_gptq_awq.gptq(bits=3, symmetric=True)[0],
        test_gptq_awq.awq()[0],
        test_compressed_tensors.layer(zeros="packed")[0],
        in_floats,
    ]
    folder(tmp_path, {f"n{i}.{k}": v for i, layer in enumerate(layers) for k, v in layer.items()})
    found = decoding(tmp_path)
    entries = [entry(name, t.shape, t.name) for name, t in found.tensors.items()]
    assert len(entries) == len(layers)
    mapping = Mapping(entries, derived=found.derived)
    mapping.save(tmp_path / "mapping.json")
    ci.convert(tmp_path, tmp_path / "mapping.json", tmp_path / "ours.npz", progress=False)
    mapping.save(script := tmp_path / "convert.py")
    source, out = tmp_path / "model.safetensors", tmp_path / "theirs.npz"
    subprocess.run([sys.executable, script, source, out], check=True)
    assert_same(values_of(out), plain(source))
    assert_same(values_of(tmp_path / "ours.npz"), plain(source))


@pytest.mark.parametrize("dequantize", [False, True])
def test_a_copied_configuration_is_quantised_only_if_the_output_is(tmp_path, dequantize):
    source = folder(tmp_path / "in", *test_gptq_awq.awq()[:2])
    out = saved(
        tmp_path / "out/model.safetensors", ci.open(source, dequantize=dequantize), side_files=True
    )
    assert ("quantization_config" in ci.open(out).description.config) != dequantize
    assert "quantization_config" in ci.open(source).description.config
