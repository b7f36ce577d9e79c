"""`port` finds a mapping without names, proves the file, and writes nothing that it has not."""

import threading

import mindspore as ms
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import ckpt_inspect as ci
from benchmarks.porting.cases import drawn, score
from benchmarks.porting.libraries import scrambled
from ckpt_inspect.verification.solving.distance import Goals
from tests.builders import values_of
from tests.verification.test_unusual_ports import TOKENS, Net, attention, dense
from tests.verification.torch_networks import trained

NAMELESS = [
    *(("branches", 6), ("pyramid", 2), ("channels_last", 0), ("decoder", 2), ("decoder", 1)),
    *(("vision_transformer", 2), ("experts", 109), ("recurrent", 2), ("graph", 10), ("unet", 18)),
    *(("translator", 102), ("bare_attention", 6), ("stacked_experts", 106), ("towers", 6)),
    ("branches", 1021),  # two branches must change places, and so must those inside them
    ("decoder", 1002),  # a rotary layout behind norms on q and k
    ("experts", 1004),  # only the target has a layer for its tied head, and idle experts fit it
    ("recurrent", 1004),  # swapped embeddings before an LSTM
]


@pytest.mark.parametrize(("kind", "seed"), NAMELESS)
def test_a_nameless_port_gets_the_right_values(kind, seed):
    found = score(drawn(kind, seed))
    assert found.solved and not found.false_agreement, found.result
    assert not found.false_confirmed and found.result.mapping.counts()["confirmed"]


def heads(q, k, v):
    split = (t.unflatten(-1, (4, 4)).transpose(1, 2) for t in (q, k, v))
    return F.scaled_dot_product_attention(*split).transpose(1, 2).flatten(2)


def built_in_attention():
    return Net(lambda n, x: n.a(x, x, x)[0], a=nn.MultiheadAttention(16, 4, batch_first=True))


def values_first():
    return Net(lambda n, x: n.o(heads(*(n.v(x), n.k(x), n.q(x))[::-1])), **dense(*"qkvo"))


def layers(wrap=lambda layer: layer):
    return nn.Sequential(wrap(nn.Linear(16, 16)), nn.ReLU(), wrap(nn.Linear(16, 16)))


def low_rank(base):
    a, b = nn.Linear(16, 2, bias=False), nn.Linear(2, 16, bias=False)
    return Net(lambda n, x: n.base(x) + 1.5 * n.b(n.a(x)), base=base, a=a, b=b)


def bare_tensors():
    shapes = {"a": (16, 16), "b": (16, 16), "c": (16,), "d": (16,)}
    tensors = {name: nn.Parameter(torch.zeros(shape)) for name, shape in shapes.items()}
    return Net(lambda n, x: (x @ n.b + n.d).relu() @ n.a + n.c, **tensors)


REWRITTEN = {
    "from MultiheadAttention": (built_in_attention, values_first),
    "to MultiheadAttention": (values_first, built_in_attention),
    "weight norm": (lambda: layers(nn.utils.parametrizations.weight_norm), layers),
    "low rank": (lambda: layers(low_rank), layers),
    "to bare tensors": (layers, bare_tensors),
    "from bare tensors": (bare_tensors, layers),
}


@pytest.mark.parametrize("case", REWRITTEN)
def test_the_file_gives_the_sources_outputs_in_a_plain_run(case, tmp_path):
    source, target = (make() for make in REWRITTEN[case])
    scrambled(target, np.random.default_rng(0))
    result = ci.port(trained(source), target, TOKENS, tmp_path / "net.pt")
    assert result.ok and result.path == tmp_path / "net.pt", result
    target.load_state_dict(torch.load(result.path))
    other = torch.randn(3, 5, 16)
    torch.testing.assert_close(target(other), source(other), rtol=1e-4, atol=1e-4)


def test_mindspore_loads_the_file_and_the_mapping_replays(tmp_path):
    source = trained(layers())
    target = ms.nn.SequentialCell(ms.nn.Dense(16, 16), ms.nn.ReLU(), ms.nn.Dense(16, 16))
    own = values_of(target)
    result = ci.port(source, target, TOKENS, tmp_path / "net.ckpt")
    assert "mindspore's own loader" in str(result) and "4 of 4 entries confirmed" in str(result)
    np.testing.assert_equal(values_of(target), own)
    ci.convert(source, result.mapping, tmp_path / "again.ckpt")
    np.testing.assert_equal(values_of(tmp_path / "again.ckpt"), values_of(result.path))
    ms.load_param_into_net(target, ms.load_checkpoint(str(result.path)))
    assert ci.verify(source, target, (TOKENS,), weights=target).ok


def test_code_that_differs_is_named_and_nothing_is_written_unless_asked(tmp_path):
    source, target = (nn.Sequential(layers(), attention(scale)) for scale in (0.25, 1))
    out = tmp_path / "net.pt"
    result = ci.port(trained(source), target, TOKENS, out)
    assert not result.ok and result.path is None and not list(tmp_path.iterdir())
    assert "attention scale" in result.first_divergence.cause
    assert result.mapping["0.2.weight"].status == "confirmed"
    assert result.mapping["1.q.weight"].status == "review"
    result = ci.port(source, target, TOKENS, out, allow_mismatch=True)
    assert not result.ok and "as asked" in str(result)
    np.testing.assert_equal(values_of(out), values_of(source))


def test_a_fault_in_the_code_confirms_no_wrong_entry():
    found = score(drawn("vision_transformer", 2, fault="eps"), has_fault=True)
    assert not found.result.ok and not found.false_confirmed and "epsilon" in str(found.result)


