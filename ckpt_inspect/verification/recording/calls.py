"""The parts of a trace: weights, module calls, and the points where calls start and end."""

from __future__ import annotations

from collections import abc
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ...dtypes import Array, Shape
from ...errors import CheckpointError
from ...frameworks import to_array
from ...tensor import Tensor
from .sites import Site

Side = Literal["input", "output"]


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
    site: Site | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.parent is not None:
            self.parent.children.append(self)

    def arrays(self, side: Side) -> list[Array]:
        return self.inputs if side == "input" else list(self.outputs.values())

    def first(self, side: Side) -> Array | None:
        return next(iter(self.arrays(side)), None)

    def lineage(self) -> Iterator[Call]:
        """This call, then each enclosing call, innermost first."""
        call: Call | None = self
        while call is not None:
            yield call
            call = call.parent


class Point(NamedTuple):
    """The moment when a call starts or ends."""

    call: Call
    side: Side


def calls_from_arrays(arrays: abc.Mapping[str, Any]) -> list[Call]:
    """One call for each layer that the dict names, inside the model's own call."""
    root = Call("", None)
    calls: dict[str, Call] = {}
    for key, value in arrays.items():
        if not isinstance(key, str):
            raise CheckpointError(f"The keys of a trace must be layer names, not {key!r}.")
        array = (value.read() if isinstance(value, Tensor) else to_array(value)).copy()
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
    return [root, *calls.values()]
