"""torch.distributed.checkpoint, as four real ranks save it."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import ckpt_inspect as ci
from ckpt_inspect.cli import main
from ckpt_inspect.formats.layouts import torch_dcp
from ckpt_inspect.pieces import cut_of
from ckpt_inspect.storage import LocalFile
from ckpt_inspect.ui.widget.chooser import _checkpoints_here
from tests.builders import assert_same, values_of


@pytest.fixture(scope="module")
def saves(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dcp")
    command = [sys.executable, "-m", "tests.sharded.torch_ranks", folder]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2], timeout=300)
    return folder


@pytest.fixture
def copy_of(saves, tmp_path):
    return lambda name: Path(shutil.copytree(saves / name, tmp_path / name))


def edit_index(path, change):
    index = pickle.loads(path.read_bytes())
    change(index)
    path.write_bytes(pickle.dumps(index))


@pytest.mark.parametrize("kind", ["plain", "uncoordinated", "file_each", "zstd", "safetensors"])
def test_whole_tensors_are_read_converted_and_pickled(saves, kind, tmp_path):
    whole, checkpoint = values_of(saves / "whole.pt"), ci.open(saves / kind)
    assert not checkpoint.incomplete
    assert_same(values_of(pickle.loads(pickle.dumps(checkpoint))), whole)
    report = ci.convert(saves / kind, None, tmp_path / "m.pth", shard_size=100, progress=False)
    assert_same(values_of(report.path), whole)


def test_plain_values_and_cuts_are_shown(saves, capsys):
    checkpoint = ci.open(saves / "plain" / ".metadata")
    assert checkpoint.metadata == {"notes.loss": 0.5, "notes.name": "tiny"}
    assert cut_of(checkpoint["grid"]) == "axis 0 in 2, axis 2 in 2"
    assert "axis 1 in 4" in checkpoint._repr_html_()
    main(["show", str(saves / "uncoordinated")])
    assert "axis 0 in 2, 2 copies" in capsys.readouterr().out


def test_opening_reads_no_data_file(saves, monkeypatch):
    read, names = LocalFile.read_into, set()
    monkeypatch.setattr(LocalFile, "read_into", lambda f, *a: names.add(f.path.name) or read(f, *a))
    ci.open(saves / "other")
    assert names == {".metadata"}


def test_a_run_opens_at_its_latest_step(saves, tmp_path):
    run = ci.open(saves / "run")
    assert (run.step, run.metadata["step"]) == ("step-10", 10)
    ci.convert(run, ci.extract(run), tmp_path / "m.safetensors", progress=False)
    assert_same(values_of(tmp_path / "m.safetensors"), values_of(saves / "trained.pt"))
    drift = ci.drift(saves / "run", "model.0.weight")
    assert list(drift["checkpoint"]) == ["step-9", "step-10"]
    assert drift["change"].iloc[1] > 0
    assert len(ci.drift(saves / "run" / "step-9", "model.0.weight")) == 1


def test_an_unfinished_step_is_not_passed_over(copy_of):
    run = copy_of("run")
    (run / "step-10" / ".metadata").unlink()
    with pytest.raises(ci.CheckpointError, match=r"step-10 .*without its '\.metadata'"):
        ci.open(run)
    with pytest.warns(UserWarning, match="step-10"):
        ci.drift(run)


def test_the_chooser_offers_folders_and_no_pieces(copy_of, tmp_path, monkeypatch):
    copy_of("safetensors"), copy_of("plain")
    monkeypatch.chdir(tmp_path)
    assert sorted(_checkpoints_here()) == ["plain", "safetensors"]


def test_chunks_in_any_order(saves, copy_of):
    folder = copy_of("plain")
    edit_index(folder / ".metadata", lambda m: m.state_dict_metadata["grid"].chunks.reverse())
    assert_same(values_of(folder), values_of(saves / "whole.pt"))


def overlap(index):
    index.state_dict_metadata["rows"].chunks[0].sizes = torch.Size([4, 6])


def extension(index):
    for record in index.storage_data.values():
        record.transform_descriptors = ["stream.rot13/1"]


def other_dtype(index):
    index.state_dict_metadata["rows"].properties.dtype = torch.int32


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda m: m.state_dict_metadata["rows"].chunks.pop(1), r"gap in 'rows'.*__0_0\.distcp"),
        (overlap, r"overlap: __0_0\.distcp.*__1_0\.distcp"),
        (extension, "extension 'stream.rot13/1'"),
        (other_dtype, r"__0_0\.distcp does not hold the int32"),
    ],
)
def test_an_index_that_does_not_fit(copy_of, change, cause):
    folder = copy_of("plain")
    edit_index(folder / ".metadata", change)
    with pytest.raises(ci.CheckpointError, match=cause):
        values_of(folder)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("plain", "__3_0.distcp"),
        ("uncoordinated", "__3.metadata"),
        ("safetensors", "shard-00002-model-00001-of-00001.safetensors"),
    ],
)
def test_a_missing_rank_is_named(copy_of, kind, name):
    folder = copy_of(kind)
    (folder / name).unlink()
    with pytest.raises(ci.CheckpointError, match=f"needs '{name}'"):
        ci.open(folder)


def test_the_target_shows_a_lost_last_safetensors_rank(saves, copy_of):
    folder = copy_of("safetensors")
    target = {name: ci.open(folder)[name] for name in ("rows", "columns")}
    for path in folder.glob("shard-0000[34]*"):
        path.unlink()
    with pytest.raises(ci.CheckpointError, match="needs 'shard-00003-"):
        ci.propose(folder, target)


def test_damaged_data_files(saves, copy_of, tmp_path):
    folder = copy_of("plain")
    path = folder / "__1_0.distcp"
    row = values_of(folder)["rows"][3].tobytes()
    path.write_bytes(path.read_bytes().replace(row, row[::-1]))
    with pytest.raises(ci.CheckpointError, match=r"__1_0\.distcp is damaged.*checksum"):
        ci.convert(folder, None, tmp_path / "m.pth", progress=False)
    os.truncate(path, 100)
    with pytest.raises(ci.CheckpointError, match=r"__1_0\.distcp has 100 bytes"):
        ci.open(folder)


def test_ranks_of_different_steps(copy_of, saves):
    folder = copy_of("uncoordinated")
    for path in (saves / "uncoordinated_later").glob("__2*"):
        shutil.copy(path, folder)
    with pytest.raises(ci.CheckpointError, match=r"__2_0\.distcp is from step 1"):
        ci.open(folder)


def test_health_finds_replicas_that_differ(copy_of, saves, monkeypatch):
    folder = copy_of("uncoordinated")
    assert "replicas differ" not in set(ci.health(folder)["problem"])
    for path in (saves / "uncoordinated_later").glob("__2*"):
        shutil.copy(path, folder)
    monkeypatch.setattr(torch_dcp, "_STEP_NAMES", ())
    found = ci.health(folder).set_index(["problem", "name"]).sort_index()
    assert "__2_0.distcp differs" in found.loc["replicas differ", "hybrid"]["detail"]


def test_a_distcp_file_is_refused_under_any_name(saves, tmp_path):
    path = saves / "plain" / "__0_0.distcp"
    for given in (path, shutil.copy(path, tmp_path / "model.pt")):
        with pytest.raises(ci.CheckpointError, match=r"one rank's.*Open the folder"):
            ci.open(given)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("dtensor_1.pt", "shard of a DTensor"),
        ("sharded_tensor_1.pt", "shard of a ShardedTensor"),
        ("safetensors/shard-00001-model-00001-of-00001.safetensors", "one rank's pieces"),
    ],
)
def test_a_saved_piece_is_converted_only_when_asked(saves, name, kind, tmp_path):
    assert kind in ci.open(saves / name).incomplete
    assert kind in ci.open(saves / name)._repr_html_().replace("&#x27;", "'")
    assert "only a piece" in set(ci.health(saves / name)["problem"])
    with pytest.raises(ci.CheckpointError, match=f"{kind}.*partial=True"):
        ci.convert(saves / name, None, tmp_path / "m.pth", progress=False)
    ci.convert(ci.open(saves / name, partial=True), None, tmp_path / "m.pth", progress=False)


def test_saved_shards_are_combined(saves):
    whole = values_of(saves / "whole.pt")
    assert not ci.open(saves / "dtensor_1.pt")["everywhere"].incomplete
    joined = ci.combine(saves / "sharded_tensor_*.pt", axes={"w": 0})
    assert not joined.incomplete
    for checkpoint in (joined, saves / "sharded_tensor"):
        assert_same(values_of(checkpoint), {"w": np.ascontiguousarray(whole["columns"].T)})


def test_live_shards_say_what_they_are(saves):
    for name, kind in (("model", "DTensor"), ("dict", "DTensor"), ("sharded_tensor", "Sharded")):
        assert f"own shard of a {kind}" in (saves / f"live_{name}.txt").read_text()
    assert values_of(saves / "live.safetensors")["w"].tolist() == list(range(9))


def test_shards_are_written_on_a_cluster(saves, tmp_path):
    from distributed import Client

    options = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=1, processes=False, **options) as client:
        out = tmp_path / "m.safetensors"
        report = ci.convert(saves / "plain", None, out, shard_size=200, client=client)
    assert_same(values_of(report.path), values_of(saves / "whole.pt"))
