import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.inspection import scanning
from ckpt_inspect.inspection.tensor_plot import BINS, CELLS, picture
from ckpt_inspect.tensor import Tensor
from tests.builders import TRANSPOSE, entry, noise, saved


@pytest.mark.parametrize("dtype", ["float32", "float16", ml_dtypes.bfloat16, "int16", "bool"])
def test_statistics_equal_numpys_across_pieces(tmp_path, dtype):
    values = (noise(700, 301) * 9 + np.arange(700)[:, None] / 50).astype(dtype)
    row = ci.stats(saved(tmp_path / "a.safetensors", {"w": values})).iloc[0]
    wide = values.astype(np.float64)
    expected = [wide.min(), wide.max(), wide.mean(), wide.std(), np.linalg.norm(wide)]
    assert list(row[["min", "max", "mean", "std", "norm"]]) == pytest.approx(expected, rel=1e-12)
    assert row["zeros"] == (wide == 0).sum()


def test_a_small_spread_on_a_large_mean_is_not_lost():
    values = 1e9 + noise(200_000, dtype="float64") * 1e-3
    assert ci.stats({"w": values})["std"][0] == pytest.approx(values.std(), rel=1e-4)


def test_nan_and_inf_are_counted_and_left_out():
    row = ci.stats({"w": np.float32([1, np.nan, 3, np.inf, -np.inf])}).iloc[0]
    assert list(row[["min", "max", "mean", "nan", "inf"]]) == [1, 3, 2, 1, 2]


def test_include_takes_names_and_patterns_and_suggests_a_name():
    tensors = {"h.0.w": noise(2), "h.1.w": noise(2), "head": noise(2), "empty": noise(0)}
    assert list(ci.stats(tensors, ["empty", "h.{i}.*"])["name"]) == ["h.0.w", "h.1.w", "empty"]
    with pytest.raises(ci.CheckpointError, match="Did you mean 'head'"):
        ci.stats(tensors, "haed")


def test_an_unreadable_tensor_costs_one_row():
    checkpoint = ci.Checkpoint([Tensor("lost", (2,), "float32"), ci.open({"w": noise(2)})["w"]])
    frame = ci.stats(checkpoint)
    assert "no values" in frame["note"][0]
    assert frame["max"][1] == noise(2).max()


@pytest.mark.parametrize("call", [ci.stats, ci.health, lambda c: ci.plot_tensor(c, "w")])
def test_a_listing_is_refused(call):
    with pytest.raises(ci.CheckpointError, match="listing"):
        call(ci.Checkpoint([Tensor("w", (2,), "float32")]))


def test_progress_counts_bytes():
    seen = []
    ci.stats({"a": noise(3), "b": noise(5)}, progress=lambda *step: seen.append(step))
    assert seen == [(12, 32), (32, 32)]


@pytest.mark.parametrize("shape", [(5, 7), (1000, 333), (3, 150_001), (200_000,), (70_000, 3)])
def test_each_cell_of_a_heat_map_holds_the_extreme_of_its_block(shape):
    values = noise(*shape)
    edges = np.linspace(-6, 6, BINS + 1)
    found = picture(ci.open({"w": values})["w"], edges)
    expected = np.atleast_2d(values)
    for axis, length in enumerate(expected.shape):
        cell = np.arange(length) * min(length, CELLS) // length
        blocks = np.split(expected, np.flatnonzero(np.diff(cell)) + 1, axis)
        extremes = [np.take_along_axis(b, abs(b).argmax(axis, keepdims=True), axis) for b in blocks]
        expected = np.concatenate(extremes, axis)
    np.testing.assert_array_equal(found.grid, expected)
    np.testing.assert_array_equal(found.counts, np.histogram(values, edges)[0])


@pytest.mark.parametrize(
    "values",
    [
        np.float32(3),
        np.zeros((4, 4)),
        np.full(3, np.nan),
        np.float64([1e308, -1e308]),
        np.c_[1j, 2],
    ],
)
def test_odd_tensors_are_drawn(values):
    name = r"$\notmath$ 权重"
    assert ci.plot_tensor({name: np.asarray(values)}, name)._repr_png_().startswith(b"\x89PNG")


def test_the_source_is_drawn_after_its_ops_beside_the_target():
    kernel = noise(6, 4)
    mapping = ci.Mapping([entry("w", (4, 6), "kernel", TRANSPOSE)])
    figure = ci.plot_tensor({"kernel": kernel}, "w", {"w": kernel.T + 1}, mapping)
    left, right = (axes.images[0].get_array() for axes in figure.axes if axes.images)
    np.testing.assert_array_equal(left, kernel.T)
    np.testing.assert_array_equal(right, kernel.T + 1)
    assert "relative difference" in figure.get_suptitle()


def test_no_call_holds_a_large_tensor_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(scanning, "PANEL_BYTES", 4 << 20)
    values = np.tile(noise(1000, 4000), (4, 1))
    a = ci.open(saved(tmp_path / "a.safetensors", {"w": values}))
    b = ci.open(saved(tmp_path / "b.safetensors", {"w": values.T + 1}))
    mapping = ci.Mapping([entry("w", (4000, 4000), "w", TRANSPOSE)])
    ci.plot_tensor({"w": noise(2)}, "w"), ci.diff({}, {})  # imports are not counted
    tracemalloc.start()
    ci.stats(a), ci.health(a), ci.drift([a, b]), ci.plot_tensor(a, "w", b, mapping)
    frame = ci.diff(a, b, mapping)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert frame["max_abs"][0] == pytest.approx(1, abs=1e-5)
    assert peak < values.nbytes / 2


@pytest.mark.parametrize(("value", "marker"), [(np.nan, "s"), (-np.inf, "s"), (9.0, "o")])
def test_a_lone_value_in_a_million_is_marked_and_its_position_given(value, marker):
    values = noise(1000, 10, 100)
    values[617, 3, 41] = value
    (axes,) = (axes for axes in ci.plot_tensor({"w": values}, "w").axes if axes.images)
    assert "at [617, 3, 41]" in axes.get_xlabel()
    marks = [line.get_xydata().tolist() for line in axes.lines if line.get_marker() == marker]
    assert marks[0] == [[341.5, 617.5]]


def test_two_sides_say_where_they_differ_most():
    changed = noise(400, 400)
    changed[399, 7] += 0.01
    assert (
        "at [399, 7]" in ci.plot_tensor({"w": noise(400, 400)}, "w", {"w": changed}).get_suptitle()
    )
