"""Orbax and T5X folders as tensorstore writes them, and Keras' shards."""

import json
import pickle
import shutil

import h5py
import ml_dtypes
import msgpack
import numpy as np
import pytest
import tensorstore as ts

import ckpt_inspect as ci
from tests.builders import assert_same, noise, values_of

ARRAYS = {
    "params.dense.kernel": noise(7, 6),
    "params.embed": noise(8, 4).astype(ml_dtypes.bfloat16),
    "params.zeros": np.zeros((4, 4), np.float32),
    "count": np.array(3, np.int32),
}


def write_array(folder, key, array, ocdbt=False, zarr3=False, stores_zeros=True):
    chunks = [3] * array.ndim
    grid = {"chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunks}}}
    files = {"driver": "file", "path": f"{folder}/"}
    spec = {
        "driver": "zarr3" if zarr3 else "zarr",
        "kvstore": {"driver": "ocdbt", "base": files} if ocdbt else files,
        "path": key,
        "metadata": grid if zarr3 else {"chunks": chunks, "compressor": {"id": "zstd"}},
        "store_data_equal_to_fill_value": stores_zeros,
    }
    ts.open(spec, create=True, dtype=array.dtype, shape=array.shape).result().write(array).result()


def orbax_tree(folder, arrays=ARRAYS, ocdbt=False, zarr3=False, stores_zeros=True):
    leaves = {}
    for name, array in (arrays | {"step": np.array(5)}).items():
        write_array(folder, name, array, ocdbt, zarr3, stores_zeros)
        leaves[name] = {
            "key_metadata": [{"key": key} for key in name.split(".")],
            "value_metadata": {"value_type": "scalar" if name == "step" else "jax.Array"},
        }
    index = {"tree_metadata": leaves, "use_ocdbt": ocdbt, "use_zarr3": zarr3}
    index["store_array_data_equal_to_fill_value"] = stores_zeros
    (folder / "_METADATA").write_text(json.dumps(index))
    return folder


@pytest.mark.parametrize("stores_zeros", [False, True])
@pytest.mark.parametrize("zarr3", [False, True])
@pytest.mark.parametrize("ocdbt", [False, True])
def test_each_way_of_storing_a_tree(tmp_path, ocdbt, zarr3, stores_zeros):
    checkpoint = ci.open(orbax_tree(tmp_path / "tree", ARRAYS, ocdbt, zarr3, stores_zeros))
    assert (checkpoint.framework, checkpoint.metadata) == ("flax", {"step": 5})
    assert_same(values_of(pickle.loads(pickle.dumps(checkpoint))), ARRAYS)
    assert_same(values_of(ci.convert(checkpoint, None, tmp_path / "a.safetensors").path), ARRAYS)


@pytest.mark.parametrize(
    ("lost", "cause"), [("params.embed/2.1", "5 of its 6 chunks"), ("count/.zarray", "'count'")]
)
def test_a_lost_file_is_not_read_as_zeros(tmp_path, lost, cause):
    earlier = ci.open(orbax_tree(tmp_path))
    (tmp_path / lost).unlink()
    with pytest.raises(ci.CheckpointError, match=cause):
        ci.open(tmp_path)
    with pytest.raises(ci.CheckpointError, match=lost.split("/")[0]):
        values_of(earlier)


@pytest.mark.parametrize("ocdbt", [False, True])
def test_a_folder_that_was_saved_again_is_not_mixed_with_the_old(tmp_path, ocdbt):
    earlier = ci.open(orbax_tree(tmp_path / "tree", ocdbt=ocdbt))
    newer = orbax_tree(tmp_path / "new", {n: a + a for n, a in ARRAYS.items()}, ocdbt)
    (tmp_path / "tree").rename(tmp_path / "old")
    newer.rename(tmp_path / "tree")
    with pytest.raises(ci.CheckpointError, match="changed after it was opened"):
        earlier["params.embed"].read()


def test_a_manager_opens_at_its_last_finished_step(tmp_path):
    for step in ("9", "10", "11.orbax-checkpoint-tmp"):
        for item in ("params", "opt"):
            orbax_tree(tmp_path / step / item, {"w": noise(4, seed=len(step + item))})
        about = {"item_handlers": {"params": "", "opt": ""}}
        (tmp_path / step / "_CHECKPOINT_METADATA").write_text(json.dumps(about))
    assert_same(values_of(tmp_path), {"params.w": noise(4, seed=8), "opt.w": noise(4, seed=5)})
    with pytest.raises(ci.CheckpointError, match="not saved to the end"):
        ci.open(tmp_path / "11.orbax-checkpoint-tmp")
    shutil.rmtree(tmp_path / "10/opt")
    with pytest.raises(ci.CheckpointError, match="needs 'opt'"):
        ci.open(tmp_path)


def t5x_folder(folder, path="target.w"):
    write_array(folder, "target.w", noise(7, 6))
    write_array(folder, "target.e", ARRAYS["params.embed"].view(np.uint16))
    target = {
        "w": {"driver": "zarr", "metadata": {}, "kvstore": {"driver": "file", "path": path}},
        "e": {"driver": "zarr", "metadata": {}, "kvstore": {"driver": "gcs"}, "path": "target.e"},
    }
    tree = {"version": 3, "optimizer": {"target": target}}
    (folder / "checkpoint").write_bytes(msgpack.packb(tree))
    return folder


def test_t5x(tmp_path):
    step = t5x_folder(tmp_path / "checkpoint_1000")
    expected = {"optimizer.target.w": noise(7, 6), "optimizer.target.e": ARRAYS["params.embed"]}
    for path in (tmp_path, step, step / "checkpoint"):
        assert_same(values_of(path), expected)
    with pytest.raises(ci.CheckpointError, match="outside its folder"):
        ci.open(t5x_folder(tmp_path / "other", path=".."))


def test_early_orbax_points_to_its_arrays(tmp_path):
    write_array(tmp_path, "a.w", noise(5), ocdbt=True)
    (tmp_path / "checkpoint").write_bytes(msgpack.packb({"a": {"w": "PLACEHOLDER://a.w"}}))
    assert_same(values_of(tmp_path), {"a.w": noise(5)})


def test_keras_shards(tmp_path):
    names = [f"net_{number:05}.weights.h5" for number in range(2)]
    for number, array in enumerate([noise(4, 3), noise(3)]):
        with h5py.File(tmp_path / names[number], "w") as file:
            file[f"layers/dense/vars/{number}"] = array
    index = {"weight_map": {"/layers/dense/vars": names}}
    (tmp_path / "net.weights.json").write_text(json.dumps(index))
    expected = {"layers/dense/kernel": noise(4, 3), "layers/dense/bias": noise(3)}
    assert_same(values_of(tmp_path), expected)
    assert "Open net.weights.json" in ci.open(tmp_path / names[0]).incomplete
    (tmp_path / names[1]).unlink()
    with pytest.raises(ci.CheckpointError, match=names[1]):
        ci.open(tmp_path)
