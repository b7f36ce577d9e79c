"""TensorFlow and Keras, on files built here. tests/peers has those of the real ones."""

import json
import sys
import zipfile

import ml_dtypes
import numpy as np
import pytest

import ckpt_inspect as ci
from tests.formats.builders import (
    WEIGHTS,
    assert_holds,
    field,
    hdf5_file,
    tf_bundle,
    tf_shape,
    written,
    zipped,
)

KERNEL, BIAS = WEIGHTS.values()
VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"


@pytest.mark.parametrize(
    "name", ["", "checkpoint", "m-2", "m-2.index", "m-2.meta", "m-2.data-00000-of-00001"]
)
def test_by_prefix_folder_or_any_file(name, tmp_path):
    tf_bundle(tmp_path / "m-1", {"old": BIAS})
    tf_bundle(tmp_path / "m-2")
    written(tmp_path / "m-2.meta", b"\n\x03abc")
    written(tmp_path / "checkpoint", 'model_checkpoint_path: "/trained/elsewhere/m-2"\n')
    assert_holds(ci.open(tmp_path / name), WEIGHTS)


def test_a_saved_model(tmp_path):
    tf_bundle(tmp_path / "variables" / "variables")
    written(tmp_path / "saved_model.pb", b"\x08\x01\x12\x02\x0a\x00")
    assert_holds(ci.open(tmp_path), WEIGHTS)


def test_a_partitioned_variable(tmp_path):
    whole = np.arange(130, dtype=np.float32).reshape(65, 2)
    pieces = {b"\x80\xc0\x40": whole[:64], b"\xc0\x40\x81": whole[64:]}
    stored = {b"\0w\0\1\1\2" + place + b"\x80\x7f": piece for place, piece in pieces.items()}
    extents = (field(1, field(1, start), field(2, size)) for start, size in ((0, 64), (64, 1)))
    slices = b"".join(field(7, extent, field(1, b"")) for extent in extents)
    entry = field(1, 1) + tf_shape(whole) + slices
    assert_holds(ci.open(tf_bundle(tmp_path / "m", stored, {b"w": entry})), {"w": whole})


def test_a_missing_data_file(tmp_path):
    index = tf_bundle(tmp_path / "m")
    (tmp_path / "m.data-00000-of-00001").unlink()
    with pytest.raises(ci.CheckpointError, match=r"m\.data-00000-of-00001', which is missing"):
        ci.open(index)


def test_object_paths_become_variable_names(tmp_path):
    cases = [
        ("layer_with_weights-2/kernel", "stem/kernel", "stem/kernel"),
        ("layer_with_weights-10/kernel", "same/kernel", "layer_with_weights-10/kernel"),
        ("layer_with_weights-11/kernel", "same/kernel", "layer_with_weights-11/kernel"),
        ("model/layers/0/w", "dense_7/kernel", "model/layers/0/w"),
        ("optimizer/_trainable_variables/0", "net/head/kernel", "net/head/kernel"),
        ("optimizer/_variables/2", "adam/head_momentum", "optimizer/adam/head_momentum"),
    ]
    graph = b"".join(field(1, field(2, field(2, own), field(3, p + VALUE))) for p, own, _ in cases)
    stored = {path + VALUE: BIAS for path, _, _ in sorted(cases)}
    stored |= {"_CHECKPOINTABLE_OBJECT_GRAPH": graph, "label" + VALUE: b"tiny"}
    checkpoint = ci.open(tf_bundle(tmp_path / "m", stored))
    assert list(checkpoint) == [name for _, _, name in cases]
    assert checkpoint.metadata == {"label": "tiny"}


def test_old_keras_keeps_the_order_of_the_model(tmp_path):
    names = ["z/z/kernel:0", "z/z/bias:0", "a/a/kernel:0"]
    attributes = {
        "model_weights": {"layer_names0": [b"z"], "layer_names1": [b"a"]},
        "model_weights/z": {"weight_names": [b"z/kernel:0", b"z/bias:0"]},
        "model_weights/a": {"weight_names": [b"a/kernel:0"]},
    }
    arrays = {f"model_weights/{name}": BIAS for name in sorted(names)}
    checkpoint = ci.open(hdf5_file(tmp_path / "m.h5", arrays, attributes))
    assert (list(checkpoint), checkpoint.framework) == (names, "keras")


KERAS_3 = {
    "layers/conv2d/vars/0": KERNEL,
    "layers/conv2d/vars/1": BIAS,
    **{f"layers/batch_normalization/vars/{number}": BIAS + number for number in range(3)},
}
LAYER_NAMES = {
    "layers/conv2d/vars": {"name": "stem"},
    "layers/batch_normalization/vars": {"name": "bn"},
}
# Three variables could lack either gamma or beta, so they keep their numbers.
READABLE = {
    "stem/kernel": KERNEL,
    "stem/bias": BIAS,
    **{f"bn/vars/{n}": BIAS + n for n in range(3)},
}


