"""onnxruntime's quantisers write the files. Decoding must give back the weights, within a step."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization import matmul_nbits_quantizer as matmul

import ckpt_inspect as ci
from tests.builders import noise, values_of
from tests.encodings.quantised_files import assert_decodes, assert_refused, plain

# The matrices are square, and uneven on both axes, so that a scale on the wrong axis shows.
UNEVEN = np.linspace(0.2, 1, 32, dtype="float32")
WEIGHTS = {
    "conv.weight": noise(32, 32, 1) * UNEVEN[:, None, None] / 4,
    "conv.bias": noise(32),
    "matmul.weight": noise(32, 32) * UNEVEN / 4,
    "gemm.weight": noise(32, 32, seed=1) * UNEVEN[:, None] / 4,
    "gemm.bias": noise(32, seed=1),
}


def model(nodes, weights, shape):
    ends = [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shape.items()]
    stored = [numpy_helper.from_array(values, name) for name, values in weights.items()]
    graph = helper.make_graph(nodes, "net", ends[:1], ends[1:], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


@pytest.fixture
def network(tmp_path):
    nodes = [
        helper.make_node("Conv", ["x", "conv.weight", "conv.bias"], ["a"]),
        helper.make_node("Flatten", ["a"], ["b"]),
        helper.make_node("MatMul", ["b", "matmul.weight"], ["c"]),
        helper.make_node("Gemm", ["c", "gemm.weight", "gemm.bias"], ["y"], transB=1),
    ]
    onnx.save(model(nodes, WEIGHTS, {"x": [8, 32, 1], "y": [8, 32]}), tmp_path / "net.onnx")
    return tmp_path / "net.onnx"


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = [{"x": noise(8, 32, 1)}]

    def get_next(self):
        return self.left.pop() if self.left else None


@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator])
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("kind", [QuantType.QInt8, QuantType.QUInt8])
def test_static_quantisation(network, form, per_channel, kind):
    out = network.with_name("out.onnx")
    options = {"per_channel": per_channel, "weight_type": kind, "activation_type": kind}
    quantization.quantize_static(network, out, Samples(), form, **options)
    found = plain(out)
    assert sorted(found) == sorted(WEIGHTS)
    for name, values in WEIGHTS.items():
        np.testing.assert_allclose(found[name], values, atol=0.005)
    assert_decodes(out, found)


def test_dynamic_quantisation_and_what_names_alone_show(network):
    out = network.with_name("out.onnx")
    quantization.quantize_dynamic(network, out, per_channel=True)
    for name in ("conv.weight", "matmul.weight"):
        np.testing.assert_allclose(plain(out)[name], WEIGHTS[name], atol=0.005)
    assert_refused(values_of(out), "matmul.weight", "more than one axis")
    quantization.quantize_dynamic(network, out)
    found = plain(values_of(out))["matmul.weight"]
    np.testing.assert_allclose(found, WEIGHTS["matmul.weight"], atol=0.005)
    without = {k: v for k, v in values_of(out).items() if k != "matmul.weight_scale"}
    assert_refused(without, "'matmul.weight_scale' is missing")


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(
    ("form", "bits"), [(QuantFormat.QOperator, 4), (QuantFormat.QOperator, 8), (QuantFormat.QDQ, 4)]
)
def test_blocks_as_onnxruntime_computes_them(tmp_path, form, bits, symmetric):
    node = helper.make_node("MatMul", ["x", "w"], ["y"], "matmul")
    net = model([node], {"w": noise(40, 6)}, {"x": [40, 40], "y": [40, 6]})
    options = {"bits": bits, "block_size": 16, "is_symmetric": symmetric, "quant_format": form}
    config = matmul.DefaultWeightOnlyQuantConfig(**options)
    (quantiser := matmul.MatMulNBitsQuantizer(net, algo_config=config)).process()
    onnx.save(quantiser.model.model, out := tmp_path / "out.onnx")
    exact = onnxruntime.SessionOptions()
    exact.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (wanted,) = onnxruntime.InferenceSession(out, exact).run(None, {"x": np.eye(40, dtype="f4")})
    assert_decodes(out, {"w": wanted}, rtol=1e-3)


def test_the_graph_ties_parts_of_any_name(tmp_path):
    parts = {"w": (noise(4, 4) * 30).astype("int8"), "s": UNEVEN[:4], "z": np.arange(4, dtype="i1")}
    nodes = [
        helper.make_node("DequantizeLinear", ["w", "s", "z"], ["weight"]),
        helper.make_node("MatMul", ["x", "weight"], ["y"]),
    ]
    onnx.save(model(nodes, parts, {"x": [4, 4], "y": [4, 4]}), out := tmp_path / "out.onnx")
    assert_decodes(out, {"w": (parts["w"].astype("f4") - parts["z"]) * parts["s"]})
    assert list(ci.open(out)) == list(parts)
