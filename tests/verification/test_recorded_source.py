"""A trace and a checkpoint, which stand for a source that lives in another environment."""

import numpy as np
import pytest
import torch
from torch import nn

import ckpt_inspect as ci
from tests.verification.foreign_ports import IMAGES, STEPS, Branches, trained


@pytest.fixture
def files(tmp_path):
    source = trained(Branches())
    torch.save(source.state_dict(), tmp_path / "source.pth")
    return ci.record(source, IMAGES).save(tmp_path / "trace.npz"), tmp_path / "source.pth"


def test_a_mapping_is_repaired(files):
    trace, checkpoint = files
    right = ci.propose(checkpoint, Branches())
    wrong = right.set_ops("fc.weight", {"op": "transpose", "axes": [1, 0]})
    result = ci.verify(trace, Branches().eval(), mapping=wrong, checkpoint=checkpoint)
    assert (result.ok, result.changes) == (False, ("fc.weight",))
    assert result.repaired["fc.weight"].recipe == right["fc.weight"].recipe
    assert result.repaired["fc.weight"].status == "confirmed"


def test_a_fault_in_the_code_is_named(files):
    assert "eps=0.001" in repr(ci.verify(files[0], Branches(eps=0.1).eval(), checkpoint=files[1]))


def test_a_converted_file_is_tested_as_it_is(files, tmp_path):
    trace, checkpoint = files
    state = torch.load(checkpoint)
    torch.save(state | {"a.bias": state["b.bias"]}, tmp_path / "bad.pth")
    for weights, is_ok in ((checkpoint, True), (tmp_path / "bad.pth", False)):
        assert (
            ci.verify(trace, Branches().eval(), checkpoint=checkpoint, weights=weights).ok is is_ok
        )


@pytest.mark.parametrize("call", [ci.port, ci.verify])
def test_what_the_trace_was_not_recorded_with_is_refused(call, files):
    trace, checkpoint = files
    state = torch.load(checkpoint)
    later = state | {"b.weight": state["b.weight"] * 1.001}
    for inputs, weights, message in (
        (None, None, "needs checkpoint="),
        (None, later, r"other values for b\.weight"),
        (None, {n: t for n, t in state.items() if n != "fc.bias"}, r"has no fc\.bias"),
        (IMAGES + 1, checkpoint, "recorded on other inputs"),
    ):
        with pytest.raises(ci.CheckpointError, match=message):
            call(trace, Branches().eval(), inputs, checkpoint=weights)


def test_a_model_that_ran_in_half_precision_goes_with_its_float32_checkpoint():
    source = trained(Branches())
    state = {name: tensor.clone() for name, tensor in source.state_dict().items()}
    trace = ci.record(source.bfloat16(), IMAGES)
    assert ci.verify(trace, Branches().eval(), checkpoint=state).ok


class Shifted(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(6, 2)

    def forward(self, steps, shift):
        return self.fc(steps - shift)


@pytest.mark.parametrize("call", [ci.port, ci.verify])
def test_keyword_inputs_keep_their_names(call, tmp_path):
    source = trained(Shifted())
    path = ci.record(source, {"shift": np.cos(STEPS), "steps": STEPS}).save(tmp_path / "t.npz")
    result = call(path, Shifted().eval(), checkpoint=source.state_dict())
    assert result.ok, result
