"""MindSpore's strategy files, in protobuf or JSON: each tensor's layout in each pipeline stage."""

from __future__ import annotations

import hashlib
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ...dtypes import Shape
from ...errors import CheckpointError
from ...naming.parts import classify
from ...storage import LocalFile, damaged
from ...tensor import Tensor
from .. import limits
from ..containers.protobuf import Message
from ..input_file import InputFile
from ..regions import InMemory, Region
from .layout import Layout, MisfitError

RANKS = limits.Limit(65_536, "ranks")
# The current stage, then an operator or a layout that begins with its name.
_START = re.compile(rb"\x08[\x80-\xff]?[\0-\x7f][\x12\x1a][\x80-\xff]{0,3}[\0-\x7f]\n")
_JSON_KEYS = re.compile(rb'"(parallel_(layout|strategy)_item|current_stage)"\s*:')
_STAGED = re.compile(r"(?s)([0-9]{1,5})-(.+)")
_LAYOUTS, _OPERATORS = "parallel_layout_item", "parallel_strategy_item"

Stage = dict[str, Layout]


@dataclass(frozen=True)
class Strategy:
    """`stages` has the layouts by stage number. `shapes` has the whole shapes, which JSON gives."""

    label: str
    stages: dict[int, Stage]
    shapes: dict[str, Shape] = field(default_factory=dict)
    files: tuple[Path, ...] = ()

    @cached_property
    def stage_ranks(self) -> int:
        """Each stage owns this many consecutive ranks."""
        return max(layout.ranks for stage in self.stages.values() for layout in stage.values())

    @property
    def ranks(self) -> int:
        return self.stage_ranks * len(self.stages)

    @cached_property
    def names(self) -> dict[str, None]:
        return dict.fromkeys(name for _, stage in sorted(self.stages.items()) for name in stage)

    @cached_property
    def weights(self) -> list[str]:
        """The names that a checkpoint must have: no optimizer state, counters or caches."""
        parts = classify({name: Tensor(name, (), "float32") for name in self.names})
        return [name for name, part in parts.items() if part.kind in ("weights", "adapter")]

    @property
    def caveats(self) -> list[str]:
        names = (n for stage in self.stages.values() for n, how in stage.items() if how.is_disputed)
        if (name := next(names, None)) is None:
            return []
        return [
            f"The slices of {name!r} are in the order that a job gives {self.label}. "
            "MindSpore's transform_checkpoints orders this layout otherwise, so do not mix the two."
        ]

    def holders(self, name: str) -> Iterator[tuple[range, Layout]]:
        """The ranks of each stage that has this tensor, and its layout there."""
        for number in range(len(self.stages)):
            if name in self.stages[number]:
                first = number * self.stage_ranks
                yield range(first, first + self.stage_ranks), self.stages[number][name]

    def to_json(self, shapes: Mapping[str, Shape]) -> str:
        """In MindSpore's merged JSON form, with these whole shapes."""
        operators, layouts = {}, {}
        for number, stage in sorted(self.stages.items()):
            operators[f"stage{number}"] = {"stage": number, "parallel_strategy": []}
            prefix = f"{number}-" if len(self.stages) > 1 else ""
            for name, layout in stage.items():
                layouts[prefix + name] = _to_json(layout, shapes.get(name))
        return json.dumps({"current_stage": 1, _OPERATORS: operators, _LAYOUTS: layouts}) + "\n"


class _Item(NamedTuple):
    name: str
    dev_matrix: Sequence[int]
    tensor_map: Sequence[Any]
    shard_step: int
    shard_size: int
    row_counts: Sequence[int]
    fields: int
    shape: Sequence[int] | None = None


def is_strategy(file: InputFile) -> bool:
    if _START.match(file.head):
        return not file.name.endswith("saved_model.pb")  # TensorFlow's begins the same way
    return bool(_JSON_KEYS.search(file.head.replace(b"\0", b""))) and file.json is not None


def read_strategy(files: Sequence[InputFile], label: str) -> Strategy:
    """One strategy from files that repeat it, or that each hold some of its stages."""
    stages: dict[int, Stage] = {}
    homes: dict[int, str] = {}
    shapes: dict[str, Shape] = {}
    seen = set()  # the ranks of a stage write the same bytes
    for file in files:
        if (content := hashlib.sha256(file.whole.read_header()).digest()) in seen:
            continue
        seen.add(content)
        part = read_part(file)
        shapes |= part.shapes
        for number, stage in part.stages.items():
            if stages.setdefault(number, stage) != stage:
                raise CheckpointError(
                    f"{homes[number]} and {file.label} are different strategies. "
                    "Name the right one with strategy= (--strategy)."
                )
            homes.setdefault(number, file.label)
    if missing := [number for number in range(max(stages)) if number not in stages]:
        raise CheckpointError(
            f"{label} lacks pipeline stage {missing[0]}. Give the folder that holds the strategy "
            "of every rank, or the file that mindspore.merge_pipeline_strategys makes of it."
        )
    paths = tuple(file.source.path for file in files if isinstance(file.source, LocalFile))
    strategy = Strategy(label, stages, shapes, paths)
    RANKS.check(strategy.ranks, label)
    for name, layout in (item for stage in stages.values() for item in stage.items()):
        if strategy.stage_ranks % layout.ranks:
            cause = f"{name!r} is on {layout.ranks} ranks, and others on {strategy.stage_ranks}"
            raise damaged(label, cause)
    return strategy


