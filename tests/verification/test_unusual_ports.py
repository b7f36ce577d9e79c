"""Ports that are right though they are built differently, and faults that are easy to miss."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import ckpt_inspect as ci
from ckpt_inspect.ops import TRANSPOSE, Op
from tests.verification import torch_networks
from tests.verification.faults import added, changed, swapped, unloaded
from tests.verification.ports import identity, mapping_by
from tests.verification.torch_networks import trained

RANDOM = np.random.default_rng(0)
TOKENS, IMAGES = RANDOM.standard_normal((2, 6, 16)), RANDOM.standard_normal((2, 3, 8, 8))
IDS = RANDOM.integers(0, 50, (2, 10))


class Net(nn.Module):
    def __init__(self, forward, **parts):
        super().__init__()
        self.function = forward
        for name, part in parts.items():
            setattr(self, name, part)
        self.eval()

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def dense(*names, bias=True):
    return {name: nn.Linear(16, 16, bias) for name in names}


def check(source, target, inputs=(TOKENS,), *edits, **options):
    mapping = identity(target)
    for edit in edits:
        mapping = edit(mapping)
    return ci.verify(trained(source), target, inputs, mapping, **options)


def attention(scale=1.0):
    def forward(net, x):
        return net.o(torch.softmax(net.q(x) @ net.k(x).mT * scale, -1) @ net.v(x))

    return Net(forward, **dense(*"qkvo"))


def test_a_scale_folded_into_a_weight_is_no_alarm_and_hides_no_later_fault():
    source, target = (nn.Sequential(attention(s), nn.Linear(16, 16)) for s in (0.25, 1))
    folded = added("0.q.*", Op("scale", factor=0.25))
    result = check(source, target, (TOKENS,), folded)
    assert result.ok and "cancels out" in result.notes[0]
    later = check(source, target, (TOKENS,), folded, added("1.weight", TRANSPOSE))
    assert later.first_divergence.target == "1" and later.changes == ("1.weight",)


def test_a_key_bias_can_be_dropped():
    target = attention()
    target.k = nn.Linear(16, 16, bias=False)
    assert check(attention(), target).ok


def test_channels_last_inputs_layers_and_outputs():
    def last(net, x):
        return net.conv(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1) @ net.mix.weight[:, :, 0, 0].T

    parts = {"conv": nn.Conv2d(3, 5, 3), "mix": nn.Conv2d(5, 4, 1, bias=False)}
    source = Net(lambda net, x: net.mix(net.conv(x)), **parts)
    assert check(source, Net(last, **copy.deepcopy(parts)), (IMAGES,)).ok


def test_an_output_that_is_transposed_in_a_square_is_a_fault():
    source, target = (Net(f, **dense("a")) for f in (lambda n, x: n.a(x), lambda n, x: n.a(x).T))
    result = check(source, target, (RANDOM.standard_normal((16, 16)),))
    assert result.first_divergence.target == ""
    assert "another order" in result.first_divergence.cause


def test_keyword_inputs_and_nested_outputs():
    def nested(factor):
        def forward(net, x, *, gain):
            return {"first": net.a(x), "rest": [(net.b(x) * gain * factor, None)]}

        return Net(forward, **dense("a", "b"))

    gain = {"gain": np.float32([2])}
    assert check(nested(1), nested(1), (TOKENS,), kwargs=gain).ok
    assert check(nested(1), nested(1), (TOKENS, gain)).ok
    assert check(nested(1), nested(1), {"x": TOKENS, **gain}).ok
    wrong = check(nested(1), nested(1.001), (TOKENS, gain))
    assert "0.999" in wrong.first_divergence.cause


def test_a_layer_called_twice_and_branches_in_another_order():
    def one(net, x):
        return net.a(net.a(x).tanh()) + net.b(x)

    def other(net, x):
        return net.b(x) + net.a(net.a(x).tanh())

    models = Net(one, **dense("a", "b")), Net(other, **dense("a", "b"))
    assert check(*models).ok
    result = check(*models, (TOKENS,), swapped("a.*", "b.*"))
    assert set(result.changes) == set(result.repaired)


def test_an_activation_in_place_does_not_spoil_the_record():
    source, target = (
        nn.Sequential(nn.Linear(16, 16), nn.ReLU(inplace), nn.Linear(16, 4)) for inplace in (1, 0)
    )
    assert set(check(source, target).to_frame().verdict) == {"agrees"}


def test_a_fault_that_the_output_hides_is_found():
    """A layer scale of 1e-6 lets almost nothing of its branch through."""
    source, target = (Net(lambda n, x: x + 1e-7 * n.a(x), **dense("a")) for _ in range(2))
    result = check(source, target, (TOKENS,), added("a.weight", TRANSPOSE))
    assert result.first_divergence.target == "a" and result.repaired


def test_fused_attention_against_separate_layers():
    source = Net(lambda n, x: n.mha(x, x, x)[0], mha=nn.MultiheadAttention(16, 1, batch_first=True))
    target = attention(0.25)

    def rule(name):
        layer, leaf = name.split(".")
        if layer == "o":
            return [f"mha.out_proj.{leaf}"], []
        start = 16 * "qkv".index(layer)
        return [f"mha.in_proj_{leaf}"], [Op("slice", axis=0, start=start, stop=start + 16)]

    mapping = mapping_by(rule, target)
    assert ci.verify(trained(source), target, (TOKENS,), mapping).ok
    result = ci.verify(source, target, (TOKENS,), added("*.weight", TRANSPOSE)(mapping))
    assert result.first_divergence.target == "q" and len(result.changes) == 4


def test_bare_parameters_are_repaired_and_only_used_ones_confirmed():
    def model():
        bare = {name: nn.Parameter(torch.zeros(6, 16)) for name in ("position", "mask_token")}
        return Net(lambda n, x: n.a(x + n.position), **bare, **dense("a"))

    doubt = changed("*", lambda entry: replace(entry, status="review"))
    result = check(model(), model(), (TOKENS,), doubt, unloaded("position"))
    assert result.first_divergence.entries == ("position",)
    assert result.repaired["position"].status == "confirmed"
    assert result.repaired["mask_token"].status == "review"


def test_a_cache_that_a_replay_would_fill_twice():
    class Cache:
        def __init__(self):
            self.seen = []

    def block(net, x, cache):
        cache.seen.append(net.a(x))
        return net.c(F.silu(cache.seen[0]) * net.b(x))

    def model():
        return Net(lambda n, x: n.block(x, Cache()), block=Net(block, **dense(*"abc")))

    assert check(model(), model(), (TOKENS,), swapped("block.a.*", "block.b.*")).repaired


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_rounding_is_no_alarm_and_a_fault_still_is(dtype):
    models = torch_networks.Rotary(), torch_networks.Rotary().eval().to(dtype)
    assert check(*models, (IDS,)).ok
    result = check(*models, (IDS,), swapped("layers.1.gate_proj.*", "layers.1.up_proj.*"))
    assert result.first_divergence.target == "layers.1.gate_proj" and len(result.changes) == 2


def test_a_fault_of_a_tenth_shows_in_bfloat16_and_a_folded_scale_does_not():
    source, target = (nn.Sequential(attention(s), nn.LayerNorm(16)) for s in (0.25, 1))
    folded = added("0.q.*", Op("scale", factor=0.25))
    assert check(source, target.bfloat16(), (TOKENS,), folded).ok
    result = check(source, target, (TOKENS,), folded, added("1.weight", Op("scale", factor=1.1)))
    assert result.changes == ("1.weight",)


def test_rounding_that_a_model_amplifies_is_no_alarm():
    def by_parts(net, x):
        return net.b(torch.sin(10000 * (net.a(x / 3) * 3)))

    source = Net(lambda n, x: n.b(torch.sin(10000 * n.a(x))), **dense("a", "b", bias=False))
    target = Net(by_parts, **dense("a", "b", bias=False))
    result = check(source, target, (TOKENS / 4,))
    assert result.ok and result.output_error > 1e-4


def conv(inputs=4, **options):
    return nn.Conv2d(inputs, 4, 3, **options)


@pytest.mark.parametrize(
    ("original", "ported", "words"),
    [
        (nn.MaxPool2d(4, ceil_mode=True), nn.MaxPool2d(4), "ceil_mode=True"),
        (nn.MaxPool2d(2), nn.AvgPool2d(2), "MaxPool2d"),
        (nn.ReLU6(), nn.ReLU(), "ReLU6"),
        (nn.Identity(), nn.Softmax(1), "no Softmax"),
        (conv(padding=1, padding_mode="reflect"), conv(padding=1), "padding_mode='reflect'"),
        (nn.GroupNorm(2, 4), nn.GroupNorm(1, 4), "num_groups=2"),
        (nn.InstanceNorm2d(4, 1e-3), nn.InstanceNorm2d(4, 1e-5), "eps=0.001"),
    ],
)
def test_a_module_that_is_built_otherwise_is_named(original, ported, words):
    models = (nn.Sequential(conv(3), m, conv(padding=1)).eval() for m in (original, ported))
    found = check(*models, (IMAGES * 9,)).first_divergence
    assert (found.target, found.fault) == ("1", "code") and words in found.cause


def test_a_pool_that_is_a_function_has_its_padding_named():
    def model(pool):
        return Net(lambda net, x: net.b(pool(net.a(x).relu())), a=conv(3), b=conv())

    source = model(lambda x: F.max_pool2d(x, 3, 2, 1))
    target = model(lambda x: F.max_pool2d(F.pad(x, (0, 1, 0, 1)), 3, 2))
    cause = check(source, target, (IMAGES,)).first_divergence.cause
    assert "0 before and 1 after between a and b" in cause and "1 before and 1 after" in cause


def test_padding_before_a_layer_equals_padding_inside_it():
    source = nn.Sequential(conv(3), nn.Identity(), conv(padding=1))
    target = nn.Sequential(conv(3), nn.ZeroPad2d(1), conv())
    assert check(source, target, (IMAGES,)).ok
    flipped = added("2.weight", Op("flip", axes=(2, 3)))
    assert check(source, target, (IMAGES,), flipped).changes == ("2.weight",)


def test_execution_order_maps_opaque_names():
    def model(names):
        def forward(net, x):
            for name in names:
                x = getattr(net, name)(x).tanh()
            return x

        return Net(forward, **dense(*sorted(names)))

    source, target = trained(model(["zib", "kro", "mun", "ael"])), model(["w", "y", "u", "x"])
    assert ci.record(source, TOKENS).order[::2] == [
        f"{n}.weight" for n in ("zib", "kro", "mun", "ael")
    ]
    result = ci.verify(source, target, (TOKENS,))
    assert result.ok and result.repaired["u.weight"].sources == ("mun.weight",)


def test_a_target_that_crashes_is_a_divergence():
    source = Net(lambda n, x: n.b(n.a(x)), **dense("a", "b"))
    result = check(source, Net(lambda n, x: n.b(n.a(x)).view(5), **dense("a", "b")))
    assert "RuntimeError" in result.first_divergence.cause and result.repaired is None


def test_broken_and_missing_entries_count_as_faults():
    source, target = (
        nn.Sequential(nn.Linear(16, 8), nn.Linear(8, 4), nn.Linear(4, 2)) for _ in "ab"
    )
    result = check(
        source,
        target,
        (TOKENS,),
        added("0.weight", TRANSPOSE),
        lambda mapping: ci.Mapping(mapping.entries[:-1]),
    )
    assert result.changes == ("0.weight", "2.bias") and result.repaired


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": (TOKENS[..., :5],)}, r"fails in 0 on the inputs \(float32\[2, 6, 5\]\)"),
        ({"inputs": (TOKENS * np.nan,)}, "returns NaN"),
        ({"target_model": "net.ckpt"}, "^target_model must be a live model"),
        ({"kwargs": [1]}, "^kwargs must be a dict"),
        ({"repair_seconds": "soon"}, "^repair_seconds must be a number"),
        ({"mapping": {"a": "b"}}, "ci.propose"),
        ({"mapping": identity(attention())}, "no tensor of this name"),
    ],
)
def test_bad_arguments_are_named(change, message):
    source, target = (nn.Sequential(nn.Linear(16, 4)) for _ in range(2))
    arguments = {"target_model": target, "inputs": (TOKENS,), "mapping": identity(target)}
    with pytest.raises(ci.CheckpointError, match=message):
        ci.verify(source, **arguments | change)
