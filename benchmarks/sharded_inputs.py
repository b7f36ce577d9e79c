"""Make the inputs of sharded.py: python benchmarks/sharded_inputs.py large|wide FOLDER"""

import io
import os
import pickle
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint import metadata as described
from torch.distributed.checkpoint.filesystem import _StorageInfo
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard

RANKS = 4


def save_large(rank, folder):
    """1.2 GB from four real ranks: half of the matrices are cut by rows, and half by columns."""
    dist.init_process_group("gloo", f"file://{folder}.store", rank=rank, world_size=RANKS)
    mesh, state = init_device_mesh("cpu", (RANKS,)), {}
    for layer in range(9):
        for axis, name in enumerate(("up", "down")):
            local = DTensor.from_local(torch.rand(2048, 2048), mesh, [Shard(axis)])
            state[f"layers.{layer}.{name}.weight"] = local
    dcp.save(state, checkpoint_id=folder)
    dist.destroy_process_group()


def save_wide(folder, ranks=1024, tensors=20):
    """What that many ranks would save of small matrices, written by one process."""
    folder.mkdir()
    torch.save(torch.ones(1, 8), record := io.BytesIO())
    data, names = record.getvalue(), [f"layers.{i}.weight" for i in range(tensors)]
    properties, size = described.TensorProperties(torch.float32), torch.Size([ranks, 8])
    entries = {name: described.TensorStorageMetadata(properties, size, []) for name in names}
    places = {}
    for rank in range(ranks):
        (folder / (file := f"__{rank}_0.distcp")).write_bytes(data * tensors)
        for i, name in enumerate(names):
            chunk = described.ChunkStorageMetadata(torch.Size([rank, 0]), torch.Size([1, 8]))
            entries[name].chunks.append(chunk)
            key = described.MetadataIndex(name, chunk.offsets, rank)
            places[key] = _StorageInfo(file, i * len(data), len(data))
    (folder / ".metadata").write_bytes(pickle.dumps(described.Metadata(entries, None, places)))


if __name__ == "__main__":
    if sys.argv[1] == "wide":
        save_wide(Path(sys.argv[2]))
    else:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        torch.multiprocessing.start_processes(
            save_large, (sys.argv[2],), RANKS, start_method="fork"
        )
