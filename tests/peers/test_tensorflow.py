"""Files that TensorFlow wrote."""

import ml_dtypes
import numpy as np
import pytest
import tensorflow

import ckpt_inspect as ci
from tests.formats.builders import assert_holds


@pytest.mark.parametrize("version", [1, 2])
def test_a_saver_with_partitions(version, tmp_path):
    tf = tensorflow.compat.v1
    plain = {"half": np.array([1.5, -2], "f2"), "int": np.array([-5, 2**40]), "on": np.array(True)}
    with tf.Graph().as_default(), tf.Session() as session:
        rows = tf.get_variable("rows", (20_000, 3), partitioner=tf.fixed_size_partitioner(3))
        for name, array in plain.items():
            tf.Variable(array, name=name)
        session.run(tf.global_variables_initializer())
        expected = plain | {"rows": session.run(tf.convert_to_tensor(rows))}
        tf.train.Saver(write_version=version).save(session, str(tmp_path / "m.ckpt"))
    assert_holds(ci.open(tmp_path), expected)


def test_a_module_as_a_checkpoint_a_saved_model_and_live_variables(tmp_path):
    arrays = {
        "h": np.array([3, -1], ml_dtypes.bfloat16),
        "w": np.arange(6, dtype="f").reshape(2, 3),
    }
    module = tensorflow.Module()
    module.h, module.w = (tensorflow.Variable(array, name=name) for name, array in arrays.items())
    tensorflow.train.Checkpoint(net=module).write(str(tmp_path / "run" / "m"))
    tensorflow.saved_model.save(module, str(tmp_path / "saved"))
    assert_holds(ci.open(tmp_path / "run"), {f"net/{name}": a for name, a in arrays.items()})
    assert_holds(ci.open(tmp_path / "saved"), arrays)
    assert_holds(ci.open({"h": module.h, "w": module.w}), arrays)
