"""Weight norm, spectral norm and pruning, against the weights that torch computes."""

import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.computing import casting, views
from ckpt_inspect.encodings import decode
from ckpt_inspect.encodings.schemes.weight_norm import parts_from_weight
from ckpt_inspect.ops import tiles
from ckpt_inspect.ops.chain import evaluate
from tests.builders import noise

torch = pytest.importorskip("torch")
prune = pytest.importorskip("torch.nn.utils.prune")
nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

SPELLINGS = pytest.mark.parametrize("utils", [nn.utils, nn.utils.parametrizations])


@pytest.fixture(autouse=True)
def seeded_with_small_tiles(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(tiles, "TILE_BYTES", 20)


def decoded(thing):
    checkpoint = ci.open(thing)
    return decode(checkpoint, checkpoint.description)


def assert_gives_the_weight(layer):
    layer.eval()(torch.ones(1, 4, 9))
    decoding = decoded(layer.state_dict())
    assert sorted(decoding.tensors) == ["bias", "weight"] and not decoding.refused
    assert not any(step.doubts for step in decoding.steps["weight"])
    weight = decoding.tensors["weight"]
    streamed = views.view_of(weight, casting.Losses())
    assert isinstance(streamed, tiles.Tiled)
    for values in (weight.read(), streamed.read(tuple(slice(0, n) for n in weight.shape))):
        np.testing.assert_allclose(values, layer.weight.detach(), rtol=1e-5, atol=1e-7)


@SPELLINGS
@pytest.mark.parametrize("dim", [0, 1, 2, None])
def test_weight_norm(utils, dim):
    layer = utils.weight_norm(nn.Conv1d(4, 4, 4), dim=dim)
    for parameter in layer.parameters():
        parameter.data *= 1 + torch.rand_like(parameter)
    assert_gives_the_weight(layer)


@SPELLINGS
@pytest.mark.parametrize("kind", [nn.Conv1d, nn.ConvTranspose1d])
@pytest.mark.parametrize("outputs", [4, 6])
def test_spectral_norm(utils, kind, outputs):
    layer = utils.spectral_norm(kind(4, outputs, 3))
    layer(torch.ones(1, 4, 9))
    assert_gives_the_weight(layer)


def test_pruning_also_under_weight_norm():
    assert_gives_the_weight(prune.l1_unstructured(nn.Conv1d(4, 5, 3), "weight", 0.5))
    layer = prune.l1_unstructured(nn.utils.weight_norm(nn.Conv1d(4, 5, 3)), "weight_v", 0.3)
    layer(torch.ones(1, 4, 9))
    assert_gives_the_weight(layer)


@SPELLINGS
@pytest.mark.parametrize("dim", [0, 2, None])
def test_a_plain_weight_into_a_weight_normed_target(utils, dim):
    layer, weight = utils.weight_norm(nn.Conv1d(4, 5, 3), dim=dim), noise(5, 4, 3)
    weight[2] = 0  # torch would divide by its norm
    (target,) = decoded(layer).steps["weight"]
    parts = parts_from_weight(target, weight.shape, ci.open(layer))
    state = {key: torch.tensor(evaluate([weight], ops)) for key, ops in parts.items()}
    layer.load_state_dict(state | {"bias": layer.bias})
    layer(torch.ones(1, 4, 9))
    np.testing.assert_allclose(layer.weight.detach(), weight, atol=1e-6)


def test_paddles_flat_magnitude_is_a_guess_for_a_square_weight():
    for shape, is_guess in [((6, 4), False), ((4, 4), True)]:
        decoding = decoded({"weight_v": noise(*shape), "weight_g": abs(noise(4))})
        assert bool(decoding.steps["weight"][0].doubts) == is_guess
        norms = np.linalg.norm(decoding.tensors["weight"].read(), axis=int(is_guess))
        np.testing.assert_allclose(norms, abs(noise(4)), rtol=1e-5)


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        (lambda: nn.utils.parametrizations.orthogonal(nn.Linear(3, 3)), "does not say which"),
        (lambda: {"weight_g": noise(3, 1)}, "lacks its direction"),
        (lambda: {"weight_g": noise(5, 1), "weight_v": noise(3, 2)}, "fits no axis"),
        (lambda: {"weight_orig": noise(3, 2)}, "weight_mask"),
        (lambda: {"weight_orig": noise(3, 2), "weight_mask": noise(3)}, "one shape"),
    ],
)
def test_what_cannot_be_computed_is_refused(state, cause):
    (refused,) = decoded(state()).refused
    assert cause in refused.problem


def test_a_gate_and_a_value_are_no_weight_norm():
    assert not decoded({"proj_g": noise(4, 4), "proj_v": noise(4, 4)}).steps


@pytest.mark.parametrize("swap", [False, True])
@pytest.mark.parametrize(
    ("direction", "magnitude"),
    [
        ("Conv_0/kernel", "WeightNorm_0/Conv_0/kernel/scale"),
        ("conv/layer/kernel", "conv/g"),
        ("conv/v", "conv/g"),
    ],
)
def test_two_spellings_of_weight_norm_exchange_their_parts(direction, magnitude, swap):
    v, g = noise(6, 4, 3), noise(6, 1, 1)
    sides = [
        {"conv.weight_v": v, "conv.weight_g": g},
        {direction: v.transpose(2, 1, 0), magnitude: g.ravel()},
    ]
    source, target = sides[:: -1 if swap else 1]
    mapping = ci.propose(source, {name: np.zeros_like(x) for name, x in target.items()})
    for entry in mapping.entries:
        made = evaluate([source[name] for name in entry.sources], entry.ops)
        np.testing.assert_array_equal(made, target[entry.target])


def test_a_computed_weight_is_in_doubt_while_the_target_waits_for_one_of_its_parts():
    source = {"conv.weight_v": noise(6, 4, 3), "conv.weight_g": noise(6, 1, 1)}
    target = {"conv.weight": np.zeros((6, 4, 3), "float32")}
    assert ci.propose(source, target)["conv.weight"].status == "sure"
    target["lengths.first"] = np.zeros(6, "float32")
    assert ci.propose(source, target)["conv.weight"].status == "review"
