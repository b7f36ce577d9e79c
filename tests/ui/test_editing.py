from random import Random

import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.mapping import STATUSES, Entry
from ckpt_inspect.ops import TRANSPOSE, OpError, result_shape
from ckpt_inspect.ops.menus import menus as menus_for
from ckpt_inspect.ui.panes import editor
from ckpt_inspect.ui.state.ops_text import read_ops, write_ops
from ckpt_inspect.ui.widget.example import example_pair
from tests.ui.screen import Screen, until

OUTPUTS = [f"h.{i}.attn.o.weight" for i in range(4)]


def statuses(bench, names):
    return [bench.mapping[name].status for name in names]


def test_confirming_a_folded_row_settles_it_and_moves_on(bench, screen):
    screen.do("move", by=1)
    screen.do("confirm")
    assert statuses(bench, OUTPUTS) == ["confirmed"] * 4
    assert screen.board.detail["title"] == "head.weight"
    assert screen.notice.startswith("Confirmed 4 targets.")


def test_bulk_confirm_passes_over_rows_without_a_source(bench, screen):
    screen.do("select_all")
    assert screen.board.detail["lines"] == ["4 review, 2 unmapped"]
    screen.do("confirm")
    assert statuses(bench, [*OUTPUTS, "head.weight"]) == ["confirmed"] * 4 + ["unmapped"]


def test_keys_press_the_buttons_that_bear_them(bench, screen):
    for key in "kczx":
        screen.do("key", key=key)
    assert statuses(bench, ["places.table", OUTPUTS[0]]) == ["keep", "review"]
    screen.do("key", key="f")
    assert screen.labels == ["h.{0..3}.attn.o.weight"]
    screen.do("key", key="]")
    screen.do("key", key="k")
    assert screen.board.table["label"] == "Source"
    assert bench.mapping.counts()["keep"] == 1


def test_errors_show_in_the_widget_and_change_nothing(bench, screen):
    before = bench.mapping
    screen.do("confirm")
    assert screen.board.notice["kind"] == "error"
    assert "places.table has no source to confirm" in screen.notice
    assert bench.mapping is before


def test_a_fix_to_one_block_is_offered_to_its_siblings(bench, screen):
    bench.select(OUTPUTS[1])
    screen.do("choose", menu="Transpose", label="transpose")
    assert bench.mapping[OUTPUTS[1]].ops == ()
    screen.do("apply")
    assert statuses(bench, OUTPUTS).count("confirmed") == 1
    screen.accept("Apply to 3 siblings")
    assert screen.board.detail["spread"]["count"] == 3
    assert statuses(bench, OUTPUTS).count("confirmed") == 1
    screen.do("apply_preview")
    assert statuses(bench, OUTPUTS) == ["confirmed"] * 4
    made = [(bench.mapping[name].sources, bench.mapping[name].ops) for name in OUTPUTS]
    assert made == [((f"layers.{i}.attn.out.weight",), (TRANSPOSE,)) for i in range(4)]


def test_an_edit_of_a_folded_row_spares_the_siblings_outside_it(bench, screen):
    bench.keep("h.3.norm.gamma")
    screen.do("filter", name="all")
    screen.select("h.{0..2}.norm.gamma")
    screen.do("choose", menu="Scale", label="plus 1")
    screen.do("apply")
    assert [len(bench.mapping[f"h.{i}.norm.gamma"].ops) for i in range(4)] == [1, 1, 1, 0]
    assert bench.mapping["h.3.norm.gamma"].status == "keep"


def test_the_editor_shows_the_shape_as_one_types_and_refuses_a_misfit(bench, screen):
    bench.select("h.0.attn.q.weight")
    before = bench.mapping
    screen.do("type_ops", text="slice(axis=1, stop=4)")
    assert screen.editor["result"] == "[8, 4]"
    assert "but the target is [8, 8]" in screen.editor["problem"]
    screen.do("apply")
    assert (screen.board.notice["kind"], bench.mapping) == ("error", before)
    screen.do("type_ops", text="slice(1, 4, 12)\ntranspos")
    assert "Line 2: 'transpos' is not an op. Did you mean 'transpose'?" in screen.editor["problem"]
    screen.do("type_ops", text="slice(1, 4, 12)")
    assert (screen.editor["result"], screen.editor["problem"]) == ("[8, 8]", "")
    screen.do("reset")
    assert not screen.editor["changed"]


