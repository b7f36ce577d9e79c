"""The report, the schema, and the version 1 files that every release must open."""

import json
from importlib.resources import files
from pathlib import Path

import jsonschema
import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect import exports
from ckpt_inspect.exports.schema import schema_text
from tests.builders import TRANSPOSE, entry
from tests.exports import every_op

FIXTURES = Path(__file__).parents[1] / "fixtures"
SCHEMA = json.loads((files("ckpt_inspect.exports") / "mapping.schema.json").read_text())


def test_the_report_is_whole_and_fetches_nothing(tmp_path):
    entries = [entry(f"{'w' * (i + 1)}.weight", (1,), "x") for i in range(250)]
    html = exports.export(ci.Mapping(entries), tmp_path / "m.html").read_text("utf-8")
    assert all(f">{e.target}<" in html for e in entries)
    assert not [mark for mark in ("<script", "<link", "url(", "://", "src=") if mark in html]


def test_the_suffix_of_another_format_is_refused(tmp_path):
    with pytest.raises(ci.CheckpointError, match=r"\.csv"):
        exports.export(every_op.mapping(), tmp_path / "m.ckpt")
    assert not list(tmp_path.iterdir())
    written = exports.export(every_op.mapping(), tmp_path / "port.v2")
    assert written.read_text("utf-8") == every_op.mapping().dumps()


def test_the_schema_knows_every_op_and_argument():
    jsonschema.Draft202012Validator.check_schema(SCHEMA)
    assert json.loads(schema_text()) == SCHEMA, "run python -m ckpt_inspect.exports.schema"
    jsonschema.validate(json.loads(every_op.mapping().dumps()), SCHEMA)


@pytest.mark.parametrize(
    "fault", [{"status": "maybe"}, {"status": "keep"}, {"shape": [-1]}, {"ops": [{"op": "flip"}]}]
)
def test_the_schema_refuses_a_faulty_entry(fault):
    document = json.loads(every_op.mapping().dumps())
    document["entries"][0] |= fault
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document, SCHEMA)


@pytest.mark.parametrize("name", ["v1.mapping.json", "v1.mapping.csv"])
def test_a_version_1_mapping_opens_and_fits_its_listing(name):
    mapping, listing = ci.Mapping.load(FIXTURES / name), ci.open(FIXTURES / "v1.listing.json")
    cut = {"op": "slice", "axis": -1, "start": 4, "stop": 8}
    assert mapping["h.2.k"] == entry("h.2.k", (4, 4), "layers.3.qkv", cut, TRANSPOSE)
    assert mapping.counts() == {"sure": 24, "review": 1, "confirmed": 1, "unmapped": 1, "keep": 1}
    assert mapping.unused == {"spare": "optimizer state"}
    assert mapping.problems(listing) == []
    assert (listing.framework, listing["narrow"].dtype) == ("torch", "bfloat16")


def test_the_version_1_mapping_passes_the_schema():
    jsonschema.validate(json.loads((FIXTURES / "v1.mapping.json").read_text("utf-8")), SCHEMA)


@pytest.mark.parametrize("name", ["v2.mapping.json", "v2.mapping.csv"])
def test_a_version_2_mapping_opens_and_computes_its_derived_tensors(name, tmp_path):
    source = {
        "fc.weight": np.array([[1, -2], [3, 4]], "int8"),
        "fc.weight_scale": np.array([[0.5], [2]], "float32"),
        "conv.weight": np.ones((2, 1, 1, 1), "float32"),
        "conv.bias": np.array([1, 2], "float32"),
    }
    for leaf in ("weight", "bias", "running_mean", "running_var"):
        source[f"bn.{leaf}"] = np.array([5, 7], "float32")
    ci.convert(source, FIXTURES / name, tmp_path / "out.npz", accept_review=True, progress=False)
    found = np.load(tmp_path / "out.npz")
    assert found["fc.kernel"].tolist() == [[0.5, 6], [-1, 8]]
    assert found["bn.moving_mean"].tolist() == [4, 5]
