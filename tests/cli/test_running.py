"""`port`, `verify` and `record`, and a MODEL as a target."""

import json
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import ckpt_inspect as ci
from tests.verification.foreign_ports import IMAGES, Branches, trained

MODELS = """
import os, signal, torch
from torch import nn
from tests.verification.foreign_ports import Branches, trained

print("importing")
ready = trained(Branches())

def source():
    return trained(Branches())

def other_epsilon():
    return Branches(eps=0.1)

class Renamed(nn.Module):
    def __init__(self):
        super().__init__()
        self.p, self.q = nn.Conv2d(4, 4, 3, padding=1), nn.Conv2d(4, 4, 3, padding=1)
        self.r, self.s = nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4, eps=1e-3)
        self.t = nn.Linear(4, 4)

    def forward(self, images):
        print("running")
        x = torch.relu(self.s(self.r(images)))
        return self.t((2 * self.p(x) + torch.relu(self.q(x))).mean((2, 3)))

class Stopped(Renamed):
    runs = 0

    def forward(self, images):
        Stopped.runs += 1
        if Stopped.runs == 2:
            signal.raise_signal(int(os.environ["STOP_WITH"]))
        return super().forward(images)

stopped = Stopped()

def wide(width):
    return nn.Linear(width, 1)

def failing():
    return 1 / 0
"""
PAIR = "nets.py:source nets.py:Renamed --inputs x.npy"


