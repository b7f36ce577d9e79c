"""An edit changes what the user saw, and no more. The written values are the judge."""

import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.ui.widget.example import example_pair
from tests.builders import entry, noise
from tests.ui import pairs
from tests.ui.screen import Screen

SOURCE = pairs.arrays()


def given(source, taken):
    """`h.i.q.weight` from each of the names `taken`, with all rows listed."""
    entries = [entry(f"h.{i}.q.weight", (4, 4), name) for i, name in enumerate(taken)]
    target = {e.target: np.zeros((4, 4), "float32") for e in entries}
    screen = Screen(ci.workbench(source, target, ci.Mapping(entries)))
    screen.do("filter", name="all")
    return screen


def test_a_new_source_for_a_folded_row_is_previewed_and_follows_the_stride():
    source = {f"dense_{n}/kernel": noise(4, 4, seed=n) for n in range(1, 13)}
    screen = given(source, (f"dense_{n}/kernel" for n in (1, 4, 7, 10)))
    before = screen.bench.mapping
    screen.do("find_source", query="dense_2/")
    screen.do("pick", index=0)
    shown = [pair[1] for pair in screen.editor["preview"]["pairs"]]
    assert shown == [f"dense_{n}/kernel" for n in (2, 5, 8, 11)]
    assert screen.bench.mapping is before
    screen.do("confirm")
    np.testing.assert_equal(list(screen.written().values()), [source[name] for name in shown])


def test_siblings_that_were_decided_are_overwritten_only_when_asked(bench, screen):
    bench.set_ops("h.2.norm.gamma", {"op": "scale", "factor": 3})
    bench.select("h.0.norm.gamma")
    screen.do("type_ops", text="flip(axes=[0])")
    screen.do("spread")
    assert "h.2.norm.gamma: confirmed or kept" in screen.board.detail["spread"]["left_out"][0]
    screen.do("apply_preview")
    assert "Skipped h.2.norm.gamma" in screen.notice and not screen.unapplied
    written = screen.written()
    np.testing.assert_equal(written["h.2.norm.gamma"], SOURCE["layers.2.norm.weight"] * 3)
    np.testing.assert_equal(written["h.3.norm.gamma"], SOURCE["layers.3.norm.weight"][::-1])
    bench.select("h.0.norm.gamma")
    screen.do("spread")
    screen.do("apply_preview", overwrite=True)
    flipped = SOURCE["layers.2.norm.weight"][::-1]
    np.testing.assert_equal(screen.written()["h.2.norm.gamma"], flipped)


@pytest.mark.parametrize("op", [{"op": "scale", "factor": 2}, {"op": "flip", "axes": [0]}])
def test_what_follows_an_edit_of_one_block_is_listed_and_a_scale_is_never_sure(op):
    screen = Screen(bench := ci.workbench(*example_pair()))
    before = bench.mapping
    bench.set_ops("blocks.1.norm1.gamma", op)
    followed = [bench.mapping[name] for name in bench.mapping.changes(before)]
    assert screen.chips["changed"] == len(followed)
    if op["op"] == "scale":
        assert [e.target for e in followed if e.status != "review"] == ["blocks.1.norm1.gamma"]


@pytest.mark.parametrize("name", ["conv.weight", "bn.weight", "fc.weight"])
def test_keeping_one_row_changes_what_no_other_gets(name):
    def net(classes):
        shapes = {"conv.weight": (8, 3, 3, 3), "bn.weight": (8,), "bn.bias": (8,)}
        shapes |= {"fc.weight": (classes, 8), "fc.bias": (classes,)}
        return {name: noise(*shape) for name, shape in shapes.items()}

    screen = Screen(bench := ci.workbench(net(1000), net(10), values=False))
    expected = {other: values for other, values in screen.written().items() if other != name}
    assert bench.mapping["fc.bias"].status == "keep"
    bench.keep(name)
    assert bench.mapping["fc.bias"].status == "keep"
    np.testing.assert_equal(screen.written(), expected)


def test_what_is_typed_outlives_a_click_elsewhere_and_confirm_takes_it(screen):
    screen.select("h.{0..3}.attn.o.weight")
    screen.do("type_ops", text="transpose([1, 0])")
    screen.select("head.weight")
    assert screen.unapplied == ["h.{0..3}.attn.o.weight"]
    screen.press("Convert")
    assert "h.0.attn.o.weight is not applied" in screen.notice
    screen.do("select_all")
    screen.do("confirm")
    assert screen.notice.startswith("Not confirmed")
    screen.select("h.{0..3}.attn.o.weight")
    screen.do("confirm")
    transposed = SOURCE["layers.3.attn.out.weight"].T
    np.testing.assert_equal(screen.written()["h.3.attn.o.weight"], transposed)