def test_a_source_of_another_size_waits_in_the_editor_for_a_resize(bench, screen):
    screen.do("find_source", query="pos")
    screen.do("pick", index=0)
    assert bench.mapping["places.table"].status == "unmapped"
    screen.do("choose", menu="Resize", label="pad with zeros")
    screen.do("apply")
    entry = bench.mapping["places.table"]
    assert (entry.sources, entry.ops[0].name) == (("pos.weight",), "resize")


def test_several_sources_make_a_fusion(bench, screen):
    screen.do("filter", name="all")
    screen.select("h.{0..3}.mlp.both.weight")
    screen.do("drop_source", index=0)
    assert screen.editor["problem"]
    screen.do("find_source", query="0.mlp.gate")
    screen.do("add_source", index=0)
    screen.do("apply")
    swapped = ("layers.3.mlp.up.weight", "layers.3.mlp.gate.weight")
    assert bench.mapping["h.3.mlp.both.weight"].sources == swapped


def test_a_target_can_be_filled_with_a_constant(bench, screen):
    screen.select("head.weight")
    screen.do("choose", menu="Fill", label="no source, all 1")
    screen.do("apply")
    assert bench.mapping["head.weight"].ops == ({"op": "fill", "value": 1, "shape": [3, 7]},)


def test_rows_without_a_source_can_be_filled_in_bulk(bench, screen):
    screen.do("filter", name="unmapped")
    screen.do("select_all")
    assert "Fill with 0" in [action["label"] for action in screen.board.detail["actions"]]
    screen.do("zeros")
    bench.fill("h.*.norm.gamma", value=1)
    bench.convert("out.npz", accept_review=True, progress=False)
    written = ci.open("out.npz")
    assert np.array_equal(written["head.weight"].read(), np.zeros((3, 7)))
    assert np.array_equal(written["h.2.norm.gamma"].read(), np.ones(8))
    assert written["tokens.table"].read().any()


def test_a_given_mapping_gets_candidates_and_one_can_be_taken(bench, screen):
    bench.select("h.1.norm.gamma")
    until(lambda: not screen.editor["waiting"])
    best = screen.editor["options"][0]["name"]
    screen.do("pick", index=0)
    entry = bench.mapping["h.1.norm.gamma"]
    assert (entry.sources, entry.status) == ((best,), "confirmed")


def test_rename_is_previewed_before_it_is_made(bench, screen):
    screen.select("h.{0..3}.attn.o.weight")
    screen.do("toggle_rename")
    assert screen.board.detail["rename"]["source"] == "layers.{i}.attn.out.weight"
    screen.do("type_rename", source="nothing.*", target="h.*")
    assert "No source" in screen.board.detail["rename"]["problem"][0]
    patterns = {"source": "layers.{i}.norm.weight", "target": "h.{i+1}.norm.gamma"}
    screen.do("type_rename", **patterns)
    preview = screen.board.detail["rename"]
    assert preview["count"] == 3
    assert preview["pairs"][0][:2] == ["h.1.norm.gamma", "layers.0.norm.weight"]
    assert bench.mapping["h.1.norm.gamma"].sources == ("layers.1.norm.weight",)
    screen.do("rename", **patterns)
    assert bench.mapping["h.1.norm.gamma"].sources == ("layers.0.norm.weight",)


def test_python_and_the_widget_share_one_history(bench, screen):
    first = bench.mapping
    bench.keep("head.*")
    assert "head.weight" not in screen.labels
    second = bench.mapping
    screen.do("undo")
    assert bench.mapping is first
    assert screen.board.detail["title"] == "head.weight"
    bench.redo()
    assert bench.mapping is second
    with pytest.raises(ci.CheckpointError, match="nothing to redo"):
        bench.redo()


def test_the_rest_is_proposed_again_and_what_changed_is_shown():
    def block(*layers):
        return {f"b.{i}.{layer}.weight": np.zeros((4, 6)) for i in range(3) for layer in layers}

    bench = ci.workbench(block("red", "blue"), block("one", "two"))
    screen = Screen(bench)
    other = bench.mapping["b.0.two.weight"].sources
    bench.select("b.0.one.weight")
    screen.do("find_source", query=other[0])
    screen.do("pick", index=0)
    until(lambda: "Proposing again changed" in screen.notice)
    assert bench.mapping["b.0.two.weight"].sources not in (other, ())
    screen.accept("Show changes")
    assert any(label.endswith("two.weight") for label in screen.labels)
    assert screen.board.detail["lines"][-1].startswith("Before the last edit:")