@pytest.fixture(autouse=True)
def project(cli, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("nets.py").write_text(MODELS)
    np.save("x.npy", IMAGES)
    torch.save(trained(Branches()).state_dict(), "source.pth")
    yield
    for name in ("nets", "layers", "model", "model_", "library", "library.net"):
        sys.modules.pop(name, None)


def assert_is_the_source(path):
    model, images = sys.modules["nets"].Renamed().eval(), torch.as_tensor(IMAGES)
    model.load_state_dict(torch.load(path))
    torch.testing.assert_close(model(images), trained(Branches())(images))


def test_a_port_is_written_and_then_verified(cli):
    status, out, err = cli(f"port {PAIR} -o net.pth --save-mapping m.json")
    assert status == 0 and "The port agrees" in out and "Wrote net.pth" in out
    assert "importing" in err and "running" not in out and "result." not in out
    assert cli(f"verify {PAIR} --mapping m.json --quiet")[:2] == (0, "")
    status, out, _ = cli(f"verify {PAIR} --weights net.pth --json")
    assert status == 0 and json.loads(out)["ok"] and "net.pth" in json.loads(out)["tested"]
    assert "exists already" in cli(f"port {PAIR} -o net.pth").err
    state = torch.load("net.pth")
    torch.save(state | {"t.weight": state["t.weight"].T}, "bad.pth")
    status, out, _ = cli(f"verify {PAIR} --weights bad.pth --json")
    assert status == 1 and json.loads(out)["divergences"][0]["entries"] == ["t.weight"]
    assert_is_the_source("net.pth")


def test_a_wrong_mapping_fails_and_its_repair_is_saved(cli):
    turned = {"op": "transpose", "axes": [1, 0]}
    ci.propose("source.pth", Branches()).set_ops("fc.weight", turned).save("m.json")
    line = "verify nets.py:ready nets.py:Branches --inputs x.npy --mapping"
    status, out, _ = cli(f"{line} m.json --save-mapping repaired.json --plot errors.png")
    assert status == 1 and "fc.weight is transposed" in out and "--save-mapping" in out
    assert Path("errors.png").read_bytes().startswith(b"\x89PNG")
    assert cli(f"{line} repaired.json").status == 0


def test_nothing_is_written_if_the_code_differs(cli):
    line = "port nets.py:source nets.py:other_epsilon --inputs x.npy -o net.pth"
    status, out, _ = cli(f"{line} --json")
    report = json.loads(out)
    assert (status, report["ok"], report["path"]) == (1, False, None)
    assert "eps=0.001" in report["divergences"][0]["cause"] and not Path("net.pth").exists()
    assert cli(f"{line} --allow-mismatch").status == 1 and Path("net.pth").exists()


def test_a_trace_and_its_checkpoint_are_a_source(cli):
    np.savez("x.npz", images=IMAGES)
    status, out, _ = cli("record nets.py:source --inputs x.npz -o run.trace --json")
    assert (status, json.loads(out)["calls"]) == (0, 6)
    assert "needs --checkpoint" in cli("port run.trace nets.py:Renamed -o net.pth").err
    pair = "run.trace nets.py:Renamed --checkpoint source.pth"
    assert cli(f"port {pair} -o net.pth").status == 0
    assert cli(f"verify {pair} --weights net.pth").status == 0
    assert_is_the_source("net.pth")


def test_a_class_gets_its_weights_from_a_checkpoint(cli):
    line = "port nets.py:Branches nets.py:Renamed --inputs x.npy -o net.pth --force"
    assert "only the weights that its constructor gave it" in cli(line).err
    status, _, err = cli(f"{line} --checkpoint source.pth")
    assert status == 0 and "warning" not in err
    assert_is_the_source("net.pth")
    state = torch.load("source.pth")
    torch.save({name.replace("norm", "bn"): t for name, t in state.items()}, "renamed.pth")
    assert "no run has proven" in cli(f"{line} --checkpoint renamed.pth").err


@pytest.mark.filterwarnings("ignore")
def test_an_onnx_file_is_a_source(cli):
    torch.onnx.export(trained(Branches()), (torch.as_tensor(IMAGES),), "m.onnx", dynamo=False)
    assert cli("port --inputs x.npy m.onnx nets.py:Renamed -o net.pth").status == 0
    assert_is_the_source("net.pth")


def test_a_model_is_the_target_of_propose_and_convert(cli):
    Path("library").mkdir()
    Path("library/net.py").write_text("from nets import Branches\n")
    assert cli("propose source.pth library.net:Branches -o m.json").status == 0
    assert cli("convert source.pth nets.py:Branches -o net.safetensors").status == 0
    assert cli("diff source.pth net.safetensors --mapping m.json --check").status == 0


def test_two_ports_keep_their_own_files_of_one_name(cli):
    for folder, activation in (("old", "relu"), ("new", "tanh")):
        Path(folder).mkdir()
        Path(folder, "layers.py").write_text(f"from torch import {activation} as activation\n")
        Path(folder, "model.py").write_text(
            "import layers\nfrom tests.verification.foreign_ports import Branches, trained\n"
            "net = trained(Branches(activation=layers.activation))\n"
        )
    status, out, _ = cli("verify old/model.py:net new/model.py:net --inputs x.npy")
    assert status == 1 and "tanh" in out


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_port_leaves_no_file_and_the_model_as_it_was(number, cli, monkeypatch):
    monkeypatch.setenv("STOP_WITH", str(number.value))
    cli("propose source.pth nets.py:stopped -o m.json")
    model, files = sys.modules["nets"].stopped, set(Path().glob("*.*"))
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    try:
        assert cli("port nets.py:source nets.py:stopped --inputs x.npy -o net.pth").status == 130
    finally:
        signal.signal(signal.SIGINT, previous)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training and set(Path().glob("*.*")) == files


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nets.py --inputs x.npy", "as in nets.py:Net"),
        ("absent.py:Net --inputs x.npy", "There is no file absent.py"),
        ("absent.module:Net --inputs x.npy", "No module named 'absent'"),
        ("broken.py:Net --inputs x.npy", "No module named 'absent' (broken.py, line 2)"),
        ("nets.py:Renamde --inputs x.npy", "'Renamed'"),
        ("nets.py:wide --inputs x.npy", "needs arguments"),
        ("nets.py:failing --inputs x.npy", "ZeroDivisionError"),
        ("nets.py:os --inputs x.npy", "gives a module"),
        ("source.pth --inputs x.npy", "is no model"),
        ("nets.py:source --inputs absent.npy", "absent.npy: No such file"),
        ("nets.py:source --inputs nets.py", "is no .npy or .npz"),
        ("nets.py:source --inputs objects.npy", "Python objects"),
        ("nets.py:source --inputs flat.npy", "on the inputs (float32[5])"),
        ("nets.py:source --inputs named.npz", "pixels"),
    ],
)
def test_a_mistake_gets_a_short_message(arguments, message, cli):
    Path("broken.py").write_text("\nimport absent\n")
    np.save("objects.npy", np.array([{}]))
    np.save("flat.npy", np.ones(5))
    np.savez("named.npz", pixels=IMAGES)
    status, out, err = cli(f"record {arguments} -o trace.npz")
    (line,) = err.removeprefix("importing\n").splitlines()
    assert (status, out) == (1, "") and message in line and not Path("trace.npz").exists()


@pytest.mark.parametrize("name", ["nets.py", "x.npy", "source.pth"])
def test_no_input_is_replaced(name, cli):
    before = Path(name).read_bytes()
    for line in ("record nets.py:source --inputs x.npy", f"port {PAIR}"):
        assert cli(f"{line} --checkpoint source.pth -o {name} --force").status == 1
    assert Path(name).read_bytes() == before