def test_no_key_edits_a_row_that_is_hidden(bench, screen):
    before = bench.mapping
    screen.select("h.{0..3}.attn.o.weight")
    screen.do("filter", name="unused")
    screen.do("pick", index=0)
    for key in "ck":
        screen.do("key", key=key)
    assert bench.mapping is before


def test_the_search_starts_in_the_selected_block_and_plus_starts_a_new_list(bench, screen):
    bench.select("h.2.mlp.both.weight")
    for layer in ("up", "up", "gate"):
        screen.do("find_source", query=layer)
        screen.do("add_source", index=0)
    screen.do("apply")
    joined = np.concatenate([SOURCE[f"layers.2.mlp.{layer}.weight"] for layer in ("up", "gate")])
    np.testing.assert_equal(screen.written()["h.2.mlp.both.weight"], joined)


@pytest.mark.parametrize(
    ("taken", "label", "pattern"),
    [((2, 3, 4), "{2..4}", "{i+2}"), ((2, 1, 0), "{2..0}", "2"), ((0, 2, 4), "{0,2,4}", "0")],
)
def test_a_row_and_the_prefill_of_rename_say_what_it_takes(taken, label, pattern):
    source = {f"layers.{n}.q.weight": noise(4, 4, seed=n) for n in range(5)}
    screen = given(source, (f"layers.{n}.q.weight" for n in taken))
    assert screen.rows[0]["cells"][0]["name"] == f"layers.{label}.q.weight"
    before = screen.written()
    screen.do("toggle_rename")
    form = screen.board.detail["rename"]
    assert form["source"] == f"layers.{pattern}.q.weight"
    screen.do("rename", source=form["source"], target=form["target"])
    np.testing.assert_equal(screen.written(), before)


def test_targets_that_share_a_source_are_not_folded_with_one_that_does_not():
    source = {f"layers.{n}.q.weight": noise(4, 4, seed=n) for n in range(4)}
    screen = given(source, (f"layers.{n}.q.weight" for n in (0, 1, 1, 3)))
    assert [(row["label"], row["cells"][0]["name"]) for row in screen.rows] == [
        ("h.{0,3}.q.weight", "layers.{0,3}.q.weight"),
        ("h.{1..2}.q.weight", "layers.1.q.weight"),
    ]


def test_a_question_is_asked_once_and_its_answer_reaches_every_block():
    source, target = {}, {}
    for i in range(3):
        source[f"h.{i}.attn.query_key_value.weight"] = noise(384, 128, seed=i)
        target |= {f"h.{i}.attn.{x}_proj.weight": np.zeros((128, 128), "float32") for x in "qkv"}
        source[f"h.{i}.norm.weight"] = target[f"h.{i}.norm.weight"] = noise(128)
    screen = Screen(ci.workbench(source, target, values=False))
    (question,) = screen.board.head["questions"]
    assert question["count"] == "9 targets"
    (answer,) = (label for label in question["answers"] if "64" in label)
    screen.do("answer", topic=question["topic"], answer=answer)
    assert screen.bench.questions() == [] and screen.chips["open"] == 0
    keys = source["h.2.attn.query_key_value.weight"].reshape(2, 3, 64, 128)[:, 1].reshape(128, 128)
    np.testing.assert_equal(screen.written()["h.2.attn.k_proj.weight"], keys)


def test_the_moving_average_is_one_question_for_all_tensors():
    weights = {f"h.{i}.fc.weight": noise(4, 3 + i) for i in range(3)}
    source = weights | {f"ema.{name}": values / 2 for name, values in weights.items()}
    bench = ci.workbench(source, {name: values * 0 for name, values in weights.items()})
    (question,) = bench.questions()
    bench.answer(question, "their moving average")
    np.testing.assert_equal(Screen(bench).written(), {n: v / 2 for n, v in weights.items()})
    assert not bench.mapping.to_be_dropped


def test_a_learned_tensor_needs_you_until_it_is_dropped_on_purpose():
    target = {"fc.weight": np.zeros((4, 3), "float32")}
    source = {"fc.weight": noise(4, 3), "moment1.fc.weight": noise(4, 3), "gain": noise(7)}
    screen = Screen(bench := ci.workbench(source, target))
    assert [line["label"] for line in screen.board.head["dropped"]] == ["gain"]
    screen.press("Convert")
    assert screen.notice == "Not converted: 1 learned tensor would be dropped: gain."
    screen.do("drop", id="gain")
    bench.confirm("fc.weight")
    assert screen.chips["open"] == 0
    assert Screen(ci.workbench(source, target, bench.export("m.json"))).chips["open"] == 0
    later = Screen(ci.workbench(source, target))
    later.do("restore")
    assert later.chips["open"] == 0
