from dataclasses import replace

import mindspore as ms
import numpy as np
import pytest
import torch

import ckpt_inspect as ci
from tests.verification.faults import changed, taken, unloaded
from tests.verification.ports import identity, port
from tests.verification.torch_networks import Gpt, trained


def values(model):
    return {name: tensor.read().tobytes() for name, tensor in ci.open(model).items()}


def test_a_mindspore_model_then_computes_as_the_source_does(tmp_path):
    source, target, (images,), mapping = port("Cnn")
    report = ci.load_into(target, source, mapping.save(tmp_path / "mapping.json"))
    expected = source(torch.from_numpy(images)).detach().numpy()
    np.testing.assert_allclose(target(ms.Tensor(images)).asnumpy(), expected, atol=1e-5)
    assert report.loaded == list(mapping)
    assert all(name.endswith("num_batches_tracked") for name in report.unused) and report.unused


def test_parameters_go_by_their_names_and_layers_by_their_paths():
    class Late(ms.nn.Cell):
        def __init__(self):
            super().__init__()
            self.layers = ms.nn.CellList()
            self.layers.append(ms.nn.Dense(3, 3))

        def construct(self, x):
            return self.layers[0](x)

    source, target = torch.nn.Sequential(torch.nn.Linear(3, 3)), Late()
    assert (
        list(ci.open(target)) == [p.name for p in target.get_parameters()] == ["0.weight", "0.bias"]
    )
    result = ci.verify(source, target, (np.eye(2, 3),), unloaded("0.bias")(identity(target)))
    assert result.first_divergence.target == "layers.0"
    ci.load_into(target, source, result.repaired)
    assert values(target) == values(source)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (unloaded("ln_f.bias"), "allow_unmapped=True"),
        (changed("ln_f.bias", lambda e: replace(e, status="review")), "accept_review=True"),
        (taken("ln_f.bias", "bias"), "the source has no 'bias'"),
        (lambda m: ci.Mapping(m.entries[:-2]), "ln_f.bias: the mapping has no entry"),
        (
            lambda m: ci.Mapping([*m.entries, replace(m["ln_f.bias"], target="x.ln_f.bias")]),
            "no tensor of this name. Did you mean 'ln_f.bias'",
        ),
        (
            lambda m: m.set_ops("lm_head.weight", {"op": "flip", "axes": [0]}),
            "ties wte.weight to lm_head.weight",
        ),
    ],
)
def test_a_refusal_changes_nothing(edit, message):
    target = trained(Gpt(), 1)
    before = values(target)
    with pytest.raises(ci.CheckpointError, match=message):
        ci.load_into(target, trained(Gpt()), edit(identity(target)))
    assert values(target) == before


@pytest.mark.parametrize(
    "make", [lambda: torch.nn.Linear(2, 2).half(), lambda: ms.nn.Dense(2, 2, dtype=ms.float16)]
)
def test_a_failure_halfway_is_undone(make):
    target = make()
    before = values(target)
    source = {"weight": np.ones((2, 2), np.float32), "bias": np.float32([0, 1e9])}
    with pytest.raises(ci.CheckpointError, match="overflows float16"):
        ci.load_into(target, source, identity(target))
    assert values(target) == before


@pytest.mark.parametrize(
    "make", [lambda: torch.nn.Linear(2, 2).bfloat16(), lambda: ms.nn.Dense(2, 2, dtype=ms.bfloat16)]
)
def test_the_report_names_what_was_rounded_and_let_through(make):
    target = make()
    mapping = unloaded("bias")(identity(target))
    report = ci.load_into(target, {"weight": np.full((2, 2), 1.001)}, mapping, allow_unmapped=True)
    assert (report.kept, report.let_through, list(report.losses)) == (
        ["bias"],
        ["bias"],
        ["weight"],
    )
    assert ci.open(target)["weight"].read().tolist() == [[1, 1], [1, 1]]


@pytest.mark.parametrize("make", [torch.nn.Linear, ms.nn.Dense])
def test_the_model_shares_no_memory_with_the_source(make):
    target, source = make(2, 2), {"weight": np.ones((2, 2), "f"), "bias": np.ones(2, "f")}
    ci.load_into(target, source, identity(target))
    for array in source.values():
        array[...] = 0
    assert all(tensor.read().all() for tensor in ci.open(target).values())


def test_a_model_on_the_meta_device_is_a_listing():
    target = torch.nn.Linear(2, 2, device="meta")
    assert not ci.open(target).has_values
    with pytest.raises(ci.CheckpointError, match="real device"):
        ci.load_into(target, torch.nn.Linear(2, 2), identity(target))
