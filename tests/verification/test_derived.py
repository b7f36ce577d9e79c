"""Loading, verifying and repairing with weights that the mapping computes."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import ckpt_inspect as ci
from tests.builders import TRANSPOSE, entry, noise

X = (noise(2, 5, 8),)


def plain():
    return nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 3)).eval()


def shaken(model):
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    return model.eval()


def pruned():
    """The source, and a mapping written by hand."""
    torch.manual_seed(0)
    source, target = plain(), plain()
    mapping = ci.Mapping(entry(n, t.shape, n) for n, t in target.state_dict().items())
    for i in (0, 2):
        prune.l1_unstructured(source[i], "weight", 0.5)
        parts = [f"{i}.weight_orig", f"{i}.weight_mask"]
        mapping = mapping.with_source(source).derive(f"{i}.weight:mine", parts, {"op": "multiply"})
        mapping = mapping.set_source(f"{i}.weight", f"{i}.weight:mine", [])
    return source, target, mapping


def test_load_into_computes_them_or_changes_nothing():
    source, target, mapping = pruned()
    before = target[0].weight.clone()
    lacking = {name: t for name, t in source.state_dict().items() if name != "2.weight_mask"}
    with pytest.raises(ci.CheckpointError, match=r"2\.weight_mask"):
        ci.load_into(target, lacking, mapping)
    assert torch.equal(target[0].weight, before)
    assert not ci.load_into(target, source, mapping).unused
    assert torch.equal(target[0].weight, source[0].weight)


def test_a_repair_keeps_the_derivation():
    source, target, mapping = pruned()
    assert ci.verify(source, target, X, mapping).ok
    result = ci.verify(source, target, X, mapping.set_ops("0.weight", TRANSPOSE))
    assert "transposed" in result.first_divergence.cause
    assert result.repaired.derived == mapping.derived
    assert result.repaired["0.weight"].recipe == mapping["0.weight"].recipe


def test_a_parametrized_layer_is_compared_as_one():
    torch.manual_seed(0)
    source, target = plain(), plain()
    parametrizations.weight_norm(source[0])
    mapping = ci.propose(shaken(source), target)
    wrong = mapping.set_source("0.weight", "0.parametrizations.weight.original1", [])
    assert ci.verify(source, target, X, wrong).first_divergence.target == "0"
    twin = plain()
    parametrizations.weight_norm(twin[0])
    same = ci.Mapping(entry(n, t.shape, n) for n, t in twin.state_dict().items())
    assert ci.verify(source, twin, X, same).ok
    assert not np.allclose(twin[0].weight.detach(), source[0].weight.detach())
