"""Readable names for an object-based checkpoint, whose keys are paths through Python objects."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection

from ..containers.protobuf import Message
from ..regions import Region

GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
_VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"
# Paths that only count layers or variables.
_NUMBERED_PATH = re.compile(r"layer_with_weights-\d|(^|/)_?(\w+_)?(variables|operations|layers)/\d")
_ATTRIBUTE_LIST = re.compile(r"(^|/)layers/\d")
_OPTIMIZER = re.compile(r"(^|/)\w*optimizer\w*/(?!_trainable_variables/)")


def readable(keys: Collection[str], graph: Region | None) -> dict[str, str]:
    """Each key's path, or the variable's own name if the path only numbers layers."""
    own = _variable_names(graph) if graph else {}
    paths = {key: key.removesuffix(_VALUE) for key in keys}
    wanted = {key: _better(path, own.get(key, "")) for key, path in paths.items()}
    uses = Counter([*wanted.values(), *(paths[key] for key in keys if wanted[key] != paths[key])])
    return {key: name if uses[name] == 1 else paths[key] for key, name in wanted.items()}


def _better(path: str, own: str) -> str:
    is_numbered = _NUMBERED_PATH.search(_ATTRIBUTE_LIST.sub("/", path))
    if not is_numbered or "/" not in own:
        return path
    is_slot = _OPTIMIZER.search(path) or "/.OPTIMIZER_SLOT/" in path
    return f"optimizer/{own}" if is_slot else own


def _variable_names(graph: Region) -> dict[str, str]:
    return {
        attribute.text(3): attribute.text(2).removesuffix(":0")
        for node in Message.of(graph).messages(1)
        for attribute in node.messages(2)
    }
