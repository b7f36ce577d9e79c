from dataclasses import replace

import pytest

import ckpt_inspect as ci
from tests.matcher import models
from tests.matcher.models import LONG, SHORT, WIDTH, cnn, dense, listing, prefixed


def pair(source, target):
    return listing(source), listing(target, "mindspore")


def test_a_renaming_carries_to_the_bias_and_to_every_block():
    sides = pair(models.split_gpt(), models.split_gpt(parts=("alpha", "omega", "theta")))
    first = ci.propose(*sides).set_source(
        "blocks.0.attention.alpha.weight", "blocks.0.attention.value.weight"
    )
    again = ci.propose(*sides, start=first)
    assert again["blocks.0.attention.alpha.weight"] == first["blocks.0.attention.alpha.weight"]
    assert again["blocks.2.attention.alpha.bias"].sources == ("blocks.2.attention.value.bias",)
    assert again["blocks.2.attention.alpha.bias"].status == "sure"
    assert again["blocks.2.attention.omega.bias"].status == "review"


@pytest.mark.parametrize(
    ("blocks", "given", "expected"),
    [(8, {0: 4}, [4, 5, 6, 7]), (4, {0: 3}, [3, 2, 1, 0]), (8, {0: 0, 1: 2}, [0, 2, 4, 6])],
    ids=["shifted", "reversed", "every second"],
)
def test_a_change_of_index_carries_to_every_layer(blocks, given, expected):
    sides = pair(models.fused_gpt(range(blocks)), models.split_gpt(range(4)))
    mapping = ci.propose(*sides)
    for new, old in given.items():
        mapping = mapping.set_source(f"blocks.{new}.ffn.fc1.weight", f"h.{old}.mlp.c_fc.weight")
    again = ci.propose(*sides, start=mapping)
    found = [again[f"blocks.{i}.attention.key.bias"].sources[0] for i in range(4)]
    assert found == [f"h.{i}.attn.c_attn.bias" for i in expected]


def test_an_index_shift_overrules_equal_names():
    sides = pair(models.split_gpt(range(8)), models.split_gpt(range(4)))
    first = ci.propose(*sides).set_source("blocks.0.norm1.gamma", "blocks.4.norm1.gamma")
    again = ci.propose(*sides, start=first)
    assert again["blocks.3.ffn.fc2.weight"].sources == ("blocks.7.ffn.fc2.weight",)


def test_one_rotary_answer_settles_q_and_k():
    sides = pair(models.rotary_model(SHORT), models.rotary_model(LONG))
    written = {"op": "rearrange", "pattern": "(h d t) c -> (h t d) c", "sizes": {"h": 4, "t": 2}}
    first = ci.propose(*sides).set_ops("layers.0.self_attn.q_proj.weight", written)
    again = ci.propose(*sides, start=first)
    assert again.counts()["review"] == 0
    assert again["layers.2.self_attn.k_proj.weight"].ops == (models.rotary(2),)


def test_one_square_shows_the_layout_of_a_file_that_does_not_say():
    shapes = dense("first", 8, 8) | dense("second", 8, 8)
    sides = listing(shapes, "unknown"), listing(shapes, "mindspore")
    first = ci.propose(*sides)
    assert first["second.weight"].status == "review"
    turn = {"op": "transpose", "axes": [1, 0]}
    again = ci.propose(*sides, start=first.set_ops("first.weight", turn))
    assert (again["second.weight"].ops, again["second.weight"].status) == ((turn,), "sure")


def test_ops_that_change_values_carry_to_the_repeats():
    sides = pair(models.rotary_model(LONG), models.rotary_model(LONG))
    plus_one = {"op": "scale", "offset": 1}
    first = ci.propose(*sides).set_ops("layers.0.attention_norm.weight", plus_one)
    assert ci.propose(*sides, start=first)["layers.2.attention_norm.weight"].ops == (plus_one,)


