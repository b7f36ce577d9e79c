"""The usual conversion script: python convert_by_hand.py SOURCE OUT rename|transpose"""

import sys

import mindspore
import numpy as np
import torch

source, out, change = sys.argv[1:]


def changed(array):
    return np.ascontiguousarray(array.T) if change == "transpose" else array


if source.endswith(".pth"):
    state = torch.load(source, weights_only=True)
    rows = [
        {"name": f"net.{name}", "data": mindspore.Tensor(changed(tensor.numpy()))}
        for name, tensor in state.items()
    ]
    mindspore.save_checkpoint(rows, out)
else:
    state = mindspore.load_checkpoint(source)
    torch.save({f"net.{k}": torch.from_numpy(changed(p.asnumpy())) for k, p in state.items()}, out)
