import numpy as np
import pytest

import ckpt_inspect as ci
from tests.builders import noise, saved


def found_in(thing):
    return [tuple(row) for row in ci.health(thing)[["name", "severity", "problem"]].to_numpy()]


def test_sound_weights_give_an_empty_frame():
    assert ci.health({"w": noise(4, 4), "bn.running_var": abs(noise(4)), "step": np.array(0)}).empty


def test_each_fault_is_found_and_the_worst_comes_first():
    late_nan = noise(300_000)
    late_nan[-1] = np.nan
    tensors = {
        "bias": np.zeros(4, "float32"),
        "dead": np.zeros((4, 4), "float32"),
        "large": np.float32([1, -70000]),
        "a": noise(3, 3),
        "copy": noise(3, 3),
        "shuffled": noise(3, 3)[::-1],
        "late": late_nan,
        "infinite": np.float32([1, np.inf]),
    }
    assert found_in(tensors) == [
        ("late", "error", "NaN"),
        ("infinite", "error", "Inf"),
        ("dead", "warning", "all zero"),
        ("large", "warning", "overflows float16"),
        ("copy", "warning", "identical"),
        ("bias", "note", "all zero"),
    ]


@pytest.mark.parametrize(
    "name",
    ["bn.running_var", "bn.moving_variance", "bn._variance", "bn/moving_variance:0", "moment2.w"],
)
def test_a_negative_variance_is_an_error(name):
    assert found_in({name: np.float32([1, -1e-3])}) == [(name, "error", "negative variance")]


def test_a_layer_named_after_variance_may_be_negative():
    assert found_in({"variance_adaptor.weight": noise(4), "log_var.weight": noise(5)}) == []


def test_float16_overflow_starts_where_rounding_gives_infinity():
    assert found_in({"fits": np.float32([0, 65519]), "ids": np.int64([0, 10**6])}) == []
    assert found_in({"w": np.float32([0, 65520])}) == [("w", "warning", "overflows float16")]


def test_tied_tensors_are_told_from_copies(tmp_path):
    torch = pytest.importorskip("torch")
    shared = torch.from_numpy(noise(4, 4))
    torch.save({"embed": shared, "head": shared, "copy": shared.clone()}, tmp_path / "a.pth")
    expected = [("copy", "warning", "identical"), ("head", "note", "tied")]
    assert found_in(tmp_path / "a.pth") == expected


def test_a_failed_checksum_is_an_error(tmp_path):
    path = saved(tmp_path / "a.pth", {"w": noise(64), "fine": noise(8)})
    data = bytearray(path.read_bytes())
    data[data.index(noise(64).tobytes())] ^= 1
    path.write_bytes(data)
    assert found_in(path) == [("w", "error", "damaged")]


def test_the_negative_infinity_of_a_mask_is_a_note():
    causal = np.triu(np.full((4, 4), -np.inf), 1)
    masks = {"future": causal, "alibi": causal + noise(4, 4), "pad_mask": np.r_[1, -np.inf]}
    broken = {"fc.weight": causal - 1, "fc.bias": np.r_[2, -np.inf], "mask": np.r_[np.nan, -np.inf]}
    frame = ci.health(masks | broken)
    assert set(frame["name"][frame["severity"] == "error"]) == set(broken)
    assert set(frame["name"][frame["problem"] == "mask"]) == set(masks)
