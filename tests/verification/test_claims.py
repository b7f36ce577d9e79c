"""A result claims what its run showed, and says what it did not."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import ckpt_inspect as ci
from ckpt_inspect.ops import Op
from ckpt_inspect.verification.recording import spill
from tests.builders import TRANSPOSE, saved, values_of
from tests.verification.faults import swapped
from tests.verification.ports import identity, mapping_by, port
from tests.verification.random_faults import DOUBT
from tests.verification.test_unusual_ports import TOKENS, Net, attention, check, dense
from tests.verification.torch_networks import trained


def doubted(result):
    assert result.ok, result
    names = {entry.target for entry in result.mapping.entries if entry.status != "confirmed"}
    assert names == set(result.unexercised)
    assert bool(names) == ("Not confirmed" in str(result))
    return names


def experts(shares):
    def forward(net, x):
        return sum(share * expert(x) for share, expert in zip(shares, net.experts, strict=True))

    blocks = (nn.Sequential(nn.Linear(16, 8), nn.Tanh(), nn.Linear(8, 16)) for _ in shares)
    return Net(forward, experts=nn.ModuleList(blocks))


def test_experts_that_run_but_weigh_nothing_are_not_confirmed():
    wrong = swapped("experts.1.*", "experts.2.*")
    result = check(experts([1, 0, 0]), experts([1, 0, 0]), (TOKENS,), wrong, DOUBT)
    assert doubted(result) == {name for name in result.mapping if "experts.0" not in name}


@pytest.mark.parametrize(("shares", "expected"), [([1, 2, 3], set()), ([1, 0, 0], {"stack"})])
def test_every_part_of_a_stack_must_matter(shares, expected):
    parts = nn.ParameterList(torch.empty(16, 16) for _ in shares)
    source = Net(
        lambda n, x: sum(s * x @ w for s, w in zip(shares, n.parts, strict=True)), parts=parts
    )
    target = Net(
        lambda n, x: torch.einsum("bti,eio,e->bto", x, n.stack, torch.tensor(shares).float()),
        stack=nn.Parameter(torch.zeros(3, 16, 16)),
    )
    mapping = mapping_by(
        lambda _: ([f"parts.{i}" for i in range(3)], [Op("stack", axis=0)]), target
    )
    assert doubted(ci.verify(trained(source), target, (TOKENS,), mapping)) == expected


@pytest.mark.parametrize(("steps", "expected"), [(1, {"rnn.weight_hh_l0"}), (3, set())])
def test_a_recurrent_weight_needs_a_second_step(steps, expected):
    nets = (Net(lambda n, x: n.rnn(x)[0], rnn=nn.GRU(16, 8, batch_first=True)) for _ in "ab")
    assert doubted(check(*nets, (TOKENS[:, :steps],))) == expected


def test_one_token_does_not_tell_queries_from_keys():
    result = check(attention(), attention(), (TOKENS[:, :1],), swapped("q.*", "k.*"))
    assert doubted(result) == {"q.weight", "q.bias", "k.weight", "k.bias"}


def test_a_layer_behind_a_weight_of_zeros_is_not_confirmed():
    source, target = (Net(lambda n, x: x + n.b(n.a(x)), **dense("a", "b")) for _ in "ab")
    trained(source).b.weight.data.zero_()
    assert doubted(ci.verify(source, target, (TOKENS,), identity(target))) == {"a.weight", "a.bias"}


@pytest.fixture
def pair():
    return trained(attention()), attention()


def test_the_result_says_that_the_targets_own_weights_were_not_tested(pair):
    source, target = pair
    target.load_state_dict(source.state_dict())
    assert "own are the same" in str(ci.verify(*pair, (TOKENS,)))
    target.v.weight.data *= 100
    assert "own differ in 1 of 8 tensors (v.weight)" in str(ci.verify(*pair, (TOKENS,)))
    assert ci.verify(*pair, (TOKENS,), weights=target).first_divergence.entries == ("v.weight",)


def test_a_file_is_tested_as_it_is(pair, tmp_path):
    def verdict(tensors, *mapping):
        path = saved(tmp_path / "net.pt", tensors, force=True)
        return ci.verify(*pair, (TOKENS,), *mapping, weights=path)

    right, own = values_of(pair[0]), values_of(pair[1])
    result = verdict(right)
    assert result.ok and "net.pt, as they are" in str(result) and not result.notes
    assert verdict(right, swapped("q.*", "v.*")(identity(pair[1]))).ok
    crossed = right | {"q.weight": right["k.weight"], "k.weight": right["q.weight"]}
    assert [d.entries for d in verdict(crossed).divergences] == [("q.weight",), ("k.weight",)]
    made = identity(pair[1]).set_ops("o.weight", TRANSPOSE)
    result = verdict(right | {"o.weight": right["o.weight"].T}, made)
    assert result.first_divergence.entries == result.changes == ("o.weight",)
    np.testing.assert_equal(values_of(pair[1]), own)

    pair[1].load_state_dict(pair[0].state_dict())
    del right["v.bias"]
    assert "lacks v.bias" in verdict(right).first_divergence.cause
    assert "is [3] in the file" in str(verdict(right | {"v.bias": np.zeros(3, "float32")}))
    with pytest.raises(ci.CheckpointError, match="has no tensor of Net"):
        verdict({"other": right["q.bias"]})


def test_a_live_source_that_is_not_the_file_is_noted(pair, tmp_path):
    path = saved(tmp_path / "source.pt", pair[0])
    mapping = ci.propose(path, pair[1]).confirm("q.*")
    assert not ci.verify(*pair, (TOKENS,), mapping).notes
    pair[0].k.weight.data *= 1.01
    (note,) = ci.verify(*pair, (TOKENS,), mapping).notes
    assert "source.pt" in note and "in k.weight." in note
    bench = ci.workbench(path, pair[1], inputs=(TOKENS,), models=pair, autosave=False)
    assert note in bench.verify().notes


def test_two_at_once_take_turns(pair):
    mapping, own = identity(pair[1]), values_of(pair[1])
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: ci.verify(*pair, (TOKENS,), mapping).ok, range(8)))
    np.testing.assert_equal(values_of(pair[1]), own)


def test_cancelling_at_any_moment_leaves_both_models(pair):
    mapping, seen = swapped("q.*", "k.*")(identity(pair[1])), []
    ci.verify(*pair, (TOKENS,), mapping, progress=lambda done, total: seen.append(done / total))
    assert seen == sorted(seen) and len(seen) > 3 and seen[-1] == 1
    before = [values_of(model) for model in pair]
    calls = []
    cancel = threading.Event()
    pair[1].o.register_forward_hook(lambda *_: calls.pop() if calls else cancel.set())
    for count in range(4):
        calls[:] = [None] * count
        cancel.clear()
        with pytest.raises(ci.CancelledError):
            ci.verify(*pair, (TOKENS,), mapping, cancel=cancel)
        np.testing.assert_equal([values_of(model) for model in pair], before)


@pytest.mark.parametrize("family", ["Gpt", "Cnn"])
def test_values_in_files_and_in_blocks_give_the_same_result(family, monkeypatch):
    planted = port(family, "norm epsilon")
    expected = ci.verify(*planted)
    for name, value in {"IN_MEMORY": 0, "SMALLEST": 1, "FILE_SIZE": 1 << 16, "BLOCK": 300}.items():
        monkeypatch.setattr(spill, name, value)
    monkeypatch.setattr("ckpt_inspect.verification.comparing.tolerance.BLOCK", 300)
    result = ci.verify(*planted)
    assert str(result) == str(expected)
    np.testing.assert_allclose(result.to_frame().error, expected.to_frame().error, rtol=1e-3)
    trace = ci.record(planted.source, planted.inputs)
    assert not trace.root.first("output").flags.owndata


def classifier(classes):
    return trained(nn.Sequential(nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, classes)))


def test_a_kept_head_of_another_width_is_named_and_not_searched_for():
    source, target = classifier(10), classifier(4)
    result = ci.verify(source, target, TOKENS, ci.propose(source, target).keep("2.*"))
    assert [(found.target, found.fault) for found in result.divergences] == [("2", "code")]
    assert "new head" in result.first_divergence.cause


def test_a_tensor_from_the_file_is_not_called_the_models_own(tmp_path):
    source, target = classifier(4), classifier(4)
    torch.save(source.state_dict(), tmp_path / "net.pth")
    mapping = ci.propose(source, target, exclude="2.bias")
    assert mapping["2.bias"].status == "unmapped"
    result = ci.verify(source, target, TOKENS, mapping, weights=tmp_path / "net.pth")
    assert result.ok
    assert "own values" not in str(result)
    assert result.mapping["2.bias"].status == "unmapped"
