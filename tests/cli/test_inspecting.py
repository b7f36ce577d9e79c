import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ckpt_inspect as ci
from tests.builders import TRANSPOSE, entry, noise, saved

WEIGHTS = {f"h.{i}.fc.weight": noise(2, 3, seed=i) for i in range(3)}
COMMANDS = ("show", "propose", "convert", "diff", "lab", "export", "extract", "health", "drift")


def test_show_lists_tensors_parts_and_metadata(cli):
    saved("a.ckpt", WEIGHTS | {"moments.h.0.fc.weight": noise(2, 3)}, metadata={"note": "best"})
    status, out, _ = cli("show a.ckpt")
    assert status == 0
    assert out.splitlines()[1].split() == ["h.1.fc.weight", "[2,", "3]", "float32", "24", "B"]
    assert all(text in out for text in ("4 tensors", "optimizer state", "note  best"))
    assert "h.{0..2}.fc.weight" in cli("show a.ckpt --tree").out
    assert f"{WEIGHTS['h.2.fc.weight'].max():.4g}" in cli("show --stats a.ckpt").out


def test_the_listing_stands_for_the_file(cli):
    saved("a.ckpt", WEIGHTS)
    Path("a.json").write_text(cli("show a.ckpt --json").out)
    listing = json.loads(Path("a.json").read_text())
    assert listing["framework"] == "mindspore"
    assert listing["tensors"][0] == {"name": "h.0.fc.weight", "shape": [2, 3], "dtype": "float32"}
    assert ci.open("a.json") == ci.open("a.ckpt")


def test_a_name_cannot_drive_the_terminal(cli):
    saved("a.safetensors", {"w\x1b[2J\nfake": np.float32([np.nan, 1])})
    saved("b.safetensors", WEIGHTS)
    for line in ("show a.safetensors", "health a.safetensors", "diff a.safetensors b.safetensors"):
        assert r"w\x1b[2J\nfake" in cli(line).out


@pytest.mark.parametrize("suffix", ["ckpt", "pth", "safetensors"])
def test_show_imports_nothing_heavy(tmp_path, suffix):
    path = saved(tmp_path / f"a.{suffix}", WEIGHTS)
    command = [sys.executable, "-X", "importtime", "-m", "ckpt_inspect", "show", str(path)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"pandas", "scipy", "matplotlib", "torch", "mindspore", "ipywidgets"}


def test_a_closed_pipe_is_not_an_error_message(tmp_path):
    path = saved(tmp_path / "a.safetensors", {f"{'w' * 80}{i}": noise(1) for i in range(3000)})
    command = [sys.executable, "-m", "ckpt_inspect", "show", str(path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


def test_diff_lists_what_differs(cli):
    saved("a.pth", WEIGHTS, metadata={"epoch": 1})
    changed = {"h.1.fc.weight": WEIGHTS["h.1.fc.weight"] * 1.5, "new": noise(1)}
    saved("b.pth", WEIGHTS | changed, metadata={"epoch": 2})
    status, out, _ = cli("diff a.pth b.pth --plot layers.png")
    assert (status, "h.0.fc.weight" in out) == (0, False)
    assert out.splitlines()[1].split()[:2] == ["changed", "h.1.fc.weight"]
    assert out.endswith("metadata epoch: 1 -> 2\n1 changed, 1 added, 2 same\n")
    assert Path("layers.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads(cli("diff a.pth b.pth --json").out)[1]["relative"] == pytest.approx(0.5)
    assert [cli(f"diff a.pth {other} --check").status for other in ("a.pth", "b.pth")] == [0, 1]


def test_diff_through_a_mapping(cli):
    saved("a.npz", {"kernel": noise(2, 3)}), saved("b.ckpt", {"weight": noise(2, 3).T})
    ci.Mapping([entry("weight", (3, 2), "kernel", TRANSPOSE)]).save("m.json")
    assert cli("diff a.npz b.ckpt --mapping m.json --check") == (0, "1 same\n", "")


def test_health_fails_only_on_errors(cli):
    saved("odd.ckpt", {"w": np.zeros((2, 2), "float32")})
    saved("bad.ckpt", {"w": np.float32([1, np.nan])})
    assert cli("health odd.ckpt").status == 0
    status, out, err = cli("health bad.ckpt --json")
    assert (status, json.loads(out)[0]["problem"]) == (1, "NaN")
    assert "1 error" in err


def test_drift_names_the_first_nan(cli):
    for epoch, value in ((1, 1), (2, 2), (10, np.nan)):
        saved(f"run/net-{epoch}.ckpt", {"w": np.float32([1, value])})
    Path("run/net-11.ckpt").touch()
    status, out, err = cli("drift run --plot drift.svg")
    assert (status, err.count("\n"), Path("drift.svg").exists()) == (0, 1, True)
    assert "first appears in net-10.ckpt, in w" in out


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_explains_itself(cli, command):
    assert command in cli("--help").out
    status, out, _ = cli(f"{command} --help")
    assert (status, out.startswith(f"usage: ckpt-inspect {command}")) == (0, True)


def test_version_and_misuse(cli):
    assert cli("--version").out == f"ckpt-inspect {ci.__version__}\n"
    assert [cli(line).status for line in ("", "frob", "show", "show a --frob")] == [2] * 4


@pytest.mark.parametrize("name", ["absent.pth", "empty.ckpt", "page.safetensors", "folder"])
@pytest.mark.parametrize(
    "line", ["show {}", "health {}", "diff {0} {0}", "convert {} -o o.ckpt", "export {} -o m.csv"]
)
def test_bad_files_get_a_short_message(cli, line, name):
    Path("empty.ckpt").touch(), Path("folder").mkdir()
    Path("page.safetensors").write_text("<!DOCTYPE html><html>Not found</html>")
    status, out, err = cli(line.format(name))
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert name in err


def test_even_a_bug_shows_no_traceback(cli, monkeypatch):
    monkeypatch.delenv("CKPT_INSPECT_DEBUG")
    monkeypatch.setattr("ckpt_inspect.opening.open", lambda *_, **__: 1 / 0)
    status, _, err = cli("show a.pth")
    assert (status, "ZeroDivisionError" in err, "Traceback" in err) == (1, True, False)
