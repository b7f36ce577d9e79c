"""A plain pickle of arrays, which is also what paddle.save writes."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...checkpoint import Checkpoint
from ...dtypes import Array, numpy_dtype
from ...errors import CheckpointError
from ...storage import Computed, RawBytes
from ...tensor import Tensor
from .. import limits
from ..containers.cursor import Cursor
from ..input_file import InputFile
from ..pickles import machine, objects
from ..pickles.machine import Call
from ..pickles.torch_objects import TorchObjects
from ..regions import Region, derived_tensor
from ..tree import flatten

SUFFIXES = (".pdparams", ".pdopt", ".pdema", ".pkl", ".pickle")
GUESSES = True
_NAME_TABLE, _SPLIT_TABLE = "StructuredToParameterName@@", "UnpackBigParamInfor@@"
_START = re.compile(rb"\x80[\x02-\x05]|\([dl]p\d|[}\]]q[\0\1]|c[\w.]+\n[\w.]+\n")


def recognises(file: InputFile) -> bool:
    return bool(_START.match(file.head))


def read(file: InputFile) -> Checkpoint:
    root = machine.load(Cursor(file.source))
    others = TorchObjects(dict[str, Region]().__getitem__, file.label, file.options.dequantize)
    paddle = _PaddleObjects(others, met=bool(re.search(r"\.pd[a-z]+$", file.name)))
    tensors, metadata = flatten(root, paddle, file.label)
    if not tensors and not (paddle.met and isinstance(root, dict)):
        raise CheckpointError(f"{file.label} is a pickle that holds no arrays. Open the weights.")
    if paddle.met:
        return file.checkpoint(map(_uint16_as_bfloat16, tensors), "paddle", "paddle", metadata)
    framework = "torch" if others.met_torch else None
    return file.checkpoint(tensors, "pickle", framework, metadata, otherwise="numpy")


class _PaddleObjects:
    """Undoes Paddle's wrappers, and notes whether there were any."""

    def __init__(self, others: TorchObjects, met: bool) -> None:
        self._others = others
        self.met = met

    def __call__(self, name: str, node: Any) -> Any:
        if isinstance(node, Call) and node.path == "builtins.eval":
            self.met = True
            return self._others(name, node.args[1]["data"])
        value = self._others(name, node)
        is_pair = isinstance(node, Call) and isinstance(value, tuple) and len(value) == 2
        if is_pair and isinstance(value[0], str) and objects.is_array(value[1]):
            self.met = True
            return self._others(name, value[1])
        if isinstance(value, dict) and (_NAME_TABLE in value or _SPLIT_TABLE in value):
            self.met = True
            return self._without_tables(name, value)
        return value

    def _without_tables(self, prefix: str, saved: dict[str, Any]) -> dict[str, Any]:
        """Each array that was split for protocol 2 or 3 is joined, in its first piece's place."""
        entries = {key: value for key, value in saved.items() if key != _NAME_TABLE}
        firsts = {}
        for key, split in entries.pop(_SPLIT_TABLE, {}).items():
            name = key if prefix == "tensor" else f"{prefix}.{key}"
            first, *rest = split["slices"]
            pieces = [self._others(name, a) for a in (entries[first], *map(entries.pop, rest))]
            shape = limits.checked_shape(split["OriginShape"], name, self._others.label)
            entries[first] = derived_tensor(name, shape, pieces[0].dtype, _join, *pieces)
            firsts[first] = key
        return {firsts.get(key, key): value for key, value in entries.items()}


def _join(*pieces: Array) -> Array:
    return np.concatenate(pieces)


def _uint16_as_bfloat16(tensor: Tensor) -> Tensor:
    """Paddle stores bfloat16 as uint16."""
    if tensor.dtype != "uint16":
        return tensor
    if isinstance(tensor.storage, RawBytes):
        return replace(tensor, dtype="bfloat16")
    return replace(tensor, dtype="bfloat16", storage=Computed(partial(_as_bfloat16, tensor)))


def _as_bfloat16(tensor: Tensor) -> Array:
    return tensor.read().view(numpy_dtype("bfloat16"))
