"""Two live models, and a mapping between them that wrongly transposes a square weight."""

from collections import OrderedDict
from dataclasses import replace

import numpy as np
import torch

import ckpt_inspect as ci
from ckpt_inspect.ops import TRANSPOSE

SIZES = {"first": (5, 8), "mix": (8, 8), "last": (8, 3)}


def bench(framework, *, wrong=True):
    torch.manual_seed(0)
    source = target = torch.nn.Sequential, torch.nn.Linear
    if framework == "mindspore":
        from mindspore import nn

        target = nn.SequentialCell, nn.Dense
    models = [
        chain(OrderedDict((name, dense(*sizes)) for name, sizes in SIZES.items()))
        for chain, dense in (source, target)
    ]
    mapping = ci.propose(*models)
    if wrong:
        mapping = mapping.with_entries([replace(mapping["mix.weight"], ops=(TRANSPOSE,))])
    inputs = (np.random.default_rng(0).normal(size=(16, 5)).astype(np.float32),)
    return ci.workbench(*models, mapping, inputs=inputs)
