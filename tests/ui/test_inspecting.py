from pathlib import Path

import numpy as np

import ckpt_inspect as ci
from tests.ui import pairs
from tests.ui.screen import Screen

PNG = "data:image/png;base64,iVBORw0KGgo"


def test_one_checkpoint_opens_as_a_tree_with_what_it_is_made_of():
    arrays = pairs.arrays()
    screen = Screen(
        ci.workbench({**arrays, "moment1.embed.weight": arrays["embed.weight"], "epoch": 7})
    )
    assert screen.chips == {"all": 23, "weights": 22, "optimizer state": 1}
    assert screen.row("layers.{0..3}.attn.")["cells"][-1] == {"text": "3.07 kB"}
    assert screen.board.detail["facts"]["Metadata"] == [["epoch", "7"]]
    screen.do("filter", name="optimizer state")
    assert screen.labels == ["moment1.embed.weight"]


def test_selecting_a_tensor_reads_its_values():
    screen = Screen(ci.workbench({"w": np.array([[1.0, 0.0], [5.0, 2.0]])}))
    assert screen.board.values == {}
    screen.select("w")
    figures = dict(screen.values()["figures"])
    assert (figures["min"], figures["max"], figures["mean"]) == ("0", "5", "2")
    assert screen.values()["image"].startswith(PNG)


def test_a_listing_says_that_it_has_no_values():
    Path("l.json").write_text('{"tensors": [{"name": "w", "shape": [2], "dtype": "float32"}]}')
    screen = Screen(ci.workbench("l.json"))
    screen.select("w")
    assert "listing" in screen.values()["text"]


def test_the_health_check_singles_out_the_sick_tensor():
    arrays = pairs.arrays()
    arrays["layers.2.mlp.up.weight"][3, 3] = np.nan
    screen = Screen(ci.workbench(arrays))
    screen.do("health")
    screen.finish()
    assert [(row["label"], row["badge"]) for row in screen.rows] == [
        ("layers.2.mlp.up.weight", "error")
    ]
    screen.select("layers.2.mlp.up.weight")
    assert dict(screen.values()["figures"])["nan"] == "1"


def test_values_of_a_mapped_row_follow_its_ops(bench, screen):
    bench.select("h.0.attn.o.weight")
    screen.do("toggle_values")
    before = screen.values()["image"]
    bench.set_ops("h.0.attn.o.weight", {"op": "transpose", "axes": [1, 0]})
    bench.select("h.0.attn.o.weight")
    assert before.startswith(PNG)
    assert screen.values()["image"] != before


def test_two_checkpoints_of_one_model_are_compared_as_they_are():
    later = pairs.arrays()
    later["layers.1.norm.weight"] *= 2
    del later["pos.weight"]
    screen = Screen(ci.workbench(pairs.arrays(), later))
    screen.tab("Diff")
    assert screen.chips == {"all": 22, "changed": 1, "missing": 1, "same": 20}
    assert screen.values()["image"].startswith(PNG)
    screen.select("layers.1.norm.weight")
    assert dict(screen.board.detail["facts"][""])["differing"] == "8"


def test_a_port_is_compared_through_the_mapping_as_it_is_now(bench):
    bench.convert("out.npz", accept_review=True, allow_unmapped=True, progress=False)
    known = ci.Mapping(entry for entry in bench.mapping.entries if entry.is_filled)
    screen = Screen(ci.workbench(pairs.arrays(), "out.npz", known))
    screen.tab("Diff")
    assert screen.chips == {"all": 21, "unconfirmed": 4, "same": 17}
    screen.bench.set_ops("h.0.norm.gamma", {"op": "scale", "factor": 2})
    screen.tab("Diff")
    screen.do("search", query="h.0.norm")
    assert screen.row("h.0.norm.gamma")["badge"] == "changed"


def test_a_folder_of_checkpoints_shows_drift_and_the_first_nan():
    Path("run").mkdir()
    for step in (2, 9, 10, 11):
        arrays = {name: values * (1 + step / 100) for name, values in pairs.arrays().items()}
        if step >= 10:
            arrays["pos.weight"][0, 0] = np.nan
        np.savez(f"run/net-{step}.npz", **arrays)
    screen = Screen(ci.workbench("run"))
    screen.finish()
    assert screen.row("pos.weight")["note"] == "first in net-10.npz"
    assert screen.chips == {"all": 22, "moved": 21, "NaN or Inf": 1}
    assert screen.values()["image"].startswith(PNG)
    assert screen.bench.source.files[0].name == "net-11.npz"


def test_drift_shows_the_run_not_its_copies_and_reads_the_folder_again(recwarn):
    def save(name, factor):
        np.savez(f"run/{name}.npz", **{n: values * factor for n, values in pairs.arrays().items()})

    Path("run").mkdir()
    for name, factor in {"epoch_1": 1, "epoch_2": 2, "last": 2, "w_ema_1": 1, "w_ema_2": 1}.items():
        save(name, factor)
    screen = Screen(ci.workbench("run"))
    screen.finish()
    assert screen.chips == {"all": 22, "moved": 22}
    screen.do("series")
    screen.accept("w_ema_#")
    assert screen.chips == {"all": 22, "same": 22}
    save("epoch_3", 3)
    Path("run/epoch_4.npz").write_bytes(Path("run/epoch_3.npz").read_bytes()[:999])
    screen.do("run")
    screen.finish()
    assert "epoch_4.npz" in screen.board.head["warnings"][-1]
    assert not [warning for warning in recwarn if "epoch_4" in str(warning.message)]
    screen.tab("Latest checkpoint")
    assert screen.board.detail["title"].endswith("epoch_3.npz")
    assert screen.bench.source.files[0].name == "epoch_3.npz"


def test_a_folded_row_of_the_diff_shows_its_worst_member():
    later = pairs.arrays()
    for block, factor in enumerate((1.1, 1.1, 3, 1.1)):
        later[f"layers.{block}.norm.weight"] *= factor
    screen = Screen(ci.workbench(pairs.arrays(), later))
    screen.tab("Diff")
    screen.select("layers.{0..3}.norm.weight")
    assert screen.board.detail["title"] == "layers.2.norm.weight"
    assert screen.values()["alt"].endswith("layers.2.norm.weight")


def test_a_diff_is_marked_as_out_of_date_after_an_edit_or_a_cancel(monkeypatch):
    screen = Screen(ci.workbench(pairs.arrays(), pairs.arrays()))
    screen.tab("Diff")
    screen.do("through")
    screen.finish()
    assert screen.board.head["warnings"] == []
    screen.bench.keep("pos.weight")
    assert "the mapping has changed" in screen.board.head["warnings"][0]
    with monkeypatch.context() as patch:
        patch.setattr(screen.board.jobs.cancelled, "is_set", lambda: True)
        screen.do("through")
        screen.finish()
    assert "made through the mapping" in screen.board.head["warnings"][0]
    screen.do("run")
    screen.finish()
    assert screen.board.head["warnings"] == []
