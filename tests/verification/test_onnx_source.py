"""ONNX models, as torch exports them, run by ONNX Runtime as sources."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import ckpt_inspect as ci
from tests.verification.foreign_ports import (
    IMAGES,
    STEPS,
    TOKENS,
    Branches,
    Encoder,
    Recurrent,
    assert_ported,
    stacked,
    trained,
)

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporter warns of much


def exported(model, inputs, path, **options):
    torch.onnx.export(model, (torch.as_tensor(inputs),), path, dynamo=False, **options)
    return path


def without_names(path):
    model = onnx.load(path)
    names = {one.name: f"t{n * 37 % 101}" for n, one in enumerate(model.graph.initializer)}
    for one in model.graph.initializer:
        one.name = names[one.name]
    for node in model.graph.node:
        node.name, node.input[:] = "", [names.get(name, name) for name in node.input]
    onnx.save(model, path)
    return path


def grouped():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.GroupNorm(2, 4), nn.PReLU(4), nn.Conv2d(4, 1, 1))


class Positioned(nn.Module):
    """No input affects the lookup of its positions."""

    def __init__(self):
        super().__init__()
        self.words, self.places, self.fc = nn.Embedding(20, 4), nn.Embedding(20, 4), nn.Linear(4, 4)

    def forward(self, tokens):
        return self.fc(self.words(tokens) + self.places(torch.arange(5)[None]))


@pytest.mark.parametrize(
    ("network", "inputs", "options"),
    [
        (Branches, IMAGES, {}),  # the exporter folds the norm
        (Branches, IMAGES, {"do_constant_folding": False}),
        (Encoder, TOKENS, {"opset_version": 14}),  # which writes a layer norm as nine nodes
        (Encoder, TOKENS, {"opset_version": 17, "do_constant_folding": False}),
        (Recurrent, STEPS, {}),
        (stacked, STEPS, {}),
        (lambda: Recurrent(nn.GRU, levels=3), STEPS, {}),
        (Positioned, TOKENS, {}),
        (grouped, IMAGES, {}),
    ],
)
def test_a_nameless_graph_is_ported(network, inputs, options, tmp_path):
    source = trained(network())
    path = without_names(exported(source, inputs, tmp_path / "m.onnx", **options))
    expected = source(torch.as_tensor(inputs)).detach()
    result = assert_ported(path, network(), inputs, expected, tmp_path)
    assert not result.mapping.problems(path)


def test_nodes_are_grouped_into_layers(tmp_path):
    source = trained(Encoder())
    trace = ci.record(exported(source, TOKENS, tmp_path / "m.onnx", opset_version=14), TOKENS)
    own = ci.record(source, TOKENS)
    for path in ("embed", "norm", "q", "o"):
        ours, theirs = trace.calls_at[path][0], own.calls_at[path][0]
        for side in ("input", "output"):
            np.testing.assert_allclose(ours.first(side), theirs.first(side), atol=1e-5)


def test_a_file_a_proto_and_a_session_have_the_same_tensors(tmp_path):
    path = exported(trained(Encoder()), TOKENS, tmp_path / "m.onnx")
    proto = onnx.load(path)
    onnx.save(onnx.load(path), path, save_as_external_data=True, size_threshold=64)
    stored, mapping = ci.open(path), ci.port(path, Encoder(), TOKENS).mapping
    for model in (proto, onnxruntime.InferenceSession(path)):
        assert set(ci.diff(stored, model).status) == {"same"}
        assert ci.verify(model, Encoder().eval(), TOKENS, mapping).ok
    assert ci.verify(path, Encoder().eval(), {"tokens": TOKENS.astype("i4")}, mapping).ok


def test_faults_are_named(tmp_path):
    path = exported(trained(Branches()), IMAGES, tmp_path / "m.onnx", do_constant_folding=False)
    mapping = ci.propose(path, Branches())
    assert "eps=0.001" in repr(ci.verify(path, Branches(eps=0.1).eval(), IMAGES, mapping))
    assert "tanh" in repr(ci.verify(path, Branches(activation=torch.tanh).eval(), IMAGES, mapping))
    turned = mapping.set_ops("fc.weight", {"op": "transpose", "axes": [1, 0]})
    result = ci.verify(path, Branches().eval(), np.moveaxis(IMAGES, 1, -1), turned)
    assert (result.ok, result.changes) == (False, ("fc.weight",))


def test_a_norm_that_was_folded_away_is_proposed_with_the_targets_epsilon(tmp_path):
    def network():
        return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4, 0.01), nn.Conv2d(4, 2, 1)).eval()

    result = ci.verify(exported(trained(network()), IMAGES, tmp_path / "m.onnx"), network(), IMAGES)
    assert result.ok, result


def test_wrong_files_and_inputs(tmp_path):
    path = exported(Encoder(), TOKENS, tmp_path / "m.onnx", input_names=["ids"])
    (tmp_path / "cut.onnx").write_bytes(path.read_bytes()[:300])
    (linked := tmp_path / "inner" / "m.onnx").parent.mkdir()
    onnx.save(onnx.load(path), linked, save_as_external_data=True, location="w", size_threshold=64)
    linked.with_name("w").symlink_to(linked.with_name("w").rename(tmp_path / "w"))
    for model, inputs, message in (
        (path, {"ids": TOKENS, "mask": TOKENS}, "takes the inputs ids, but was given ids, mask"),
        (path, TOKENS[:1], r"its input ids takes int64\[2, 5\]"),
        (path, TOKENS + 0.5, "takes int64"),
        (tmp_path / "cut.onnx", TOKENS, "not a whole ONNX model"),
        (linked, TOKENS, "outside its folder"),
        (tmp_path / "absent.onnx", TOKENS, "There is no file"),
    ):
        with pytest.raises(ci.CheckpointError, match=message):
            ci.record(model, inputs)
    with pytest.raises(ci.CheckpointError, match="can only be a source"):
        ci.verify(Encoder(), path, TOKENS)
