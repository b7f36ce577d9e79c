"""NumPy, pickles, Paddle, Flax and dicts in memory."""

import json
import pickle

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import ckpt_inspect as ci
from ckpt_inspect.dtypes import numpy_dtype
from tests.formats.builders import WEIGHTS, assert_holds, flax_bytes, paddle_variable, written

BFLOAT16 = np.array([1.5, -2], numpy_dtype("bfloat16"))
CODES = ("f2", "f4", "f8", "i1", "i8", "u4", "b1", "c8")
ARRAYS = hnp.arrays(
    st.sampled_from([order + code for order in "<>" for code in CODES]),
    hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3),
)


class Reduced:
    def __init__(self, *reduction):
        self.reduction = reduction

    def __reduce__(self):
        return self.reduction


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(array=ARRAYS, fortran=st.booleans(), protocol=st.integers(0, 5))
def test_any_array_in_any_container(array, fortran, protocol, tmp_path_factory):
    folder, saved = tmp_path_factory.mktemp("arrays"), {"w": array.T if fortran else array}
    np.savez(folder / "a.npz", **saved)
    np.savez_compressed(folder / "b.npz", **saved)
    np.save(folder / "w.npy", saved["w"])
    np.save(folder / "dict.npy", saved)
    written(folder / "c.pkl", pickle.dumps(saved, protocol))
    for thing in (*folder.iterdir(), saved):
        assert_holds(ci.open(thing), {"w": saved["w"].astype(array.dtype.newbyteorder("="))})


def test_npz_with_strings_objects_and_bfloat16(tmp_path):
    np.savez_compressed(
        tmp_path / "m.npz", b=BFLOAT16, arch="tiny", state={"w": np.ones(2), "step": 3}
    )
    checkpoint = ci.open(tmp_path / "m.npz")
    assert_holds(checkpoint, {"b": BFLOAT16, "state.w": np.ones(2)})
    assert (checkpoint.metadata, checkpoint.framework) == (
        {"arch": "tiny", "state.step": 3},
        "numpy",
    )


def test_a_folder_of_npy_in_natural_order(tmp_path):
    names = ["h/2/w", "h/10/w", "wte"]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / f"{name}.npy", BFLOAT16)
    (tmp_path / "h" / "loop").symlink_to(tmp_path)
    assert_holds(ci.open(tmp_path), dict.fromkeys(names, BFLOAT16))


def test_an_array_pickled_by_python_2(tmp_path):
    dtype = b"cnumpy\ndtype\nU\x02f4K\0K\1\x87R(K\3U\1<NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\0tb"
    start = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85U\1b\x87R"
    array = start + b"(K\1K\2\x85" + dtype + b"\x89U\x08" + WEIGHTS["conv.bias"].tobytes() + b"tb"
    data = b"\x80\2}U\1w" + array + b"s."
    assert_holds(ci.open(written(tmp_path / "m", data)), pickle.loads(data, encoding="latin1"))


def test_paddle_wrappers_and_bfloat16(tmp_path):
    saved = {
        "model": {"w": Reduced(tuple, (("linear_0.w_0", BFLOAT16.view(np.uint16)),))},
        "raw": Reduced(eval, ("data", {"data": np.ones(2)})),
        "epoch": 4,
    }
    checkpoint = ci.open(written(tmp_path / "m", pickle.dumps(saved, 4)))
    assert_holds(checkpoint, {"model.w": BFLOAT16, "raw": np.ones(2)})
    assert (checkpoint.framework, checkpoint.metadata) == ("paddle", {"epoch": 4})


def test_uint16_stays_itself_outside_paddle(tmp_path):
    saved = {"w": np.ones(2, np.uint16)}
    assert_holds(ci.open(written(tmp_path / "m.pkl", pickle.dumps(saved))), saved)


def test_paddle_split_arrays_and_a_prefix(tmp_path):
    split = {"w": {"OriginShape": (2, 3), "slices": ["w@@.0", "w@@.1"]}}
    saved = {"w@@.0": np.arange(4), "w@@.1": np.arange(4, 6), "UnpackBigParamInfor@@": split}
    written(tmp_path / "final.pdparams", pickle.dumps(saved, 2))
    written(tmp_path / "final.pdopt", pickle.dumps(WEIGHTS))
    assert_holds(ci.open(tmp_path / "final"), {"w": np.arange(6).reshape(2, 3)})
    assert_holds(ci.open(tmp_path / "final.pdopt"), WEIGHTS)


