"""One run reports every fault, each with its line."""

import linecache
from dataclasses import replace

import mindspore as ms
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import ckpt_inspect as ci
from ckpt_inspect.ops import TRANSPOSE
from tests.verification import mindspore_networks
from tests.verification.faults import added, unloaded
from tests.verification.ports import identity, port
from tests.verification.random_faults import TRIALS, Case
from tests.verification.random_networks import Design, Network, inputs_for, with_fault
from tests.verification.test_unusual_ports import IMAGES, TOKENS, Net, check, dense
from tests.verification.torch_networks import trained

LLAMA = [
    Design("transformer", "silu", False, False, 1e-5, key_heads=2, base=1e4, is_causal=True)
] * 3


def verdict(ours, *edits, theirs=LLAMA):
    return check(Network(theirs), Network(ours), inputs_for(theirs, 0), *edits)


@pytest.mark.parametrize("trial", TRIALS)
def test_random_faults_in_random_networks(trial):
    for seed in range(6):
        marks = TRIALS[trial](case := Case(seed))
        assert False not in marks.values(), (seed, marks, case.result)


def test_faults_in_the_code_and_in_the_mapping_come_in_order():
    ours = with_fault(LLAMA, None, {"epsilon": 1e-2, "activation": "relu"})
    ours = with_fault(ours, 1, {"base": 5e5})
    result = verdict(ours, added("blocks.2.attn.q.weight", TRANSPOSE))
    assert [(d.target.removeprefix("blocks."), d.fault) for d in result.divergences] == [
        *(("0.norm1", "code"), ("0.mlp.down", "code")),
        *(("1.norm1", "code"), ("1.attn.out", "code"), ("1.mlp.down", "code")),
        *(("2.norm1", "code"), ("2.attn.q", "mapping"), ("2.mlp.down", "code")),
    ]
    assert result.repaired is None and result.changes == ("blocks.2.attn.q.weight",)
    assert "is 500000 where the source's is 10000" in str(result)
    assert str(result).count("epsilon") == 1 and "Likewise in blocks.{1..2}.norm1." in str(result)


@pytest.mark.parametrize("qkv", ["apart", "blocks", "groups"])
def test_traces_alone_give_the_attention_scale_and_an_unusual_base(qkv):
    theirs = [replace(LLAMA[0], qkv=qkv)]
    source, target = Network(theirs), Network([replace(theirs[0], score_factor=0.3, base=2345)])
    target.load_state_dict(trained(source).state_dict())
    traces = (ci.record(model, inputs_for(theirs, 0)) for model in (source, target))
    cause = ci.compare_traces(*traces, identity(target)).first_divergence.cause
    assert "scores by 3.333" in cause and "is 23" in cause and "source's is 10000" in cause


def test_a_mindspore_target_goes_on_too():
    source, _, inputs, mapping = port("Gpt")
    target = mindspore_networks.Gpt("no residual")
    target.blocks[2].norm2.layer_norm = ms.ops.LayerNorm(-1, -1, 0.1)
    mapping = added("blocks.2.attn.v.weight", TRANSPOSE)(mapping)
    found = [d.target for d in ci.verify(source, target, inputs, mapping).divergences]
    assert found == ["blocks.1.norm2", "blocks.2.attn.v", "blocks.2.norm2"]


class Lines(nn.Module):
    def __init__(self, wrong):
        super().__init__()
        self.wrong = wrong
        self.norm = nn.LayerNorm(16, 0.1 if wrong else 1e-5)
        self.up, self.down = nn.Linear(16, 32), nn.Linear(32, 16)

    def forward(self, x):
        x = self.norm(x)
        x = self.up(x)
        x = F.gelu(x, approximate="tanh" if self.wrong else "none")
        x = x.contiguous()
        x = self.down(x)
        x = x * (2 if self.wrong else 1)
        return x.clone()


def test_each_fault_has_its_line():
    result = check(Lines(False), Lines(True).eval())
    assert {d.file for d in result.divergences} == {__file__}
    numbers = [result.first_divergence.built_at, *(d.line for d in result.divergences)]
    lines = [linecache.getline(__file__, number).strip() for number in numbers]
    starts = ["self.norm = ", "x = self.norm(", "x = F.gelu(", "x = x * ("]
    assert all(line.startswith(start) for line, start in zip(lines, starts, strict=True)), lines
    assert f"{__file__}:{numbers[2]}" in str(result)


def test_a_block_more_in_the_target_is_said_and_not_filled():
    result = verdict(LLAMA, unloaded("blocks.2.*"), theirs=LLAMA[:2])
    (found,) = result.divergences
    assert "The target runs blocks.2 before norm" in found.cause and not result.changes


def test_a_fault_that_comes_round_its_patch_is_not_a_second_one():
    def network(function):
        def forward(net, x):
            x = function(net.a(x))
            return net.c(x.sin() + net.b(x.clone()))

        return Net(forward, **dense(*"abc"))

    result = check(network(F.relu), network(F.silu), (TOKENS,))
    assert [d.target for d in result.divergences] == ["b"] and "c" in result.notes[0].split()[-1]


def test_a_folded_bias_hides_no_later_fault():
    def network(bias, activation):
        layers = nn.Conv2d(3, 6, 3, bias=bias), nn.BatchNorm2d(6), nn.Conv2d(6, 4, 1), activation
        return nn.Sequential(*layers, nn.Conv2d(4, 2, 1)).eval()

    source, target = trained(network(True, nn.SiLU())), network(False, nn.ReLU())
    target.load_state_dict(source.state_dict(), strict=False)
    with torch.no_grad():
        target[1].running_mean -= source[0].bias
    traces = ci.record(source, (IMAGES,)), ci.record(target, (IMAGES,))
    assert ci.compare_traces(*traces, identity(target)).first_divergence.target == "3"
    assert [d.target for d in ci.verify(source, target, (IMAGES,)).divergences] == ["3"]


def windowed(window):
    def forward(net, x):
        return net.b(net.a(x) * (torch.arange(6) < net.window)[:, None])

    return Net(forward, window=window, **dense("a", "b"))


def cross_attention(scale):
    def forward(net, x):
        q, k, v = net.q(x), net.k(x[:, :4]), net.v(x[:, :4])
        return net.o(F.scaled_dot_product_attention(q, k, v, scale=scale))

    return Net(forward, **dense(*"qkvo"))


def between(function):
    return lambda n: Net(lambda net, x: net.b(function(net.a(x), n)), **dense("a", "b"))


@pytest.mark.parametrize(
    ("make", "theirs", "ours", "words"),
    [
        (windowed, 6, 4, "window=4 where the source has 6"),
        (cross_attention, 0.25, 1.0, "is 1 where the source's is 0.25"),
        (between(lambda x, n: n * torch.tanh(x / n)), 5, 2, "cap at 2 where the source has a soft"),
        (between(lambda x, n: F.gelu(x * n)), 0.25, 1, "source multiplies by 0.25 before"),
    ],
)
def test_less_usual_faults_are_named(make, theirs, ours, words):
    (found,) = check(make(theirs), make(ours)).divergences
    assert found.fault == "code" and words in found.cause
