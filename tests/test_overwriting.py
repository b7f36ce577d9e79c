"""No output replaces an input or a file of another kind, and a replaced input is noticed."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.cli import main

WEIGHTS = {"fc.weight": np.ones((3, 2), "float32")}
TRACE = Path(__file__).parent / "fixtures" / "trace-v1.npz"
FOREIGN = {
    "model.py": b'"""A model."""\n\ndef load(target, ops, status):\n    pass\n',
    "listing.json": b'{"tensors": [{"name": "fc.weight", "shape": [3, 2]}]}',
    "config.json": b'{"entries": 3, "target": "x"}',
    "rename.csv": b"source,target\nfc.weight,fc.weight\n",
    "index.html": b"<!DOCTYPE html><title>Notes</title>",
    "model.pth.tar": b"PK\x03\x04",
    "model.onnx": b"\x08\x07",
    "notes": b"target, ops and status: to do.\n",
}


@pytest.fixture(autouse=True)
def weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("w.npz", **WEIGHTS)


@pytest.mark.parametrize("name", FOREIGN)
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_a_mapping_replaces_no_other_kind_of_file(name, link):
    Path(name).write_bytes(FOREIGN[name])
    if link:
        link(name, "link.json")
    with pytest.raises(ci.CheckpointError):
        ci.propose(WEIGHTS, WEIGHTS).save("link.json" if link else name)
    assert main(["propose", "w.npz", "w.npz", "-o", "link.json" if link else name, "--force"]) == 1
    assert Path("link.json" if link else name).read_bytes() == FOREIGN[name]


@pytest.mark.parametrize("suffix", [".json", ".csv", ".html", ".py"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_mapping_replaces_an_edited_or_broken_one(suffix, encoding):
    mapping = ci.propose(WEIGHTS, WEIGHTS)
    whole = (path := mapping.save(f"m{suffix}")).read_bytes()
    path.write_text(path.read_text("utf-8-sig")[:-9], encoding)
    assert mapping.save(path).read_bytes() == whole


def test_traces_and_weights_do_not_replace_each_other():
    trace = ci.Trace.load(shutil.copy(TRACE, "trace.npz"))
    trace.save("trace.npz")
    with pytest.raises(ci.CheckpointError, match="is not a trace"):
        trace.save("w.npz")
    with pytest.raises(ci.CheckpointError, match="is not a checkpoint"):
        ci.convert("w.npz", None, "trace.npz", force=True)


@pytest.mark.parametrize("name", ["plot.png", "plot.svg", "plot.pdf"])
def test_a_plot_replaces_only_a_plot(name):
    for step in (1, 2):
        ci.convert(WEIGHTS, None, f"run/step-{step}.npz")
    assert [main(["drift", "run", "--plot", name]) for _ in range(2)] == [0, 0]
    Path(name).write_bytes(b"%PDF-1.7 a thesis")
    assert main(["drift", "run", "--plot", name]) == 1


@pytest.mark.parametrize(
    "command",
    [
        "propose w.npz w.npz --rename m.csv -o link.csv --force",
        "convert w.npz w.npz --rename m.csv --save-mapping m.csv -o o.npz --force",
        "convert w.npz --key-file key.bin -o key.bin --force",
    ],
)
def test_no_argument_of_a_command_is_replaced(command, capsys):
    ci.propose(WEIGHTS, WEIGHTS).save("m.csv")
    Path("link.csv").symlink_to("m.csv")
    Path("key.bin").write_bytes(b"0123456789abcdef")
    assert main(command.split()) == 1
    assert "is an input" in capsys.readouterr().err


@pytest.mark.parametrize("put", [shutil.move, shutil.copy2])
@pytest.mark.parametrize("mode", [0o644, 0o600])
def test_a_source_replaced_by_another_of_its_size_and_date(put, mode):
    for name, value in (("a.safetensors", 1), ("b.safetensors", 2)):
        ci.convert({"w": np.full(8, value)}, None, name)
        os.utime(name, (0, 0))
        Path(name).chmod(mode if value == 2 else 0o644)
    source = ci.open("a.safetensors")
    while Path("w.npz").stat().st_ctime_ns <= Path("b.safetensors").stat().st_ctime_ns:
        Path("w.npz").touch()  # until the disk's clock has moved on
    put("b.safetensors", "a.safetensors")
    with pytest.raises(ci.CheckpointError, match="changed after it was opened"):
        source["w"].read()


def test_new_permissions_or_a_new_link_are_no_change():
    source = ci.open("w.npz")
    Path("w.npz").chmod(0o400)
    os.link("w.npz", "backup.npz")
    assert source["fc.weight"].read().sum() == 6


@pytest.mark.parametrize("suffix", [".json", ".csv", ".html", ".py"])
def test_a_mapping_given_as_the_source_is_called_one(suffix):
    mapping = ci.propose(WEIGHTS, WEIGHTS)
    for source in (mapping, mapping.save(f"m{suffix}")):
        with pytest.raises(ci.CheckpointError, match=r"is a [Mm]apping, not a checkpoint"):
            ci.convert(source, None, "out.npz")
