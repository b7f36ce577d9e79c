"""Bounds far above real use, so that a hostile file is refused quickly and in little memory."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..dtypes import Shape
from ..errors import CheckpointError
from ..storage import damaged
from ..tensor import Tensor
from ..text import decode, parse_json


@dataclass(frozen=True)
class Limit:
    most: int
    unit: str

    def check(self, found: int, label: str) -> None:
        if found > self.most:
            raise self.passed(label)

    def passed(self, label: str) -> CheckpointError:
        return CheckpointError(
            f"{label} is past the limit of {self.most:,} {self.unit}. "
            "Save it again in smaller or simpler parts."
        )


HEADER = Limit(64 << 20, "bytes in a header, index or listing")
TENSORS = Limit(250_000, "tensors in one file")
PIECES = Limit(2_000_000, "pieces in one index")
SHARDS = Limit(20_000, "shards")
STEPS = Limit(2_500_000, "items in an index")
STEPS_PER_TENSOR, BYTES_PER_TENSOR = 200, 256  # what each tensor adds to STEPS and HEADER
VALUES = Limit(300_000, "nested values")
REPEATS = Limit(20_000, "further uses of shared tensors and containers")
RANK = Limit(32, "axes in a tensor")
NESTING = Limit(100, "levels of nesting")
NAME = Limit(4096, "bytes in a name")
EXPANSION = Limit(200, "times its stored size when unpacked")
EXPANSION_FREE_BYTES = 512 << 20
_JSON_ITEMS_PER_TENSOR = 16
_ENTRY_BYTES = 128  # of a tensor in a header, without its name
_MOST_ELEMENTS = 1 << 56


def check_expansion(stored: int, unpacked: int, label: str) -> None:
    """Limit the compression ratio of large results only, since zeros compress a thousandfold."""
    if unpacked > EXPANSION_FREE_BYTES:
        EXPANSION.check(unpacked // max(stored, 1), label)


def check_readable(tensors: Sequence[Tensor], metadata: Mapping[str, Any], label: str) -> None:
    """Refuse to write one file that could not be opened again, in any format."""
    text = json.dumps(metadata, default=str, ensure_ascii=False)
    STEPS.check(sum(map(text.count, ",:[{")), f"The metadata of {label}")
    slices = sum(tensor.nbytes for tensor in tensors) >> 28  # a .ckpt cuts large tensors up
    names = sum(len(json.dumps(tensor.name)) + _ENTRY_BYTES for tensor in tensors)
    records, size = len(tensors) + slices + len(metadata), names + 2 * len(text)
    for limit, found in ((TENSORS, records), (HEADER, size)):
        if found > limit.most:
            raise CheckpointError(
                f"{label} would be past the limit of {limit.most:,} {limit.unit}, with its "
                "metadata. Write it in shards, with shard_size (--shard-size)."
            )
    for tensor in tensors:
        RANK.check(len(tensor.shape), repr(tensor.name))


def check_index(tensors: Sequence[Tensor], label: str) -> None:
    """Likewise for the index that lists the tensors of all shards."""
    HEADER.check(sum(len(json.dumps(t.name)) + len(Path(label).name) + 32 for t in tensors), label)


def checked_shape(sizes: Any, name: str, label: str) -> Shape:
    if not isinstance(sizes, list | tuple):
        raise damaged(label, f"{name!r} has no shape")
    if len(sizes) > RANK.most:
        raise RANK.passed(f"{name!r} in {label}")
    elements = 1
    for size in sizes:
        if type(size) is not int or size < 0:
            raise damaged(label, f"the shape of {name!r} is not made of whole numbers from 0 up")
        elements *= size or 1
    if elements > _MOST_ELEMENTS:
        raise damaged(label, f"the shape of {name!r} is impossibly large")
    return tuple(sizes)


def bounded_json(data: bytes | str, label: str) -> Any:
    """Items are counted before parsing, since each takes far more memory than text."""
    text = data if isinstance(data, str) else decode(data, label)
    allowed = min(text.count('"shape"'), TENSORS.most) * _JSON_ITEMS_PER_TENSOR
    STEPS.check(sum(map(text.count, ",:[{")) - allowed, label)
    return parse_json(text, label)
