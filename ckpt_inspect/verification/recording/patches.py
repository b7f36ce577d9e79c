"""Put other values in place of a call's first input or output while a model runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

from ...dtypes import Array
from ...frameworks import Arguments, TargetAdapter, to_array
from ...frameworks.protocol import Observer
from .calls import Point, Side
from .pytrees import leaves, map_leaves
from .trace import Trace


class Spot(NamedTuple):
    """A point, named so that it can be found in another run: the `turn`-th call of a module."""

    path: str
    turn: int
    side: Side


def spot_of(trace: Trace, point: Point) -> Spot:
    call, side = point
    return Spot(call.path, trace.calls_at[call.path].index(call), side)


def substituted(
    adapter: TargetAdapter, output: Any, tensor: Any, array: Array, undo: ExitStack
) -> Any:
    """A module's output with other values for one of its tensors."""
    new = adapter.to_tensor_on(
        adapter.device_of(tensor), array.astype(to_array(tensor).dtype, copy=False)
    )
    changed = map_leaves(output, lambda leaf: new if leaf is tensor else leaf)
    if any(leaf is tensor for _, leaf in leaves(changed)):  # in an object that cannot be rebuilt
        undo.callback(adapter.replace(tensor, to_array(new)))
    return changed


class Patcher:
    """Stands before an observer, which then sees the patched values. `displaced` gets the others.

    An input tensor is given its new values itself, so that a residual path gets them too.
    `turns` counts each module's calls before this run, if it is a replay.
    """

    def __init__(
        self,
        adapter: TargetAdapter,
        patches: Mapping[Spot, Array],
        observer: Observer,
        undo: ExitStack,
        *,
        turns: Mapping[str, int] | None = None,
        watched: str | None = None,
        displaced: Callable[[Spot, Any], object] = lambda spot, tensor: None,
    ) -> None:
        self._adapter, self._patches, self._observer, self._undo = adapter, patches, observer, undo
        self._turns, self._watched, self._displaced = Counter(turns or {}), watched, displaced

    def start(self, path: str, arguments: Arguments) -> None:
        spot = Spot(path, self._turns[path], "input")
        self._turns[path] += 1
        if (tensor := self._tensor_at(spot, arguments)) is not None:
            array = self._patches[spot].astype(to_array(tensor).dtype, copy=False)
            self._undo.callback(self._adapter.replace(tensor, array))
        if self._watched in (None, path):
            self._observer.start(path, arguments)

    def end(self, path: str, output: Any) -> Any:
        spot, changed = Spot(path, self._turns[path] - 1, "output"), None
        if (tensor := self._tensor_at(spot, output)) is not None:
            patch = self._patches[spot]
            output = changed = substituted(self._adapter, output, tensor, patch, self._undo)
        again = self._observer.end(path, output) if self._watched in (None, path) else None
        return changed if again is None else again

    def _tensor_at(self, spot: Spot, value: Any) -> Any:
        if spot not in self._patches:
            return None
        _, tensor = next(leaves(value), ("", None))
        if tensor is not None:
            self._displaced(spot, tensor)
        return tensor
