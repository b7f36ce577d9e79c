"""Files written by the onnx and gguf packages."""

from enum import IntEnum

import gguf
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ckpt_inspect as ci
from ckpt_inspect.dtypes import numpy_dtype
from ckpt_inspect.formats.readers.gguf import QUANTISED
from tests.formats.builders import WEIGHTS, assert_holds, gguf_file, onnx_bytes, written

DTYPES = (
    "float32 float64 float16 bfloat16 int8 uint8 int16 int32 int64 uint32 uint64 bool complex64"
)


@pytest.mark.parametrize("raw", [True, False])
def test_onnx_dtypes_in_raw_and_typed_fields(raw, tmp_path):
    numbers = np.array([[-3, 0, 7]])
    names = [*DTYPES.split(), "int4", "float8_e4m3fn"]
    arrays = {name: numbers.astype(numpy_dtype(name)) for name in names}
    tensors = [
        numpy_helper.from_array(a, name)
        if raw
        else helper.make_tensor(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape, a.ravel())
        for name, a in arrays.items()
    ]
    assert_holds(ci.open(written(tmp_path / "m", onnx_bytes(tensors))), arrays)


@pytest.mark.parametrize("one_file", [True, False])
def test_onnx_external_data(one_file, tmp_path):
    model = onnx.load_from_string(
        onnx_bytes(numpy_helper.from_array(a, n) for n, a in WEIGHTS.items())
    )
    options = {"all_tensors_to_one_file": one_file, "size_threshold": 0, "location": "data"}
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, **options)
    assert_holds(ci.open(tmp_path), WEIGHTS)
    (tmp_path / ("data" if one_file else "conv.bias")).unlink()
    with pytest.raises(ci.CheckpointError, match="which is missing"):
        ci.open(tmp_path)


def test_onnx_constants_and_inner_graphs(tmp_path):
    tensors = [numpy_helper.from_array(array, name) for name, array in WEIGHTS.items()]
    constants = [helper.make_node("Constant", [], [t.name], value=t) for t in tensors]
    assert_holds(ci.open(written(tmp_path / "a", onnx_bytes([], constants))), WEIGHTS)
    branch = helper.make_node(
        "If", [], [], then_branch=helper.make_graph([], "g", [], [], tensors[1:])
    )
    assert_holds(ci.open(written(tmp_path / "b", onnx_bytes(tensors[:1], [branch]))), WEIGHTS)
    twice = ci.open(written(tmp_path / "c", onnx_bytes([], [branch, branch])))
    assert list(twice) == ["conv.bias", "conv.bias#2"]


@pytest.mark.parametrize("as_list", [False, True])
def test_onnx_graphs_inside_any_op(as_list, tmp_path):
    first, second = (numpy_helper.from_array(array, name) for name, array in WEIGHTS.items())
    body = helper.make_graph([], "g", [], [], [second])
    node = helper.make_node("SequenceMap", [], [], body=[body] if as_list else body)
    assert_holds(ci.open(written(tmp_path / "m", onnx_bytes([first], [node]))), WEIGHTS)


def test_gguf_blocks_have_their_size_and_an_old_package_is_no_damage(tmp_path, monkeypatch):
    kind, writer = gguf.GGMLQuantizationType.MXFP4, gguf.GGUFWriter(tmp_path / "m", "llama")
    writer.add_tensor("w", gguf.quantize(np.ones((4, 64), "f"), kind), raw_dtype=kind)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()
    assert ci.open(tmp_path / "m")["w"].nbytes == 8 * 17
    weight = ci.open(tmp_path / "m", dequantize=True)["w"]
    assert (weight.read() == 1).all()
    monkeypatch.setattr(gguf, "GGMLQuantizationType", IntEnum("Older", {"F32": 0}))
    with pytest.raises(ci.CheckpointError, match="cannot dequantise mxfp4"):
        weight.read()


def test_an_unknown_gguf_type_has_its_stored_size(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "m", "llama")
    writer.add_tensor("novel", np.ones((4, 16), "f"), raw_dtype=99)
    writer.add_tensor("plain", np.ones(8, "f"))
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()
    checkpoint = ci.open(tmp_path / "m")
    assert (checkpoint["novel"].dtype, checkpoint["novel"].nbytes) == ("type_99", 256)
    assert checkpoint["plain"].read().sum() == 8


def test_gguf_metadata(tmp_path):
    checkpoint = ci.open(gguf_file(tmp_path / "m"))
    assert checkpoint.metadata == {
        "general.architecture": "llama",
        "tokens.0": "a",
        "tokens.1": "é",
    }


@pytest.mark.parametrize("name", ["q4_0", "q8_0", "q5_1"])
def test_gguf_is_dequantised_on_request(name, tmp_path):
    kind = gguf.GGMLQuantizationType[name.upper()]
    blocks = gguf.quantize(np.random.default_rng(0).normal(size=(2, 3, 64)).astype("f4"), kind)
    path = gguf_file(tmp_path / "m", {"w": blocks}, {"w": kind})
    assert (ci.open(path)["w"].shape, ci.open(path)["w"].dtype) == ((2, 3, 64), name)
    with pytest.raises(ci.CheckpointError, match="dequantize=True"):
        ci.open(path)["w"].read()
    assert_holds(ci.open(path, dequantize=True), {"w": gguf.dequantize(blocks, kind)})


def test_block_sizes_agree_with_the_gguf_package():
    theirs = {int(k): (k.name.lower(), *sizes) for k, sizes in gguf.GGML_QUANT_SIZES.items()}
    assert QUANTISED.items() <= theirs.items()


def test_split_gguf(tmp_path):
    gguf_file(tmp_path / "m.gguf", split_max_tensors=1)
    first, second = sorted(tmp_path.iterdir())
    assert_holds(ci.open(first), WEIGHTS)
    assert_holds(ci.open(tmp_path), WEIGHTS)
    second.unlink()
    with pytest.raises(ci.CheckpointError, match="missing"):
        ci.open(first)