def read_part(file: InputFile) -> Strategy:
    """The stages that one file holds, which need not be all."""
    if not is_strategy(file):
        raise CheckpointError(
            f"{file.label} is not a MindSpore strategy. That is the file which a parallel job "
            "writes to the save_file of its strategy_ckpt_config."
        )
    try:
        stage, items = _from_protobuf(file) if file.json is None else _from_json(file.json)
        return _gathered(stage, items, file.label)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        detail = f"{type(error).__name__}: {error}"[:200]
        raise damaged(file.label, f"it does not follow the strategy format ({detail})") from error


def _from_protobuf(file: InputFile) -> tuple[int, list[_Item]]:
    root = Message.of(Region.of(InMemory(file.whole.read_header(), file.label)))
    operator = next(root.messages(2), None)
    items = []
    for item in root.messages(3):
        layout = item.message(2)
        maps = [one.integers(1) for one in layout.messages(2)]
        # Several lists mean one for each axis. A lone such list is padded with an empty one.
        tensor_map: list[Any] = maps[0] if len(maps) == 1 else [axes for axes in maps if axes]
        devices, rows = layout.message(1).integers(1), layout.message(3).integers(1)
        step, size, fields = layout.integer(6), layout.integer(7), layout.integer(5)
        items.append(_Item(item.text(1), devices, tensor_map, step, size, rows, fields))
    return 0 if operator is None else operator.message(2).integer(1), items


def _from_json(root: dict[str, Any]) -> tuple[int, list[_Item]]:
    operator: dict[str, Any] = next(iter((root.get(_OPERATORS) or {}).values()), {})
    items = [
        _Item(
            name,
            layout["dev_matrix"],
            layout["tensor_map"],
            layout.get("opt_weight_shard_step", 0),
            layout.get("opt_weight_shard_size", 0),
            layout.get("param_split_shape") or (),
            layout.get("field", 0),
            layout.get("tensor_shape"),
        )
        for name, layout in (root.get(_LAYOUTS) or {}).items()
    ]
    return operator.get("stage", 0), items


def _to_json(layout: Layout, shape: Shape | None) -> dict[str, Any]:
    return {
        "dev_matrix": layout.dev_matrix,
        "tensor_map": [axes if axes[1:] else (*axes, -1)[0] for axes in layout.tensor_map],
        **({} if shape is None else {"tensor_shape": shape}),
        "field": layout.fields,
        "opt_weight_shard_step": layout.optimizer_step,
        "opt_weight_shard_size": layout.optimizer_shards,
        **({"param_split_shape": layout.row_counts} if layout.row_counts else {}),
    }


def _gathered(own_stage: int, items: list[_Item], label: str) -> Strategy:
    if not items:
        raise CheckpointError(f"{label} is a strategy that lays out no tensor. Give another.")
    is_merged = all(_STAGED.fullmatch(item.name) for item in items)
    strategy = Strategy(label, {})
    for item in items:
        stage, name = item.name.split("-", 1) if is_merged else (own_stage, item.name)
        if not 0 <= (number := int(stage)) < RANKS.most:
            raise damaged(label, f"it names pipeline stage {number}")
        try:
            strategy.stages.setdefault(number, {})[name] = _layout(item, label)
        except MisfitError as error:
            raise damaged(label, f"{name!r} {error}") from None
        if item.shape and len(item.shape) == len(item.tensor_map):
            strategy.shapes[name] = limits.checked_shape(item.shape, name, label)
    return strategy


def _layout(item: _Item, label: str) -> Layout:
    limits.RANK.check(max(len(item.dev_matrix), len(item.tensor_map)), label)
    devices = _integers(item.dev_matrix)
    RANKS.check(math.prod(devices), label)
    lists = (_integers(axes if isinstance(axes, list) else [axes]) for axes in item.tensor_map)
    tensor_map = tuple(tuple(axis for axis in axes if axis != -1) for axes in lists)
    step, size, fields = _integers([item.shard_step, item.shard_size, item.fields])
    return _shared(devices, tensor_map, size if step else 0, _integers(item.row_counts), fields)


_shared = lru_cache(maxsize=256)(Layout)  # a model has few layouts, and each caches its tiles


def _integers(values: Sequence[Any]) -> Shape:
    if not all(type(value) is int for value in values):
        raise ValueError("a layout holds something other than whole numbers")
    return tuple(values)
