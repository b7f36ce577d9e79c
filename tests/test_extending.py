"""An op takes one new file, and a layout one new row. Each test edits a copy of the package."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ckpt_inspect

ROLL = """
import numpy as np

from ..arguments import WHOLE
from ..op import Choice, Op
from ..views import Joined


class Roll(Op):
    name = "roll"
    required = {"by": WHOLE}
    menu = "Roll"

    def apply(self, array):
        return np.roll(array, self["by"], 0)

    def view(self, view):
        length = view.shape[0]
        cut = -self["by"] % length
        return Joined([view.sliced(0, cut, length), view.sliced(0, 0, cut)], 0)

    def inverse(self, shape):
        return (Op("roll", by=-self["by"]),)

    @classmethod
    def choices(cls, draft):
        yield Choice("by one", (*draft.ops, Op("roll", by=1)))
"""
USE_ROLL = """
import json, subprocess, sys
import jsonschema, numpy as np
import ckpt_inspect as ci
from ckpt_inspect.exports.schema import schema_text
from ckpt_inspect.ops import KINDS
from ckpt_inspect.ops.menus import menus

values = np.arange(12, dtype="float32").reshape(4, 3)
rolled = values[[3, 0, 1, 2]]
np.savez("source.npz", w=values)
(choice,) = menus([(4, 3)], (), (4, 3))["Roll"]
mapping = ci.propose("source.npz", {"w": values * 0}).set_ops("w", choice.ops)
jsonschema.validate(json.loads(mapping.dumps()), json.loads(schema_text()))
assert "roll by=1" in mapping._repr_html_()

script = mapping.save("convert.py")
subprocess.run([sys.executable, "-I", script, "source.npz", "script.npz"], check=True)
assert np.array_equal(np.load("script.npz")["w"], rolled)

del KINDS["roll"].apply  # so that only the view can give the values
ci.convert("source.npz", mapping.save("m.csv"), "out.npz")
assert np.array_equal(np.load("out.npz")["w"], rolled)
ci.convert("out.npz", mapping.invert(), "back.npz")
assert np.array_equal(np.load("back.npz")["w"], values)
"""
FIFTHS = """
LAYOUTS.append(Layout("order of fifths", "Fifths", lambda length, hints: [
    _blocks("fifths shuffled", (2, 4, 1, 0, 3))] * (length % 5 == 0)))
"""
USE_FIFTHS = """
import torch
import ckpt_inspect as ci
from ckpt_inspect.ops.menus import menus

class Net(torch.nn.Module):
    def __init__(self, order):
        super().__init__()
        self.first, self.last, self.order = torch.nn.Linear(7, 35), torch.nn.Linear(7, 3), order

    def forward(self, x):
        parts = self.first(x).chunk(5, -1)
        a, b, c, d, e = (parts[self.order.index(i)] for i in range(5))
        return self.last(a * b.sigmoid() + c.tanh() * d.cos() - e)

torch.manual_seed(0)
source, target = Net([0, 1, 2, 3, 4]), Net([2, 4, 1, 0, 3])
right = ({"op": "reorder", "axis": 0, "order": [2, 4, 1, 0, 3]},)

assert [choice.ops for choice in menus([(35, 7)], (), (35, 7))["Fifths"]] == [right]
mapping = ci.propose(source, target)
assert right in [way.ops for way in mapping.candidates("first.weight")]

result = ci.verify(source, target, (torch.randn(4, 7),), mapping)
assert not result.ok and result.repaired["first.weight"].ops == right, result

ci.load_into(target, source, result.repaired)
assert ci.propose(source, target, values=True)["first.weight"].ops == right
"""


@pytest.fixture
def package(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    original = Path(ckpt_inspect.__file__).parent
    return shutil.copytree(original, tmp_path / "ckpt_inspect", ignore=ignored)


def run_beside(package, program):
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, cwd=package.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_an_op_in_one_file_is_offered_saved_streamed_scripted_and_inverted(package):
    (package / "ops/kinds/roll.py").write_text(ROLL)
    run_beside(package, USE_ROLL)


def test_a_layout_in_one_row_is_offered_proposed_repaired_and_found_in_values(package):
    pytest.importorskip("torch")
    with (package / "ops/layouts.py").open("a") as catalogue:
        catalogue.write(FIFTHS)
    run_beside(package, USE_FIFTHS)
