import datetime
import json
import threading
from dataclasses import replace
from pathlib import Path

import nbformat
import numpy as np
import pytest
from traitlets import Bunch

import ckpt_inspect as ci
from ckpt_inspect.cli import starter_notebook
from ckpt_inspect.ops import parse_ops
from ckpt_inspect.storage import Computed
from ckpt_inspect.tensor import Tensor
from tests.ui import pairs
from tests.ui.screen import Screen, until


def test_export_then_import(bench, screen):
    screen.control("Mapping file").value = "port.csv"
    screen.press("Export")
    bench.keep("*")
    screen.press("Import")
    assert bench.mapping.counts()["sure"] == 17
    assert screen.notice.startswith("Imported port.csv")


def test_export_asks_before_it_replaces_someone_elses_file(bench, screen):
    path = Path(screen.control("Mapping file").value)
    path.write_text(theirs := '{"format": "ckpt-inspect-mapping", "entries": []}')
    screen.press("Export")
    assert path.read_text() == theirs
    screen.accept("Replace")
    assert ci.Mapping.load(path) == bench.mapping


def test_export_asks_before_it_replaces_its_own_file_that_was_edited_since(bench, screen):
    screen.press("Export")
    path = Path(screen.control("Mapping file").value)
    path.write_text(edited := path.read_text().replace("Given as sure", "Checked"))
    screen.press("Export")
    with pytest.raises(ci.CheckpointError, match="was edited since"):
        bench.export(path)
    assert path.read_text() == edited
    screen.accept("Import it")
    screen.press("Export")
    assert screen.notice.startswith("Exported") and "Checked" in path.read_text()


def test_export_never_replaces_an_input():
    listing = json.dumps({"tensors": [{"name": "w", "shape": [2], "dtype": "float32"}]})
    Path("target.json").write_text(listing)
    with pytest.raises(ci.CheckpointError, match="is an input"):
        ci.workbench({"w": np.ones(2)}, "target.json").export("target.json")
    assert Path("target.json").read_text() == listing


def test_a_bad_upload_is_explained(screen):
    now = datetime.datetime.now(datetime.timezone.utc)
    file = {"name": "m.json", "type": "", "size": 2, "content": b"{,", "last_modified": now}
    screen.control("Upload").value = (Bunch(file),)
    assert "m.json, line 1" in screen.notice


def test_convert_asks_about_open_entries_and_an_existing_file(screen):
    screen.control("Output file").value = "out.safetensors"
    Path("out.safetensors").write_text("old")
    screen.press("Convert")
    assert "6 targets still open (4 review, 2 unmapped)" in screen.notice
    screen.accept("Convert anyway")
    assert Path("out.safetensors").read_text() == "old"
    screen.accept("Replace")
    expected = pairs.arrays()["layers.2.attn.qk.weight"][:, 8:].T
    assert np.array_equal(ci.open("out.safetensors")["h.2.attn.k.weight"].read(), expected)


def test_the_widget_answers_during_a_conversion_and_cancel_leaves_no_file(tmp_path):
    reading, release = threading.Event(), threading.Event()

    def slow():
        reading.set()
        release.wait(60)
        return np.ones(4, np.float32)

    source = ci.Checkpoint(Tensor(f"{n}.weight", (4,), "float32", Computed(slow)) for n in "abc")
    target = ci.Checkpoint(Tensor(t.name, t.shape, t.dtype) for t in source.values())
    screen = Screen(ci.workbench(source, target, autosave=False, values=False))
    screen.control("Convert").click()
    until(reading.is_set)
    screen.do("search", query="b.")
    assert screen.labels == ["b.weight"]
    screen.control("Export").click()
    assert "Converting is under way" in screen.notice
    screen.control("Cancel").click()
    release.set()
    screen.finish()
    assert "cancel" in screen.notice.lower() and "under way" not in screen.notice
    assert list(tmp_path.iterdir()) == []


def test_edits_are_offered_back_to_the_next_workbench(bench):
    bench.keep("head.weight")
    bench.set_ops("h.0.attn.o.weight", [{"op": "transpose", "axes": [1, 0]}], siblings=True)
    bench.keep("tokens.table")
    bench.undo()
    (journal,) = Path(".ipynb_checkpoints").iterdir()
    journal.write_text(journal.read_text() + '\n[{"target": "cut sho')
    later = Screen(pairs.bench())
    assert later.board.head["restorable"] == 5
    assert later.bench.mapping["head.weight"].status == "unmapped"
    later.do("restore")
    assert later.bench.mapping == bench.mapping
    assert later.board.head["restorable"] == 0
    assert Screen(pairs.bench()).board.head["restorable"] == 5


