import numpy as np
import pytest

import ckpt_inspect as ci
from tests.encodings.quantised_files import (
    assert_decodes,
    assert_refused,
    codes,
    folder,
    listing,
    packed,
    scales,
    scheme,
)

INPUTS, OUTPUTS = 96, 64


def layer(bits, size, order=None, symmetric=False):
    """Codes, zero points, scales and groups, all (in, out), and the (out, in) weight."""
    groups = np.arange(INPUTS) // (INPUTS if size == -1 else size)
    groups = groups if order is None else groups[order]
    values, zeros = codes(bits, INPUTS, OUTPUTS), codes(bits, groups.max() + 1, OUTPUTS)
    zeros = np.full_like(zeros, 2 ** (bits - 1)) if symmetric else zeros
    scale = scales(*zeros.shape, dtype="float16")
    weight = (values - zeros[groups]).astype("float32") * scale[groups]
    return values, zeros, scale, groups, {"fc.weight": weight.T}


def gptq(bits=4, size=32, version=1, **options):
    values, zeros, scale, groups, wanted = layer(bits, size, **options)
    stored = (zeros - (version == 1)) % 2**bits
    tensors = {"fc.qweight": packed(values, bits, 0), "fc.qzeros": packed(stored, bits, 1)}
    tensors |= {"fc.scales": scale, "fc.g_idx": groups.astype("int32")}
    form = "gptq" if version == 1 else "gptq_v2"
    config = {"quant_method": "gptq", "bits": bits, "group_size": size, "checkpoint_format": form}
    return tensors, config, wanted


def awq(size=32):
    values, zeros, scale, _, wanted = layer(4, size)
    order = np.arange(OUTPUTS).reshape(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].ravel()
    words = {
        "fc.qweight": packed(values[:, order], 4, 1),
        "fc.qzeros": packed(zeros[:, order], 4, 1),
    }
    config = {"quant_method": "awq", "bits": 4, "group_size": size, "version": "GEMM"}
    return words | {"fc.scales": scale}, config, wanted


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize(("size", "version"), [(32, 1), (64, 2), (-1, 1)])
def test_gptq_in_act_order(tmp_path, bits, size, version):
    order = np.random.default_rng(0).permutation(INPUTS)
    tensors, config, wanted = gptq(bits, size, version, order=order)
    assert_decodes(folder(tmp_path, tensors, config | {"desc_act": True}), wanted)
    assert ci.open(listing(tmp_path), dequantize=True)["fc.weight"].shape == (OUTPUTS, INPUTS)


def test_gptq_needs_g_idx_only_in_act_order(tmp_path):
    tensors, config, wanted = gptq(size=64)
    del tensors["fc.g_idx"]
    assert_decodes(folder(tmp_path, tensors, config), wanted)
    assert_refused(folder(tmp_path, tensors, config | {"desc_act": True}), "'fc.g_idx' is missing")


@pytest.mark.parametrize("version", [1, 2])
def test_symmetric_zero_points_show_gptqs_version(tmp_path, version):
    tensors, config, wanted = gptq(version=version, symmetric=True)
    assert_decodes(tensors, wanted)
    other = config | {"checkpoint_format": "gptq_v2" if version == 1 else "gptq"}
    assert_refused(folder(tmp_path, tensors, other), f"those of version {version}")
    assert_refused(gptq(version=version)[0], "stored less 1", "config.json")


def test_settings_are_checked_against_the_shapes(tmp_path):
    tensors, config, wanted = gptq()
    for change in ({"bits": 8}, {"group_size": 16}):
        assert_refused(folder(tmp_path, tensors, config | change), "'fc.scales' (float16 [3, 64])")
    mixed = config | {"bits": 8, "group_size": 16, "dynamic": {"fc": {"bits": 4}}}
    assert_decodes(folder(tmp_path, tensors, mixed), wanted)


def test_a_group_that_does_not_exist_is_an_error(tmp_path):
    tensors, config, _ = gptq()
    tensors["fc.g_idx"][5] = 3
    opened = ci.open(folder(tmp_path, tensors, config), dequantize=True)
    with pytest.raises(ci.CheckpointError, match=r"fc\.weight.*group 3"):
        opened["fc.weight"].read()
    with pytest.raises(ci.CheckpointError, match=r"fc\.weight.*group 3"):
        ci.convert(opened, None, tmp_path / "out.npz", progress=False)


@pytest.mark.parametrize("size", [16, 32, -1])
def test_awq_with_and_without_its_configuration(tmp_path, size):
    tensors, config, wanted = awq(size)
    assert_decodes(tensors, wanted)
    assert_decodes(folder(tmp_path, tensors, config), wanted)


def test_awq_gemv(tmp_path):
    values, zeros, scale, _, wanted = layer(4, 32)
    padding = ((0, 0), (0, 29))
    tensors = {"fc.qweight": packed(values.T, 4, 1), "fc.scales": np.pad(scale.T, padding)}
    tensors["fc.qzeros"] = packed(np.pad(zeros.T, padding), 4, 1)
    assert_decodes(folder(tmp_path, tensors, awq()[1] | {"version": "gemv"}), wanted)


@pytest.mark.parametrize("make", [gptq, awq])
@pytest.mark.parametrize("part", ["fc.scales", "fc.qzeros"])
def test_a_missing_or_misshapen_part_is_named(tmp_path, make, part):
    tensors, config, _ = make()
    assert_refused(folder(tmp_path, tensors | {part: tensors[part][:2]}, config), part)
    del tensors[part]
    assert_refused(folder(tmp_path, tensors, config), f"{part!r} is missing")


def test_formats_for_one_kernel_are_refused_by_name(tmp_path):
    for make, key in ((gptq, "checkpoint_format"), (awq, "version")):
        tensors, config, _ = make()
        assert_refused(folder(tmp_path, tensors, config | {key: "marlin"}), "'marlin'")


def test_schemes_are_equal_only_if_parts_can_be_exchanged(tmp_path):
    kinds = [gptq(), gptq(bits=8), gptq(size=16), gptq(version=2), awq(), awq(16)]
    names = [scheme(folder(tmp_path, *kind[:2])) for kind in kinds]
    assert len(set(names)) == len(kinds)
    assert scheme(listing(folder(tmp_path, *gptq(symmetric=True)[:2]))) == names[0]
