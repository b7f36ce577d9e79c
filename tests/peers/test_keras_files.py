"""Files that Keras wrote, and the names that they share with the live model."""

import json
import zipfile

import keras
import numpy as np
import pytest

import ckpt_inspect as ci
from tests.formats.builders import values
from tests.peers import keras_networks as networks
from tests.verification.foreign_ports import STEPS


def small(dtype="float32"):
    layers = [keras.layers.Conv2D(2, 3, name="stem", dtype=dtype)]
    layers += [keras.layers.BatchNormalization(name="bn"), keras.layers.Dense(300, name="fc")]
    return networks.trained(keras.Sequential([keras.Input((4, 4, 3)), *layers], name="net"))


def weights_of(model):
    return {weight.path.removeprefix("net/"): weight.numpy() for weight in model.weights}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["m.keras", "m.weights.h5", "m.h5"])
def test_every_kind_of_file(name, dtype, tmp_path):
    model = small(dtype)
    (model.save_weights if "weights" in name else model.save)(tmp_path / name)
    found = {key.rpartition("net/")[2]: a for key, a in values(ci.open(tmp_path / name)).items()}
    np.testing.assert_equal(found, weights_of(model))
    assert found["stem/kernel"].dtype.name == dtype


def test_shards(tmp_path):
    model = small()
    model.save_weights(tmp_path / "m.weights.json", max_shard_size=2500 / 2**30)
    shards = sorted(tmp_path.glob("*.h5"))
    assert len(shards) > 1
    for path in (tmp_path, tmp_path / "m.weights.json"):
        np.testing.assert_equal(values(ci.open(path)), weights_of(model))
    assert ci.open(shards[0]).incomplete


@pytest.mark.parametrize("network", [networks.assorted, networks.encoder, networks.recurrent])
def test_a_live_model_has_the_names_of_its_file_and_each_is_true(network, tmp_path):
    model = network()
    model.save_weights(tmp_path / "m.weights.h5")
    stored = values(ci.open(tmp_path / "m.weights.h5"))
    np.testing.assert_equal(values(ci.open(model)), stored)
    assert len(stored) == len(model.weights)
    named = {name: array for name, array in stored.items() if "vars/" not in name}
    for name, array in named.items():
        (weight,) = (w for w in model.weights if np.array_equal(w.numpy(), array))
        assert weight.name == name.rpartition("/")[2]
    assert len(named) == {networks.assorted: 22, networks.encoder: 9}.get(network, 5)


def test_a_file_runs_no_code(tmp_path):
    mark = tmp_path / "ran"
    touch = keras.layers.Lambda(lambda x, name=str(mark): (open(name, "w").close(), x)[1])  # noqa: PTH123
    keras.Sequential([keras.Input((5, 6)), touch]).save(tmp_path / "lambda.keras")
    mark.unlink(missing_ok=True)
    with pytest.raises(ci.CheckpointError, match="holds code"):
        ci.record(tmp_path / "lambda.keras", STEPS)
    with zipfile.ZipFile(tmp_path / "lambda.keras") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    config = json.loads(members["config.json"])
    config["config"]["layers"][1] = {
        "module": "pathlib",
        "class_name": "function",
        "config": "Path",
        "registered_name": "Path",
    }
    with zipfile.ZipFile(tmp_path / "function.keras", "w") as archive:
        for name, data in (members | {"config.json": json.dumps(config)}).items():
            archive.writestr(name, data)
    with pytest.raises(ci.CheckpointError, match="cannot rebuild"):
        ci.record(tmp_path / "function.keras", STEPS)
    assert not mark.exists()


def test_a_custom_class_or_a_legacy_file_is_refused_by_name(tmp_path):
    keras.Sequential([keras.Input((5, 6)), networks.MyLayerNorm()]).save(tmp_path / "m.keras")
    with pytest.raises(ci.CheckpointError, match=r"MyLayerNorm.*file\.py:NAME"):
        ci.record(tmp_path / "m.keras", STEPS)
    small().save(tmp_path / "m.h5")
    with pytest.raises(ci.CheckpointError, match="not a whole Keras 3 model"):
        ci.record((tmp_path / "m.h5").rename(tmp_path / "legacy.keras"), STEPS)