def test_edits_saved_by_the_first_release_are_restored():
    saved = Path(__file__).parents[1] / "fixtures/v1.workbench-edits.jsonl"
    Path("workbench-20162a17a208332f-1-2a07a1.jsonl").write_bytes(saved.read_bytes())
    bench = pairs.bench(autosave=".")
    bench.restore()
    mapping = bench.mapping
    assert (mapping["head.weight"].status, mapping["head.weight"].why) == ("keep", "Kept by hand.")
    assert mapping["places.table"].ops == ({"op": "fill", "value": 1, "shape": [10, 8]},)
    assert mapping["h.0.attn.o.weight"].ops == ({"op": "transpose", "axes": [1, 0]},)
    assert mapping.counts()["confirmed"] == 3


def test_edits_saved_in_version_2_are_restored():
    saved = Path(__file__).parents[1] / "fixtures/v2.workbench-edits.jsonl"
    Path("workbench-20162a17a208332f-1-2a07a1.jsonl").write_bytes(saved.read_bytes())
    screen, source = Screen(pairs.bench(autosave=".")), pairs.arrays()
    screen.do("restore")
    written, mapping = screen.written(), screen.bench.mapping
    total = source["layers.0.norm.weight"] + source["layers.1.norm.weight"]
    np.testing.assert_equal(written["h.0.norm.gamma"], total)
    assert written["tokens.table"].dtype == "float16"
    assert (mapping["head.weight"].status, mapping["places.table"].status) == ("keep", "unmapped")
    assert mapping.dropped == {"pos.weight"}


def test_an_unanswered_offer_outlives_new_edits_until_it_is_discarded(bench):
    bench.keep("head.weight")
    pairs.bench().keep("places.table")
    third = Screen(pairs.bench())
    assert third.board.head["restorable"] == 2
    third.do("discard")
    assert Screen(pairs.bench()).board.head["restorable"] == 0


@pytest.mark.parametrize("action", ["restore", "discard"])
def test_restore_and_discard_can_be_undone_without_loss(bench, action):
    entry = bench.mapping["h.1.norm.gamma"]
    flipped = replace(entry, ops=parse_ops({"op": "flip", "axes": [0]}), dtype="float16")
    bench.load(bench.mapping.with_entries([flipped]).save("edited.json"))
    second = Screen(pairs.bench())
    second.do(action)
    second.do("undo")
    assert second.board.head["restorable"] == 1
    third = Screen(pairs.bench())
    third.do("restore")
    third.bench.keep("head.weight")
    expected = pairs.arrays()["layers.1.norm.weight"][::-1].astype("float16")
    assert third.written()["h.1.norm.gamma"].tobytes() == expected.tobytes()


def test_an_edit_that_cannot_be_saved_is_made_and_says_so():
    Path("a-file").touch()
    screen = Screen(pairs.bench(autosave="a-file/below"))
    screen.do("keep")
    assert screen.bench.mapping["places.table"].status == "keep"
    assert "cannot be saved" in screen.board.head["unsaved"]
    with pytest.warns(UserWarning, match="cannot be saved"):
        screen.bench.keep("head.weight")
    Path("a-file").unlink()
    screen.bench.keep("tokens.table")
    assert Screen(pairs.bench(autosave="a-file/below")).board.head["restorable"] == 3


def test_the_starter_notebook_in_the_repository_is_the_one_that_lab_opens():
    saved = nbformat.read(Path(__file__).parents[2] / "notebooks/start.ipynb", 4)
    made = nbformat.reads(json.dumps(starter_notebook.notebook()), 4)
    nbformat.validate(made)
    assert [cell.source for cell in saved.cells] == [cell.source for cell in made.cells]


def test_the_starter_notebook_opens_files_with_awkward_names():
    name = "it's 模型.npz"
    np.savez(name, w=np.ones(3))
    scope = {}
    exec("".join(starter_notebook.notebook(name, Path(name))["cells"][1]["source"]), scope)
    assert scope["bench"].mapping["w"].sources == ("w",)


def test_without_files_a_chooser_offers_those_nearby():
    np.savez("a.npz", w=np.ones(3))
    chooser = ci.workbench()
    form = Screen(chooser)
    assert form.control("Source").options == ("a.npz",)
    form.control("Source").value = "<b>missing.npz"
    form.control("Open").click()
    assert "&lt;b&gt;missing.npz" in chooser.children[0].children[-1].value
    form.control("Source").value = form.control("Target").value = "a.npz"
    form.control("Open").click()
    chooser.mapping = chooser.mapping.keep("w")
    assert Screen(chooser.children[0]).chips["keep"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": (1,)}, "two live models"),
        ({"key": b"secret"}, "result of ci.open"),
        ({"mapping": 3}, "must be a Mapping"),
        ({"target": "missing.ckpt"}, "missing.ckpt"),
    ],
)
def test_bad_arguments_name_the_way_out(arguments, message):
    with pytest.raises(ci.CheckpointError, match=message):
        ci.workbench(**{"source": pairs.arrays(), "target": pairs.arrays(), **arguments})
