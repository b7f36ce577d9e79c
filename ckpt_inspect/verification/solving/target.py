"""The target model while it is being solved: load a filling, run a part, and undo it all."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from ...dtypes import Array, numpy_dtype
from ...frameworks import Arguments, TargetAdapter, to_array
from ...frameworks.protocol import Observer, Undo
from ..recording.calls import Weight
from ..recording.pytrees import leaves, map_leaves, snapshot
from ..recording.recorder import SavedTensor
from ..recording.runner import FROZEN_ELEMENTS, Run
from .fillings import Filling, recipes
from .layers import Layer, by_owner, layer_of, layers_in
from .source import Source


class _Unwatched:
    def start(self, path: str, arguments: Arguments) -> None: ...

    def end(self, path: str, output: Any) -> None: ...


class Target:
    """`run` is one with the model's own weights. It shows which modules call which."""

    def __init__(self, adapter: TargetAdapter, run: Run) -> None:
        self.adapter, self.trace = adapter, run.trace
        self.inputs = run.arguments[run.trace.root]
        self.buffers = {name for name, slot in adapter.slots.items() if not slot.is_trainable}
        self.observed: dict[str, Layer] = {}
        self.bare: dict[str, list[Layer]] = {}
        self.is_busy = False  # while one layer is tried, inside a watched run
        for layer in layers_in(self.trace):
            if layer.observed:
                self.observed[layer.path] = layer
            else:
                self.bare.setdefault(layer.path, []).append(layer)
        self._add_idle_modules(self.trace.weights)
        held = (self.trace.calls_at.get(path, ()) for path in (*self.observed, *self.bare))
        around = {outer.path for calls in held for call in calls for outer in call.lineage()}
        self.watched = {*self.observed, *around} - {""}
        self._loaded: dict[int, object] = {}
        self._undo: dict[int, Undo] = {}

    def _add_idle_modules(self, weights: dict[str, Weight]) -> None:
        """An expert that got no token may get one once the router has the right weights."""
        bare = {layer.names: layer for layers in self.bare.values() for layer in layers}
        for owner, names in by_owner(weights).items():
            if owner not in self.trace.calls_at and owner in self.trace.modules:
                layer = layer_of(owner, names, weights, observed=True)
                if layer.names in bare:
                    self.observed[owner] = layer

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Afterwards every tensor is as it was. Runs update only copies of running statistics."""
        with self.adapter.running(), ExitStack() as undo:
            for name in self.buffers:
                if np.prod((slot := self.adapter.slots[name]).shape) <= FROZEN_ELEMENTS:
                    undo.callback(self.adapter.replace(slot.tensor, to_array(slot.tensor)))
            try:
                yield
            finally:
                while self._undo:
                    self._undo.popitem()[1]()
                self._loaded.clear()

    def load(
        self, layer: Layer, filling: Filling | None, source: Source, shaken: bool = False
    ) -> None:
        """`shaken` loads wrong values, to see what depends on them."""
        slots, state = [self.adapter.slots[name] for name in layer.names], (layer, filling, shaken)
        if all(self._loaded.get(id(slot.tensor)) == state for slot in slots):
            return
        made = dict(recipes(layer, filling)) if filling else {}
        for name, slot in zip(layer.names, slots, strict=True):
            key = id(slot.tensor)
            self._loaded[key] = state
            if key in self._undo:
                self._undo.pop(key)()
            if not (recipe := made.get(name)) and not shaken:
                continue
            values = source.values(recipe) if recipe else to_array(slot.tensor)
            if shaken:
                values = values * np.random.default_rng(0).uniform(0.2, 1.8, values.shape) + 0.1
            values = values.astype(numpy_dtype(slot.dtype), copy=False)
            self._undo[key] = self.adapter.replace(slot.tensor, values, borrow=slot.is_trainable)

    def saved(self, arguments: Arguments) -> Arguments:
        def save(value: Any) -> Any:
            if not self.adapter.is_tensor(value):
                return snapshot(value)
            return SavedTensor(np.array(to_array(value)), self.adapter.device_of(value))

        return map_leaves((tuple(arguments[0]), dict(arguments[1])), save)

    def restored(self, arguments: Arguments) -> Arguments:
        def restore(value: Any) -> Any:
            is_saved = isinstance(value, SavedTensor)
            return value.restored(self.adapter) if is_saved else snapshot(value)

        return map_leaves(arguments, restore)

    def run(
        self, path: str, arguments: Arguments, observer: Observer, watched: Collection[str]
    ) -> Any:
        return self.adapter.rerun(path, self.restored(arguments), observer, watched)

    def output_of(self, layer: Layer, arguments: Arguments) -> Array | None:
        """None if the layer fails, as it can with wrong weights or another model's input."""
        self.is_busy = True
        try:
            return first_array(self.run(layer.path, arguments, _Unwatched(), ()))
        except Exception:
            return None
        finally:
            self.is_busy = False


def first_array(value: Any) -> Array | None:
    """A copy, since the next op may work in place."""
    return next((np.array(to_array(leaf)) for _, leaf in leaves(value)), None)


def inputs_of(arguments: Arguments) -> list[Array]:
    found: list[Array] = []
    map_leaves(arguments, lambda v: found.append(v.array) if isinstance(v, SavedTensor) else None)
    return found


def with_first_input(arguments: Arguments, array: Array) -> Arguments:
    waiting = [array]

    def replaced(value: Any) -> Any:
        if waiting and isinstance(value, SavedTensor):
            return SavedTensor(waiting.pop().astype(value.array.dtype, copy=False), value.device)
        return value

    return map_leaves(arguments, replaced)
