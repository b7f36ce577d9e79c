"""Files saved by the real MindSpore, and damaged ones built by hand."""

import pickle

import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.dtypes import numpy_dtype
from tests.formats.builders import WEIGHTS, assert_holds, ckpt_bytes, ckpt_record, field, written

KEY = b"0123456789secret"
LARGE = {"a": np.arange(900, dtype=np.float32).reshape(30, 30), **WEIGHTS}
MODES = ["AES-GCM", "AES-CBC", "SM4-CBC"]


@pytest.fixture
def ms():
    return pytest.importorskip("mindspore")


@pytest.fixture
def save(ms, tmp_path):
    def save(arrays, name="m.ckpt", **options):
        rows = [{"name": name, "data": ms.Tensor(array)} for name, array in arrays.items()]
        ms.save_checkpoint(rows, str(tmp_path / name), **options)
        (tmp_path / name).chmod(0o600)
        return tmp_path / name

    return save


@pytest.fixture
def small_blocks(ms, monkeypatch):
    monkeypatch.setattr(ms.train.serialization, "SLICE_SIZE", 1)
    monkeypatch.setattr(ms.train.serialization, "ENCRYPT_BLOCK_SIZE", 1)


def flip(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 1
    return written(path, data)


def test_every_dtype_and_scalars(save):
    names = (
        "float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool complex64"
    )
    arrays = {name: np.arange(6).reshape(2, 3).astype(name) for name in names.split()}
    arrays |= {"scalar": np.array(2.5, np.float32), "名字" * 60: np.ones((1, 1), np.float32)}
    checkpoint = ci.open(save(dict(reversed(arrays.items()))))
    assert_holds(checkpoint, dict(reversed(arrays.items())))
    assert checkpoint.framework == "mindspore"


def test_bfloat16_and_packed_int4(ms, tmp_path):
    pairs = np.array([[0x7F, -3]], np.int8)
    rows = {"b": ms.Tensor([1.5, 2], ms.bfloat16), "q": ms.Tensor(pairs, ms.qint4x2)}
    ms.save_checkpoint([{"name": n, "data": t} for n, t in rows.items()], str(tmp_path / "m.ckpt"))
    assert_holds(
        ci.open(tmp_path / "m"), {"b": np.array([1.5, 2], numpy_dtype("bfloat16")), "q": pairs}
    )


def test_appended_values(save):
    checkpoint = ci.open(save(WEIGHTS, append_dict={"epoch_num": 3, "arch": "网", "empty": ""}))
    assert checkpoint["epoch_num"].read() == 3
    assert checkpoint.metadata == {"arch": "网", "empty": ""}


def test_a_sliced_tensor_is_read_at_any_offset(save, small_blocks):
    checkpoint = ci.open(save(LARGE))
    assert len(checkpoint["a"].storage.extents) == 4
    assert_holds(checkpoint, LARGE)
    assert checkpoint["a"].read_flat(250, 520).tolist() == list(range(250, 520))


@pytest.mark.parametrize("format", ["ckpt", "safetensors"])
def test_crc(save, format):
    path = save(LARGE, f"m.{format}", crc_check=True, format=format, append_dict={"epoch_num": 3})
    assert ci.open(path)["a"].read().sum() == LARGE["a"].sum()
    assert ci.open(path).framework == "mindspore"
    with pytest.raises(ci.CheckpointError, match="checksum"):
        ci.open(flip(path, 2000))["a"].read()


@pytest.mark.parametrize("mode", MODES)
def test_encrypted_in_several_blocks(save, small_blocks, mode):
    checkpoint = ci.open(save(LARGE, enc_key=KEY, enc_mode=mode), key=KEY)
    assert len(checkpoint["a"].storage.source.blocks) > 3
    assert_holds(pickle.loads(pickle.dumps(checkpoint)), LARGE)
    assert checkpoint["a"].read_flat(251, 523).tolist() == list(range(251, 523))
    assert "secret" not in repr(checkpoint["a"].storage)


@pytest.mark.parametrize("mode", MODES)
def test_a_missing_or_wrong_key_is_named_and_never_shown(save, mode):
    path = save(WEIGHTS, enc_key=KEY, enc_mode=mode)
    with pytest.raises(ci.CheckpointError, match=f"encrypted with {mode}"):
        ci.open(path)
    # Enough keys that some pass CBC's padding by chance.
    for key in (KEY[1:], *(b"%010dsecret" % number for number in range(600))):
        with pytest.raises(ci.CheckpointError, match="key is wrong") as caught:
            ci.open(path, key=key)
        assert "secret" not in str(caught.value)


def test_tampering_with_gcm_is_noticed(save, small_blocks):
    path = flip(save(LARGE, enc_key=KEY), 1500)
    with pytest.raises(ci.CheckpointError, match="checksum"):
        ci.open(path, key=KEY)["a"].read()


def test_a_dict_of_parameters(ms, save):
    checkpoint = ci.open(ms.load_checkpoint(str(save(WEIGHTS))))
    assert_holds(checkpoint, WEIGHTS)
    assert checkpoint.framework == "mindspore"


def test_old_scalars_empty_tensors_packed_dims_and_map_parameters(tmp_path):
    one = np.array(1, np.float32)
    tensor = field(1, b"\1\1") + field(2, "float32") + field(3, one.tobytes())
    data = ckpt_record("old", [0], one.tobytes()) + ckpt_record("empty", [0], b"")
    data += field(1, field(1, "map"), field(3, field(1, tensor) * 3))
    expected = {"old": one, "empty": np.empty(0, np.float32)}
    expected |= {f"map.{part}": one.reshape(1, 1) for part in ("keys", "values", "statuses")}
    assert_holds(ci.open(written(tmp_path / "m", data)), expected)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (ckpt_record("w", [3], bytes(8)), r"'w' is float32 \[3\], which takes 12 bytes, not 8"),
        (ckpt_record("w", [1], bytes(8)), "takes 4 bytes, not 8"),
        (ckpt_record("w", [-1], bytes(4)), "shape of 'w'"),
        (ckpt_record("w", [1], bytes(4), "Float\0"), "unknown dtype"),
        (ckpt_record("w", [1], bytes(4)) * 2, "two tensors named 'w'"),
        (ckpt_bytes() * 2, "two tensors named 'conv.weight'"),
        (ckpt_bytes() + bytes(100), "does not start a record"),
        (ckpt_bytes() + b"crc_num", "damaged"),
    ],
    ids=range(8),
)
def test_damage_that_mindspore_would_load(data, cause, tmp_path):
    with pytest.raises(ci.CheckpointError, match=cause):
        ci.open(written(tmp_path / "m.ckpt", data))