def test_a_static_paddle_folder(tmp_path):
    arrays = {"fc.b_0": WEIGHTS["conv.bias"], "fc.w_0": WEIGHTS["conv.weight"]}
    for name, array in arrays.items():
        written(tmp_path / "params" / name, paddle_variable(array))
    assert_holds(ci.open(tmp_path), arrays)
    assert ci.open(tmp_path).framework == "paddle"


def test_flax_chunks_scalars_and_plain_values(tmp_path):
    chunks = {"0": np.arange(4), "1": np.arange(4, 6)}
    big = {"__msgpack_chunked_array__": True, "shape": {"0": 2, "1": 3}, "chunks": chunks}
    rate = msgpack.ExtType(3, msgpack.packb(((), "float32", np.float32(0.5).tobytes())))
    plain = {"step": -70_000, "name": "x" * 300, "none": None, "loss": 0.25, "small": -3}
    tree = {"params": {"big": big, "b": BFLOAT16}, "rate": rate, **plain}
    checkpoint = ci.open(written(tmp_path / "m", flax_bytes(tree)))
    assert_holds(checkpoint, {"params.big": np.arange(6).reshape(2, 3), "params.b": BFLOAT16})
    assert (checkpoint.framework, checkpoint.metadata) == ("flax", {"rate": 0.5, **plain})


def test_a_dict_is_not_written_through():
    array = np.ones(2)
    checkpoint = ci.open({"a": {"w": array}, "epoch": 3})
    with pytest.raises(ValueError, match="read-only"):
        checkpoint["a.w"].read()[0] = 5
    assert array.flags.writeable
    assert checkpoint.metadata == {"epoch": 3}
    assert ci.open(checkpoint) is checkpoint


def test_a_dict_of_opened_tensors_still_protects_their_file(tmp_path):
    np.savez(tmp_path / "m.npz", **WEIGHTS)
    opened = ci.open(tmp_path / "m.npz")
    for thing in ({"all": opened}, {"b": opened["conv.bias"]}):
        assert ci.open(thing).files == opened.files


def test_paddle_inference_names_from_a_json_program(tmp_path):
    ops = [{"#": "p", "A": [0, 1, 1, name]} for name in WEIGHTS] + [{"#": "1.conv2d"}]
    written(tmp_path / "m.json", json.dumps({"program": {"regions": [{"blocks": [{"ops": ops}]}]}}))
    expected = dict(sorted(WEIGHTS.items()))
    written(tmp_path / "m.pdiparams", b"".join(map(paddle_variable, expected.values())))
    assert_holds(ci.open(tmp_path / "m"), expected)


def test_names_that_collide_when_flattened():
    with pytest.raises(ci.CheckpointError, match=r"two tensors named 'a\.w'"):
        ci.open({"a": {"w": np.ones(1)}, "a.w": np.ones(1)})


@pytest.mark.parametrize(
    ("names", "framework"),
    [
        ("bert/dense/kernel bert/LayerNorm/gamma", "tensorflow"),
        ("Dense_0/kernel LayerNorm_0/scale", "flax"),
        ("conv.weight bn.running_var", "torch"),
        ("conv.weight bn.moving_variance", "mindspore"),
        ("conv.weight bn._variance", "paddle"),
        ("conv.weight conv.bias", "unknown"),
    ],
)
def test_the_framework_is_told_from_names_or_given(names, framework):
    checkpoint = ci.open(dict.fromkeys(names.split(), np.ones(1)))
    assert ci.open(checkpoint, framework="Keras").framework == "keras"
    assert checkpoint.framework == framework


@pytest.mark.parametrize("thing", [None, 3, b"m.pth", {"w": [1.0]}, ""])
def test_what_cannot_be_opened(thing):
    with pytest.raises(ci.CheckpointError, match=r"Give a path|no arrays|not a path"):
        ci.open(thing)
