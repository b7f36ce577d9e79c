"""Orbax: one tree of arrays, or a manager's step with a folder for each item."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ...checkpoint import Checkpoint
from ...errors import CheckpointError
from ...storage import damaged
from ...tensor import Tensor
from .. import registry, zarr
from ..input_folder import InputFolder
from ..tree import flatten

_TREE, _STEP, _STRINGS = "_METADATA", "_CHECKPOINT_METADATA", "_strings.json"
_MSGPACK = "checkpoint"  # early versions keep the tree, and its small arrays, in Flax's format
_JSON_ITEM = "metadata"

_Contents = tuple[list[Tensor], dict[str, Any]]


def recognises(folder: InputFolder) -> bool:
    if _TREE in folder.names or _STEP in folder.names:
        return True
    return "default/" in folder.names and _is_tree(folder.inside("default"))


def read(folder: InputFolder) -> Checkpoint:
    if ".orbax-checkpoint-tmp" in folder.name:
        raise CheckpointError(f"{folder.label} was not saved to the end. Open an earlier step.")
    tensors, metadata = _tree(folder) if _is_tree(folder) else _items(folder)
    return folder.checkpoint(tensors, "orbax", "flax", metadata)


def _is_tree(folder: InputFolder) -> bool:
    return _TREE in folder.names or _MSGPACK in folder.names


def _items(step: InputFolder) -> _Contents:
    """Names start with their item's, unless only one item holds arrays."""
    items = {match[1]: step.inside(match[0]) for match in step.matching(r"([^.].*)/")}
    for name in _declared_items(step):
        if name not in items:
            raise step.lacks(name)
    trees = [name for name, item in items.items() if _is_tree(item)]
    if not trees or zarr.MANIFEST in step.names:
        raise step.lacks(_TREE)
    tensors: list[Tensor] = []
    metadata: dict[str, Any] = {}
    for name, item in items.items():
        if name in trees:
            arrays, values = _tree(item)
            prefix = f"{name}." if trees[1:] else ""
            tensors += [replace(tensor, name=prefix + tensor.name) for tensor in arrays]
            metadata |= {prefix + key: value for key, value in values.items()}
        elif zarr.MANIFEST in item.names or "_sharding" in item.names:
            raise item.lacks(_TREE)
        elif _JSON_ITEM in item.names:
            content = {name: item.file(_JSON_ITEM).json}
            metadata |= flatten(content, lambda _, node: node, item.label)[1]
    return tensors, metadata


def _declared_items(step: InputFolder) -> list[str]:
    about = step.file(_STEP).json if _STEP in step.names else None
    handlers = about.get("item_handlers") if isinstance(about, dict) else None
    return list(handlers) if isinstance(handlers, dict) else []


def _tree(folder: InputFolder) -> _Contents:
    if _MSGPACK in folder.names:
        opened = registry.read(folder.file(_MSGPACK))
        return list(opened.values()), opened.metadata
    file = folder.file(_TREE)
    if not isinstance(index := file.json, dict):
        raise damaged(file.label, "it holds no JSON object")
    if index.get("use_ocdbt") and zarr.MANIFEST not in folder.names:
        raise folder.lacks(zarr.MANIFEST)
    store = zarr.Store(folder.folder)
    stores_zeros = bool(index.get("store_array_data_equal_to_fill_value"))
    strings = folder.file(_STRINGS).json if _STRINGS in folder.names else {}
    tensors, metadata = [], {}
    for leaf in index["tree_metadata"].values():
        name = ".".join(str(part["key"]) for part in leaf["key_metadata"])
        about = leaf["value_metadata"]
        if about["value_type"] == "string":
            metadata[name] = strings.get(name)
        elif not about.get("skip_deserialize"):
            tensor = store.tensor(name, name, stores_zeros=stores_zeros)
            if (
                about["value_type"] == "scalar"
                and not tensor.shape
                and "complex" not in tensor.dtype
            ):
                metadata[name] = tensor.read().item()
            else:
                tensors.append(tensor)
    return tensors, metadata
