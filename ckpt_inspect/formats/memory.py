"""Open dicts and lists of arrays that are already in memory."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..checkpoint import Checkpoint
from ..description import Description
from ..dtypes import NAMES, Array, dtype_name
from ..errors import CheckpointError
from ..frameworks import incomplete, live_checkpoint, to_array
from ..module_states import DOCUMENT, ModuleStates
from ..naming.frameworks import guess_framework
from ..storage import Computed, LocalFile, RawBytes
from ..tensor import Tensor
from . import listing
from .tree import Opaque, flatten

_LABEL = "the dict"
_PACKAGES = {"torch": "torch", "mindspore": "mindspore", "paddle": "paddle", "jaxlib": "flax"}


def read(data: Any) -> Checkpoint:
    if listing.is_listing(data):
        tensors, framework = listing.parse(data, "the listing")
        framework = framework or guess_framework(t.name for t in tensors) or "unknown"
        return Checkpoint(tensors, label="the listing", framework=framework, format="listing")
    found: set[str] = set()
    files: list[Path] = []
    inner: dict[str, Checkpoint] = {}
    states = ModuleStates()
    interpret = partial(_interpret, found, files, inner, states)
    tensors, metadata = flatten(_by_name(data), interpret, _LABEL)
    if metadata and not tensors:
        raise CheckpointError(f"{_LABEL} holds no arrays or tensors. Wrap lists in np.array().")
    framework = found.pop() if len(found) == 1 else guess_framework(t.name for t in tensors)
    checkpoint = Checkpoint(
        tensors,
        label=_LABEL,
        framework=framework or "unknown",
        metadata=metadata,
        files=dict.fromkeys(files),
        description=Description.of_nested({n: c.description for n, c in inner.items()}, metadata),
    )
    if states.versions or states.paths:
        checkpoint.description = checkpoint.description.with_document(DOCUMENT, vars(states))
    checkpoint.adapter = " and ".join(one.adapter for one in inner.values() if one.adapter)
    return checkpoint


def _by_name(data: Any) -> Any:
    """MindSpore's list of {"name", "data"}, and pairs as `named_parameters()` gives them."""
    if isinstance(data, Mapping):
        return data
    if all(isinstance(row, dict) and row.keys() == {"name", "data"} for row in data):
        pairs = [(row["name"], row["data"]) for row in data]
    elif all(isinstance(row, tuple) and len(row) == 2 and type(row[0]) is str for row in data):
        pairs = data
    else:
        return data
    if len(dict(pairs)) < len(pairs):
        raise CheckpointError("The list holds two tensors of one name. Give each its own.")
    return dict(pairs)


def _interpret(
    frameworks: set[str],
    files: list[Path],
    inner: dict[str, Checkpoint],
    states: ModuleStates,
    name: str,
    node: Any,
) -> Any:
    if isinstance(node, Checkpoint):
        frameworks.add(node.framework)
        files += node.files
        inner[name] = node
    if isinstance(node, Tensor):
        if isinstance(node.storage, RawBytes) and isinstance(node.storage.source, LocalFile):
            files.append(node.storage.source.path)
        return replace(node, name=name)
    if isinstance(node, dict):
        versions = getattr(node, "__dict__", {}).get("_metadata")  # some dicts invent attributes
        prefix = "" if name == "tensor" else f"{name}."
        states.note(prefix, node, versions if isinstance(versions, dict) else {})
    if type(node).__name__ == "ScriptObject":  # the packed weights of a quantised torch layer
        return node.__getstate__()[0]
    if isinstance(node, Mapping | list | tuple | str):
        return node
    if hasattr(node, "sources") and hasattr(node, "ops"):  # an entry has a shape and a dtype too
        raise CheckpointError("This is a Mapping, not a checkpoint. Are two arguments swapped?")
    if not (hasattr(node, "shape") and hasattr(node, "dtype")):
        model = live_checkpoint(node)
        if model is None:
            return Opaque(type(node).__name__)
        frameworks.add(model.framework)
        inner[name] = model
        return model
    dtype, shape = dtype_name(node.dtype), tuple(map(int, node.shape))
    if isinstance(node, np.ndarray | np.generic):
        if dtype not in NAMES:
            return {"": node.tolist()}
        return Tensor(name, shape, dtype, Computed(partial(_native, node)))
    packages = {cls.__module__.partition(".")[0] for cls in type(node).__mro__}
    frameworks.update(_PACKAGES[package] for package in packages & _PACKAGES.keys())
    dtype = dtype_name(getattr(node.dtype, "name", dtype))
    share = incomplete(node)  # a ShardedTensor raises on most other questions
    if not share and getattr(node, "is_quantized", False):  # as a live model gives it
        dtype = "float32"
    has_values = not getattr(node, "is_meta", False)
    storage = Computed(partial(to_array, node)) if has_values else None
    return Tensor(name, shape, dtype, storage, incomplete=share)


def _native(array: Any) -> Array:
    """Read-only, since it may be the caller's own memory."""
    values = np.asarray(array, array.dtype.newbyteorder("=") if not array.dtype.isnative else None)
    values = values.view()
    values.flags.writeable = False
    return values
