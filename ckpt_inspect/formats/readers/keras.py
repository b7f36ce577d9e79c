"""Keras weights in HDF5: .h5, .weights.h5, its shards, and the one inside a .keras zip."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...checkpoint import Checkpoint, Tensor
from ...dtypes import NAMES, Array, numpy_dtype
from ...errors import CheckpointError, require
from ...storage import Computed, damaged
from .. import keras_names, limits, shards
from ..candidate import Candidate
from ..cursor import stream
from ..regions import Region, dense_tensor

SUFFIXES = (".h5", ".hdf5", ".keras")
_MAGIC = b"\x89HDF\r\n\x1a\n"
_MEMBER = "model.weights.h5"


def recognises(file: Candidate) -> bool:
    return file.head.startswith(_MAGIC) or _MEMBER in file.members or bool(_shard_names(file))


def _shard_names(file: Candidate) -> list[str]:
    """Keras' index gives a file, or a list of files, for each group."""
    homes = file.json.get("weight_map") if isinstance(file.json, dict) else None
    if not isinstance(homes, dict) or not all(group.startswith("/") for group in homes):
        return []
    lists = ([home] if isinstance(home, str) else home for home in homes.values())
    names = {name for names in lists for name in names}
    limits.SHARDS.check(len(names), file.label)
    return sorted(names)


def read(file: Candidate) -> Checkpoint:
    contents = _Contents()
    for region in _regions(file):
        with _opened(region) as root:
            contents.add(root, region)
    tensors = contents.tensors
    names = keras_names.readable({t.name: t.shape for t in tensors}, contents.layer_names)
    # A whole model and its weights alone get the same names, so one mapping serves both.
    named = [replace(t, name=names[t.name].removeprefix("model_weights/")) for t in tensors]
    is_keras = contents.is_keras or any("vars/" in tensor.name for tensor in tensors)
    return file.checkpoint(named, "hdf5", "keras" if is_keras else None, contents.metadata)


def _regions(file: Candidate) -> Iterator[Region]:
    if file.head.startswith(_MAGIC):
        yield file.whole
    elif _MEMBER in file.members:
        yield file.zip.region(_MEMBER).unpacked()
    for name in _shard_names(file):
        shard = shards.shard(file.folder, name, file.options, file.label)
        file.companions.append(shard.source)
        yield shard.whole


@contextmanager
def _opened(region: Region) -> Iterator[Any]:
    h5py = require("h5py", "keras", f"Reading the HDF5 file {region.label}")
    try:
        with h5py.File(stream(region), "r") as root:
            yield root
    except (OSError, RuntimeError, KeyError, OverflowError) as error:
        raise damaged(region.label, f"it is cut short or is not sound HDF5 ({error})") from error


class _Contents:
    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self.metadata: dict[str, Any] = {}
        self.layer_names: dict[str, str] = {}
        self.is_keras = False

    def add(self, root: Any, region: Region) -> None:
        import h5py

        found: dict[str, tuple[int, Tensor]] = {}
        listed: list[str] = []
        nodes = dict(_walk(root, "", {root.id}, region.label))  # refuses links before any is used
        for path, node in nodes.items():
            if isinstance(node, h5py.Group):
                listed += _listed_weights(path, node)
                if path.endswith("/vars") and isinstance(name := node.attrs.get("name"), str):
                    self.layer_names[path.removesuffix("/vars")] = name
            elif isinstance(node, h5py.Dataset) and (tensor := _tensor(path, node, region)):
                found[path] = (node.id.get_offset() or region.size, tensor)
        rest = keras_names.in_model_order({path: offset for path, (offset, _) in found.items()})
        self.tensors += [found[path][1] for path in dict.fromkeys(listed + rest) if path in found]
        self.is_keras |= bool(listed)
        for key in ("keras_version", "backend"):
            if key in root.attrs:
                self.metadata[key] = _text(root.attrs[key])


def _walk(group: Any, path: str, above: set[Any], label: str) -> Iterator[tuple[str, Any]]:
    import h5py

    limits.NESTING.check(path.count("/"), label)
    yield path.rstrip("/"), group
    for name in group:
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            raise _points_elsewhere(path + name, label)
        node = group[name]
        if not isinstance(node, h5py.Group):
            yield path + name, node
        elif node.id not in above:
            above.add(node.id)
            limits.TENSORS.check(len(above), label)
            yield from _walk(node, f"{path}{name}/", above, label)


def _points_elsewhere(name: str, label: str) -> CheckpointError:
    return CheckpointError(
        f"{name!r} in {label} is a link, which could lead outside its folder, so it was not read. "
        "If you trust the file, make it self-contained with h5repack --merge."
    )


def _listed_weights(path: str, group: Any) -> Iterator[str]:
    """Before Keras 3 the model's order was kept in attributes."""
    for layer in _names(group, "layer_names"):
        for weight in _names(group[layer], "weight_names"):
            yield f"{path}/{layer}/{weight}".lstrip("/")


def _names(group: Any, key: str) -> list[str]:
    """A long list is saved in parts: layer_names0, layer_names1, ..."""
    parts = sorted(
        (k for k in group.attrs if re.fullmatch(rf"{key}\d*", k)), key=shards.natural_order
    )
    return [_text(name) for part in parts for name in group.attrs[part]]


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _tensor(name: str, dataset: Any, region: Region) -> Tensor | None:
    if dataset.external or dataset.is_virtual:
        raise _points_elsewhere(name, region.label)
    dtype = (
        _text(dataset.attrs.get("dtype", "")) if dataset.dtype.kind == "V" else dataset.dtype.name
    )
    if dtype not in NAMES or dataset.shape is None:
        return None
    shape = limits.checked_shape(dataset.shape, name, region.label)
    offset, size = dataset.id.get_offset(), dataset.id.get_storage_size()
    if offset is not None and size:
        big_endian = dataset.dtype.str[0] == ">"
        values = region.part(offset, size)
        return dense_tensor(name, shape, dtype, values, fortran=False, big_endian=big_endian)
    limits.check_expansion(size, dataset.nbytes, f"{name!r} in {region.label}")
    load = partial(_load, region, name, dtype)
    return Tensor(name, shape, dtype, Computed(load), region.checksums)


def _load(region: Region, name: str, dtype: str) -> Array:
    """Values that HDF5 keeps in chunks or compressed."""
    with _opened(region) as root:
        values = np.asarray(root[name][()])
    element = numpy_dtype(dtype)
    return values.view(element) if values.dtype.kind == "V" else values.astype(element, copy=False)
