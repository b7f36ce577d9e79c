"""An index that says which file holds each tensor. The shards may be of any format."""

from __future__ import annotations

from typing import Any

from ...checkpoint import Checkpoint
from ...naming.families import natural_key
from ...storage import damaged
from .. import limits, shards
from ..input_file import InputFile
from ..tree import flatten


def recognises(file: InputFile) -> bool:
    return _weight_map(file.json) is not None


def _weight_map(index: Any) -> Any:
    if not isinstance(index, dict) or not index:
        return None
    # MindFormers' param_name_map.json is the map alone.
    is_bare = all(isinstance(v, str) and v.endswith(".safetensors") for v in index.values())
    return index if is_bare else index.get("weight_map")


def read(file: InputFile) -> Checkpoint:
    homes = _weight_map(file.json)
    if not isinstance(homes, dict) or not all(isinstance(home, str) for home in homes.values()):
        raise damaged(file.label, '"weight_map" must give a file name for each tensor')
    limits.SHARDS.check(len(set(homes.values())), file.label)
    parts = {
        name: shards.read_shard(file.folder, name, file.options, file.label)
        for name in sorted(set(homes.values()), key=natural_key)
    }
    for name, home in homes.items():
        if name not in parts[home] and name not in parts[home].metadata:
            raise damaged(file.label, f"it puts {name!r} in {home}, which has no such tensor")
    tensors = [
        tensor
        for home, part in parts.items()
        for name, tensor in part.items()
        if homes.get(name, home) == home
    ]
    metadata = flatten(file.json.get("metadata") or {}, lambda _, node: node, file.label)[1]
    for derived in ("total_size", "total_parameters"):  # these describe the files, not the model
        metadata.pop(derived, None)
    index = file.checkpoint([], "index", metadata=metadata)
    return shards.join(list(parts.values()), tensors, file.label, index)
