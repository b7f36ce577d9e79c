import re
from pathlib import Path

import numpy as np
import torch

import ckpt_inspect as ci
from ckpt_inspect.ui.widget.example import example_pair
from tests.builders import saved
from tests.ui import live
from tests.ui.screen import Screen


def blocks(screen, side):
    """Each block's key and tooltip, by its label."""
    found = re.findall(
        rf'pick="({side}\d+)" title="(.*?): (.*?)"', screen.board.head["overview"]["html"]
    )
    return {label: (key, about) for key, label, about in found}


def test_a_click_on_a_block_selects_its_rows_and_no_others():
    screen = Screen(bench := ci.workbench(*example_pair()))
    before = bench.mapping
    screen.do("toggle_overview")
    screen.do("pick_blocks", key=blocks(screen, "t")["blocks.2"][0])
    assert [row["selected"] for row in screen.rows] == [True] * 16
    screen.do("keep")
    kept = [name for name in bench.mapping.changes(before) if bench.mapping[name].status == "keep"]
    assert kept == [name for name in before if name.startswith("blocks.2.")]
    assert blocks(screen, "t")["blocks.2"][1] == "16 tensors; 16 keep"


def test_a_run_colours_the_overview_until_the_mapping_changes():
    screen = Screen(live.bench("torch"))
    screen.do("toggle_overview")
    screen.press("Verify")
    found = {label: about.partition("; 1 ")[2] for label, (_, about) in blocks(screen, "t").items()}
    assert found["first.weight"] == "its layer agrees"
    assert (found["mix.weight"], found["last.weight"]) == ("diverges here", "differs")
    screen.bench.repair()
    assert "changed since the last run" in screen.board.head["overview"]["note"]
    assert "differs" not in screen.board.head["overview"]["html"]


def nameless():
    torch.manual_seed(0)

    class Backwards(torch.nn.ModuleList):
        def forward(self, x):
            return self[0](self[1](x).tanh())

    source = torch.nn.Sequential(torch.nn.Linear(6, 6), torch.nn.Tanh(), torch.nn.Linear(6, 6))
    target = Backwards([torch.nn.Linear(6, 6), torch.nn.Linear(6, 6)])
    inputs = np.random.default_rng(0).normal(size=(8, 6)).astype("float32")
    screen = Screen(ci.workbench(source, target, inputs=(inputs,)))
    screen.control("Output file").value = "net.pth"
    return screen, source


def test_one_button_ports_two_live_models_and_asks_before_it_replaces():
    screen, source = nameless()
    Path("net.pth").write_text("mine")
    screen.press("Port")
    assert Path("net.pth").read_text() == "mine"
    screen.accept("Replace it")
    assert torch.equal(torch.load("net.pth")["1.weight"], source[0].weight)
    assert screen.bench.mapping["1.weight"].sources == ("0.weight",)
    assert screen.chips["confirmed"] == 4
    assert blocks(screen, "t")["1.weight"][1] == "1 tensor; 1 agrees"


def test_a_port_overrules_no_edit_unasked():
    screen, _ = nameless()
    screen.bench.set_source("0.weight", "0.weight")
    assert screen.bench.port().ok
    assert screen.bench.mapping["0.weight"].sources == ("0.weight",)
    screen.accept("Take its mapping")
    assert screen.bench.mapping["0.weight"].sources == ("2.weight",)


def test_a_cancelled_port_leaves_no_file_and_the_mapping_as_it_was():
    screen, source = nameless()
    before = screen.bench.mapping
    source.register_forward_hook(lambda *_: screen.control("Cancel").click())
    screen.press("Port")
    assert screen.notice.startswith("Cancelled")
    assert screen.bench.mapping is before
    assert not list(Path().glob("*net*"))


def test_the_chooser_opens_shards_with_an_adapter_and_can_be_reached_again():
    base = {name: np.ones((8, 8), "float32") for name in ("a.weight", "b.weight")}
    saved(Path("base/model.safetensors"), base, shard_size=300)
    lora = {"A": np.ones((1, 8), "float32"), "B": np.ones((8, 1), "float32")}
    lora = {f"base_model.model.a.lora_{side}.weight": values for side, values in lora.items()}
    saved(Path("lora/adapter_model.safetensors"), lora)
    Path("lora/adapter_config.json").write_text('{"peft_type": "LORA", "r": 1, "lora_alpha": 2}')
    chooser = ci.workbench()
    form = Screen(chooser)
    assert form.control("Source").options == ("base", "lora")
    assert form.control("Adapter").options == ("lora",)
    form.control("Source").value, form.control("Adapter").value = "base", "lora"
    form.control("Open").click()
    assert (chooser.source["a.weight"].read() == 3).all()
    first = chooser.children[0]
    form.control("Other files…").click()
    form.control("Back").click()
    assert chooser.children[0] is first
    form.control("Other files…").click()
    form.control("Adapter").value = ""
    form.control("Open").click()
    assert (chooser.source["a.weight"].read() == 1).all()
