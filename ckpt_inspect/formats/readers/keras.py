"""Keras weights in HDF5: .h5, .weights.h5, its shards, and the one inside a .keras zip."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...checkpoint import Checkpoint
from ...description import Description
from ...errors import CheckpointError
from ...naming import keras_names
from ...naming.families import natural_key
from ...tensor import Tensor
from .. import limits, shards
from ..containers import hdf5
from ..graphs import keras as keras_graph
from ..input_file import InputFile
from ..regions import Region

SUFFIXES = (".h5", ".hdf5", ".keras")
_MAGIC = b"\x89HDF\r\n\x1a\n"
_MEMBER, _CONFIG = "model.weights.h5", "config.json"


def recognises(file: InputFile) -> bool:
    return file.head.startswith(_MAGIC) or _MEMBER in file.members or bool(_shard_names(file))


def _shard_names(file: InputFile) -> list[str]:
    """Keras' index gives a file, or a list of files, for each group."""
    homes = file.json.get("weight_map") if isinstance(file.json, dict) else None
    if not isinstance(homes, dict) or not all(group.startswith("/") for group in homes):
        return []
    lists = ([home] if isinstance(home, str) else home for home in homes.values())
    names = {name for names in lists for name in names}
    limits.SHARDS.check(len(names), file.label)
    return sorted(names)


def read(file: InputFile) -> Checkpoint:
    contents = _Contents()
    for region in _regions(file):
        with hdf5.opened(region) as root:
            contents.add(root, region)
    tensors = contents.tensors
    stored = {tensor.name: tensor for tensor in tensors}
    names = keras_names.readable(stored, contents.layer_names)
    # A whole model and its weights alone get the same names, so one mapping serves both.
    named = [replace(t, name=names[t.name].removeprefix("model_weights/")) for t in tensors]
    is_keras = contents.is_keras or any("vars/" in tensor.name for tensor in tensors)
    checkpoint = file.checkpoint(named, "hdf5", "keras" if is_keras else None, contents.metadata)
    checkpoint.former_names = keras_names.former(stored, contents.layer_names)
    with suppress(CheckpointError, ValueError):  # the weights do not need the configuration
        if _CONFIG in file.members:
            contents.config = file.zip.region(_CONFIG).read_header().decode()
        found = keras_graph.documents(limits.bounded_json(contents.config, file.label), checkpoint)
        checkpoint.description = Description(checkpoint.metadata, found)
    return checkpoint


def _regions(file: InputFile) -> Iterator[Region]:
    if file.head.startswith(_MAGIC):
        yield file.whole
    elif _MEMBER in file.members:
        yield file.zip.region(_MEMBER).unpacked()
    for name in _shard_names(file):
        shard = shards.shard(file.folder, name, file.options, file.label)
        file.companions.append(shard.source)
        yield shard.whole


class _Contents:
    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self.metadata: dict[str, Any] = {}
        self.layer_names: dict[str, str] = {}
        self.is_keras = False
        self.config = "null"

    def add(self, root: Any, region: Region) -> None:
        import h5py

        found: dict[str, tuple[int, Tensor]] = {}
        listed: list[str] = []
        # Walk everything first, so that a link is refused before it can be followed.
        nodes = dict(hdf5.walk(root, "", {root.id}, region.label))
        for path, node in nodes.items():
            if isinstance(node, h5py.Group):
                listed += _listed_weights(path, node)
                if path.endswith("/vars") and (name := "".join(hdf5.texts(node, "name"))):
                    self.layer_names[path.removesuffix("/vars")] = name
            elif isinstance(node, h5py.Dataset) and (
                tensor := hdf5.tensor(path, node, region, bool(listed) or "/vars/" in path)
            ):
                found[path] = (node.id.get_offset() or region.size, tensor)
        rest = keras_names.in_model_order({path: offset for path, (offset, _) in found.items()})
        self.tensors += [found[path][1] for path in dict.fromkeys(listed + rest) if path in found]
        self.is_keras |= bool(listed)
        self.config = "".join(hdf5.texts(root, "model_config")) or self.config
        for key in ("keras_version", "backend"):
            if texts := hdf5.texts(root, key):
                self.metadata[key] = texts[0]


def _listed_weights(path: str, group: Any) -> Iterator[str]:
    """Before Keras 3 the model's order was kept in attributes."""
    for layer in _names(group, "layer_names"):
        for weight in _names(group[layer], "weight_names"):
            yield f"{path}/{layer}/{weight}".lstrip("/")


def _names(group: Any, key: str) -> list[str]:
    """A long list is saved in parts: layer_names0, layer_names1, ..."""
    parts = [part for part in group.attrs if re.fullmatch(rf"{key}\d*", part)]
    return [name for part in sorted(parts, key=natural_key) for name in hdf5.texts(group, part)]
