"""The observers that an adapter reports to: one records a whole run, one stops a replay."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...dtypes import Array
from ...frameworks import Adapter, Arguments, to_array
from .calls import Call, Side
from .pytrees import leaves, map_leaves, snapshot
from .sites import calling_site
from .spill import Store, are_equal, release


@dataclass(frozen=True)
class SavedTensor:
    """A recorded argument that a replay turns back into a tensor. A bare array stays an array."""

    array: Array
    device: Any = None

    def restored(self, adapter: Adapter) -> Any:
        return adapter.to_tensor_on(self.device, self.array)


class Recorder:
    """Builds the tree of calls. `perturb` changes the output of each call that has no children."""

    def __init__(
        self, adapter: Adapter, perturb: Callable[[Any], Any] | None, check: Callable[[], None]
    ) -> None:
        self.calls: list[Call] = []
        self.arguments: dict[Call, Arguments] = {}
        self.current: Call | None = None
        self._copies: dict[int, Array] = {}
        self._store = Store()
        self._is_tensor, self._package = adapter.is_tensor, adapter.package
        self._device_of = adapter.device_of
        self._perturb, self._check = perturb, check

    def start(self, path: str, arguments: Arguments) -> None:
        self._check()
        call = Call(path, self.current, site=calling_site(self._package) if path else None)

        def saved(value: Any) -> Any:
            if isinstance(value, SavedTensor):
                call.inputs.append(value.array)
                return value
            found = [self.copy(array) for _, array in leaves(value)]
            call.inputs += found
            if not self._is_tensor(value):
                return snapshot(value)
            return SavedTensor(found[0], self._device_of(value))

        self.arguments[call] = map_leaves((tuple(arguments[0]), dict(arguments[1])), saved)
        self.calls.append(call)
        self.current = call

    def end(self, path: str, output: Any) -> Any:
        # Calls inside this one are still open if the model caught their error.
        call = next(c for c in (self.current or self.calls[0]).lineage() if c.path == path)
        changed = None
        if self._perturb and not call.children:
            output = changed = map_leaves(output, self._perturb)
        call.outputs = {place: self.copy(array) for place, array in leaves(output)}
        self.current = call.parent
        release()  # the layer's weights may lie in a file too
        return changed

    def copy(self, tensor: Any) -> Array:
        """Copied at once, as the next op may work in place. A tensor seen before is stored once."""
        array, known = to_array(tensor), self._copies.get(id(tensor))
        if known is None or not are_equal(known, array):
            known = self._copies[id(tensor)] = self._store.copy(array)
        return known


class Reached(BaseException):
    """Ends a replay. It is no `Exception`, so that the model cannot swallow it."""

    def __init__(self, value: Any) -> None:
        self.arrays = [(place, to_array(leaf).copy()) for place, leaf in leaves(value)]


class Breakpoint:
    """Raises `Reached` at the start or the end of a module's call, after `skipped` earlier ones."""

    def __init__(self, side: Side, skipped: int) -> None:
        self._side, self._remaining = side, skipped

    def start(self, path: str, arguments: Arguments) -> None:
        self._visit("input", arguments)

    def end(self, path: str, output: Any) -> None:
        release()
        self._visit("output", output)

    def _visit(self, side: Side, value: Any) -> None:
        if side == self._side:
            if not self._remaining:
                raise Reached(value)
            self._remaining -= 1
