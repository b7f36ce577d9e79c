import numpy as np
import pytest

from tests.encodings.quantised_files import (
    assert_decodes,
    assert_refused,
    codes,
    float8,
    folder,
    packed,
    scales,
)


def e2m1(*shape):
    """The bytes, and the values by the definition of the type."""
    bits = codes(4, *shape)
    exponent, mantissa = bits >> 1 & 3, bits & 1
    size = np.where(exponent, (1 + mantissa / 2) * 2.0 ** (exponent - 1), mantissa / 2)
    return packed(bits, 4, -1).view("uint8"), np.where(bits & 8, -size, size).astype("float32")


def exponents(*shape):
    return (codes(4, *shape) + 115).astype("uint8")


def test_gpt_oss_as_transformers_decodes_it():
    import torch
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    blocks, scale = codes(8, 2, 6, 3, 16).astype("uint8"), exponents(2, 6, 3)
    wanted = convert_moe_packed_tensors(torch.tensor(blocks), torch.tensor(scale)).float().numpy()
    source = {"experts.down_proj_blocks": blocks, "experts.down_proj_scales": scale}
    assert_decodes(source, {"experts.down_proj": wanted})
    original = {"mlp.mlp2_weight.blocks": blocks, "mlp.mlp2_weight.scales": scale}
    assert_decodes(original, {"mlp.mlp2_weight": wanted.transpose(0, 2, 1)})
    assert_refused(source | {"experts.down_proj_scales": scale[:1]}, "down_proj_scales")
    assert_refused({"experts.down_proj_blocks": blocks}, "'experts.down_proj_scales' is missing")


@pytest.mark.parametrize("key", ["fc.weight", "fc.weight_packed"])
def test_mxfp4_in_rows(key):
    stored, values = e2m1(6, 64)
    wanted = values * np.repeat(2.0 ** (exponents(6, 2) - 127.0), 32, 1)
    assert_decodes({key: stored, "fc.weight_scale": exponents(6, 2)}, {"fc.weight": wanted})


def test_signed_bytes_are_mxfp4_only_if_the_configuration_agrees(tmp_path):
    stored, values = e2m1(6, 64)
    source = {"fc.weight": stored.view("int8"), "fc.scale": exponents(6, 2)}
    assert_refused(source, "two 4-bit floats")
    wanted = {"fc.weight": values * np.repeat(2.0 ** (exponents(6, 2) - 127.0), 32, 1)}
    assert_decodes(folder(tmp_path, source, {"quant_method": "fp8"}), wanted)


@pytest.mark.parametrize(
    ("key", "whole", "apply"),
    [
        ("fc.weight_packed", "fc.weight_global_scale", np.divide),
        ("fc.weight", "fc.weight_scale_2", np.multiply),
    ],
)
def test_nvfp4(key, whole, apply):
    stored, values = e2m1(6, 64)
    source = {key: stored, "fc.weight_scale": float8(6, 4), "fc.input_global_scale": scales(1)}
    wanted = values * np.repeat(apply(float8(6, 4).astype("float32"), scales(1)), 16, 1)
    assert_decodes(source | {whole: scales(1)}, {"fc.weight": wanted})
    assert_refused(source, f"{whole!r} is missing")
    smoothed = source | {whole: scales(1), "fc.pre_quant_scale": scales(64)}
    assert_refused(smoothed, "fc.pre_quant_scale")
