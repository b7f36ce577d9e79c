"""What the graph in an ONNX or Keras file settles, where names and order cannot."""

import json

import h5py
import numpy as np
import pytest
import torch
from torch import nn

import ckpt_inspect as ci
from tests.builders import noise
from tests.matcher.models import TORCH_NORM, listing, norm
from tests.matcher.test_computed import statuses, trained

pytestmark = pytest.mark.filterwarnings("ignore")


class Mixer(nn.Module):
    """Its equal branches run in another order than they are declared."""

    def __init__(self, bias):
        super().__init__()
        self.near, self.far, self.wide = (nn.Linear(6, 6, bias=bias) for _ in range(3))
        self.main, self.side = (
            nn.Sequential(nn.Conv1d(6, 4, 1, bias=False), nn.BatchNorm1d(4)) for _ in range(2)
        )

    def forward(self, x):
        x = (self.wide(x).tanh() * self.near(x) + self.far(x).relu()).transpose(1, 2)
        return self.side(x).tanh() + self.main(x)


@pytest.mark.parametrize("bias", [True, False])
def test_an_onnx_graph_names_the_kernels_that_its_exporter_numbered(tmp_path, bias):
    source, target = trained(nn.Sequential(Mixer(bias))), nn.Sequential(Mixer(bias)).eval()
    given = torch.randn(2, 5, 6)
    torch.onnx.export(source, (given,), tmp_path / "model.onnx", dynamo=False)
    mapping = ci.propose(tmp_path / "model.onnx", target)
    assert statuses(mapping) == {"sure"}
    ci.load_into(target, tmp_path / "model.onnx", mapping)
    assert torch.allclose(target(given), source(given), atol=1e-3)


def test_an_onnx_graph_gives_the_epsilon_of_a_fold(tmp_path):
    source = trained(nn.Sequential(nn.Conv1d(3, 4, 1), nn.BatchNorm1d(4, eps=0.25)))
    target, given = nn.Sequential(nn.Conv1d(3, 4, 1)), torch.randn(2, 3, 5)
    path = tmp_path / "model.onnx"
    torch.onnx.export(source, (given,), path, dynamo=False, do_constant_folding=False)
    ci.load_into(target, path, ci.propose(path, target))
    assert torch.allclose(target(given), source(given), atol=1e-4)


def keras_blocks(path, norms_of, has_graph):
    """Each block lists its two kernels, and then its two norms."""
    layers, config = {"conv2d_99": {"kernel": noise(3, 3, 3, 4)}}, []
    for block in range(3):
        main, side, width = 2 * block, 2 * block + 1, 8 << block
        layers[f"conv2d_{main}"] = {"kernel": noise(3, 3, width // 2, width)}
        layers[f"conv2d_{side}"] = {"kernel": noise(1, 1, width // 2, width)}
        for kernel in (side, main):
            name = f"batch_normalization_{norms_of(kernel)}"
            leaves = ("gamma", "beta", "moving_mean", "moving_variance")
            layers[name] = {leaf: noise(width) for leaf in leaves}
            config += [
                {
                    "class_name": "Conv2D",
                    "config": {"name": f"conv2d_{kernel}"},
                    "inbound_nodes": [],
                },
                {
                    "class_name": "BatchNormalization",
                    "config": {"name": name, "epsilon": 0.001},
                    "inbound_nodes": [[[f"conv2d_{kernel}", 0, 0, {}]]],
                },
            ]
    with h5py.File(path, "w") as file:
        file.attrs["layer_names"] = list(layers)
        if has_graph:
            file.attrs["model_config"] = json.dumps({"config": {"layers": config}})
        for layer, weights in layers.items():
            file.create_group(layer).attrs["weight_names"] = [f"{layer}/{x}:0" for x in weights]
            for leaf, values in weights.items():
                file[f"{layer}/{layer}/{leaf}:0"] = np.abs(values)


@pytest.mark.parametrize(
    ("norms_of", "has_graph"),
    [(lambda kernel: kernel ^ 1, True), (lambda kernel: kernel + 3, False)],
)
def test_the_norms_of_a_keras_shortcut_and_its_main_branch_are_told_apart(
    tmp_path, norms_of, has_graph
):
    keras_blocks(tmp_path / "model.h5", norms_of, has_graph)
    target = {"stem.weight": (4, 3, 3, 3)}
    for block in range(3):
        width = 8 << block
        for name, size in (("main", 3), ("shortcut", 1)):
            target[f"blocks.{block}.{name}.conv.weight"] = (width, width // 2, size, size)
            target |= norm(f"blocks.{block}.{name}.bn", width, TORCH_NORM)
    mapping = ci.propose(tmp_path / "model.h5", listing(target))
    for block in range(3):
        (taken,) = mapping[f"blocks.{block}.shortcut.bn.weight"].sources
        assert taken.startswith(f"batch_normalization_{norms_of(2 * block + 1)}/")


class Recurrent(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.cells = cell(4, 4, num_layers=2, bidirectional=True)
        self.again = cell(8, 8)

    def forward(self, x):
        return self.again(self.cells(x)[0])[0]


@pytest.mark.parametrize("cell", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize("as_listing", [False, True])
def test_onnx_cells_are_cut_by_direction_and_kernel(tmp_path, cell, as_listing):
    source, target, given = Recurrent(cell), Recurrent(cell), torch.randn(5, 1, 4)
    torch.onnx.export(source, (given,), path := tmp_path / "model.onnx", dynamo=False)
    shapes = {tensor.name: tensor.shape for tensor in ci.open(path).values()}
    mapping = ci.propose(listing(shapes, "onnx") if as_listing else path, target)
    ci.load_into(target, path, mapping.confirm("*"))
    assert torch.allclose(target(given), source(given), atol=1e-6)
