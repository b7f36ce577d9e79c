"""Folders for tests/formats/fuzz.py. Each builder gives the file to change and the path to open."""

import json
from functools import partial

import numpy as np
import torch
import torch.distributed.checkpoint as dcp
from safetensors.numpy import save_file

from tests.sharded.test_rank_sets import FILE, save_megatron, save_meta
from tests.sharded.zero_files import save_step


def distributed(name, folder):
    state = {"a": torch.ones(2, 3).T, "b": torch.ones(2), "step": 1}
    dcp.save(state, checkpoint_id=folder, no_dist=True)
    return folder / name, folder


def distributed_safetensors(folder):
    folder.mkdir()
    for rank in range(2):
        path = folder / f"shard-0000{rank + 1}-model-00001-of-00001.safetensors"
        offsets = json.dumps({"w": {"saved_offsets": [0, 2 * rank]}})
        save_file({"w": np.ones((2, 2))}, path, {"DCP_SHARDING_INFO": offsets})
    return path, folder


def zero(stage, name, folder):
    return save_step(folder, stage, 2) / f"{name}_states.pt", folder


def megatron(folder):
    save_megatron(folder, pp=2)
    return folder / "mp_rank_00_000" / FILE, folder


def meta(name, folder):
    folder.mkdir()
    save_meta(folder, 2)
    return folder / name, folder


FOLDERS = {
    "dcp-index": partial(distributed, ".metadata"),
    "dcp-data": partial(distributed, "__0_0.distcp"),
    "dcp-safetensors": distributed_safetensors,
    "zero2-optimizer": partial(zero, 2, "zero_pp_rank_0_mp_rank_00_optim"),
    "zero2-model": partial(zero, 2, "mp_rank_00_model"),
    "zero3-model": partial(zero, 3, "zero_pp_rank_0_mp_rank_00_model"),
    "megatron": megatron,
    "meta-rank": partial(meta, "consolidated.00.pth"),
    "meta-params": partial(meta, "params.json"),
}