def test_a_head_finds_the_table_that_it_is_tied_to_far_behind():
    def network(head, **more):
        body = nn.Sequential(*(Net(lambda n, x: x + n.a(x) / 8, **dense("a")) for _ in range(70)))
        return Net(lambda n, x: head(n, n.body(n.e(x))), e=nn.Embedding(8, 16), body=body, **more)

    source = trained(network(lambda n, x: x @ n.e.weight.T))
    target = network(lambda n, x: n.last(x), last=nn.Linear(16, 8, bias=False))
    result = ci.port(source, target, np.arange(8)[None])
    assert result.ok and result.mapping["last.weight"].sources == ("e.weight",)


def test_a_layer_that_did_not_run_is_listed():
    source, target = (Net(lambda n, x: n.a(x), **dense("a", "idle")) for _ in "ab")
    result = ci.port(trained(source), target, TOKENS)
    assert result.ok and set(result.unexercised) == {"idle.weight", "idle.bias"}
    assert result.mapping["idle.weight"].status != "confirmed" and "2 tensors" in str(result)


def test_a_loader_that_passes_over_a_tensor_does_not_agree(tmp_path):
    source, target = trained(layers()), layers()
    target.load_state_dict(source.state_dict())
    target[2]._load_from_state_dict = lambda *_: None
    result = ci.port(source, target, TOKENS, tmp_path / "net.pt")
    assert not result.ok and not list(tmp_path.iterdir())


def test_cancelling_at_any_moment_leaves_both_models_and_no_file(tmp_path):
    pair = trained(built_in_attention()).train(), values_first().train()
    before, seen, cancel = [values_of(model) for model in pair], [], threading.Event()
    assert ci.port(*pair, TOKENS, progress=lambda done, total: seen.append(done / total)).ok
    assert seen == sorted(seen) and len(seen) > 3 and seen[-1] == 1
    for share in (seen[0], seen[len(seen) // 2], seen[-2]):
        cancel.clear()

        def progress(done, total, share=share):
            if done / total >= share:
                cancel.set()

        with pytest.raises(ci.CancelledError):
            ci.port(*pair, TOKENS, tmp_path / "net.pt", progress=progress, cancel=cancel)
        np.testing.assert_equal([values_of(model) for model in pair], before)
        modules = [module for model in pair for module in model.modules()]
        assert all(m.training and not (m._forward_hooks or m._forward_pre_hooks) for m in modules)
        assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("inputs", "out", "words"),
    [
        (TOKENS * 0, "net.pt", "inputs are constant"),
        (TOKENS[..., :5], "net.pt", "fails in 0 on the inputs"),
        (None, "net.pt", "Give inputs"),
        (TOKENS, "net.ckpt", "cannot be proven"),
        (TOKENS, "old.pt", "exists already"),
    ],
)
def test_bad_arguments_are_refused(inputs, out, words, tmp_path):
    (tmp_path / "old.pt").write_text("mine")
    with pytest.raises(ci.CheckpointError, match=words):
        ci.port(layers(), layers(), inputs, tmp_path / out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_slight_fault_in_the_code_leaves_the_layers_confirmed():
    def normed(epsilon):
        return trained(
            nn.Sequential(nn.Linear(16, 16), nn.LayerNorm(16, epsilon), nn.Linear(16, 4))
        )

    inputs = np.random.default_rng(0).standard_normal((4, 16), "f4")
    result = ci.port(normed(1e-12), normed(1e-5), inputs, progress=False)
    assert not result.ok and "epsilon" in result.first_divergence.cause
    assert result.mapping.counts()["confirmed"] == 6


def test_a_port_replaces_a_file_only_if_forced_and_never_its_source(tmp_path):
    source, weights, out = trained(layers()), tmp_path / "source.pth", tmp_path / "out.pth"
    torch.save(source.state_dict(), weights)
    torch.save({"old": torch.ones(1)}, out)
    trace = ci.record(source, np.random.default_rng(0).standard_normal((4, 16), "f4"))
    settings, before = {"checkpoint": weights, "progress": False}, weights.read_bytes()

    with pytest.raises(ci.CheckpointError, match="exists already"):
        ci.port(trace, layers(), out=out, **settings)
    assert list(torch.load(out)) == ["old"]
    with pytest.raises(ci.CheckpointError, match=r"source\.pth"):
        ci.port(trace, layers(), out=weights, force=True, **settings)
    assert weights.read_bytes() == before
    assert ci.port(trace, layers(), out=out, force=True, **settings).ok
    assert list(torch.load(out)) == list(source.state_dict())


@pytest.mark.parametrize("is_last", [False, True])
def test_mindspores_own_tanh_raises_no_alarm_where_it_saturates(is_last):
    def network(nn, dense, sequence):
        return sequence(dense(16, 64), nn.Tanh(), *[dense(64, 4)][is_last:])

    source, target = (
        network(nn, nn.Linear, nn.Sequential),
        network(ms.nn, ms.nn.Dense, ms.nn.SequentialCell),
    )
    inputs = 5 * np.random.default_rng(0).standard_normal((32, 16), "f4")
    result = ci.port(source, target, inputs, progress=False)
    assert result.ok and not result.unexercised, result


def test_equal_branches_right_after_a_fault_are_not_confirmed_unseen():
    found = score(drawn("branches", 3006, fault="activation"), has_fault=True)
    assert not found.result.ok and not found.false_confirmed


def test_a_branch_in_its_place_counts_as_closer():
    right = np.random.default_rng(0).standard_normal((1, 4, 8, 8), "f4")
    right += np.float32([9, 9.5, 11, 11.5])[:, None, None]
    none_right, two_right = right[:, [1, 0, 3, 2]], right[:, [3, 1, 2, 0]]
    plain, of_maps = Goals([right], False), Goals([right], True)
    assert plain.distance(none_right) < plain.distance(two_right)
    assert of_maps.distance(two_right) < of_maps.distance(none_right)
