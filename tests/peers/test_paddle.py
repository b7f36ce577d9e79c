"""Paddle's files and live models."""

import ml_dtypes
import numpy as np
import paddle
import pytest
import torch
from paddle import nn

import ckpt_inspect as ci
from tests.formats.builders import assert_holds, values
from tests.verification import foreign_ports as ports
from tests.verification.foreign_ports import IMAGES, STEPS, assert_ported, random_like


class Branches(nn.Layer):
    def __init__(self):
        super().__init__()
        self.one, self.two = nn.Conv2D(3, 4, 3, padding=1), nn.BatchNorm2D(4, epsilon=1e-3)
        self.three, self.four = nn.Conv2D(4, 4, 3, padding=1), nn.Conv2D(4, 4, 3, padding=1)
        self.five = nn.Linear(4, 4)

    def forward(self, images):
        x = nn.functional.relu(self.two(self.one(images)))
        return self.five((2 * self.four(x) + nn.functional.relu(self.three(x))).mean((2, 3)))


class Recurrent(nn.Layer):
    def __init__(self):
        super().__init__()
        self.memory, self.head = nn.LSTM(6, 4), nn.Linear(4, 3)

    def forward(self, steps):
        return self.head(self.memory(steps)[0])


def trained(model):
    random = np.random.default_rng(3)
    for name, tensor in model.state_dict().items():
        tensor.set_value(random_like(name, tensor.shape, random))
    model.eval()
    return model


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_saved_state(protocol, tmp_path):
    state = nn.Sequential(nn.Linear(90, 300), nn.BatchNorm1D(3)).state_dict()
    paddle.save({"model": state}, str(tmp_path / "m"), protocol)
    checkpoint = ci.open(tmp_path / "m")
    assert_holds(checkpoint, {f"model.{name}": tensor.numpy() for name, tensor in state.items()})
    assert checkpoint.framework == "paddle"


def test_bfloat16_is_a_number_live_and_both_ways_through_a_file(tmp_path):
    expected = {"w": np.array([3, -0.5], ml_dtypes.bfloat16)}
    live = {"w": paddle.to_tensor([3, -0.5]).astype("bfloat16")}
    paddle.save(live, str(tmp_path / "m.pdparams"))
    for source in (live, tmp_path / "m.pdparams"):
        assert_holds(ci.open(source), expected)
    ci.convert(live, None, tmp_path / "out.pdparams")
    assert paddle.load(str(tmp_path / "out.pdparams"))["w"].astype("float32").tolist() == [3, -0.5]
    layer = nn.Linear(1, 2)
    layer.to(dtype="bfloat16")
    state = {"weight": expected["w"][None], "bias": expected["w"]}
    ci.load_into(layer, state, ci.propose(ci.open(state, framework="paddle"), layer))
    assert_holds(ci.open(layer), state)


@pytest.mark.parametrize(
    ("network", "target", "inputs"),
    [(Branches, ports.Branches, IMAGES), (Recurrent, ports.Recurrent, STEPS)],
)
def test_as_the_source(network, target, inputs, tmp_path):
    source = trained(network())
    result = assert_ported(source, target(), inputs, source(paddle.to_tensor(inputs)), tmp_path)
    paddle.save(source.state_dict(), str(tmp_path / "m.pdparams"))
    assert set(ci.diff(tmp_path / "m.pdparams", source).status) == {"same"}
    assert not result.mapping.problems(tmp_path / "m.pdparams")


def test_as_the_target(tmp_path):
    source, target = ports.trained(ports.Branches()), Branches()
    before = values(ci.open(target))
    assert ci.port(source, target, IMAGES, out=tmp_path / "m.pdparams").ok
    np.testing.assert_equal(values(ci.open(target)), before)
    target.set_state_dict(paddle.load(str(tmp_path / "m.pdparams")))
    target.eval()
    expected = source(torch.as_tensor(IMAGES)).detach()
    np.testing.assert_allclose(target(paddle.to_tensor(IMAGES)), expected, rtol=1e-3, atol=1e-4)


def test_faults_are_named_and_a_static_model_is_seen_into():
    source = paddle.jit.to_static(trained(Branches()), full_graph=True)
    mapping = ci.port(source, ports.Branches(), IMAGES).mapping
    assert "eps=0.001" in repr(ci.verify(source, ports.Branches(eps=0.1).eval(), IMAGES, mapping))


def test_a_run_in_train_mode_leaves_the_statistics():
    model = Branches()
    before = values(ci.open(model))
    assert "two" in ci.record(model, IMAGES).calls_at
    np.testing.assert_equal(values(ci.open(model)), before)
    assert "forward" not in vars(model.two)
