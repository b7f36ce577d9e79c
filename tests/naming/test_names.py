import pytest

from ckpt_inspect.checkpoint import Tensor
from ckpt_inspect.naming.families import families, folded
from ckpt_inspect.naming.frameworks import guess_framework
from ckpt_inspect.naming.parts import classify
from ckpt_inspect.naming.patterns import Pattern


def parts_of(*names, shape=(4, 2)):
    return classify({name: Tensor(name, shape, "float32") for name in names})


@pytest.mark.parametrize(
    ("owner", "follower", "kind", "slot"),
    [
        ("fc.weight", "moment1.fc.weight", "optimizer", "first moment"),
        ("fc.weight", "accum.fc.weight", "optimizer", "accum"),
        ("fc/kernel", "fc/kernel/Adam_1", "optimizer", "second moment"),
        ("fc.w_0", "fc.w_0_velocity_0", "optimizer", "velocity"),
        ("params/fc/kernel", "opt_state/0/mu/fc/kernel", "optimizer", "first moment"),
        ("model.fc.weight", "optimizer.state.0.exp_avg", "optimizer", "first moment"),
        ("model.fc.weight", "ema.fc.weight", "ema", None),
        ("model.net.fc.weight", "model_ema.netfcweight", "ema", None),
        ("fc/kernel", "fc/kernel/ExponentialMovingAverage", "ema", None),
    ],
)
def test_a_slot_or_an_average_finds_its_parameter(owner, follower, kind, slot):
    parts = parts_of(owner, follower)
    assert (parts[owner].kind, parts[follower]) == ("weights", (kind, owner, slot))


@pytest.mark.parametrize(
    "names",
    [
        ["attn.v.weight", "attn.weight"],
        ["model.2.m.0.weight", "model.2.0.weight"],
        ["ema.fc.weight"],
        ["mask_token", "mask_head.weight"],
    ],
)
def test_layers_with_such_names_are_weights(names):
    assert {part.kind for part in parts_of(*names).values()} == {"weights"}


def test_repeats_fold_in_the_order_of_their_numbers():
    names = [f"h.{i}.mlp.fc{n}.weight" for i in (0, 1, 10, *range(2, 10)) for n in (1, 2)]
    first, second = families(names).values()
    assert (folded(first), second[-1]) == ("h.{0..10}.mlp.fc1.weight", "h.10.mlp.fc2.weight")


def test_a_pattern_shifts_its_index():
    old, new = Pattern("layer{i}.*"), Pattern("blocks.{i-1}.*")
    assert old.rewrite("layer3.fc.bias", new) == "blocks.2.fc.bias"
    assert old.rewrite("layers.fc.bias", new) is None


@pytest.mark.parametrize(
    ("names", "framework", "layouts"),
    [
        ("conv.weight bn.running_var", "torch", "torch"),
        ("dense/kernel:0 dense/bias:0", "tensorflow", "tensorflow"),
        ("Dense_0/kernel LayerNorm_0/scale", "flax", "flax"),
        ("linear_0.w_0", "paddle", "paddle"),
        ("conv.weight bn.moving_variance", "mindspore", "mindspore"),
        ("fc.weight norm.gamma", None, "mindspore"),
        ("conv.weight fc.weight head.kernel", "tensorflow", None),
    ],
)
def test_the_names_show_the_framework(names, framework, layouts):
    assert guess_framework(names.split()) == framework
    assert guess_framework(names.split(), for_layouts=True) == layouts
