"""Blocks that go unused are said first in every summary."""

import subprocess
import sys

from torch import nn

import ckpt_inspect as ci
from tests.builders import noise, saved
from tests.ui.screen import Screen


def blocks(count):
    return {f"{i}.weight": noise(4, 4, seed=i) for i in range(count)}


def test_every_summary_starts_with_them(cli):
    source, target = saved("a.npz", blocks(4)), saved("b.npz", blocks(2))
    mapping = ci.propose(source, target).confirm("*")
    (warning,) = mapping.warnings
    model = nn.Sequential(*(nn.Linear(4, 4, bias=False) for _ in range(2)))
    report = ci.convert(source, mapping.save("m.json"), "c.npz")
    script = [sys.executable, mapping.save("port.py"), source, "d.npz"]
    for summary in (
        repr(mapping),
        repr(report),
        repr(ci.load_into(model, source, mapping)),
        cli("propose a.npz b.npz -o n.json").out,
        cli("convert a.npz -m m.json -o e.npz --quiet").err,
        subprocess.run(script, capture_output=True, text=True, check=True).stderr,
    ):
        assert summary.startswith(f"Warning: {warning}\n")
    for page in (mapping.save("m.html").read_text(), report._repr_html_()):
        assert page.index("other blocks of that series") < page.index("<b>")
    screen = Screen(ci.workbench(source, target, mapping))
    assert screen.board.head["warnings"] == [warning]
    screen.bench.keep("*")
    assert screen.board.head["warnings"] == []
