import numpy as np
import pandas as pd
import pytest

import ckpt_inspect as ci
from ckpt_inspect.tensor import Tensor
from tests.builders import TRANSPOSE, entry, noise, saved


def row_of(a, b):
    return ci.diff({"w": a}, {"w": b}).iloc[0]


def test_every_tensor_of_either_side_gets_a_status(tmp_path):
    a = {"same": noise(3), "moved": noise(4), "grown": noise(2), "gone": noise(1)}
    a["half"] = np.float32([1, 2])
    b = {"new": noise(1), "same": noise(3), "moved": noise(4) * 2, "grown": noise(5)}
    b["half"] = np.float16([1, 2])
    frame = ci.diff(saved(tmp_path / "a.ckpt", a), saved(tmp_path / "b.safetensors", b))
    assert isinstance(frame, pd.DataFrame)
    assert list(frame["name"]) == ["same", "moved", "grown", "gone", "half", "new"]
    assert list(frame["status"]) == ["same", "changed", "reshaped", "missing", "retyped", "added"]
    assert frame.summary() == "1 changed, 1 reshaped, 1 missing, 1 added, 1 retyped, 1 same"


def test_the_figures_equal_numpys():
    a = noise(500, 400)
    b = a + noise(500, 400, seed=1) * (a > 1)
    row, x, y = row_of(a, b), a.astype("float64").ravel(), b.astype("float64").ravel()
    norm = np.linalg.norm
    assert row["differing"] == (x != y).sum()
    assert row["max_abs"] == abs(x - y).max()
    assert row["relative"] == pytest.approx(norm(x - y) / norm(x))
    assert row["cosine"] == pytest.approx(x @ y / norm(x) / norm(y))


@pytest.mark.parametrize(
    ("a", "b", "status"),
    [
        (np.float32([np.nan, np.inf, 0.0]), np.float32([np.nan, np.inf, -0.0]), "same"),
        (np.float32([1, 2]), np.float32([1, np.nan]), "changed"),
        (np.float32([np.inf]), np.float32([-np.inf]), "changed"),
        (np.int64([2**60]), np.int64([2**60 + 1]), "changed"),
        (np.uint8([0]), np.uint8([255]), "changed"),
        (np.complex64([1j]), np.complex64([-1j]), "changed"),
        (np.float64([1e200]), np.float64([2e200]), "changed"),
        (noise(0, 3), noise(0, 3), "same"),
    ],
)
def test_edge_values(a, b, status):
    assert row_of(a, b)["status"] == status


@pytest.mark.parametrize(
    ("b", "note"),
    [
        (noise(6, 6).T, "b is the transpose of a"),
        (noise(6, 6)[::-1], "the same values in another order"),
        (noise(6, 6).reshape(36), "the same values in the same order"),
        (noise(6, 6)[:4], "equal where they overlap"),
        (noise(6, 6).astype("float16"), "equal once rounded to float16"),
        (noise(6, 6, seed=1), ""),
        (-noise(6, 6), ""),
    ],
)
def test_simple_differences_are_explained(b, note):
    assert row_of(noise(6, 6), b)["note"] == note


def test_through_a_mapping_file(tmp_path):
    source = {"q/kernel": noise(4, 4), "k/kernel": noise(4, 4, seed=1)}
    target = {"q.weight": source["q/kernel"].T, "k.weight": source["k/kernel"], "head": noise(2)}
    entries = [entry(f"{n}.weight", (4, 4), f"{n}/kernel", TRANSPOSE) for n in "qk"]
    path = ci.Mapping([*entries, entry("head", (2,), status="keep")]).save(tmp_path / "m.json")
    frame = ci.diff(source, target, path)
    assert list(frame["status"]) == ["same", "changed", "added"]
    assert frame["note"][1] == "b is the transpose of a"


def test_a_listing_is_never_called_the_same():
    listing = ci.Checkpoint([Tensor("a", (2,), "float32"), Tensor("b", (2,), "float32")])
    frame = ci.diff({"a": noise(2), "b": noise(3)}, listing)
    assert list(frame["status"]) == ["not compared", "reshaped"]
    assert frame.plot()._repr_png_()


def test_the_plot_names_the_worst_of_many_layers():
    a = {f"h.{i}.weight": noise(4) for i in range(300)}
    b = {name: values * (2 if name == "h.137.weight" else 1.001) for name, values in a.items()}
    frame = ci.diff(a, b)
    assert frame.by_layer().idxmax() == "h.137"
    labels = [label.get_text() for label in frame.plot().axes[0].get_yticklabels()]
    assert "h.137" in labels
    assert len(labels) < 70


def test_a_proposal_that_followed_the_values_proves_nothing():
    source = {f"h.{i}.fc.weight": noise(16, 16, seed=i) for i in range(5)}
    first, second, third, *rest = source.values()
    wrong = dict(zip(source, [second, first, third.T, *rest], strict=True))
    mapping = ci.propose(source, wrong)
    frame = ci.diff(source, wrong, mapping)
    assert list(frame["status"]) == ["unconfirmed"] * 3 + ["same"] * 2
    assert "Equal as h.1.fc.weight" in frame["note"][0]
    assert "3 unconfirmed, 2 same" in frame._repr_html_()
    assert ci.diff(source, wrong, mapping.confirm("*")).summary() == "5 same"


def test_values_that_settled_what_names_could_not_are_no_proof_either():
    source = {f"{name}.weight": noise(16, 16, seed=i) for i, name in enumerate(["foo", "bar"])}
    target = dict(zip(["x.weight", "y.weight"], reversed(source.values()), strict=True))
    mapping = ci.propose(source, target, values=True)
    assert mapping.counts()["sure"] == 2
    assert set(ci.diff(source, target, mapping)["status"]) == {"unconfirmed"}
