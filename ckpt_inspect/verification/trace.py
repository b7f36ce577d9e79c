"""What a model computed on one input, module by module, with no tie to a framework."""

from __future__ import annotations

import os
from collections import abc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ..checkpoint import Checkpoint, Tensor
from ..dtypes import Array, Shape
from ..errors import CheckpointError
from ..frameworks import to_array

Side = Literal["input", "output"]


@dataclass(frozen=True)
class Module:
    """`settings` are its plain attributes; `standard` says that the framework defines its class."""

    kind: str = ""
    settings: abc.Mapping[str, Any] = field(default_factory=dict)
    standard: bool = False

    @property
    def is_training(self) -> bool:
        return bool(self.settings.get("use_batch_statistics", self.settings.get("training")))


class Weight(NamedTuple):
    shape: Shape
    dtype: str
    owners: tuple[str, ...]


@dataclass(eq=False)
class Call:
    """One run of one module. Outputs are keyed by their place in what it returned."""

    path: str
    parent: Call | None
    inputs: list[Array] = field(default_factory=list, repr=False)
    outputs: dict[str, Array] = field(default_factory=dict, repr=False)
    children: list[Call] = field(default_factory=list, repr=False)

    def __post_init__(self) -> None:
        if self.parent is not None:
            self.parent.children.append(self)

    def arrays(self, side: Side) -> list[Array]:
        return self.inputs if side == "input" else list(self.outputs.values())

    def first(self, side: Side) -> Array | None:
        return next(iter(self.arrays(side)), None)

    def lineage(self) -> Iterator[Call]:
        """This call, then each one around it."""
        call: Call | None = self
        while call is not None:
            yield call
            call = call.parent


class Point(NamedTuple):
    """The moment when a call starts or ends."""

    call: Call
    side: Side


class Trace:
    """The inputs and outputs of every module in one run. `ci.record` makes one."""

    def __init__(
        self,
        calls: Sequence[Call],
        modules: abc.Mapping[str, Module] | None = None,
        weights: abc.Mapping[str, Weight] | None = None,
        *,
        label: str = "trace",
        framework: str = "unknown",
    ) -> None:
        self.calls = list(calls)
        self.modules = {call.path: Module() for call in calls} | dict(modules or {})
        self.weights = dict(weights or {})
        self.label = label
        self.framework = framework

    def __repr__(self) -> str:
        return f"<Trace {self.label}: {len(self.calls):,} calls, {self.framework}>"

    @classmethod
    def from_arrays(cls, arrays: abc.Mapping[str, Any], framework: str = "unknown") -> Trace:
        """From a dict in execution order: `"fc"` is that layer's output, `"fc:input"` its input.

        `"input"` and `"output"` are the model's own. Without `"output"`, the last array is.
        """
        root = Call("", None)
        calls: dict[str, Call] = {}
        for key, value in arrays.items():
            array = to_array(value).copy()
            if array.dtype.kind not in "biufc" and "float" not in array.dtype.name:
                raise CheckpointError(f"{key!r} is not an array of numbers, so it is no trace.")
            path = key.removesuffix(":input")
            if key not in ("input", "output") and path not in calls:
                calls[path] = Call(path, root)
            call = calls.get(path, root)
            if key == "input" or path != key:
                call.inputs.append(array)
            else:
                call.outputs[""] = array
        ends = [call.outputs for call in (*calls.values(), root) if call.outputs]
        if not ends:
            raise CheckpointError("A trace needs the output of at least one layer.")
        root.outputs = ends[-1]
        return cls([root, *calls.values()], framework=framework)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Trace:
        from .trace_file import load

        return load(Path(path).expanduser())

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write an .npz file, whole or not at all."""
        from .trace_file import save

        return save(self, Path(path).expanduser())

    @property
    def order(self) -> list[str]:
        """Tensor names in the order that their modules ran, for `ci.propose(order=...)`."""
        started = {
            name: self.positions[Point(calls[0], "input")]
            for name in self.weights
            if (calls := self.calls_using(name))
        }
        return sorted(started, key=started.__getitem__)

    def listing(self) -> Checkpoint:
        """The model's tensors without their values."""
        tensors = (Tensor(name, w.shape, w.dtype) for name, w in self.weights.items())
        return Checkpoint(tensors, label=self.label, framework=self.framework, format="trace")

    @property
    def root(self) -> Call:
        return self.calls[0]

    @cached_property
    def points(self) -> list[Point]:
        """Every start and end, in the order that they happened."""
        points, waiting = [], [Point(self.root, "input")]
        while waiting:
            points.append(point := waiting.pop())
            if point.side == "input":
                waiting.append(Point(point.call, "output"))
                waiting += (Point(child, "input") for child in reversed(point.call.children))
        return points

    @cached_property
    def positions(self) -> dict[Point, int]:
        return {point: position for position, point in enumerate(self.points)}

    @cached_property
    def calls_at(self) -> dict[str, list[Call]]:
        found: dict[str, list[Call]] = {}
        for call in self.calls:
            found.setdefault(call.path, []).append(call)
        return found

    def users(self, tensor: str) -> list[str]:
        """The modules that ran and can have used a tensor: its owners, or the nearest above."""
        weight = self.weights.get(tensor)
        found = []
        for path in weight.owners if weight and weight.owners else (tensor,):
            while path not in self.calls_at:
                path = path[: max(path.rfind("."), path.rfind("/"), 0)]
            found.append(path)
        return list(dict.fromkeys(found))

    def calls_using(self, tensor: str) -> list[Call]:
        calls = (call for path in self.users(tensor) for call in self.calls_at[path])
        return sorted(calls, key=lambda call: self.positions[Point(call, "input")])
