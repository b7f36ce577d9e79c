import json

import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.ops import evaluate
from tests.matcher import models

KEY = "blocks.1.attention.key.weight"
SOURCE = models.listing(models.fused_gpt())


@pytest.fixture(scope="module")
def mapping():
    return ci.propose(SOURCE, models.listing(models.split_gpt(), "mindspore"))


def minimal(*entries):
    document = {"format": "ckpt-inspect-mapping", "version": 1, "entries": entries}
    return ci.Mapping.loads(json.dumps(document))


def row(target, shape, sources, *ops, dtype="float32"):
    fields = {"target": target, "shape": shape, "dtype": dtype, "sources": sources}
    return fields | {"status": "confirmed", "ops": ops}


def applied(mapping, values):
    filled = (entry for entry in mapping.entries if entry.is_filled)
    return {e.target: evaluate([values[name] for name in e.sources], e.ops) for e in filled}


def test_the_file_has_one_entry_to_a_line_and_stable_bytes(mapping, tmp_path):
    first = mapping.save(tmp_path / "first.json").read_bytes()
    loaded = ci.Mapping.load(tmp_path / "first.json")
    assert loaded == mapping
    assert loaded.save(tmp_path / "second.json").read_bytes() == first
    lines = [line for line in first.decode().splitlines() if line.startswith('{"target"')]
    assert [json.loads(line.rstrip(","))["target"] for line in lines] == list(mapping)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_a_file_as_editors_save_it(mapping, tmp_path, encoding):
    text = mapping.dumps().replace('"status": "sure"', '"Status": "SURE"').replace("\n", "\r\n")
    (tmp_path / "edited.json").write_bytes(text.encode(encoding))
    assert ci.Mapping.load(tmp_path / "edited.json") == mapping


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 3', "newer"),
        ('"status": "sure"', '"status": "shure"', "line 3: .*Did you mean 'sure'"),
        ('"sources"', '"source"', "line 3: .*Did you mean 'sources'"),
        ("},\n", "}\n", "line 4, column 1"),
    ],
)
def test_a_mistake_gets_its_line(mapping, old, new, message):
    with pytest.raises(ci.CheckpointError, match=message):
        ci.Mapping.loads(mapping.dumps().replace(old, new, 1))


def test_all_problems_are_listed_at_once(mapping):
    text = mapping.dumps().replace('["ln_f.bias"]', '["ln_f.bais"]')
    with pytest.raises(ci.CheckpointError) as raised:
        ci.Mapping.loads(text.replace('["wpe.weight"]', '["wte.weight"]')).check(SOURCE)
    first, second = raised.value.problems
    assert first.startswith("line 4, positions") and "[500, 32]" in first
    assert "Did you mean 'ln_f.bias'" in second


def test_a_mapping_for_another_checkpoint_says_so(mapping):
    with pytest.raises(ci.CheckpointError, match="another checkpoint"):
        mapping.check(models.listing(models.cnn()))


def test_an_edit_leaves_the_old_mapping_alone(mapping):
    before = mapping.dumps()
    edited = mapping.set_source(KEY, "h.1.attn.c_proj.weight").keep("lm_head.*")
    assert edited.changes(mapping) == [KEY, "lm_head.weight"]
    assert edited[KEY].ops == ({"op": "transpose", "axes": [1, 0]},)
    assert mapping.dumps() == before


def test_an_edit_is_repeated_in_every_block(mapping):
    edited = mapping.set_source("blocks.0.norm1.gamma", "h.0.ln_2.weight", siblings=True)
    assert edited["blocks.2.norm1.gamma"].sources == ("h.2.ln_2.weight",)
    assert "h.2.ln_1.weight" in edited.unused
    assert mapping.rename("h.{i}.ln_2.weight", "blocks.{i}.norm1.gamma").changes(edited) == []


def test_an_edit_that_does_not_fit_is_refused(mapping):
    with pytest.raises(ci.CheckpointError, match=r"\[32, 96\], but the target is \[32, 32\]"):
        mapping.set_ops(KEY, [])
    with pytest.raises(ci.CheckpointError, match=f"Did you mean '{KEY}'"):
        mapping.confirm(KEY + "s")


def test_inverting_turns_splits_into_joins_and_back(mapping):
    values = models.arrays(models.fused_gpt())
    back = mapping.invert()
    assert len(back["h.0.attn.c_attn.weight"].sources) == 3
    there = applied(mapping, values)
    for made, expected in ((applied(back, there), values), (applied(back.invert(), values), there)):
        assert made.keys() >= expected.keys() - {"lm_head.weight"}
        assert all(np.array_equal(array, expected[name]) for name, array in made.items())


def test_a_stack_of_transposes_is_inverted():
    values = models.arrays({"a": (2, 3), "b": (2, 3)})
    ops = ({"op": "transpose", "axes": [1, 0]}, {"op": "stack", "axis": 0})
    there = minimal(row("both", [2, 3, 2], ["b", "a"], *ops)).with_source(ci.open(values))
    assert np.array_equal(applied(there.invert(), applied(there, values))["a"], values["a"])


def test_inverting_says_what_is_lost():
    source = models.listing(dict.fromkeys(["a", "b", "cut", "half", "unused"], (4,)))
    there = minimal(
        row("sum", [4], ["a", "b"], {"op": "sum"}),
        row("part", [2], ["cut"], {"op": "slice", "axis": 0, "stop": 2}),
        row("small", [4], ["half"], dtype="float16"),
    )
    with pytest.raises(ci.CheckpointError, match="with_source"):
        there.invert()
    back = there.with_source(source).invert()
    assert back.counts()["unmapped"] == 4
    for name, words in {"a": "sum", "cut": "cover", "half": "rounding", "unused": "use"}.items():
        assert words in back[name].why