def test_a_kept_layer_stays_kept():
    sides = pair(cnn(), cnn())
    again = ci.propose(*sides, start=ci.propose(*sides).keep("fc.*"))
    assert (again["fc.weight"].status, again.counts()["sure"]) == ("keep", len(again) - 2)


@pytest.mark.parametrize("why", ["A new head for our classes.", "It keeps its own value."])
def test_the_words_of_a_reason_do_not_undo_a_keep(tmp_path, why):
    sides = pair(cnn(), cnn())
    kept = ci.propose(*sides).keep("fc.*")
    saved = kept.with_entries([replace(kept["fc.weight"], why=why)]).save(tmp_path / "m.json")
    assert ci.propose(*sides, start=saved)["fc.weight"].status == "keep"


def test_a_new_head_is_filled_once_it_fits_whatever_its_reason_says(tmp_path):
    first = ci.propose(*pair(cnn(classes=4), cnn()))
    saved = first.with_entries([replace(first["fc.weight"], why="Later.")]).save(
        tmp_path / "m.json"
    )
    assert ci.propose(*pair(cnn(), cnn()), start=saved)["fc.weight"].status == "sure"


def test_confirmed_ops_are_repeated_but_do_not_settle_which_layer_it_is():
    source = {f"arr_{index}": shape for index, shape in enumerate(cnn(widths=(8,) * 4).values())}
    sides = listing(source, "numpy"), listing(cnn(widths=(8,) * 4))
    double = {"op": "scale", "factor": 2}
    first = ci.propose(*sides).set_ops("stage1.conv.weight", double)
    entry = ci.propose(*sides, start=first)["stage3.conv.weight"]
    assert (entry.ops, entry.doubts) == ((double,), ("pairing",))


def test_a_saved_mapping_carries_to_a_deeper_and_wider_model(tmp_path):
    small = ci.propose(*pair(models.rotary_model(SHORT), models.rotary_model(LONG)))
    gate, up = (f"layers.0.mlp.{name}_proj.weight" for name in ("gate", "up"))
    small = small.set_source(gate, "layers.0.feed_forward.w3.weight", siblings=True)
    small = small.set_source(up, "layers.0.feed_forward.w1.weight", siblings=True).confirm("*")
    sides = pair(*(models.rotary_model(names, range(24), 2 * WIDTH) for names in (SHORT, LONG)))
    large = ci.propose(*sides, start=small.save(tmp_path / "small.json"))
    assert large["layers.23.mlp.gate_proj.weight"].sources == ("layers.23.feed_forward.w3.weight",)
    assert large.counts()["review"] == large.counts()["unmapped"] == 0
    assert large.problems(sides[0]) == []


def test_a_confirmed_entry_that_no_longer_fits_is_not_replaced_in_silence():
    first = ci.propose(*pair(cnn(head="classifier"), cnn())).confirm("*")
    entry = ci.propose(*pair(cnn(), cnn()), start=first)["fc.weight"]
    assert (entry.sources, entry.status) == (("fc.weight",), "review")


def test_a_head_that_was_new_is_filled_once_it_fits():
    first = ci.propose(*pair(cnn(classes=4), cnn()))
    assert first["fc.weight"].status == "keep"
    assert ci.propose(*pair(cnn(), cnn()), start=first)["fc.weight"].status == "sure"


TWO_COPIES = prefixed("teacher.", cnn()) | prefixed("student.", cnn())


@pytest.mark.parametrize(
    "hint",
    [
        {"include": "student"},
        {"include": ["student."]},
        {"exclude": "teacher.*"},
        {"rename": {"student.": ""}},
        {"rename": {"student.stage{i}.*": "stage{i}.*", "student.fc": "fc"}},
    ],
)
def test_hints_choose_a_network(hint):
    mapping = ci.propose(*pair(TWO_COPIES, cnn(models.MINDSPORE_NORM)), **hint)
    assert mapping.counts()["sure"] == len(mapping)
    assert all(entry.sources[0].startswith("student.") for entry in mapping.entries)
    assert len(mapping.unused) == len(mapping)