@pytest.mark.parametrize("compression", [None, zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_keras_3_names(compression, tmp_path):
    path = hdf5_file(tmp_path / "m.weights.h5", KERAS_3, LAYER_NAMES)
    if compression is not None:
        path = written(
            tmp_path / "m.keras", zipped({"model.weights.h5": path.read_bytes()}, compression)
        )
    assert_holds(ci.open(path), READABLE)


def test_keras_3_shards(tmp_path):
    for group in LAYER_NAMES:
        arrays = {name: array for name, array in KERAS_3.items() if name.startswith(group)}
        hdf5_file(tmp_path / f"{len(arrays)}.h5", arrays, {group: LAYER_NAMES[group]})
    homes = dict(zip((f"/{group}" for group in LAYER_NAMES), (["2.h5"], "3.h5"), strict=True))
    assert_holds(ci.open(written(tmp_path / "m.json", json.dumps({"weight_map": homes}))), READABLE)


def test_layers_of_one_class_go_by_their_numbers(tmp_path):
    arrays = {f"layers/dense{end}/vars/0": np.eye(2) for end in ("_10", "", "_2")}
    assert list(ci.open(hdf5_file(tmp_path / "m.h5", arrays))) == [
        f"layers/dense{end}/kernel" for end in ("", "_2", "_10")
    ]


@pytest.mark.parametrize("options", [{"compression": "gzip"}, {"dtype": ">f4"}])
def test_compressed_or_big_endian_hdf5(options, tmp_path):
    assert_holds(ci.open(hdf5_file(tmp_path / "m.h5", {"w": KERNEL}, **options)), {"w": KERNEL})


def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch):
    path = hdf5_file(tmp_path / "m.h5")
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ci.CheckpointError, match=r"pip install .*\[keras\]"):
        ci.open(path)


def custom_layers(path):
    """Classes and names that only end like Keras' own, and a quantised layer without a bias."""
    arrays = {
        "layers/my_layer_norm/vars/0": BIAS,
        "layers/my_layer_norm/vars/1": BIAS + 1,
        "block/attention_dense/vars/0": np.eye(2, dtype="f"),
        "block/attention_dense/vars/1": BIAS,
        "block/fc/vars/0": np.eye(2, dtype="f"),
        "layers/dense/vars/0": np.eye(2, dtype="i1"),
        "layers/dense/vars/1": BIAS,
    }
    names = {"block": "block", "block/attention_dense": "scaled", "block/fc": "dense_3"}
    names |= {"layers/my_layer_norm": "norm", "layers/dense": "head"}
    attributes = {f"{group}/vars": {"name": name} for group, name in names.items()}
    return hdf5_file(path, {**arrays, "block/vars/0": BIAS}, attributes)


def test_keras_3_variables_are_named_only_where_the_class_is_known(tmp_path):
    homes = ("norm", "block/attention_dense", "head")
    numbered = {f"{home}/vars/{number}" for home in homes for number in range(2)}
    expected = numbered | {"block/fc/kernel", "block/vars/0"}
    assert set(ci.open(custom_layers(tmp_path / "m.weights.h5"))) == expected


def test_a_mapping_with_the_names_that_were_guessed_still_works(tmp_path):
    source = ci.open(custom_layers(tmp_path / "m.weights.h5"))
    then = {"norm/beta": BIAS + 1, "block/attention_dense/kernel": np.eye(2, dtype="f")}
    stored = ci.convert(then, None, tmp_path / "then.npz").mapping.confirm(*then)
    mapping = stored.save(tmp_path / "stored.json")
    assert not ci.Mapping.load(mapping).problems(source)
    assert_holds(ci.open(ci.convert(source, mapping, tmp_path / "now.npz").path), then)
    assert set(ci.diff(source, then, mapping).status) == {"same"}
    assert ci.propose(source, then, start=mapping)["norm/beta"].sources == ("norm/vars/1",)
    assert "norm/beta" not in source
    np.testing.assert_equal(source["norm/beta"].read(), BIAS + 1)


def test_a_mapping_follows_the_numbers_of_another_build(tmp_path):
    def build(*layers):
        arrays = {f"{layer}/bias": BIAS + n for n, layer in enumerate(layers)}
        return ci.open(arrays, framework="keras")

    first = build("dense", "dense_1")
    mapping = ci.propose(first, {"a": BIAS, "b": BIAS}).set_source("a", "dense/bias")
    mapping = mapping.derive("twice", "dense_1/bias", {"op": "scale", "factor": 2})
    stored = mapping.set_source("b", "twice").save(tmp_path / "m.json")
    for again in (build("dense_1", "dense_2"), build("dense_9", "dense_10")):
        written = ci.convert(again, stored, tmp_path / "m.npz", force=True).path
        assert_holds(ci.open(written), {"a": BIAS, "b": 2 * (BIAS + 1)})
    for other in (build("dense_1", "dense_3"), build("dense_1", "dense_2", "dense_3")):
        assert ci.Mapping.load(stored).problems(other)


def test_opaque_values_are_bfloat16_for_keras_and_otherwise_listed(tmp_path):
    half = BIAS.astype(ml_dtypes.bfloat16)
    attributes = {"model_weights": {"layer_names": [b"a"]}}
    attributes["model_weights/a"] = {"weight_names": [b"bias"]}
    path = hdf5_file(tmp_path / "m.h5", {"model_weights/a/bias": half.view("V2")}, attributes)
    assert_holds(ci.open(path), {"a/bias": half})
    unknown = ci.open(hdf5_file(tmp_path / "other.h5", {"w": half.view("V2")}))["w"]
    with pytest.raises(ci.CheckpointError, match="opaque16"):
        unknown.read()
