"""Every permutation of the catalogue that a mapping lacks is found by running, and repaired."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import ckpt_inspect as ci
from ckpt_inspect.ops import Op
from ckpt_inspect.ops.layouts import HEAD_SIZES, LAYOUTS, Layout, Permutation
from tests.verification.ports import mapping_by
from tests.verification.test_unusual_ports import IMAGES, TOKENS, Net
from tests.verification.torch_networks import trained


def attend(q, k, v, size, turn=lambda x: x):
    q, k, v = (x.unflatten(-1, (-1, size)).transpose(1, 2) for x in (q, k, v))
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    return F.scaled_dot_product_attention(turn(q), turn(k), v).transpose(1, 2).flatten(2)


def rotated(x):
    angles = torch.arange(x.shape[2])[:, None] * torch.linspace(1, 0.1, x.shape[3] // 2)
    a, b = x.chunk(2, -1)
    return torch.cat([a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()], -1)


def apart(size, queries=2, turn=lambda x: x):
    """Attention with two key heads. No attribute gives the head size away."""
    widths = {"q": queries * size, "k": 2 * size, "v": 2 * size}
    return Net(
        lambda n, x: n.o(attend(n.q(x), n.k(x), n.v(x), size, turn)),
        **{name: nn.Linear(16, width) for name, width in widths.items()},
        o=nn.Linear(queries * size, 16),
    )


def fused(size, queries=2, groups=1):
    """With `groups`, qkv holds q, k and v for each key head in turn."""
    widths = [queries * size, 2 * size, 2 * size]

    def forward(net, x):
        parts = net.qkv(x).unflatten(-1, (groups, -1)).split([w // groups for w in widths], -1)
        return net.o(attend(*(x.flatten(2) for x in parts), size))

    return Net(forward, qkv=nn.Linear(16, sum(widths)), o=nn.Linear(queries * size, 16))


def gated():
    return Net(lambda n, x: n.o(F.glu(n.up(x))), up=nn.Linear(16, 48), o=nn.Linear(24, 16))


def recurrent(kind):
    return Net(
        lambda n, x: n.o(n.rnn(x)[0]), rnn=kind(16, 10, batch_first=True), o=nn.Linear(10, 4)
    )


def flattening():
    return nn.Sequential(nn.Conv2d(3, 6, 3, 2), nn.Flatten(), nn.Linear(54, 4))


def upsampling(factor):
    return nn.Sequential(
        nn.Conv2d(3, 5 * factor**2, 3), nn.PixelShuffle(factor), nn.Conv2d(5, 3, 3)
    )


# For each row of the catalogue: a model, its input, the layers that have the layout, and words
# that the labels of the permutations to plant must end in.
MODELS = {
    "rotary permutation": [
        (apart(size, 4, rotated), TOKENS, ("q", "k"), f"size {size}") for size in HEAD_SIZES
    ],
    "per-head permutation": [
        (fused(size), TOKENS, ("qkv",), f"size {size}") for size in HEAD_SIZES
    ],
    "grouping by key head": [
        (fused(size, queries), TOKENS, ("qkv",), f"2 key heads, head size {size}")
        for size, queries in ((16, 4), (32, 6))
    ],
    "alternation of rows": [(gated(), TOKENS, ("up",), "")],
    "order of fused parts": [
        (gated(), TOKENS, ("up",), "halves swapped"),
        (fused(8), TOKENS, ("qkv",), "thirds swapped"),
    ],
    "gate order": [(recurrent(kind), TOKENS, ("rnn",), "") for kind in (nn.LSTM, nn.GRU)],
    "input channel order": [
        (flattening(), IMAGES, ("0",), "BGR"),
        (gated(), TOKENS, ("o",), "halves swapped"),
    ],
    "flatten order": [(flattening(), IMAGES, ("2",), "")],
    "pixel shuffle order": [(upsampling(n), IMAGES, ("0",), f"{n * n} pixels") for n in (2, 3)],
}


def cases():
    for layout in LAYOUTS:
        axis = int(layout.acts_on == "inputs")
        for model, inputs, layers, ending in MODELS[layout.name]:
            length = next(model.get_submodule(layers[-1]).parameters()).shape[axis]
            ways = [w for w in layout.permutations(length, None) if w.label.endswith(ending)]
            assert ways, (layout.name, ending)
            for way in ways:
                yield pytest.param(layout, way, model, inputs, layers, id=f"{length}: {way.label}")


def check_repair(layout, way, model, inputs, layers):
    """The source stores its weights so that they need `way`, and permutes them as it runs."""
    axis = int(layout.acts_on == "inputs")
    truth = trained(copy.deepcopy(model))
    source = copy.deepcopy(truth)
    moved = []
    for name, weight in source.named_parameters():
        if name.partition(".")[0] in layers and weight.ndim > axis:
            length = weight.shape[axis]
            order = torch.from_numpy(way.op((length,), 0).apply(np.arange(length)).copy())
            weight.data = weight.data.index_select(axis, order.argsort())
            moved.append((name, order))
    for layer in layers:
        order = next(order for name, order in moved if name.startswith(f"{layer}."))
        setattr(source, layer, Permuting(source.get_submodule(layer), order, axis))

    target = copy.deepcopy(model)
    mapping = mapping_by(lambda name: ([stored_name(name, layers)], []), target)
    result = ci.verify(source.eval(), target.eval(), (inputs,), mapping)
    assert not result.ok and result.repaired is not None, result
    assert layout.name in result.first_divergence.cause
    ci.load_into(target, source, result.repaired)
    torch.testing.assert_close(target.state_dict(), truth.state_dict(), rtol=0, atol=0)


def stored_name(name, layers):
    layer, _, leaf = name.partition(".")
    return f"{layer}.inner.{leaf}" if layer in layers else name


class Permuting(nn.Module):
    """Runs a layer whose channels or gates are stored in another order."""

    def __init__(self, inner, order, axis):
        super().__init__()
        self.inner, self.order, self.axis = inner, order, axis

    def forward(self, x):
        channels = 1 if isinstance(self.inner, nn.Conv2d) else -1
        if isinstance(self.inner, nn.RNNBase):
            weights = {name: w[self.order] for name, w in self.inner.named_parameters()}
            return torch.func.functional_call(self.inner, weights, x)
        if self.axis:
            return self.inner(x.index_select(channels, self.order.argsort()))
        return self.inner(x).index_select(channels, self.order)


@pytest.mark.parametrize(("layout", "way", "model", "inputs", "layers"), list(cases()))
def test_each_permutation_of_the_catalogue_is_repaired(layout, way, model, inputs, layers):
    check_repair(layout, way, model, inputs, layers)


@pytest.mark.parametrize("acts_on", ["outputs", "inputs"])
@pytest.mark.parametrize("size", [0, 8])
def test_a_new_row_of_the_catalogue_is_repaired(acts_on, size):
    order = (5, 3, 0, 4, 1, 2)
    way = Permutation("mixed", lambda rank, axis, _: Op("reorder", axis=axis, order=order), size)
    layout = Layout("order of sixths", "Sixths", lambda n, _: [way] * (n % 6 == 0), acts_on)
    arguments = layout, way, gated(), TOKENS, ("up" if acts_on == "outputs" else "o",)
    with pytest.raises(AssertionError):
        check_repair(*arguments)
    LAYOUTS.append(layout)
    try:
        check_repair(*arguments)
    finally:
        LAYOUTS.remove(layout)


def split_or_joined(source, target, groups):
    """The mapping between a fused and a split attention, as if qkv were in `groups` groups."""
    widths = [
        (source if hasattr(source, "q") else target).get_submodule(n).out_features for n in "qkv"
    ]

    def rule(name):
        layer, leaf = name.split(".")
        if layer == "o":
            return [name], []
        shape = tuple(target.get_parameter(name).shape)
        if layer == "qkv":
            sources, cut = [f"{n}.{leaf}" for n in "qkv"], {"op": "concat"}
        else:
            start = sum(widths[: "qkv".index(layer)])
            bounds = {"start": start // groups, "stop": (start + shape[0]) // groups}
            sources, cut = [f"qkv.{leaf}"], {"op": "slice", **bounds}
        if groups == 1:
            return sources, [Op(**cut, axis=0)]
        grouped = Op("reshape", shape=(groups, -1, *shape[1:]))
        return sources, [grouped, Op(**cut, axis=1), Op("reshape", shape=shape)]

    return mapping_by(rule, target)


@pytest.mark.parametrize("fused_side", ["source", "target"])
@pytest.mark.parametrize(("size", "queries"), [(80, 2), (96, 6), (48, 4)])
@pytest.mark.parametrize(("groups", "assumed"), [(2, 1), (1, 2), (2, 4)])
def test_qkv_by_head_against_separate_layers(fused_side, size, queries, groups, assumed):
    models = fused(size, queries, groups), apart(size, queries)
    source, target = models if fused_side == "source" else models[::-1]
    result = ci.verify(trained(source), target, (TOKENS,), split_or_joined(source, target, assumed))
    assert result.repaired is not None, result
    assert "per-head" in result.first_divergence.cause
    assert all(entry.is_filled for entry in result.repaired.invert().entries)

    truth = copy.deepcopy(target)
    ci.load_into(truth, source, split_or_joined(source, target, groups))
    ci.load_into(target, source, result.repaired)
    torch.testing.assert_close(target.state_dict(), truth.state_dict(), rtol=0, atol=0)