def test_a_renaming_keeps_what_is_known_about_layouts():
    source = {"a/kernel": (8, 8), "b/kernel": (8, 8)}
    sides = listing(source, "tensorflow"), listing({"x.weight": (8, 8), "y.weight": (8, 8)})
    entry = ci.propose(*sides, rename={"b/kernel": "x.weight"})["x.weight"]
    assert (entry.sources, entry.status) == (("b/kernel",), "sure")
    assert entry.ops == ({"op": "transpose", "axes": [1, 0]},)


@pytest.mark.parametrize(
    "text",
    [
        "a.weight,y.weight\nb.weight,x.weight\n",
        "My renames\r\n\r\nTarget;Source\r\ny.weight; a.weight\r\n\r\nx.weight;b.weight\r\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_rename_table_as_people_save_it(tmp_path, text, encoding):
    (tmp_path / "names.csv").write_bytes(text.encode(encoding))
    sides = pair({"a.weight": (4,), "b.weight": (4,)}, {"x.weight": (4,), "y.weight": (4,)})
    mapping = ci.propose(*sides, rename=tmp_path / "names.csv")
    assert (mapping["x.weight"].sources, mapping.counts()["sure"]) == (("b.weight",), 2)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("fc.wieght,fc.weight", r"line 2: .*Did you mean 'fc.weight'"),
        ("fc.weight,fc.wieght", r"line 2: .*Did you mean 'fc.weight'"),
        ("fc.weight", "line 2: a row needs"),
        ("fc.weight,", "line 2: a row needs"),
    ],
)
def test_a_mistake_in_a_rename_table_gets_its_line(tmp_path, row, message):
    (tmp_path / "names.csv").write_text(f"source,target\n{row}\n")
    with pytest.raises(ci.CheckpointError, match=message):
        ci.propose(*pair(cnn(), cnn()), rename=tmp_path / "names.csv")


def test_a_row_without_a_target_strips_a_prefix(tmp_path):
    (tmp_path / "names.csv").write_text("source,target\nb.,\n")
    sides = pair({"a.fc.weight": (4,), "b.fc.weight": (4,)}, {"fc.weight": (4,)})
    assert ci.propose(*sides, rename=tmp_path / "names.csv")["fc.weight"].sources == (
        "b.fc.weight",
    )


def test_a_pattern_that_matches_nothing_is_refused():
    with pytest.raises(ci.CheckpointError, match="matches 'ema"):
        ci.propose(*pair(cnn(), cnn()), include="ema.*")


def test_a_renamed_weight_takes_its_bias_along():
    shapes = dense("q", 8, 8) | dense("k", 8, 8)
    swap = {"q.weight": "k.weight", "k.weight": "q.weight"}
    assert ci.propose(*pair(shapes, shapes), rename=swap)["q.bias"].sources == ("k.bias",)


def test_a_renaming_that_shifts_does_not_wrap_around_in_silence():
    shapes = {f"h.{i}.fc.weight": (8, 8) for i in range(4)}
    mapping = ci.propose(*pair(shapes, shapes), rename={"h.{i}.*": "h.{i+1}.*"})
    assert [entry.status == "sure" for entry in mapping.entries] == [False, True, True, True]


@pytest.mark.parametrize("hint", [{"rename": [1]}, {"include": 3}, {"order": "ab"}])
def test_a_hint_of_the_wrong_form_names_the_right_one(hint):
    with pytest.raises(ci.CheckpointError, match=f"In propose, {min(hint)}"):
        ci.propose(*pair(cnn(), cnn()), **hint)


def test_a_start_that_is_no_mapping_is_refused():
    with pytest.raises(ci.CheckpointError, match=r"start must be a Mapping .* not a dict"):
        ci.propose(*pair(cnn(), cnn()), start={})
