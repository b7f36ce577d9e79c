import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.storage import Computed
from ckpt_inspect.tensor import Tensor
from tests.builders import noise, saved


@pytest.fixture
def run(tmp_path):
    """Twelve epochs; `fc` grows by its first value in each, and fails in the tenth."""
    for epoch in range(1, 13):
        weights = {"stem.weight": noise(4), "fc.weight": noise(8) * epoch, "step": np.array(epoch)}
        if epoch >= 10:
            weights["fc.weight"][0] = np.nan
        saved(tmp_path / f"net-{epoch}_1875.ckpt", weights)
    for epoch in (2, 10):
        saved(tmp_path / f"ema-{epoch}.ckpt", {"ema.fc.weight": noise(8) * epoch})
    (tmp_path / "net-graph.meta").write_text("not a checkpoint")
    (tmp_path / "logs").mkdir()
    return tmp_path


def test_files_are_taken_in_natural_order_within_their_series(run):
    frame = ci.drift(run)
    assert list(frame["series"].unique()) == ["ema-#.ckpt", "net-#_#.ckpt"]
    fc = frame[frame["name"] == "fc.weight"]
    assert list(fc["checkpoint"]) == [f"net-{epoch}_1875.ckpt" for epoch in range(1, 13)]
    assert list(fc["drift"][:4]) == pytest.approx([0, 1, 2, 3])
    assert list(fc["change"][1:4]) == pytest.approx([1, 1 / 2, 1 / 3])
    assert frame.by_layer().loc["ema.fc", "ema-10.ckpt"] == pytest.approx(4)
    assert frame.by_layer().loc["stem"].max() == 0


def test_the_first_nan_is_named_and_marked(run):
    frame = ci.drift(run)
    assert frame.first_nonfinite == ("net-10_1875.ckpt", "fc.weight")
    assert "first appears in net-10_1875.ckpt, in fc.weight" in frame.summary()
    assert frame.plot().axes[1].lines[0].get_xydata().tolist() == [[9, 1]]


def test_include_may_fit_one_series_only(run):
    assert ci.drift(run, "stem.*").first_nonfinite is None
    with pytest.raises(ci.CheckpointError, match="no tensor"):
        ci.drift(run, "nothing.*")


def test_a_cut_file_is_left_out_aloud(run):
    last = run / "net-12_1875.ckpt"
    last.write_bytes(last.read_bytes()[:-3])
    with pytest.warns(UserWarning, match="net-12_1875"):
        assert "net-11_1875.ckpt (11 checkpoints)" in ci.drift(run).summary()


def test_folders_and_lists_of_checkpoints(tmp_path):
    for step in (500, 1000):
        saved(tmp_path / f"checkpoint-{step}" / "model.safetensors", {"w": noise(4) * step})
    assert list(ci.drift(tmp_path)["drift"]) == pytest.approx([0, 1])
    backwards = [tmp_path / f"checkpoint-{step}" / "model.safetensors" for step in (1000, 500)]
    assert list(ci.drift(backwards)["drift"]) == pytest.approx([0, 0.5])


def test_the_shards_of_one_model_are_not_steps_of_a_run(tmp_path):
    for step in (1, 2):
        tensors = {"a": noise(100) * step, "b": noise(101) * step}
        saved(tmp_path / f"step{step}.safetensors", tensors, shard_size=500)
    frame = ci.drift(tmp_path)
    assert frame["checkpoint"].nunique() == 2
    assert list(frame["drift"]) == pytest.approx([0, 0, 1, 1])


@pytest.mark.parametrize("name", [".", "absent"])
def test_no_checkpoints_is_an_error(tmp_path, name):
    with pytest.raises(ci.CheckpointError, match="folder"):
        ci.drift(tmp_path / name)


def test_each_version_of_a_tensor_is_decoded_once():
    decoded = []

    def tensor(name, step):
        def decode():
            decoded.append((name, step))
            return noise(4) * step

        return Tensor(name, (4,), "float32", Computed(decode))

    frame = ci.drift([ci.Checkpoint(tensor(name, step) for name in "ab") for step in (1, 2, 3, 4)])
    assert list(frame["name"]) == list("ab" * 4)
    assert list(frame["drift"][::2]) == pytest.approx([0, 1, 2, 3])
    assert len(decoded) == len(set(decoded)) == 8


