import os

import mindspore as ms
import numpy as np
import pytest
import torch

import ckpt_inspect as ci
from tests.verification.faults import FAULTS
from tests.verification.ports import port


def state(source, target):
    modules = [*source.modules(), *(cell for _, cell in target.cells_and_names())]
    hooks = ("_forward_hooks", "_forward_pre_hooks", "_forward_hook", "_forward_pre_hook")
    return (
        [(name, t.read().tobytes()) for m in (source, target) for name, t in ci.open(m).items()],
        [(m.training, [len(getattr(m, name, ())) for name in hooks]) for m in modules],
        (ms.get_context("mode"), ms.get_context("pynative_synchronize"), os.environ.get("MS_JIT")),
        (torch.is_grad_enabled(), torch.get_rng_state().tolist()),
    )


@pytest.mark.parametrize("training", [False, True])
def test_weights_modes_and_hooks_are_as_they_were(training):
    source, target, inputs, mapping = FAULTS[0].planted()
    source.train(training)
    target.set_train(training)
    before, images = state(source, target), inputs[0].copy()
    assert not ci.verify(source, target, inputs, mapping, repair_seconds=20).ok
    assert state(source, target) == before
    assert np.array_equal(images, inputs[0])


def test_so_they_are_after_an_interrupt():
    source, target, inputs, mapping = port("Cnn")

    def interrupt(x):
        raise KeyboardInterrupt

    target.head.construct = interrupt
    before = state(source, target)
    with pytest.raises(KeyboardInterrupt):
        ci.verify(source, target, inputs, mapping)
    assert state(source, target) == before


def test_graph_mode_and_jit_are_seen_through():
    source, target, inputs, mapping = FAULTS[0].planted()

    class Compiled(type(target)):
        construct = ms.jit(type(target).construct)

    ms.set_context(mode=ms.GRAPH_MODE)
    try:
        result = ci.verify(source, Compiled(), inputs, mapping)
        assert ms.get_context("mode") == ms.GRAPH_MODE
    finally:
        ms.set_context(mode=ms.PYNATIVE_MODE)
    assert result.first_divergence.target == "fc2"


def test_a_source_in_train_mode_is_blamed():
    source, *rest = port("Cnn")
    assert "source is in train mode" in ci.verify(source.train(), *rest).first_divergence.cause
