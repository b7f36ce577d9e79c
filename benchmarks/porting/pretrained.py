"""Port ResNet-50 and ViT-B/16 from transformers into mindcv, with every name scrambled.

`pip install --no-deps mindcv`, then `python -m benchmarks.porting.pretrained [resnet] [vit]`.
Each is ported into mindcv's model as it is, and again after the change that `port` asks for.
"""

import sys
import tempfile
import time
from pathlib import Path

import mindspore as ms
import numpy as np
import transformers
from mindcv.models import create_model

import ckpt_inspect as ci


def scrambled(network):
    """Parameter names are all that a MindSpore checkpoint has."""
    random = np.random.default_rng(0)
    for parameter in network.get_parameters():
        parameter.name = "".join(random.choice(list("bcdfghjklmnpqrstvwxz"), 12))
    return network


def pad_the_pool(network):
    network.max_pool = ms.nn.MaxPool2d(3, 2, pad_mode="pad", padding=1)


def match_gelu_and_epsilon(network):
    for _, cell in network.cells_and_names():
        if isinstance(cell, ms.nn.GELU):
            cell.approximate = "none"
        elif isinstance(cell, ms.nn.LayerNorm):
            cell.epsilon = 1e-12
            cell.layer_norm = ms.ops.LayerNorm(-1, -1, 1e-12)


MODELS = {
    "resnet": ("microsoft/resnet-50", "resnet50", pad_the_pool),
    "vit": ("google/vit-base-patch16-224", "vit_b_16_224", match_gelu_and_epsilon),
}


def main():
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), "f4")
    for hub_name, own_name, mend in (MODELS[name] for name in sys.argv[1:] or MODELS):
        source = transformers.AutoModelForImageClassification.from_pretrained(hub_name)
        target = scrambled(create_model(own_name))
        for state in ("as it is", "mended"):
            began = time.perf_counter(), time.process_time()
            with tempfile.TemporaryDirectory() as folder:
                result = ci.port(source, target, image, Path(folder, "net.ckpt"), progress=False)
            took = time.perf_counter() - began[0], time.process_time() - began[1]
            print(f"{own_name}, {state}: {took[0]:.0f} s, {took[1]:.0f} s of CPU")
            print(result, result.mapping, sep="\n", flush=True)
            mend(target)


if __name__ == "__main__":
    main()
