import json
import math

import ml_dtypes
import numpy as np
import pytest

import ckpt_inspect as ci
from tests.builders import noise
from tests.encodings.quantised_files import (
    assert_decodes,
    assert_refused,
    codes,
    decoding,
    folder,
    listing,
    scales,
    scheme,
)


def layer(shape=(160, 128), size=64, kind="nf4", offset=None):
    count = math.prod(shape)
    values, blocks = codes(4, count + count % 2), -(-count // size)
    state = {"quant_type": kind, "blocksize": size, "dtype": "float32", "shape": shape}
    parts = {"absmax": (largest := scales(blocks)), "quant_map": noise(16)}
    if offset is not None:
        state |= {"nested_blocksize": 256, "nested_offset": offset}
        parts |= {"absmax": (inner := codes(8, blocks).astype("uint8"))}
        parts |= {"nested_absmax": (outer := scales(-(-blocks // 256)))}
        parts |= {"nested_quant_map": noise(256)}
        largest = noise(256)[inner] * np.repeat(outer, 256)[:blocks] + np.float32(offset)
    parts[f"quant_state.bitsandbytes__{kind}"] = np.frombuffer(json.dumps(state).encode(), "uint8")
    tensors = {"fc.weight": (values[::2] << 4 | values[1::2]).astype("uint8").reshape(-1, 1)}
    tensors |= {f"fc.weight.{leaf}": part for leaf, part in parts.items()}
    weight = noise(16)[values[:count]] * np.repeat(largest, size)[:count]
    return tensors, {"fc.weight": weight.reshape(shape)}


@pytest.mark.parametrize("offset", [None, 0.03])
@pytest.mark.parametrize(("shape", "kind"), [((160, 128), "nf4"), ((7, 33), "fp4")])
def test_four_bits(tmp_path, shape, kind, offset):
    tensors, wanted = layer(shape, kind=kind, offset=offset)
    assert_decodes(folder(tmp_path, tensors), wanted, streams=kind == "nf4")


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, "float16", "float32"])
def test_bytes_that_are_stored_as_floats(tmp_path, dtype):
    tensors, wanted = layer()
    tensors["fc.weight"] = tensors["fc.weight"].ravel().view(dtype).reshape(-1, 1)
    assert_decodes(folder(tmp_path, tensors), wanted)


def test_the_steps_hold_for_another_checkpoint_of_the_model():
    first, second = (decoding(layer(offset=offset)[0]) for offset in (0.03, 0.5))
    assert first.derived == second.derived


def test_a_listing_has_the_same_scheme_and_needs_a_bias_for_the_shape(tmp_path):
    tensors, _ = layer(offset=0.03)
    assert_refused(listing(folder(tmp_path, tensors)), "a listing lacks")
    assert decoding(listing(tmp_path)).refused[0].scheme == scheme(tensors)
    folder(tmp_path, tensors | {"fc.bias": noise(160)})
    assert ci.open(listing(tmp_path), dequantize=True)["fc.weight"].shape == (160, 128)
    others = [layer(), layer(size=128), layer(kind="fp4"), (tensors,)]
    assert len({scheme(other[0]) for other in others}) == len(others)


@pytest.mark.parametrize("part", [key for key in layer(offset=0.03)[0] if key != "fc.weight"])
def test_a_missing_or_short_part_is_named(part):
    tensors, _ = layer(offset=0.03)
    if "quant_map" not in part:
        assert_refused(tensors | {part: tensors[part][:1]}, part)
    del tensors[part]
    assert_refused(tensors, f"{part!r} is missing")


def test_int8():
    weight = (codes(8, 6, 6) - 128).astype("int8")
    source = {"fc.weight": weight, "fc.SCB": scales(6), "fc.weight_format": np.array(0, "uint8")}
    assert_decodes(source, {"fc.weight": weight * scales(6)[:, None] / 127}, rtol=1e-6)
    assert_refused(source | {"fc.weight_format": np.array(2, "uint8")}, "in tiles for a GPU")
    assert_refused(source | {"fc.SCB": scales(5)}, "'fc.SCB' (float32 [5])")


def test_codes_that_lost_all_their_parts_name_the_first(tmp_path):
    for dtype, key in (("int8", "fc.SCB"), ("uint8", "fc.weight.absmax")):
        source = {"fc.weight": codes(7, 6, 6).astype(dtype)}
        assert_refused(folder(tmp_path, source, {"load_in_8bit": True}), f"{key!r} is missing")
