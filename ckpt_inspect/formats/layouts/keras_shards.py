"""Keras' sharded weights: NAME.weights.json beside NAME_00000.weights.h5, ..."""

from __future__ import annotations

import re

from ...checkpoint import Checkpoint
from .. import registry
from ..input_folder import InputFolder

_INDEX = r"[^.].*\.weights\.json"
_SHARD = re.compile(r"(.+)_[0-9]{5}\.weights\.h5")


def recognises(folder: InputFolder) -> bool:
    return len(folder.matching(_INDEX)) == 1


def read(folder: InputFolder) -> Checkpoint:
    return registry.read(folder.file(folder.matching(_INDEX)[0][0]))


def piece(folder: InputFolder, name: str, opened: Checkpoint) -> str | None:
    match = _SHARD.fullmatch(name)
    if not match or (index := f"{match[1]}.weights.json") not in folder.names:
        return None
    if len(folder.matching(rf"{re.escape(match[1])}_[0-9]{{5}}\.weights\.h5")) == 1:
        return None
    return f"{opened.label} is one shard of a Keras model's weights. Open {index} beside it."
