"""What a model computed on one input, module by module, as plain NumPy arrays."""

from __future__ import annotations

import os
from collections import abc
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from ...checkpoint import Checkpoint
from ...description import Description
from ...errors import CheckpointError
from ...frameworks import Module
from ...tensor import Tensor
from .calls import Call, Point, Weight, calls_from_arrays
from .trace_file import Contents, read_trace, write_trace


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
        # With these, a trace and a checkpoint can stand for the model.
        self.keywords: list[str] = []  # of the last inputs
        self.samples: dict[str, list[float]] = {}  # the first values of each weight

    def __repr__(self) -> str:
        return f"<Trace {self.label}: {len(self.calls):,} calls, {self.framework}>"

    @classmethod
    def from_arrays(cls, arrays: abc.Mapping[str, Any], framework: str = "unknown") -> Trace:
        """From a dict in execution order: `"fc"` is that layer's output, `"fc:input"` its input.

        `"input"` and `"output"` are the model's own. Without `"output"`, the last array is.
        """
        return cls(calls_from_arrays(arrays), framework=framework)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Trace:
        calls, modules, weights, label, framework, keywords, samples = read_trace(_as_path(path))
        trace = cls(calls, modules, weights, label=label, framework=framework)
        trace.keywords, trace.samples = keywords, samples
        return trace

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write an .npz file, whole or not at all."""
        contents = Contents(*(getattr(self, name) for name in Contents._fields))
        return write_trace(contents, _as_path(path))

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
        listing = Checkpoint(tensors, label=self.label, framework=self.framework, format="trace")
        listing.description = Description(documents={"modules": dict(self._epsilons())})
        return listing

    def _epsilons(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """A norm cannot be folded, or made neutral, without its own."""
        for name, weight in self.weights.items():
            for owner in weight.owners[:1]:
                if isinstance(eps := self.modules.get(owner, Module()).settings.get("eps"), float):
                    yield name.rpartition(".")[0], {"eps": eps}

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


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise CheckpointError(f"path must be the path of a trace, not a {type(path).__name__}.")
    return Path(path).expanduser()
