import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import ckpt_inspect as ci
from tests.verification.ports import port

FIXTURE = Path(__file__).parents[1] / "fixtures" / "trace-v1.npz"


def test_traces_are_compared_without_either_framework(tmp_path):
    source, target, inputs, mapping = port("Cnn", "pool padding")
    ci.load_into(target, source, mapping)
    ci.record(source, inputs).save(tmp_path / "source.npz")
    ci.record(target, inputs).save(tmp_path / "target.npz")
    mapping.save(tmp_path / "mapping.json")
    script = (
        "import sys, ckpt_inspect as ci\n"
        "print(ci.compare_traces('source.npz', 'target.npz', 'mapping.json'))\n"
        "print(ci.compare_traces('source.npz', 'target.npz').first_divergence.target)\n"
        "assert not {'torch', 'mindspore'} & set(sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert "pad_mode='pad', padding=1" in printed and printed.split()[-1] == "pool"


def test_version_1_is_still_read():
    """It holds Sequential(Linear(3, 2), ReLU()) in bfloat16, with weights of 1 and a bias of -4."""
    trace = ci.Trace.load(FIXTURE)
    assert trace.order == ["0.weight", "0.bias"]
    assert trace.root.outputs[""].dtype.name == "bfloat16"
    by_hand = {
        "input": [[0.0, 1, 2], [3, 4, 5]],
        "0": [[-1.0, -1], [8, 8]],
        "1": [[0.0, 0], [8, 8]],
    }
    assert ci.compare_traces(trace, by_hand).ok


def test_a_plain_npz_from_another_framework_is_a_trace(tmp_path):
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1), torch.nn.Conv2d(4, 5, 1))
    images = torch.randn(2, 3, 6, 7)
    middle, end = (
        x.detach().permute(0, 2, 3, 1).numpy() for x in (model[0](images), model(images))
    )
    trace = ci.record(model, images)
    np.savez(tmp_path / "keras.npz", conv2d=middle, conv2d_1=end)
    assert ci.compare_traces(tmp_path / "keras.npz", trace).ok
    result = ci.compare_traces({"conv2d": middle * 2, "conv2d_1": end + 1}, trace)
    assert result.first_divergence.target == "0"
    assert "multiply the target's values by 2" in result.first_divergence.cause


def test_traces_of_different_inputs_are_refused():
    model = torch.nn.Linear(2, 2)
    with pytest.raises(ci.CheckpointError, match="different inputs"):
        ci.compare_traces(ci.record(model, np.ones((1, 2))), ci.record(model, np.eye(1, 2)))


def with_index(path, **changes):
    arrays = dict(np.load(FIXTURE))
    index = json.loads(arrays["__trace__"].tobytes()) | changes
    np.savez(path, **arrays | {"__trace__": np.frombuffer(json.dumps(index).encode(), np.uint8)})


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "Cannot read"),
        (lambda path: path.write_bytes(b""), "not a whole trace"),
        (lambda path: path.write_bytes(FIXTURE.read_bytes()[:-40]), "not a whole trace"),
        (lambda path: np.savez(path, layer=np.array([{}])), "plain arrays"),
        (lambda path: np.savez(path, layer=np.array(["text"])), "not an array of numbers"),
        (lambda path: np.savez(path), "at least one layer"),
        (lambda path: with_index(path, version=2), "Upgrade"),
        (lambda path: with_index(path, calls=[]), "damaged index"),
    ],
)
def test_a_bad_file_is_named(tmp_path, write, message):
    write(tmp_path / "trace.npz")
    with pytest.raises(ci.CheckpointError, match=message) as caught:
        ci.Trace.load(tmp_path / "trace.npz")
    assert "trace.npz" in str(caught.value)


def test_a_checkpoint_of_activations_is_a_trace_and_other_things_are_named():
    arrays = {"fc": np.arange(6, dtype=np.float32)}
    assert ci.compare_traces(ci.open(arrays), arrays).ok
    assert not ci.compare_traces(ci.open(arrays), {"fc": -arrays["fc"]}).ok
    for wrong, message in (
        (lambda: ci.compare_traces(arrays, 3), "^target must be a trace"),
        (lambda: ci.compare_traces({0: arrays["fc"]}, arrays), "must be layer names"),
        (lambda: ci.Trace.from_arrays(arrays).save(3), "^path must be"),
        (lambda: ci.record(arrays, ()), "^model must be a live model"),
    ):
        with pytest.raises(ci.CheckpointError, match=message):
            wrong()
