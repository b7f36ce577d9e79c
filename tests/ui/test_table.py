from dataclasses import replace

import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.mapping import Entry
from ckpt_inspect.tensor import Tensor
from ckpt_inspect.ui.panes.pane import WINDOW_ROWS
from tests.ui.screen import Screen


def identity(names):
    side = ci.Checkpoint(Tensor(name, (2,), "float32") for name in names)
    entries = (Entry(name, (2,), "float32", (name,), status="sure") for name in names)
    return Screen(ci.workbench(side, side, ci.Mapping(entries), autosave=False))


def test_opens_on_what_needs_a_person(screen):
    assert screen.labels == ["places.table", "h.{0..3}.attn.o.weight", "head.weight"]
    counts = {"open": 7, "review": 4, "unmapped": 2, "sure": 17, "all": 23, "unused": 1}
    assert screen.chips == counts
    assert screen.board.detail["title"] == "places.table"
    assert screen.board.head["meter"]["text"] == "94.4% of 1.83k parameters covered"


def test_opens_on_everything_when_nothing_is_open():
    assert identity(["a.weight", "b.weight"]).labels == ["a.weight", "b.weight"]


def test_a_folded_row_shows_both_sides_and_unfolds(screen):
    screen.do("filter", name="sure")
    row = screen.row("h.{0..3}.attn.k.weight")
    assert (row["count"], row["note"]) == (4, "[8, 8] float32")
    assert row["cells"] == [
        {"name": "layers.{0..3}.attn.qk.weight", "note": "[8, 16] float32"},
        {"text": "slice 8:16 of axis 1, then transpose"},
    ]
    screen.do("fold", id=row["id"])
    assert screen.labels[3:7] == [f"h.{i}.attn.k.weight" for i in range(4)]
    screen.do("move", by=2)
    screen.do("fold", open=False)
    screen.do("fold", open=False)
    assert "h.0.attn.k.weight" not in screen.labels


def test_the_sources_of_a_fusion_share_what_is_common(screen):
    screen.do("filter", name="all")
    source, _ = screen.row("h.{0..3}.mlp.both.weight")["cells"]
    assert source["name"] == "layers.{0..3}.mlp.{gate + up}.weight"


def test_a_sibling_with_other_ops_stands_out(bench, screen):
    entry = bench.mapping["h.2.attn.q.weight"]
    bench.mapping = bench.mapping.with_entries([replace(entry, ops=entry.ops[:1])])
    screen.do("filter", name="all")
    assert "differs" in screen.row("h.2.attn.q.weight")["flags"]
    assert screen.row("h.{0,1,3}.attn.q.weight")["flags"] == []


def test_swapped_layers_do_not_hide_in_a_folded_row():
    screen = identity([f"h.{i}.fc.weight" for i in range(8)])
    mapping = screen.bench.mapping
    screen.bench.mapping = mapping.with_entries(
        replace(mapping[f"h.{a}.fc.weight"], sources=(f"h.{b}.fc.weight",))
        for a, b in ((2, 5), (5, 2))
    )
    odd = [row["label"] for row in screen.rows if "differs" in row["flags"]]
    assert odd == ["h.2.fc.weight", "h.5.fc.weight"]


@pytest.mark.parametrize(
    ("query", "labels"),
    [
        ("NORM", ["h.{0..3}.norm.gamma"]),
        ("layers.2*up", ["h.2.mlp.both.weight"]),
        ("attn.o h.1", ["h.1.attn.o.weight"]),
        ("(", []),
    ],
)
def test_search_finds_either_side(screen, query, labels):
    screen.do("filter", name="all")
    screen.do("search", query=query)
    assert screen.labels == labels


def test_the_tree_nests_modules_and_a_module_selects_all_below(bench, screen):
    screen.do("filter", name="all")
    screen.do("tree")
    assert [(row["depth"], row["label"]) for row in screen.rows][2:8] == [
        (0, "h.{0..3}."),
        (1, "attn."),
        (2, "q.weight"),
        (2, "k.weight"),
        (2, "o.weight"),
        (1, "mlp.both.weight"),
    ]
    assert screen.row("h.{0..3}.")["badge"] == "review"
    screen.select("h.{0..3}.attn.")
    screen.do("confirm")
    assert bench.mapping.counts()["confirmed"] == 12


def test_unused_sources_are_grouped_by_reason():
    source = {name: np.zeros((4, 3), np.float32) for name in ("fc.weight", "moment1.fc.weight")}
    source["odd.table"] = np.zeros(77, np.float32)
    screen = Screen(ci.workbench(source, {"fc.weight": source["fc.weight"]}))
    screen.do("filter", name="unused")
    unused = screen.bench.mapping.unused
    assert len(set(unused.values())) == 2
    assert screen.labels == [text for name, why in unused.items() for text in (why, name)]
    screen.do("filter", name="all")
    assert screen.labels == ["fc.weight"]


def test_only_rows_near_the_view_are_sent():
    screen = identity([f"block.w{i}.weight" for i in range(1000)])
    assert (screen.board.table["total"], len(screen.rows)) == (1000, WINDOW_ROWS)
    screen.do("scroll", top=700)
    assert screen.labels[700 - screen.board.table["start"]] == "block.w700.weight"
    screen.do("move", by=10**6)
    assert screen.rows[-1]["selected"]
    assert screen.board.detail["title"] == "block.w999.weight"


def test_select_lifts_the_filter_and_unfolds(bench, screen):
    screen.do("search", query="head")
    bench.select("h.2.norm.gamma")
    assert [row["label"] for row in screen.rows if row["selected"]] == ["h.2.norm.gamma"]
    with pytest.raises(ci.CheckpointError, match="Did you mean"):
        bench.select("h.2.norm.gama")


def test_names_that_json_cannot_carry_are_spelled_out_and_stay_editable():
    names = ["a\udc80.weight", "b\u202e.weight", "c\n*.weight", ""]
    screen = identity(names)
    assert screen.labels == ["a\\udc80.weight", "b\\u202e.weight", "c\\n*.weight", ""]
    screen.select("c\\n*.weight")
    screen.select("a\\udc80.weight", toggle=True)
    screen.do("keep")
    kept = [entry.target for entry in screen.bench.mapping.entries if entry.status == "keep"]
    assert kept == [names[0], names[2]]
