"""Port and verify torch models on a GPU: `python -m benchmarks.porting.devices [DEVICE]`."""

import copy
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
import transformers

import ckpt_inspect as ci

from . import libraries


def is_ported(name, source_device, target_device):
    """Judged by torch alone: the file holds the true weights, and the target is as it was."""
    source, target, inputs = libraries.pair(name, 0)
    truth = copy.deepcopy(target.state_dict())
    source.to(source_device)
    libraries.as_if_trained(target).to(target_device)
    before = copy.deepcopy(target.state_dict())
    with tempfile.TemporaryDirectory() as folder:
        result = ci.port(source, target, inputs, Path(folder, "net.pth"), progress=False)
        written = torch.load(result.path) if result.ok else {}
    confirmed = [name for name, entry in result.mapping.items() if entry.status == "confirmed"]
    after = target.state_dict()
    is_right = result.ok and all(torch.allclose(written[n], truth[n]) for n in confirmed)
    if not is_right:
        print(name, result, file=sys.stderr)
    return is_right and all(torch.equal(before[name], after[name]) for name in before)


def verdicts(device, dtype):
    """Whether GPT-2 passes against its copy, and whether a transposed matrix is repaired."""
    torch.manual_seed(0)
    source = transformers.GPT2Model(transformers.GPT2Config(use_cache=False)).eval()
    target = copy.deepcopy(source).to(device, dtype)
    tokens = np.random.default_rng(0).integers(0, 5000, (1, 128))
    right, name = ci.propose(source, target, values=False), "h.5.attn.c_proj.weight"
    wrong = right.set_ops(name, {"op": "transpose", "axes": [1, 0]})
    passed = ci.verify(source.to(device), target, tokens, right, progress=False)
    repaired = ci.verify(source, target, tokens, wrong, progress=False).repaired
    return passed.ok, repaired is not None and repaired[name].ops == ()


def main(device="cuda"):
    warnings.simplefilter("ignore")
    torch.set_float32_matmul_precision("high")  # TF32, as many training scripts set it
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        print(dtype, "passes: {}, repaired: {}".format(*verdicts(device, dtype)), flush=True)
    for sides in ((device, device), ("cpu", device), (device, "cpu")):
        count = sum(is_ported(name, *sides) for name in libraries.NAMES)
        print(f"{sides[0]} to {sides[1]}: {count} of {len(libraries.NAMES)} ported", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
