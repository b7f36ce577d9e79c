"""MindFormers' Checkpoint 2.0: safetensors files of each rank, and metadata.json to join them."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...checkpoint import Checkpoint
from ...dtypes import Shape
from ...errors import CheckpointError
from ...pieces import Piece, assembled
from ...storage import damaged
from ...tensor import Tensor
from .. import limits, shards
from ..input_folder import InputFolder

_FILE = re.compile(r"(.*-)?(model|opt)-([0-9]{7})-([0-9]{7})\.safetensors")
_SLICE = re.compile(r"""(?s)\(['"](.*)['"], ?\(([0-9]*),?\)\)""")  # a name and a tile's number
_INDEX, _COMMON = "metadata.json", "common.json"


def recognises(folder: InputFolder) -> bool:
    return bool(folder.matching(_FILE))


def piece(folder: InputFolder, name: str, opened: Checkpoint) -> str | None:
    if not (match := _FILE.fullmatch(name)) or int(match[4]) < 2:
        return None
    return (
        f"{opened.label} is the share of one of {int(match[4]):,} ranks in a MindFormers "
        f"checkpoint, so its tensors may be slices. Open {folder.label}, which joins them."
    )


def read(folder: InputFolder) -> Checkpoint:
    found = folder.matching(_FILE)
    files: dict[str, Checkpoint] = {}
    tensors: dict[str, Tensor] = {}
    if _INDEX in folder.names or any(int(match[4]) > 1 for match in found):
        tensors = _joined(folder, files, has_optimizer=any(m[2] == "opt" for m in found))
    else:  # one device
        files = {match[0]: _read_file(folder, match[0]) for match in found}
    unlisted: dict[str, list[Piece]] = {}
    for part in files.values():
        for tensor in part.values():
            if tensor.name not in tensors:
                whole = Piece(tensor, (0,) * len(tensor.shape), part.label)
                unlisted.setdefault(tensor.name, []).append(whole)
    for name, copies in unlisted.items():
        tensors[name] = assembled(name, copies[0].shape, copies, folder.label)
    common = folder.file(_COMMON).json if _COMMON in folder.names else None
    metadata = {key: value for key, value in (common or {}).items() if value is not None}
    return folder.checkpoint(tensors.values(), "mindformers", "mindspore", metadata)


def _read_file(folder: InputFolder, name: str) -> Checkpoint:
    folder.file(name)  # names a missing one
    return shards.read_shard(folder.folder, name, folder.options, folder.label)


def _joined(
    folder: InputFolder, files: dict[str, Checkpoint], has_optimizer: bool
) -> dict[str, Tensor]:
    file = folder.file(_INDEX)
    if not isinstance(index := file.json, dict):
        raise damaged(file.label, "it holds no JSON object")
    stored: dict[str, list[tuple[int, str]]] = {}
    for key, copies in index["storage_data"].items():
        if not (match := _SLICE.fullmatch(key)):
            raise damaged(file.label, f"{key[:200]!r} does not name a slice")
        stored.setdefault(match[1], []).extend((int(match[2] or 0), c["file_name"]) for c in copies)
    tensors, left_out = {}, 0
    for name, entry in index["state_dict_metadata"].items():
        slices = stored.get(name, [])
        if not has_optimizer and slices and all(_is_optimizer(home) for _, home in slices):
            left_out += 1
        elif slices or entry["properties"].get("allow_to_save", True):
            for _, home in slices:
                if home not in files:
                    files[home] = _read_file(folder, home)
            held = [(tile, files[home]) for tile, home in slices]
            tensors[name] = _tensor(name, entry, held, file.label)
    if left_out:
        message = f"{folder.label} has no optimizer files, so {left_out:,} tensors are left out."
        warnings.warn(message, stacklevel=2)
    return tensors


def _is_optimizer(name: str) -> bool:
    return bool((match := _FILE.fullmatch(name)) and match[2] == "opt")


def _tensor(
    name: str, entry: Mapping[str, Any], held: list[tuple[int, Checkpoint]], label: str
) -> Tensor:
    shape = limits.checked_shape(entry["global_shape"], name, label)
    cuts = limits.checked_shape(entry["axis_fragmentations"], name, label)
    if math.prod(cuts) == 1:
        cuts = (1,) * len(shape)
    tiles: list[tuple[Shape, Checkpoint]] = []
    for number, part in held:
        if name not in part or len(part[name].shape) != len(shape):
            raise CheckpointError(
                f"{label} puts a slice of {name!r} {list(shape)} in {part.label}, which has no "
                "such slice. Check that all files come from one save."
            )
        tiles.append((tuple(map(int, np.unravel_index(number, cuts))), part))
    # Slices may be uneven, so each starts where those before it on its axis end.
    starts = []
    for axis in range(len(shape)):
        sizes = {tile[axis]: part[name].shape[axis] for tile, part in tiles}
        at, found = 0, {}
        for number in sorted(sizes):
            found[number], at = at, at + sizes[number]
        starts.append(found)
    pieces = [
        Piece(part[name], tuple(at[n] for at, n in zip(starts, tile, strict=True)), part.label)
        for tile, part in tiles
    ]
    return assembled(name, shape, pieces, label)
