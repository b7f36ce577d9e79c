import math
import struct

import numpy as np
import pytest

import ckpt_inspect as ci
from tests.formats.builders import assert_holds, darknet_file, written

CFG = """
[convolutional] # 8x8
batch_normalize=1
filters=4
size=3
pad=1
[maxpool]
size=2
stride=2
[route]
layers=-1
groups=2
[upsample]
[route]
layers = -1, 0
[convolutional]
filters=2
size=3
stride=2
[connected]
output=5
batch_normalize=1
"""
NORM = ("scales", "rolling_mean", "rolling_variance")
SHAPES = {
    **{f"0.{name}": (4,) for name in ("biases", *NORM)},
    **{"0.weights": (4, 3, 3, 3), "5.biases": (2,), "5.weights": (2, 6, 3, 3)},
    **{"6.biases": (5,), "6.weights": (5, 18), **{f"6.{name}": (5,) for name in NORM}},
}
ARRAYS = {
    name: np.arange(math.prod(shape), dtype=np.float32).reshape(shape) + 1000 * number
    for number, (name, shape) in enumerate(SHAPES.items())
}
FIRST_LAYER = dict(list(ARRAYS.items())[:5])
BACKBONE = {"conv.weight": np.ones((4, 3, 3, 3)), "bn.steps": np.array(0)}
BACKBONE |= {
    f"bn.{name}": np.ones(4) for name in ("moving_mean", "moving_variance", "gamma", "beta")
}


def test_cut_by_the_cfg(tmp_path):
    checkpoint = ci.open(darknet_file(tmp_path / "m.weights", CFG, *ARRAYS.values()))
    assert_holds(checkpoint, ARRAYS)
    assert (checkpoint.framework, checkpoint.metadata["seen"]) == ("darknet", 9)


def test_an_old_header_and_a_cfg_elsewhere(tmp_path):
    body = darknet_file(tmp_path / "m.weights", CFG, *ARRAYS.values()).read_bytes()[20:]
    path = written(tmp_path / "apart" / "old", struct.pack("<4i", 0, 1, 0, 7) + body)
    with pytest.raises(ci.CheckpointError, match="cfg=PATH, or like=TARGET"):
        ci.open(path)
    assert_holds(ci.open(path, cfg=tmp_path / "m.cfg"), ARRAYS)


def test_a_backbone_is_accepted_only_by_its_name_or_on_request(tmp_path):
    path = darknet_file(tmp_path / "m.weights", CFG, *FIRST_LAYER.values())
    with pytest.raises(ci.CheckpointError, match=r"ends before '5\.biases'.*partial=True"):
        ci.open(path)
    assert_holds(ci.open(path, partial=True), FIRST_LAYER)
    assert_holds(ci.open(path.rename(tmp_path / "m.conv.5")), FIRST_LAYER)


def test_cut_by_a_target_with_every_byte_accounted_for(tmp_path):
    exact = darknet_file(tmp_path / "a", None, *FIRST_LAYER.values())
    assert_holds(ci.open(exact, like=BACKBONE), FIRST_LAYER)
    keras = ci.open(BACKBONE | {"conv.weight": np.ones((3, 3, 3, 4))}, framework="keras")
    assert_holds(ci.open(exact, like=keras), FIRST_LAYER)
    longer = darknet_file(tmp_path / "b", None, *FIRST_LAYER.values(), ARRAYS["5.biases"])
    with pytest.raises(ci.CheckpointError, match="8 bytes are left over"):
        ci.open(longer, like=BACKBONE)
    expected = FIRST_LAYER | {"remainder": ARRAYS["5.biases"]}
    assert_holds(ci.open(longer, like=BACKBONE, partial=True), expected)


def test_a_wrong_cut_of_the_right_length_shows_in_the_variances(tmp_path):
    path = darknet_file(tmp_path / "a", None, *(-array for array in FIRST_LAYER.values()))
    with pytest.warns(UserWarning, match="rolling_variance' would be negative"):
        ci.open(path, like=BACKBONE)


