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
)


def layer(bits=4, shape=(20, 64), size=16, zeros="", order=None):
    """`zeros` are absent, "packed", or "plain" as in early versions."""
    groups, middle = np.arange(shape[-1]) // (size or shape[-1]), 2 ** (bits - 1)
    groups = groups if order is None else groups[order]
    values, grid = codes(bits, *shape) - middle, (*shape[:-1], groups.max() + 1)
    points = (codes(bits, *grid) - middle) * bool(zeros)
    tensors = {"fc.weight_packed": packed(values + middle, bits, -1)}
    tensors |= {"fc.weight_scale": scales(*grid), "fc.weight_shape": np.array(shape)}
    if zeros:
        stored = packed(points + middle, bits, -2) if zeros == "packed" else points.astype("int8")
        tensors["fc.weight_zero_point"] = stored
    if order is not None:
        tensors["fc.weight_g_idx"] = groups.astype("int32")
    weights = {"num_bits": bits, "group_size": size, "strategy": "group" if size else "channel"}
    weights |= {"symmetric": not zeros, "actorder": None if order is None else "group"}
    config = {"quant_method": "compressed-tensors", "config_groups": {"0": {"weights": weights}}}
    weight = (values - points[..., groups]).astype("float32") * scales(*grid)[..., groups]
    return tensors, config, {"fc.weight": weight}


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize("zeros", ["", "packed", "plain"])
def test_groups_with_and_without_zero_points(tmp_path, bits, zeros):
    tensors, config, wanted = layer(bits, zeros=zeros)
    assert_decodes(tensors, wanted)
    assert_decodes(folder(tmp_path, tensors, config), wanted)
    assert ci.open(listing(tmp_path), dequantize=True)["fc.weight"].shape == (20, 64)


@pytest.mark.parametrize(
    "options",
    [
        {"shape": (6, 61), "size": None},
        {"shape": (3, 10, 32), "zeros": "packed"},
        {"order": np.random.default_rng(0).permutation(64), "zeros": "packed"},
    ],
    ids=["a short last word", "stacked experts", "act order"],
)
def test_other_layouts(tmp_path, options):
    tensors, config, wanted = layer(**options)
    assert_decodes(folder(tmp_path, tensors, config), wanted)


def test_a_g_idx_that_was_never_set_is_left_out():
    tensors, _, wanted = layer()
    assert_decodes(tensors | {"fc.weight_g_idx": np.full(64, -1, "int32")}, wanted)


def test_a_bare_listing_leaves_the_bits_open(tmp_path):
    assert_refused(listing(folder(tmp_path, layer()[0])), "4 bits is a guess")


@pytest.mark.parametrize("part", ["fc.weight_scale", "fc.weight_zero_point", "fc.weight_g_idx"])
def test_a_missing_or_misshapen_part_is_named(tmp_path, part):
    tensors, config, _ = layer(zeros="packed", order=np.arange(64))
    assert_refused(folder(tmp_path, tensors | {part: tensors[part][:2]}, config), part)
    del tensors[part]
    assert_refused(folder(tmp_path, tensors, config), f"{part!r} is missing")


def test_a_rotation_that_the_model_applies_as_it_runs_is_refused(tmp_path):
    tensors, config, wanted = layer()

    def rotated(*places):
        groups = {"R": {"apply": [{"location": place} for place in places]}}
        return folder(tmp_path, tensors, config | {"transform_config": {"config_groups": groups}})

    assert_decodes(rotated("weight_input", "weight_output"), wanted)
    assert_refused(rotated("input", "weight_input"), "rotation")
