import ml_dtypes
import numpy as np
import pytest

from tests.builders import assert_same, noise
from tests.encodings.quantised_files import (
    assert_refused,
    codes,
    decoding,
    float8,
    folder,
    plain,
    scales,
)


def spread(scale, block, shape):
    return np.kron(scale, np.ones(block, "float32"))[tuple(map(slice, shape))]


@pytest.mark.parametrize("grid", [(), (1,), (24, 1), (1, 40), (40,)])
@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "int8"])
def test_a_scale_for_the_tensor_row_or_column(grid, dtype):
    weight, scale = (noise(24, 40) * 20).astype(dtype), scales(*grid)
    source = {"fc.weight": weight, "fc.weight_scale": scale, "fc.input_scale": scales()}
    assert_same(plain(source), {"fc.weight": weight.astype("float32") * scale})


@pytest.mark.parametrize(
    ("weight", "scale"),
    [
        *(("weight", s) for s in ("weight_scale_inv", "scale", "scale_weight", "weight_scaler")),
        ("weight._data", "weight._scale"),
        ("_weight_qdata", "_weight_scale"),
    ],
)
def test_the_names_of_each_writer(weight, scale):
    source = {f"fc.{weight}": float8(6, 8), f"fc.{scale}": scales(6, 1), "fc.bias": noise(6)}
    wanted = float8(6, 8).astype("float32") * scales(6, 1)
    assert_same(plain(source), {"fc.weight": wanted, "fc.bias": noise(6)})


@pytest.mark.parametrize(
    ("shape", "block", "stated"),
    [
        ((256, 384), (128, 128), False),
        ((576, 256), (128, 128), False),
        ((192, 256), (128, 128), False),
        ((8, 96), (1, 24), False),
        ((200, 300), (128, 128), True),
        ((50, 70), (12, 20), True),
        ((3, 40, 64), (1, 16, 32), True),
    ],
)
def test_blocks_and_short_last_blocks(tmp_path, shape, block, stated):
    scale = scales(*(-(-n // size) for n, size in zip(shape, block, strict=True)))
    config = {"quant_method": "fp8", "weight_block_size": block[-2:]} if stated else None
    source = {"fc.weight": float8(*shape), "fc.weight_scale_inv": scale}
    if shape == (192, 256):  # 96 or 128 rows: its own columns settle it
        assert not decoding(source).steps["fc.weight"][0].doubts
    wanted = float8(*shape).astype("float32") * spread(scale, block, shape)
    assert_same(plain(folder(tmp_path, source, config)), {"fc.weight": wanted})


def test_a_block_size_that_shapes_leave_open_is_a_doubt():
    source = {"fc.weight": float8(200, 300), "fc.weight_scale_inv": scales(2, 3)}
    assert "128 x 128 is a guess" in decoding(source).steps["fc.weight"][0].doubts[0].text
    assert_refused(source, "fc.weight", "guess")


def test_a_flat_scale_on_a_square_matrix_follows_the_other_layers():
    square = {"a.weight": float8(8, 8), "a.weight_scale": scales(8)}
    assert_refused(square, "a.weight", "more than one axis")
    for shape, scale in (((4, 6), scales(8, 1)), ((6, 4), scales(8, 1).T)):
        other = {"b.weight": float8(*shape), "b.weight_scale": scales(4)}
        source = square | {"a.weight_scale": scale.ravel()} | other
        np.testing.assert_array_equal(plain(source)["a.weight"], float8(8, 8).astype("f4") * scale)


@pytest.mark.parametrize("dtype", ["uint8", ml_dtypes.float8_e8m0fnu])
def test_scales_that_are_exponents(dtype):
    powers = (codes(4, 4, 2) + 115).astype("uint8")
    source = {"fc.weight": float8(4, 64), "fc.weight_scale": powers.view(dtype)}
    wanted = float8(4, 64).astype("float32") * np.repeat(2.0 ** (powers - 127.0), 32, 1)
    np.testing.assert_array_equal(plain(source)["fc.weight"], wanted)


@pytest.mark.parametrize(
    ("grid", "as_broadcast"),
    [((3,), (3, 1, 1)), ((3, 4), (3, 4, 1)), ((3, 1, 6), (3, 1, 6)), ((3, 6, 1), (3, 1, 6))],
)
def test_stacked_experts(grid, as_broadcast):
    source = {"experts.down_proj": float8(3, 4, 6), "experts.down_proj_scale": scales(*grid)}
    wanted = float8(3, 4, 6).astype("float32") * scales(*grid).reshape(as_broadcast)
    assert_same(plain(source), {"experts.down_proj": wanted})


def test_a_zero_point_is_subtracted():
    weight, zeros = codes(8, 4, 6).astype("uint8"), codes(8, 4, 1).astype("uint8")
    source = {"fc.weight": weight, "fc.weight_scale": scales(4, 1), "fc.weight_zero_point": zeros}
    assert_same(plain(source), {"fc.weight": (weight.astype("float32") - zeros) * scales(4, 1)})


def test_a_missing_or_misshapen_scale_is_named(tmp_path):
    good = {"a.weight": float8(32, 48), "a.weight_scale_inv": scales(2, 3)}
    assert_refused(good | {"b.weight": float8(32, 48)}, "'b.weight_scale_inv' is missing")
    assert_refused(good | {"a.weight_scale_inv": scales(5)}, "'a.weight_scale_inv' (float32 [5])")
    config = {"quant_method": "fp8", "weight_block_size": [16, 8]}
    assert_refused(folder(tmp_path, good, config), "a.weight_scale_inv", "[2, 6]")


@pytest.mark.parametrize("extra", ["weight_offset", "weight_scale_2", "zeros"])
def test_a_part_of_unknown_meaning_is_not_dropped(extra):
    source = {"fc.weight": float8(4, 6), "fc.weight_scale": scales(), f"fc.{extra}": scales()}
    assert_refused(source, f"fc.{extra}", "not supported")