def test_proposing_again_leaves_a_given_mapping_its_own_answers(bench):
    odd = bench.mapping["h.0.norm.gamma"]
    odd = Entry(odd.target, odd.shape, odd.dtype, ("layers.3.norm.weight",), status="sure")
    bench.mapping = bench.mapping.with_entries([odd])
    bench.keep("head.weight")
    assert bench.mapping["h.0.norm.gamma"] == odd


def test_a_mapping_for_another_pair_is_refused(bench):
    with pytest.raises(ci.CheckpointError, match="not made for"):
        bench.mapping = ci.propose(*example_pair())


@pytest.mark.parametrize(
    ("shapes", "want", "menus"),
    [
        ([(64, 192)], (64, 64), {"Split"}),
        ([(96, 64)], (16, 64), {"Split"}),
        ([(128, 128)], (128, 128), {"Transpose", "Rotary", "Gate order", "Scale", "Cast"}),
        ([(384, 128)], (384, 128), {"Per head"}),
        ([(10, 784)], (10, 784), {"Flatten order"}),
        ([(1, 17, 8)], (1, 37, 8), {"Resize"}),
        ([(8,), (8,)], (8,), {"Join"}),
        ([()], (), {"Fill", "Scale"}),
        ([(0, 4)], (0, 2), {"Fill"}),
    ],
)
def test_every_ready_choice_fits_and_survives_being_typed(shapes, want, menus):
    offered = menus_for(shapes, (), want)
    assert menus <= set(offered)
    for menu, choices in offered.items():
        assert len({label for label, _ in choices}) == len(choices)
        for _, ops in choices:
            assert result_shape([] if menu == "Fill" else shapes, ops) == want
            assert read_ops(write_ops(ops)) == ops


def test_the_menus_are_built_once_for_each_draft_of_the_ops(bench, screen, monkeypatch):
    built = []
    monkeypatch.setattr(editor, "menus", lambda *draft: built.append(draft) or menus_for(*draft))
    bench.select(OUTPUTS[0])
    built.clear()
    for top in range(3):
        screen.do("scroll", top=top)
    assert built == []
    screen.do("choose", menu="Transpose", label="transpose")
    assert built == [([(8, 8)], (TRANSPOSE,), (8, 8))]


def test_typed_ops_are_never_run(tmp_path):
    for text in ("open('made', 'w')", "transpose(axes=open('made', 'w'))", "((((", "sum(1)"):
        with pytest.raises(OpError):
            read_ops(text)
    assert not (tmp_path / "made").exists()
    assert read_ops('[{"op": "transpose", "axes": [1, 0]}]') == (TRANSPOSE,)


@pytest.mark.parametrize("seed", range(3))
def test_any_run_of_actions_keeps_the_view_true_and_can_be_undone(seed):
    random = Random(seed)
    bench = ci.workbench(*example_pair(), autosave=False)
    screen, first = Screen(bench), bench.mapping
    actions = [
        lambda: screen.do("key", key=random.choice("ckazymfFr")),
        lambda: screen.do("move", by=random.randint(-4, 4), extend=random.random() < 0.2),
        lambda: screen.do("close_preview"),
        lambda: screen.do("fold", open=random.random() < 0.7),
        lambda: screen.do("search", query=random.choice(["", "", "", "norm", ".3.", "zz"])),
        lambda: screen.do("find_source", query=random.choice(["", "h.2", "w"])),
        lambda: screen.do(random.choice(["pick", "pick", "add_source", "drop_source"]), index=1),
        lambda: screen.do(random.choice(["apply", "select_all", "deselect", "reset"])),
        lambda: (
            screen.rows and screen.do("select", id=random.choice(screen.rows)["id"], toggle=True)
        ),
    ]
    was_edited = False
    for step in range(250):
        random.choice(actions)()
        was_edited |= bench._session.mapping is not first
        if step % 25 == 0:
            mapping = bench.mapping
            assert not mapping.problems(bench.source)
            assert {status: screen.chips.get(status, 0) for status in STATUSES} == mapping.counts()
            assert screen.chips["unused"] == len(mapping.unused)
            for row in screen.rows:
                if not row["module"] and "badge" in row:
                    assert row["badge"] == mapping[row["id"][1:]].status
    assert was_edited
    for _ in range(100):
        screen.do("undo")
    assert bench.mapping is first
