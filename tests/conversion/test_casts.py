"""A cast gives NumPy's values, says what it lost, and refuses what it would ruin."""

import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.computing.casting import Cast, Loss, Losses
from ckpt_inspect.conversion import mapped
from ckpt_inspect.dtypes import NAMES, numpy_dtype
from tests.builders import entry, values_of
from tests.conversion.builders import random_bits


def cast(tmp_path, values, dtype, asked=False, **options):
    ops = [{"op": "cast", "dtype": dtype}] * asked
    mapping = ci.Mapping([entry("t", values.shape, "s", *ops, dtype=dtype)])
    report = ci.convert({"s": values}, mapping, tmp_path / "a.pth", force=True, **options)
    return values_of(report.path)["t"], report


def test_the_loss_is_counted(tmp_path):
    values = np.array([1.0, 1 + 2**-12, 2049.0, 1e-10, 0.0, np.inf, np.nan], np.float32)
    result, report = cast(tmp_path, values, "float16")
    np.testing.assert_array_equal(result, [1, 1, 2048, 0, 0, np.inf, np.nan])
    assert report.losses == {"t": Loss(changed=3, zeroed=1, largest_error=1.0)}
    assert "t: as float16, 3 values changed, by at most 1; 1 became zero" in str(report)


@pytest.mark.parametrize(
    ("have", "want"),
    [("float16", "float32"), ("float32", "bfloat16"), ("int64", "int32"), ("bool", "float32")],
)
def test_an_exact_cast_reports_nothing(tmp_path, have, want):
    result, report = cast(tmp_path, np.array([0, 1, 1], have), want)
    assert (result.tolist(), str(result.dtype), report.losses) == ([0, 1, 1], want, {})


@pytest.mark.parametrize(
    ("value", "have", "want"),
    [
        (65520, "float32", "float16"),
        (-1e5, "bfloat16", "float16"),
        (3.4e38, "float32", "bfloat16"),
        (1e39, "float64", "float32"),
        (500, "float32", "float8_e4m3fn"),
        (np.inf, "float32", "float8_e4m3fn"),
        (70000, "int32", "float16"),
        (2**31, "int64", "int32"),
        (-1, "int8", "uint8"),
        (2**63, "uint64", "int64"),
        (2, "int8", "bool"),
        (128, "float32", "int8"),
        (2.0**63, "float64", "int64"),
        (np.nan, "float32", "int32"),
    ],
)
def test_an_overflow_is_refused_unless_allowed(tmp_path, value, have, want):
    values = np.array([1, value], numpy_dtype(have))
    with pytest.raises(
        ci.CheckpointError, match=f"t: the value .* overflows {want}.*allow_overflow"
    ):
        cast(tmp_path, values, want, asked=True)
    assert not list(tmp_path.iterdir())
    _, report = cast(tmp_path, values, want, asked=True, allow_overflow=True)
    assert report.losses["t"].overflowed == 1
    assert "overflowed" in report.let_through["t"]


def test_floats_become_integers_only_by_a_cast_op(tmp_path):
    values = np.array([1.0, -2.75], np.float32)
    with pytest.raises(ci.CheckpointError, match=r'float32 values into int8.*"op": "cast"'):
        cast(tmp_path, values, "int8")
    result, report = cast(tmp_path, values, "int8", asked=True)
    assert (result.tolist(), report.losses["t"]) == ([1, -2], Loss(1, largest_error=0.75))


def test_arithmetic_on_integers_must_come_out_whole():
    source = ci.open({"step": np.array(7)})

    def scaled(factor):
        made = entry("t", (), "step", {"op": "scale", "factor": factor}, dtype="int32")
        return mapped(source, ci.Mapping([made]))["t"].read()

    assert scaled(2) == 14
    with pytest.raises(ci.CheckpointError, match="fractional values into int32"):
        scaled(0.5)


def test_dtype_casts_only_the_floats(tmp_path):
    arrays = {"w": np.ones(3, np.float32), "step": np.array([7])}
    result = ci.open(ci.convert(arrays, None, tmp_path / "a.ckpt", dtype="bf16").path)
    assert [tensor.dtype for tensor in result.values()] == ["bfloat16", "int64"]


@pytest.mark.parametrize("have", NAMES)
@pytest.mark.filterwarnings("error")
def test_every_pair_of_dtypes_keeps_small_numbers(have):
    values = np.array([1, 1], np.float32).astype(numpy_dtype(have))
    for want in NAMES:
        result = Cast("t", want, True, False, losses := Losses())(values)
        assert (result.dtype, result.tolist(), losses) == (numpy_dtype(want), [1, 1], {})


@pytest.mark.parametrize("want", ["float16", "bfloat16"])
@pytest.mark.parametrize("kind", ["any bits", "in range", "ties"])
def test_half_precision_has_the_bits_that_numpy_gives(want, kind):
    values = random_bits("float32", (600_000,))
    with np.errstate(all="ignore"):
        if kind == "ties":
            halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
            middles = (halves[1:] + halves[:-1]) / 2
            near = [halves, middles, np.nextafter(middles, 0), np.nextafter(middles, np.inf)]
            values = np.concatenate([*near, *(-array for array in near)])
        elif kind == "in range":
            values = values[np.abs(values) < 65520]
        expected = values.astype(numpy_dtype(want))
        back = expected.astype(np.float32)
    result = Cast("t", want, False, True, losses := Losses())(values)
    assert result.tobytes() == expected.tobytes()
    fits = np.isfinite(back)
    assert losses["t"] == Loss(
        changed=np.count_nonzero((values != back) & ~np.isnan(values)),
        zeroed=np.count_nonzero((values != 0) & (back == 0)),
        overflowed=np.count_nonzero(np.isfinite(values) & ~fits),
        largest_error=np.abs(values[fits] - back[fits]).max(),
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("value", "dtype", "sources", "op"),
    [
        (100, "float32", ["s"], {"op": "scale", "factor": 1e38}),
        (3e38, "bfloat16", ["s"], {"op": "scale", "offset": 1e38}),
        (3e38, "float32", ["s", "s"], {"op": "sum"}),
        (100, "int8", ["s", "s"], {"op": "sum"}),
        (2**62, "int64", ["s", "s"], {"op": "sum"}),
    ],
)
def test_an_op_that_overflows_is_refused_unless_allowed(tmp_path, value, dtype, sources, op):
    source = {"s": np.array([1, value], numpy_dtype(dtype))}
    mapping = ci.Mapping([entry("t", (2,), sources, op, dtype=dtype)])
    with pytest.raises(ci.CheckpointError, match=r"t: the op .* overflows .*allow_overflow"):
        ci.convert(source, mapping, tmp_path / "a.pth")
    assert not list(tmp_path.iterdir())
    report = ci.convert(source, mapping, tmp_path / "a.pth", allow_overflow=True)
    assert report.losses["t"].overflowed == 1
    assert "overflowed" in report.let_through["t"]


def test_an_infinity_in_the_source_is_no_overflow_of_an_op(tmp_path):
    mapping = ci.Mapping([entry("t", (3,), "s", {"op": "scale", "factor": 2})])
    report = ci.convert({"s": np.float32([1, -np.inf, np.nan])}, mapping, tmp_path / "a.pth")
    np.testing.assert_array_equal(values_of(report.path)["t"], [2, -np.inf, np.nan])
    assert not report.losses
