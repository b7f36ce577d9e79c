"""Save checkpoints from four real torch ranks: python -m tests.sharded.torch_ranks FOLDER"""

import os
import sys
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed._shard import sharded_tensor
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

import ckpt_inspect as ci

RANKS = 4


def whole_tensors(seed):
    torch.manual_seed(seed)
    return {
        "rows": torch.randn(10, 6),
        "columns": torch.randn(6, 7).bfloat16(),
        "one_row": torch.randn(1, 5),
        "grid": torch.randn(5, 3, 7).half(),
        "hybrid": torch.randn(6, 4),
        "everywhere": torch.arange(9),
        "transposed": torch.randn(4, 3).T,
        "scalar": torch.tensor(2.5),
        "empty": torch.zeros(0, 3),
    }


def distributed(whole, line, square):
    cuts = {
        "rows": (line, [Shard(0)]),
        "columns": (line, [Shard(1)]),
        "one_row": (line, [Shard(0)]),
        "grid": (square, [Shard(2), Shard(0)]),
        "hybrid": (square, [Replicate(), Shard(0)]),
        "everywhere": (line, [Replicate()]),
    }
    return {n: distribute_tensor(t, *cuts[n]) if n in cuts else t for n, t in whole.items()}


def train(folder, line):
    torch.manual_seed(0)
    model = fully_shard(nn.Sequential(nn.Linear(6, 9), nn.LayerNorm(9), nn.Linear(9, 3)), mesh=line)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    for step in (9, 10):
        model(torch.randn(2, 6)).square().sum().backward()
        optimizer.step()
        weights, state = get_state_dict(model, optimizer)
        saved = {"model": weights, "optimizer": state, "step": step}
        dcp.save(saved, checkpoint_id=folder / "run" / f"step-{step}")
    whole, _ = get_state_dict(model, optimizer, options=StateDictOptions(full_state_dict=True))
    if not dist.get_rank():
        torch.save(whole, folder / "trained.pt")
        (folder / "live_model.txt").write_text(ci.open(model).incomplete)


def save_sharded_tensor(folder, whole, rank):
    shard = sharded_tensor.Shard.from_tensor_and_offsets(
        whole["columns"].T[rank : rank + 1 + 3 * (rank == 3)].contiguous(), [rank, 0], rank
    )
    state = {"w": sharded_tensor.init_from_local_shards([shard], 7, 6)}
    dcp.save(state, checkpoint_id=folder / "sharded_tensor")
    torch.save(state, folder / f"sharded_tensor_{rank}.pt")
    if not rank:
        (folder / "live_sharded_tensor.txt").write_text(ci.open(state).incomplete)


def run(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    line, square = init_device_mesh("cpu", (RANKS,)), init_device_mesh("cpu", (2, 2))
    whole = whole_tensors(0)
    state = distributed(whole, line, square)
    dcp.save({**state, "notes": {"loss": 0.5, "name": "tiny"}}, checkpoint_id=folder / "plain")
    dcp.save(distributed(whole_tensors(1), line, square), checkpoint_id=folder / "other")
    for step, name in enumerate(("uncoordinated", "uncoordinated_later")):
        saved = {**distributed(whole_tensors(step), line, square), "step": step}
        dcp.save(saved, checkpoint_id=folder / name, use_collectives=False)
    writers = {
        "file_each": dcp.FileSystemWriter(folder / "file_each", single_file_per_rank=False),
        "zstd": dcp.FileSystemWriter(folder / "zstd", _extensions=[ZStandard()]),
        "safetensors": dcp.HuggingFaceStorageWriter(
            str(folder / "safetensors"), save_distributed=True
        ),
    }
    for name, writer in writers.items():
        packed = {n: t.contiguous() for n, t in state.items()} if "safe" in name else state
        dcp.save(packed, storage_writer=writer)
    torch.save(state, folder / f"dtensor_{rank}.pt")
    if not rank:
        torch.save(whole, folder / "whole.pt")
        ci.convert({"w": state["everywhere"]}, None, folder / "live.safetensors", progress=False)
        (folder / "live_dict.txt").write_text(ci.open(state).incomplete)
    save_sharded_tensor(folder, whole, rank)
    train(folder, line)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    warnings.simplefilter("ignore")
    # Forking imports torch once for all ranks.
    torch.multiprocessing.start_processes(run, (Path(sys.argv[1]),), RANKS, start_method="fork")
