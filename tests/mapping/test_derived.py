import json
import pickle
import runpy
import sys

import jsonschema
import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.exports.schema import schema_text
from tests.builders import TRANSPOSE, entry, saved, values_of

SOURCE = {name: np.float32([[n, 2, 3], [4, 5, 6 * n]]) for n, name in enumerate("abck", 1)}
SUMMED = SOURCE["a"] + SOURCE["b"]
EXPECTED = {"qk": np.concatenate([SUMMED * 2, SOURCE["k"]]).T, "row": SUMMED[1:]}


@pytest.fixture
def mapping():
    entries = [entry("qk", (3, 4), "k"), entry("row", (1, 3), "k")]
    return (
        ci.Mapping(entries)
        .with_source(SOURCE)
        .derive("a:summed", ["a", "b"], {"op": "sum"})
        .derive("a:doubled", "a:summed", {"op": "scale", "factor": 2})
        .derive("c:idle", "c", TRANSPOSE)
        .set_source("qk", ["a:doubled", "k"], [{"op": "concat", "axis": 0}, TRANSPOSE])
        .set_source("row", "a:summed", {"op": "slice", "axis": 0, "start": 1})
    )


def assert_expected(path):
    np.testing.assert_equal(values_of(ci.open(path)), EXPECTED)


@pytest.mark.parametrize("suffix", [".json", ".csv"])
def test_a_saved_mapping_replays_on_the_stored_source(mapping, tmp_path, suffix):
    loaded = ci.Mapping.load(mapping.save(tmp_path / f"m{suffix}"))
    assert loaded == mapping == pickle.loads(pickle.dumps(mapping))
    assert loaded.dumps() == mapping.dumps()
    assert list(loaded.derived) == ["a:summed", "a:doubled"] and list(loaded.unused) == ["c"]
    assert_expected(ci.convert(SOURCE, loaded, tmp_path / "out.npz").path)


def test_the_version_is_2_only_while_something_is_derived(mapping):
    document = json.loads(mapping.dumps())
    jsonschema.validate(document, json.loads(schema_text()))
    assert document["version"] == 2
    plain = json.loads(mapping.keep("*").dumps())
    assert plain["version"] == 1 and "derived" not in plain
    assert not ci.Mapping.loads(json.dumps(plain | {"derived": "from our old script"})).derived


def test_the_script_computes_them_too(mapping, tmp_path, monkeypatch):
    np.savez(tmp_path / "in.npz", **SOURCE)
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "in.npz"), str(tmp_path / "out.npz")])
    runpy.run_path(str(mapping.save(tmp_path / "convert.py")), run_name="__main__")
    assert_expected(tmp_path / "out.npz")


def test_rows_may_come_in_any_order(mapping, tmp_path):
    document = json.loads(mapping.dumps())
    document["derived"].reverse()
    assert_expected(
        ci.convert(SOURCE, ci.Mapping.loads(json.dumps(document)), tmp_path / "o.npz").path
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            '["a", "b"]',
            '["a", "bb"]',
            r"line 3, a:summed: the source has no 'bb'. Did you mean 'b'",
        ),
        ('["a", "b"]', '["a", "a:doubled"]', "is derived from itself"),
        ("a:summed", "c", "line 3, c: a stored tensor has this name"),
        (
            '"name": "a:doubled"',
            '"name": "a:summed"',
            "line 4, a:summed: it is derived in two ways",
        ),
        ('{"op": "sum"}', '{"op": "summ"}', "line 3: a:summed: 'summ' is not an op"),
    ],
)
def test_a_mistake_names_its_line_and_tensor(mapping, old, new, message):
    with pytest.raises(ci.CheckpointError, match=message):
        ci.Mapping.loads(mapping.dumps().replace(old, new)).check(SOURCE)


def test_redefining_one_changes_the_entries_that_take_it(mapping):
    tripled = mapping.derive("a:doubled", "a:summed", {"op": "scale", "factor": 3})
    assert tripled != mapping and tripled.changes(mapping) == ["qk"]


def test_inverting_restores_what_it_can_and_names_the_rest(mapping, tmp_path):
    back = mapping.set_source("qk", ["a:summed", "k"], mapping["qk"].ops).invert()
    assert {name: e.status for name, e in back.items()} == {
        "a": "unmapped",
        "b": "unmapped",
        "c": "unmapped",
        "k": "confirmed",
    }
    assert "a sum loses its terms" in back["b"].why
    turned = ci.Mapping([entry("t", (3, 2), "c")]).with_source(SOURCE).derive("c:t", "c", TRANSPOSE)
    assert turned.set_source("t", "c:t").invert()["c"].recipe == (("t",), (TRANSPOSE,))


def test_entries_taken_from_another_mapping_keep_their_own_definitions(mapping, tmp_path):
    other = mapping.derive("a:summed", ["a", "c"], {"op": "sum"})
    mixed = mapping.with_entries_of(other, ["row"])
    found = values_of(ci.convert(SOURCE, mixed, tmp_path / "out.npz").path)
    np.testing.assert_equal(found, EXPECTED | {"row": (SOURCE["a"] + SOURCE["c"])[1:]})
    assert mapping.with_entries_of(other, other) == other


def test_diff_plot_and_report_see_through_them(mapping, tmp_path):
    assert set(ci.diff(SOURCE, EXPECTED, mapping)["status"]) == {"same"}
    assert ci.plot_tensor(SOURCE, "qk", EXPECTED, mapping).axes
    page = mapping.save(tmp_path / "report.html").read_text()
    assert "Derived tensors (2)" in page and "c:idle" not in page
    assert mapping.derived["a:doubled"].ops[0].describe() in page


def test_they_are_computed_on_a_cluster(mapping, tmp_path):
    distributed = pytest.importorskip("distributed")
    source = saved(tmp_path / "in.safetensors", SOURCE)
    local = {"n_workers": 1, "processes": False, "dashboard_address": None}
    with distributed.Client(set_as_default=False, **local) as client:
        out = tmp_path / "out" / "model.safetensors"
        out.parent.mkdir()
        assert_expected(ci.convert(source, mapping, out, shard_size=50, client=client).path)