@pytest.mark.parametrize(
    ("cfg", "count", "last"),
    [
        ("[lstm]\noutput=2", 4 * (2 + 4) + 4 * (2 + 384), ("0.ug.weights", (2, 192))),
        ("[gru]\noutput=2", 3 * (2 + 384) + 3 * (2 + 4), ("0.input_h.weights", (2, 192))),
        ("[rnn]\noutput=2\nhidden=1", 193 + 2 + 4, ("0.output.weights", (2, 1))),
        ("[crnn]\noutput=2\nhidden=1", 28 + 10 + 20, ("0.output.weights", (2, 1, 3, 3))),
        ("[local]\nfilters=2\nsize=7", 8 + 8 * 147, ("0.weights", (4, 2, 3, 7, 7))),
        ("[conv]\n[shortcut]\nfrom=0\nweights_type=per_feature", 4 + 2, ("1.weights", (2,))),
        ("[conv]\n[conv]\nshare_index=0", 4, ("0.weights", (1, 3, 1, 1))),
    ],
)
def test_rarer_layers(cfg, count, last, tmp_path):
    *_, tensor = ci.open(darknet_file(tmp_path / "m", cfg, np.ones(count, np.float32))).values()
    assert (tensor.name, tensor.shape) == last


@pytest.mark.parametrize(
    ("cfg", "cause"),
    [
        ("[convolutional]\nfilters=many", "line 5: .*whole number for filters"),
        ("[route]\nlayers=-4", "line 5: there is no earlier layer -4"),
        ("[mystery]", r"line 5: .*\[mystery\]"),
    ],
)
def test_a_mistake_in_the_cfg_gets_its_line(cfg, cause, tmp_path):
    with pytest.raises(ci.CheckpointError, match=cause):
        ci.open(darknet_file(tmp_path / "m.weights", cfg))


@pytest.mark.parametrize("argument", ["cfg", "like"])
def test_an_argument_of_the_wrong_type_is_named(argument, tmp_path):
    with pytest.raises(ci.CheckpointError, match=rf"^{argument}\b.*int"):
        ci.open(darknet_file(tmp_path / "m.weights", CFG), **{argument: 3})


def numbered(folder, cfg, count, version):
    values = np.arange(count, dtype=np.float32)
    darknet_file(folder / "m.weights", cfg)
    header = struct.pack("<3iQ" if version[1] > 1 else "<4i", *version, 9)
    return ci.open(written(folder / "m.weights", header + values.tobytes()))


@pytest.mark.parametrize(
    ("kind", "version", "order"),
    [
        ("lstm", (0, 2, 0), "wi wf wo wg ui uf uo ug"),
        ("lstm", (0, 2, 5), "wf wi wg wo uf ui ug uo"),
        ("gru", (0, 2, 0), "state_z state_r state_h input_z input_r input_h"),
        ("gru", (0, 2, 5), "input_z input_r input_h state_z state_r state_h"),
        ("gru", (0, 1, 0), "input_z input_r input_h state_z state_r state_h"),
    ],
)
def test_gates_in_the_order_of_the_darknet_that_wrote_them(kind, version, order, tmp_path):
    gates = order.split()
    checkpoint = numbered(tmp_path, f"[{kind}]\noutput=1", len(gates) // 2 * (2 + 193), version)
    assert sorted(gates, key=lambda gate: checkpoint[f"0.{gate}.biases"].read()[0]) == gates


@pytest.mark.parametrize("version", [(0, 2, 0), (0, 2, 5)])
@pytest.mark.parametrize("parts", [NORM, ("biases", *NORM)])
def test_a_batchnorm_with_or_without_biases(version, parts, tmp_path):
    checkpoint = numbered(tmp_path, "[batchnorm]", 3 * len(parts), version)
    assert list(checkpoint) == [f"0.{part}" for part in parts]


def test_a_flipped_kernel_is_stored_with_its_filters_last(tmp_path):
    checkpoint = numbered(tmp_path, "[conv]\nfilters=2\nsize=3\nflipped=1", 2 + 54, (0, 2, 0))
    expected = np.arange(2, 56).reshape(27, 2).T.reshape(2, 3, 3, 3)
    np.testing.assert_equal(checkpoint["0.weights"].read(), expected)


def test_the_state_of_the_originals_rnn_is_as_wide_as_its_output(tmp_path):
    path = darknet_file(tmp_path / "m", "[rnn]\noutput=2", np.ones(386 + 6 + 6, np.float32))
    written(path, struct.pack("<3i", 0, 2, 0) + path.read_bytes()[12:])
    assert ci.open(path)["0.self.weights"].shape == (2, 2)
