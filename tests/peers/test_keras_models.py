"""Keras models as sources. These run on each backend."""

import keras
import numpy as np
import pytest
import torch

import ckpt_inspect as ci
from ckpt_inspect.cli import main
from tests.peers import keras_networks as networks
from tests.verification.foreign_ports import (
    IMAGES,
    STEPS,
    TOKENS,
    Branches,
    Encoder,
    assert_ported,
    stacked,
)

LAST = np.moveaxis(IMAGES, 1, -1)


def output(model, inputs):
    return keras.ops.convert_to_numpy(model(inputs))


@pytest.mark.parametrize(
    ("network", "target", "inputs", "own"),
    [
        (networks.branches, Branches, IMAGES, LAST),
        (networks.encoder, Encoder, TOKENS, TOKENS),
        (networks.stacked, stacked, STEPS, STEPS),
        (lambda: networks.stacked(keras.layers.GRU), lambda: stacked(torch.nn.GRU), STEPS, STEPS),
    ],
)
def test_port(network, target, inputs, own, tmp_path):
    source = network()
    result = assert_ported(source, target(), inputs, output(source, own), tmp_path)
    source.save_weights(tmp_path / "m.weights.h5")
    ci.convert(
        tmp_path / "m.weights.h5", result.mapping, tmp_path / "replayed.pth", target=target()
    )
    assert set(ci.diff(tmp_path / "ported.pth", tmp_path / "replayed.pth").status) == {"same"}


def test_a_file_from_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    networks.branches().save("m.keras")
    np.savez("x.npz", images=LAST)
    pair = ["m.keras", f"{Branches.__module__}:Branches", "--inputs", "x.npz"]
    assert main(["port", *pair, "-o", "m.pth", "--save-mapping", "m.json"]) == 0
    assert main(["verify", *pair, "--mapping", "m.json"]) == 0, capsys.readouterr()


def test_what_was_made_from_a_file_fits_the_model_built_again(tmp_path):
    """Keras gives the layers of each build other numbers."""
    networks.branches().save(path := tmp_path / "m.keras")
    mapping, again = ci.port(path, Branches(), IMAGES).mapping, networks.branches()
    stored = mapping.save(tmp_path / "m.json")
    assert set(ci.open(path)).isdisjoint(ci.open(again))
    assert ci.verify(again, Branches().eval(), IMAGES, stored).ok
    assert ci.port(ci.record(again, LAST), Branches(), checkpoint=path).ok
    ci.load_into(target := Branches().eval(), again, stored)
    found = target(torch.as_tensor(IMAGES)).detach()
    np.testing.assert_allclose(found, output(again, LAST), rtol=1e-3, atol=1e-4)


def test_faults_are_named():
    source = networks.branches()
    mapping = ci.port(source, Branches(), IMAGES).mapping
    assert "eps=0.001" in repr(ci.verify(source, Branches(eps=0.1).eval(), IMAGES, mapping))
    assert "tanh" in repr(ci.verify(source, Branches(activation=torch.tanh).eval(), LAST, mapping))


def test_recording_changes_nothing():
    model = networks.assorted()
    layers, before = list(model._flatten_layers()), output(model, STEPS)
    attributes = [set(vars(layer)) for layer in layers]
    trace = ci.record(model, STEPS)
    np.testing.assert_allclose(trace.root.first("output"), before, rtol=1e-5)
    assert len(trace.calls_at["shared"]) == 2
    assert all(trace.users(name) != [""] for name in trace.weights)
    assert [set(vars(layer)) for layer in layers] == attributes


def test_several_inputs_by_position_or_name():
    a, b = keras.Input((5, 6), name="a"), keras.Input((5, 6), name="b")
    for wanted in ([a, b], {"a": a, "b": b}):
        model = keras.Model(wanted, keras.layers.Subtract()([a, b]))
        for inputs in ((3 * STEPS, STEPS), {"b": STEPS, "a": 3 * STEPS}):
            found = ci.record(model, inputs).root.first("output")
            np.testing.assert_allclose(found, 2 * STEPS, rtol=1e-5)
        with pytest.raises(ci.CheckpointError, match="takes the inputs a, b"):
            ci.record(model, STEPS)
    with pytest.raises(ci.CheckpointError, match="not built"):
        ci.record(networks.Encoder(), TOKENS)
