import pytest

import ckpt_inspect as ci
from tests.ui import live
from tests.ui.screen import Screen


def test_verify_selects_the_diverging_row_and_its_repair_can_be_undone():
    screen = Screen(live.bench("torch"))
    screen.press("Verify")
    assert screen.board.detail["title"] == "mix.weight"
    assert "diverges" in screen.row("mix.weight")["flags"]
    assert "transpose" in screen.board.detail["lines"][0]
    screen.accept("Repair 1 target")
    assert "diverges" not in screen.row("mix.weight")["flags"]
    assert screen.bench.verify().ok
    screen.bench.undo()
    assert not screen.bench.verify().ok


def test_a_failed_run_stands_in_the_way_of_convert_until_one_passes():
    screen = Screen(live.bench("torch"))
    screen.press("Verify")
    screen.press("Convert")
    assert screen.notice.startswith("Not converted: The last run failed with this mapping.")
    screen.accept("Convert anyway")
    assert "mix" in screen.notice and "mix" in screen.board.head["warnings"][0]
    screen.bench.set_ops("mix.weight", [])
    with pytest.warns(UserWarning, match="not verified"):
        screen.bench.convert("out.npz", progress=False)
    screen.press("Verify")
    assert screen.board.head["warnings"] == []


def test_a_repair_does_not_overwrite_a_later_edit():
    bench = live.bench("torch")
    bench.verify()
    bench.keep("last.bias")
    with pytest.raises(ci.CheckpointError, match="Verify it"):
        bench.repair()


def test_a_passing_run_offers_to_confirm_what_it_proved():
    screen = Screen(live.bench("torch", wrong=False))
    screen.press("Verify")
    screen.accept("Confirm 6 targets")
    assert screen.chips["confirmed"] == 6


def test_without_models_there_is_no_verify(bench):
    with pytest.raises(ci.CheckpointError, match="needs models"):
        bench.verify()
