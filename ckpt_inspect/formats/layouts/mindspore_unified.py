"""The folder that MindSpore's unified_safetensors writes: whole tensors in a few files."""

from __future__ import annotations

from ...checkpoint import Checkpoint
from .. import registry, shards
from ..input_folder import InputFolder

_INDEX = "param_name_map.json"
_UNLISTED = "hyper_param.safetensors"  # the tensors that the strategy did not lay out


def recognises(folder: InputFolder) -> bool:
    return _INDEX in folder.names


def read(folder: InputFolder) -> Checkpoint:
    parts = [registry.read(folder.file(_INDEX))]
    if _UNLISTED in folder.names:
        parts.append(shards.read_shard(folder.folder, _UNLISTED, folder.options, folder.label))
    tensors = dict(parts[0].items())
    tensors |= {name: tensor for name, tensor in parts[-1].items() if name not in tensors}
    metadata = parts[-1].metadata | parts[0].metadata
    checkpoint = folder.checkpoint(tensors.values(), parts[0].format, "mindspore", metadata)
    checkpoint.files = tuple(path for part in parts for path in part.files)
    return checkpoint
