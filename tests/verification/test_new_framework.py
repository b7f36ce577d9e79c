"""A framework is added by one new file in `frameworks/`, and by nothing else."""

import shutil
import subprocess
import sys
from pathlib import Path

SCRIPT = """
import sys
import numpy as np
import pytest
import ckpt_inspect as ci
from ckpt_inspect import frameworks

frameworks.__path__.append(sys.argv[1])
from ckpt_inspect.frameworks.tiny import Frozen, Stack

inputs = (np.random.default_rng(0).standard_normal((4, 8), "f4"),)
stack = Stack(1)
for source, framework in ((stack, "tiny"), (Frozen(stack), "tiny-runtime")):
    target = Stack(2)
    opened = ci.open(source)
    assert opened.framework == framework
    assert np.array_equal(opened["second.weight"].read(), stack.weights["second"].values)

    trace = ci.record(source, inputs)
    assert trace.order == ["first.weight", "second.weight", "third.weight"]
    assert ci.verify(source, target, inputs).repaired

    transpose = {"op": "transpose", "axes": [1, 0]}
    turned = ci.propose(source, target).set_ops("second.weight", transpose)
    result = ci.verify(source, target, inputs, turned)
    assert (result.first_divergence.target, result.changes) == ("second", ("second.weight",))
    assert not ci.compare_traces(trace, ci.record(target, inputs)).ok

    result.repaired.save(f"{sys.argv[1]}/{framework}.json")
    assert len(ci.load_into(target, source, f"{sys.argv[1]}/{framework}.json").loaded) == 3
    assert np.array_equal(Frozen(target).run(*inputs)[0], Frozen(stack).run(*inputs)[0])

with pytest.raises(ci.CheckpointError, match="target_model is a frozen Stack.*only be a source"):
    ci.verify(stack, Frozen(stack), inputs)
with pytest.raises(ci.CheckpointError, match="a tiny Stack"):
    ci.record("model.ckpt", inputs)
assert not {"torch", "mindspore"} & set(sys.modules)
"""


def test_one_file_makes_a_framework_open_record_verify_repair_and_load(tmp_path):
    shutil.copy(Path(__file__).with_name("tiny_framework.py"), tmp_path / "tiny.py")
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, tmp_path],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
