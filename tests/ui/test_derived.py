"""Derived tensors in the workbench."""

import numpy as np
import pytest

import ckpt_inspect as ci
from tests.builders import entry, noise, values_of
from tests.ui.screen import Screen

SUM = {"op": "sum"}
SOURCE = {
    f"layers.{i}.fc.{part}": noise(4, 6, seed=2 * i + n)
    for i in range(3)
    for n, part in enumerate(("weight", "delta"))
}
TARGET = {f"h.{i}.fc.weight": np.zeros((4, 6), "float32") for i in range(3)}
FIRST, TUNED = "h.0.fc.weight", "layers.0.fc.weight:tuned"
PARTS = ["layers.0.fc.weight", "layers.0.fc.delta"]


@pytest.fixture
def mapping():
    found = ci.Mapping(entry(name, (4, 6), status="unmapped") for name in TARGET)
    found = found.with_source(SOURCE)
    for i in range(3):
        parts = [f"layers.{i}.fc.weight", f"layers.{i}.fc.delta"]
        found = found.derive(f"{parts[0]}:tuned", parts, SUM)
        found = found.set_source(f"h.{i}.fc.weight", f"{parts[0]}:tuned")
    return found


def first_weight(bench, path):
    options = {"progress": False, "accept_review": True, "force": True}
    return values_of(bench.convert(path, **options).path)[FIRST]


def test_a_formula_is_shown_searched_and_chosen(mapping):
    screen = Screen(ci.workbench(SOURCE, TARGET, mapping))
    assert len(screen.rows) == 1 and screen.chips["unused"] == 0
    screen.do("search", query="layers.1.fc.delta")
    assert screen.labels == ["h.1.fc.weight"]
    screen.bench.select(FIRST)
    assert screen.editor["formulas"] == [str(mapping.derived[TUNED])]
    screen.do("toggle_values")
    assert screen.values()["image"]
    screen.bench.set_source(FIRST, PARTS[0])
    assert screen.chips["unused"] == 1 and screen.editor["formulas"] == []
    screen.do("find_source", query="0 tuned")
    assert [(o["name"], o["taken"]) for o in screen.editor["options"]] == [(TUNED, False)]
    screen.do("pick", index=0)
    assert screen.bench.mapping.derived == mapping.derived and screen.chips["unused"] == 0


def test_a_redefinition_gets_its_own_row_and_is_undone_and_restored(mapping):
    screen = Screen(bench := ci.workbench(SOURCE, TARGET, mapping))
    bench.derive(TUNED, PARTS[0], {"op": "scale", "factor": 2})
    screen.do("filter", name="all")
    assert len(screen.rows) == 2 and screen.chips["unused"] == 1
    bench.undo()
    np.testing.assert_equal(first_weight(bench, "o.npz"), SOURCE[PARTS[0]] + SOURCE[PARTS[1]])
    assert screen.chips["unused"] == 0
    bench.redo()
    later = ci.workbench(SOURCE, TARGET, mapping)
    later.restore()
    np.testing.assert_equal(first_weight(later, "o.npz"), SOURCE[PARTS[0]] * 2)


def test_one_made_by_hand_outlives_proposals_and_the_kernel():
    bench = ci.workbench(SOURCE, TARGET)
    bench.derive(TUNED, PARTS, SUM)
    bench.confirm("h.1.*")
    bench.set_source(FIRST, TUNED)
    later = ci.workbench(SOURCE, TARGET)
    later.restore()
    for each in (bench, later):
        np.testing.assert_equal(first_weight(each, "o.npz"), SOURCE[PARTS[0]] + SOURCE[PARTS[1]])


def test_an_imported_part_of_a_mapping_keeps_them(mapping):
    bench = ci.workbench(SOURCE, TARGET)
    bench.load(ci.Mapping([mapping[FIRST]], derived=mapping.derived.values()).save("part.json"))
    bench.keep("h.2.*")
    assert bench.mapping.derivation(bench.mapping[FIRST].sources) == [mapping.derived[TUNED]]
