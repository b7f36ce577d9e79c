"""Files that Flax and Orbax wrote, from arrays that are spread over four devices."""

import flax
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
import torch
from flax import linen, nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import ckpt_inspect as ci
from tests.formats.builders import assert_holds, values
from tests.verification.foreign_ports import STEPS

DEVICES = 4


class Net(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.Dense(4)(linen.LayerNorm()(linen.Dense(8)(x)))


def parameters(dtype="float32"):
    random = np.random.default_rng(0)
    tree = Net().init(jax.random.key(0), STEPS)
    return jax.tree.map(lambda a: jax.numpy.asarray(random.normal(size=a.shape), dtype), tree)


def flat(tree):
    return {k: np.asarray(a) for k, a in flax.traverse_util.flatten_dict(tree, sep=".").items()}


def by_dots(checkpoint):
    return {name.replace("/", "."): array for name, array in values(checkpoint).items()}


def spread(array):
    mesh = Mesh(np.array(jax.devices("cpu")).reshape(2, DEVICES // 2), ("rows", "columns"))
    axes = ("rows", "columns")[-array.ndim :]
    return jax.device_put(array, NamedSharding(mesh, PartitionSpec(*axes)))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_msgpack_and_live_arrays(dtype, tmp_path):
    tree = parameters(dtype)
    (tmp_path / "m.msgpack").write_bytes(flax.serialization.to_bytes(tree))
    for source in (tmp_path / "m.msgpack", tree):
        np.testing.assert_equal(by_dots(ci.open(source)), flat(tree))
        assert ci.open(source).framework == "flax"


@pytest.mark.parametrize(("ocdbt", "zarr3"), [(True, False), (True, True), (False, False)])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_orbax_shards(ocdbt, zarr3, dtype, tmp_path):
    tree = jax.tree.map(spread, parameters(dtype))
    assert len(tree["params"]["Dense_0"]["kernel"].addressable_shards) == DEVICES
    handler = ocp.PyTreeCheckpointHandler(use_ocdbt=ocdbt, use_zarr3=zarr3)
    ocp.Checkpointer(handler).save(tmp_path / "m", tree)
    found = values(ci.open(tmp_path / "m"))
    np.testing.assert_equal(found, flat(tree))
    assert {array.dtype.name for array in found.values()} == {dtype}


def test_the_last_step_of_a_manager_is_ported_to_torch(tmp_path):
    tree = parameters()
    with ocp.CheckpointManager(tmp_path) as manager:
        manager.save(2, args=ocp.args.StandardSave(jax.tree.map(lambda a: a * 0, tree)))
        manager.save(10, args=ocp.args.StandardSave(jax.tree.map(spread, tree)))
    layers = torch.nn.Linear(6, 8), torch.nn.LayerNorm(8, eps=1e-6), torch.nn.Linear(8, 4)
    target = torch.nn.Sequential(*layers)
    ci.load_into(target, tmp_path, ci.propose(tmp_path, target))
    found = target(torch.as_tensor(STEPS)).detach()
    np.testing.assert_allclose(found, Net().apply(tree, STEPS), rtol=1e-3, atol=1e-4)


def test_an_nnx_state(tmp_path):
    layer = nnx.Linear(6, 4, rngs=nnx.Rngs(0))
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "m", nnx.to_pure_dict(nnx.state(layer)))
    expected = {"bias": np.asarray(layer.bias[...]), "kernel": np.asarray(layer.kernel[...])}
    assert_holds(ci.open(tmp_path / "m"), expected)
