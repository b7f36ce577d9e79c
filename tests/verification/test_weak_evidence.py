"""Large values hide no fault, and a run confirms only what it could have refuted."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import ckpt_inspect as ci
from ckpt_inspect.ops import TRANSPOSE, Op
from tests.verification.faults import added, changed, swapped
from tests.verification.test_unusual_ports import TOKENS, Net, check, dense

DOUBT = changed("*", lambda entry: replace(entry, status="review"))


def ending(function):
    return Net(lambda net, x, **_: function(net.a(x)), **dense("a"))


def traces(scores, ours, theirs):
    """The target's scores are off by rounding."""
    moved = scores * (1 + 1e-7 * np.arange(scores.shape[-1], dtype=np.float32))
    return ci.compare_traces(
        {"fc": scores, "output": theirs(scores)}, {"fc": moved, "output": ours(moved)}
    )


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("mask", [-1e4, -1e5, -1e9, 1e9, -np.inf])
def test_a_mask_hides_no_fault(mask, dtype):
    def masked(sign):
        return ending(lambda y: (sign * y).masked_fill(torch.arange(16) < 3, mask))

    assert check(masked(1), masked(1).to(dtype)).ok
    assert "by -1" in check(masked(1), masked(-1).to(dtype)).first_divergence.cause


def test_integers_must_be_equal():
    def ids(first):
        return ending(lambda y: y.argmax(-1) + first)

    assert check(ids(50000), ids(50000)).ok
    assert "12 of 12 integers differ" in check(ids(50000), ids(50001)).first_divergence.cause
    assert not check(ids(50000), ending(lambda y: y.argmax(-1) + 50001.0)).ok


@pytest.mark.parametrize("pick", [lambda y: y.argmax(-1), lambda y: np.argsort(-y)[:, :2]])
def test_an_index_may_flip_in_a_near_tie_only(pick):
    scores = np.float32([[5.000001, 1, 2, 0, 5], [1, 2, 3, 0, 0]])
    result = traces(scores, pick, pick)
    assert result.ok and "tie within rounding" in result.notes[0]
    assert not traces(scores, lambda y: pick(y) - 1, pick).ok
    assert not traces(scores, lambda y: pick(-y), pick).ok


@pytest.mark.parametrize(
    ("inputs", "dtype"),
    [(TOKENS, torch.float32), (TOKENS[0, :1], torch.float32), (TOKENS, torch.bfloat16)],
)
def test_a_small_channel_is_judged_at_its_own_scale(inputs, dtype):
    def detector(gain):
        return ending(lambda y: torch.cat([y * 640, (y[..., :1] - 5).sigmoid() * gain], -1))

    assert check(detector(1), detector(1).to(dtype), (inputs,)).ok
    assert not check(detector(1), detector(2).to(dtype), (inputs,)).ok


def test_a_channel_that_is_only_rounding_is_no_alarm():
    def with_rest(third):
        return ending(lambda y: torch.cat([y, y - y / third * third], -1))

    assert check(with_rest(3), with_rest(7)).ok


def test_train_mode_confirms_no_statistics():
    source, target = (nn.Sequential(nn.Linear(16, 8), nn.BatchNorm1d(8)) for _ in "ab")
    mapping = check(source, target.eval(), (TOKENS[0],), DOUBT).repaired
    assert mapping["1.running_mean"].status == "confirmed"
    mapping = DOUBT(swapped("1.running_mean", "1.running_var")(mapping))
    result = ci.verify(source.train(), target.train(), (TOKENS[0],), mapping)
    assert "train mode" in result.notes[0]
    statuses = [result.repaired[f"1.{name}"].status for name in ("weight", "running_mean")]
    assert statuses == ["confirmed", "review"]


def test_empty_inputs_are_refused():
    with pytest.raises(ci.CheckpointError, match="empty input"):
        check(ending(torch.sum), ending(torch.sum), (TOKENS[:0],))


@pytest.mark.parametrize("value", [0, 1])
@pytest.mark.parametrize("op", [Op("flip", axes=(1,)), TRANSPOSE])
def test_constant_inputs_confirm_nothing(value, op):
    inputs = (np.full_like(TOKENS, value),)
    result = check(ending(abs), ending(abs), inputs, added("a.weight", op), DOUBT)
    assert "constant" in result.notes[0]
    assert {entry.status for entry in result.mapping.entries} == {"review"}


def test_a_constant_or_empty_side_input_is_normal():
    extra = {"mask": np.ones((64, 64)), "cache": np.ones((2, 0))}
    result = check(ending(abs), ending(abs), (TOKENS,), DOUBT, kwargs=extra)
    assert not result.notes and result.repaired["a.weight"].status == "confirmed"
