import shutil

import pytest
import torch

import ckpt_inspect as ci
from tests.builders import assert_same, values_of
from tests.sharded.zero_files import save_step, weights

OPTIMIZER = "zero_pp_rank_{}_mp_rank_00_optim_states.pt"


@pytest.mark.parametrize(
    ("stage", "ranks", "padding"), [(1, 1, 0), (2, 3, 0), (2, 12, 3), (3, 1, 0), (3, 12, 0)]
)
def test_the_float32_weights(tmp_path, stage, ranks, padding):
    save_step(tmp_path, stage, ranks, 9, padding)
    save_step(tmp_path, stage, ranks, 2, padding)
    checkpoint = ci.open(tmp_path)
    assert checkpoint.origin.startswith(f"DeepSpeed ZeRO-{stage}")
    assert (checkpoint.step, checkpoint.metadata) == ("global_step2", {"global_steps": 2})
    assert not checkpoint.incomplete
    ci.convert(checkpoint, None, tmp_path / "m.pth", progress=False)
    assert_same(values_of(tmp_path / "m.pth"), values_of(weights(2)))


@pytest.mark.parametrize("stage", [2, 3])
def test_files_that_do_not_belong_together(tmp_path, stage):
    folder, later = save_step(tmp_path, stage, 3, 1), save_step(tmp_path, stage, 3, 2)
    wider = save_step(tmp_path / "wider", stage, 4)
    shutil.copy(wider / OPTIMIZER.format(3), folder)
    with pytest.raises(ci.CheckpointError, match=f"{OPTIMIZER.format(3)} in .* another save"):
        ci.open(folder)
    (folder / OPTIMIZER.format(3)).unlink()
    shutil.copy(later / OPTIMIZER.format(0), folder)
    with pytest.raises(ci.CheckpointError, match=f"{OPTIMIZER.format(0)} is from step 2"):
        ci.open(folder)
    (later / OPTIMIZER.format(2)).unlink()
    with pytest.raises(ci.CheckpointError, match=f"needs '{OPTIMIZER.format(2)}'"):
        ci.open(later)


@pytest.mark.parametrize("stage", [2, 3])
def test_a_partition_of_another_model(tmp_path, stage):
    path = save_step(tmp_path, stage, 3) / OPTIMIZER.format(1)
    saved = torch.load(path)
    flat = next(v for k, v in saved["optimizer_state_dict"].items() if "fp32" in k)
    flat[0] = flat[0][:-1]
    torch.save(saved, path)
    with pytest.raises(ci.CheckpointError, match=f"{path.name} .*one save"):
        ci.open(tmp_path)


def test_model_parallelism_is_refused(tmp_path):
    folder = save_step(tmp_path, 2, 2)
    first = folder / "mp_rank_00_model_states.pt"
    assert not ci.open(first).incomplete
    shutil.copy(first, folder / "mp_rank_01_model_states.pt")
    with pytest.raises(ci.CheckpointError, match=r"mp_rank_01_model_states.*ci\.combine"):
        ci.open(folder)
    assert "one part" in ci.open(first).incomplete


def test_one_ranks_files_name_the_folder(tmp_path):
    folder = save_step(tmp_path, 3, 2)
    for path in folder.iterdir():
        assert f"Open the folder {folder}" in ci.open(path).incomplete


def test_placeholders_in_any_file(tmp_path):
    state = {"fc.weight": torch.zeros(0), "fc.bias": torch.zeros(0), "norm.weight": torch.ones(2)}
    torch.save(state, path := tmp_path / "pytorch_model.bin")
    errors = ci.health(path).query("severity == 'error'")
    assert list(errors["name"]) == ["fc.weight", "fc.bias"]
    with pytest.raises(ci.CheckpointError, match="empty placeholders"):
        ci.convert(path, None, tmp_path / "m.ckpt")
    ci.convert(path, ci.extract(path, prefix="norm."), tmp_path / "m.ckpt", progress=False)
    assert not ci.open({"observer.min_val": torch.zeros(0)}).incomplete