def test_an_unknown_type_is_listed_beside_the_other_tensors(tmp_path):
    data = ckpt_bytes() + ckpt_record("new", [3], bytes(6), "Novel16")
    checkpoint = ci.open(written(tmp_path / "m.ckpt", data))
    assert (checkpoint["new"].dtype, checkpoint["new"].nbytes) == ("type_novel16", 6)
    np.testing.assert_equal(checkpoint["conv.bias"].read(), WEIGHTS["conv.bias"])
    with pytest.raises(ci.CheckpointError, match="not known here"):
        checkpoint["new"].read()


def test_a_map_parameter_in_slices(tmp_path):
    keys = np.arange(5, dtype="int32")
    parts = {"keys": keys, "values": np.arange(10, dtype="f").reshape(5, 2), "statuses": keys % 2}
    data = b""
    for rows in (slice(3), slice(3, 5), slice(0)):
        tensors = (
            field(1, *(field(1, n) for n in a.shape), field(2, a.dtype.name), field(3, a.tobytes()))
            for a in (array[rows] for array in parts.values())
        )
        data += field(1, field(1, "map"), field(3, *tensors))
    assert_holds(ci.open(written(tmp_path / "m", data)), {f"map.{n}": a for n, a in parts.items()})


@pytest.mark.parametrize("saved", ["ckpt", "safetensors"])
@pytest.mark.parametrize("format", ["ckpt", "safetensors"])
def test_int4_comes_back_as_int4(ms, saved, format, tmp_path):
    def cell(pairs):
        made = ms.nn.Cell()
        made.w = ms.Parameter(ms.Tensor(pairs, ms.qint4x2), name="w", requires_grad=False)
        return made

    pairs, source = np.array([[0x7F, -0x12, 3]], "int8"), tmp_path / f"a.{saved}"
    ms.save_checkpoint(cell(pairs), str(source), format=saved)
    out = ci.convert(source, None, tmp_path / f"b.{format}").path
    target = cell(pairs * 0)
    ci.load_into(target, out, ci.propose(out, target).confirm("*"))
    for loaded in (ms.load_checkpoint(str(out), format=format)["w"], target.w):
        assert (loaded.dtype, loaded.asnumpy().tolist()) == (ms.qint4x2, pairs.tolist())