def epochs(folder, pattern, losses, fails=5, **more):
    for epoch, loss in enumerate(losses, 1):
        weights = {"fc.weight": noise(3, 3) * (np.nan if epoch >= fails else epoch), **more}
        saved(folder / pattern.format(epoch=epoch, loss=loss), weights, metadata={"epoch": epoch})
    return weights


def test_copies_and_averages_beside_the_epochs_do_not_take_the_blame(tmp_path):
    last = epochs(tmp_path, "epoch_{epoch}.pth", range(6))
    epochs(tmp_path, "ema_{epoch}.pth", range(7))
    for name in ("best.pth", "checkpoint.pth", "last.pth"):
        saved(tmp_path / name, last)
    frame = ci.drift(tmp_path)
    assert frame.first_nonfinite == ("epoch_5.pth", "fc.weight")
    assert frame.summary().count("first appears") == 1
    assert "first appears in epoch_5.pth" in frame.summary().split("\n")[0]


def test_of_two_series_the_one_that_failed_earlier_is_named(tmp_path):
    epochs(tmp_path, "D_{epoch}.pth", range(6))
    epochs(tmp_path, "G_{epoch}.pth", range(6), fails=3)
    assert ci.drift(tmp_path).first_nonfinite[0] == "G_3.pth"


def test_bare_epochs_are_not_compared_with_bare_steps(tmp_path):
    for epoch in range(1, 5):
        for name, fails in ((f"net_{1000 * epoch}.npz", 3), (f"ema_{epoch}.npz", 4)):
            saved(tmp_path / name, {"fc.weight": noise(3, 3) * (np.nan if epoch >= fails else 1)})
    assert ci.drift(tmp_path).first_nonfinite[0] == "net_3000.npz"


@pytest.mark.parametrize(
    "pattern",
    [
        *("epoch={epoch}-val_loss={loss}.pth", "loss{loss}_ep{epoch}.pth", "loss_{loss}.pth"),
        *("weights.{epoch:02}-{loss:.2f}.pth", "m_{loss:.1e}_{epoch}.pth"),
    ],
)
def test_a_loss_in_the_name_neither_splits_nor_orders_a_run(tmp_path, pattern):
    losses = [12, 0.5, 1e-05, -0.25, np.inf, np.nan]
    epochs(tmp_path, pattern, losses)
    frame = ci.drift(tmp_path)
    assert frame["series"].nunique() == 1
    assert list(frame["drift"][:4]) == pytest.approx([0, 1, 2, 3])
    assert "inf" in frame.first_nonfinite[0]


def test_a_constant_mask_is_no_failure_until_it_changes(tmp_path):
    causal = np.triu(np.full((4, 4), -np.inf, "float32"), 1)
    window = np.where(noise(2, 5) > 0, noise(2, 5), -np.inf).astype("float32")
    last = epochs(tmp_path, "net_{epoch}.pth", range(3), causal=causal, window=window)
    saved(tmp_path / "last.pth", last)
    frame = ci.drift(tmp_path)
    assert frame.first_nonfinite is None
    assert "-inf of causal and 1 other mask is not counted" in frame.summary()
    saved(tmp_path / "net_4.pth", last | {"causal": np.where(causal < 0, np.nan, causal)})
    assert ci.drift(tmp_path).first_nonfinite == ("net_4.pth", "causal")


def test_a_weight_that_was_infinite_from_the_start_is_a_failure():
    stuck = {"fc.weight": np.float32([0, -np.inf])}
    assert ci.drift([stuck, stuck]).first_nonfinite[1] == "fc.weight"


def test_nothing_moved_is_said_only_of_what_was_compared():
    one, two = {"w": noise(2)}, {"w": noise(2) * 2}
    assert "nothing moved" in ci.drift([one, one]).summary()
    assert "nothing was compared" in ci.drift([one, {"module.w": noise(2)}]).summary()
    assert "ends where it began" in ci.drift([one, two, one]).summary()
