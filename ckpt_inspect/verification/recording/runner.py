"""Record a live model or replay one of its modules, and leave the model as it was."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ...dtypes import Array, is_float, numpy_dtype
from ...errors import CheckpointError
from ...frameworks import (
    MODEL_LOCK,
    Adapter,
    Arguments,
    TargetAdapter,
    adapter_for,
    is_array,
    to_array,
)
from ...frameworks.protocol import Observer
from .calls import Call, Point, Weight
from .monitor import Monitor
from .patches import Patcher, Spot
from .pytrees import leaves, map_leaves, snapshot
from .recorder import Breakpoint, Reached, Recorder, SavedTensor
from .spill import release, trim_heap
from .trace import Trace

FROZEN_ELEMENTS = 1 << 20  # a larger tensor that is not trained is a frozen weight, not state
SAMPLED = 8  # values of each weight, which tell its checkpoint from others of the same shapes


def record(model: Any, inputs: Any, *, kwargs: Mapping[str, Any] | None = None) -> Trace:
    """Run a model as it is, and keep the inputs and outputs of each of its modules."""
    with MODEL_LOCK:
        adapter = adapter_for(model)
        run = Runner(adapter, inputs, kwargs).run()
        trace, named = run.finished(), run.arguments[run.trace.root][1]
        trace.keywords = [name for name, value in named.items() if isinstance(value, SavedTensor)]
        if any(isinstance(value, tuple | list | Mapping) for value in named.values()):
            trace.keywords = []  # the arrays inside those have no names of their own
        for name, slot in adapter.slots.items():
            if is_float(slot.dtype) and slot.has_values and not adapter.incomplete(slot.tensor):
                sample = adapter.to_array(slot.tensor).flat[:SAMPLED].astype(np.float64)
                trace.samples |= {name: sample.tolist()} if np.isfinite(sample).all() else {}
        return trace


@dataclass
class Run:
    """A trace, each call's arguments for replay, and the error that ended the run, if any.

    The trace holds the values of patches, and `displaced` those that the model computed there.
    """

    trace: Trace
    arguments: dict[Call, Arguments]
    failure: Exception | None = None
    failed_in: Call | None = None
    displaced: dict[Spot, Array] = field(default_factory=dict)

    def finished(self) -> Trace:
        """The trace, or a CheckpointError if the model failed or returned no tensor."""
        if self.failure is not None:
            where = f" in {self.failed_in.path}" if self.failed_in and self.failed_in.path else ""
            given = ", ".join(f"{a.dtype}{list(a.shape)}" for a in self.trace.root.inputs)
            raise CheckpointError(
                f"{self.trace.label} fails{where} on the inputs ({given}) with "
                f"{summary(self.failure)}. Give inputs that the model takes."
            ) from self.failure
        if not self.trace.root.outputs:
            raise CheckpointError(
                f"{self.trace.label} returns no tensor, so there is nothing to compare. "
                "Wrap it in a module that returns tensors, or tuples or dicts of them."
            )
        return self.trace


def summary(error: Exception) -> str:
    lines = [line.strip(" -") for line in str(error).splitlines()]
    return f"{type(error).__name__}: {' '.join([x for x in lines if x][:2])[:200].rstrip('.')}"


class Runner:
    """One model and the inputs that it is given. Its runs and replays use the `patches`."""

    def __init__(
        self,
        adapter: Adapter,
        inputs: Any,
        kwargs: Mapping[str, Any] | None = None,
        monitor: Monitor | None = None,
    ) -> None:
        if kwargs is not None and not isinstance(kwargs, Mapping):
            raise CheckpointError(f"kwargs must be a dict, not a {type(kwargs).__name__}.")
        self.adapter, self.monitor = adapter, monitor or Monitor()
        self.patches: dict[Spot, Array] = {}
        floats = (slot.dtype for slot in adapter.slots.values() if is_float(slot.dtype))
        self._dtype = next((dtype for dtype in floats if "8" not in dtype), "float32")
        given = self._arguments(inputs, dict(kwargs or {}))
        self._is_spread = len({adapter.device_of(x) for _, x in leaves(given)} - {None}) > 1
        self._given = map_leaves(given, self._as_input)

    def run(self, jitter: float = 0.0) -> Run:
        """`jitter` is relative noise on every layer's output, which simulates rounding.

        If the model fails, it is tried again with the channel axis of its inputs moved.
        """
        run = self._run(self._given, jitter)
        for move in ((1, -1), (-1, 1)) if run.failure and not self.patches else ():
            given = map_leaves(self._given, partial(_channels_moved, move))
            if (retry := self._run(given, jitter)).failure is None:
                self._given = given
                return retry
        return run

    def replay(self, run: Run, scope: Call, point: Point) -> list[tuple[str, Array]] | None:
        """The arrays at a point, from running only `scope` again. None if it is not reached."""
        path = point.call.path
        stop = Breakpoint(point.side, turn_inside(run.trace, scope, point.call))
        try:
            output = self._replayed(run, scope, stop, path)
            if point == (scope, "output"):  # a compiled model does not report its own call
                stop.end(path, output)
        except Reached as reached:
            return reached.arrays
        except Exception:  # wrong weights can make a model fail in any way
            self.monitor.check()
        return None

    def outputs_again(
        self, run: Run, scope: Call, observer: Observer, watched: str
    ) -> dict[str, Array] | None:
        """What `scope` returns when it alone runs again. None if it fails."""
        try:
            output = self._replayed(run, scope, observer, watched)
        except Exception:
            self.monitor.check()
            return None
        return {place: to_array(leaf) for place, leaf in leaves(output)}

    def _replayed(self, run: Run, scope: Call, observer: Observer, watched: str) -> Any:
        adapter, trace = self.adapter, run.trace
        assert isinstance(adapter, TargetAdapter)
        self.monitor.check()
        patched = {
            path
            for path, turn, _ in self.patches
            for call in trace.calls_at.get(path, ())[turn : turn + 1]
            if call is not scope and scope in call.lineage()
        }
        with adapter.running(), ExitStack() as undo:
            undo.callback(trim_heap)
            undo.callback(release)
            arguments = self._restored(run.arguments[scope])
            if not patched:
                return adapter.replay(scope.path, arguments, observer, watched)
            turns = Counter(call.path for call in trace.calls[: trace.calls.index(scope)])
            patcher = Patcher(adapter, self.patches, observer, undo, turns=turns, watched=watched)
            return adapter.rerun(scope.path, arguments, patcher, patched | {watched})

    def _arguments(self, inputs: Any, kwargs: dict[str, Any]) -> Arguments:
        """A dict alone or at the end holds keywords, if the model has parameters of those names."""
        args = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
        if args and isinstance(args[-1], Mapping) and not kwargs.keys() & args[-1].keys():
            by_keyword = args[:-1], {**args[-1], **kwargs}
            if self.adapter.accepts(by_keyword):
                return by_keyword
        return args, kwargs

    def _as_input(self, value: Any) -> Any:
        """Floats take the dtype of the model's first weight, and all take its device.

        But if the inputs lie on several devices, those on the CPU are meant to stay there.
        """
        if not is_array(value):
            return value
        array = to_array(value)
        is_cast = is_float(array.dtype.name)
        device = self.adapter.device_of(value)
        return SavedTensor(
            array.astype(numpy_dtype(self._dtype)) if is_cast else array,
            device if self._is_spread and str(device) == "cpu" else None,
        )

    def _restored(self, arguments: Arguments) -> Arguments:
        def restored(value: Any) -> Any:
            is_saved = isinstance(value, SavedTensor)
            return value.restored(self.adapter) if is_saved else snapshot(value)

        return map_leaves(arguments, restored)

    def _run(self, given: Arguments, jitter: float) -> Run:
        adapter, failure = self.adapter, None
        perturb = partial(self._jittered, np.random.default_rng(0), jitter) if jitter else None
        recorder = Recorder(adapter, perturb, self.monitor.check)
        displaced: dict[Spot, Array] = {}

        def keep(spot: Spot, tensor: Any) -> None:
            displaced[spot] = recorder.copy(tensor)

        with adapter.running(), ExitStack() as undo:
            self.protect_state(undo)
            observer: Observer = recorder
            if self.patches and isinstance(adapter, TargetAdapter):
                observer = Patcher(adapter, self.patches, recorder, undo, displaced=keep)
            recorder.start("", given)
            try:
                recorder.end("", adapter.record(self._restored(given), observer))
            except Exception as error:
                failure = error
        self.monitor.check()
        if isinstance(failure, CheckpointError):  # ours, and no fault of the model
            raise failure
        weights = {name: Weight(s.shape, s.dtype, s.owners) for name, s in adapter.slots.items()}
        trace = Trace(
            recorder.calls, adapter.describe(), weights, label=adapter.label, framework=adapter.name
        )
        return Run(trace, recorder.arguments, failure, recorder.current, displaced)

    def protect_state(self, undo: ExitStack) -> None:
        """A run can update running statistics and caches, so it works on copies of them."""
        if isinstance(adapter := self.adapter, TargetAdapter):
            for slot in adapter.slots.values():
                if not slot.is_trainable and math.prod(slot.shape) <= FROZEN_ELEMENTS:
                    undo.callback(adapter.replace(slot.tensor, adapter.to_array(slot.tensor)))

    def _jittered(self, random: np.random.Generator, size: float, value: Any) -> Any:
        if not self.adapter.is_tensor(value) or not is_float((array := to_array(value)).dtype.name):
            return value
        factor = 1 + size * random.standard_normal(array.shape)
        with np.errstate(all="ignore"):
            return self.adapter.to_tensor_on(
                self.adapter.device_of(value), np.asarray(array * factor, array.dtype)
            )


def turn_inside(trace: Trace, scope: Call, call: Call) -> int:
    """How many calls of the same module come before this one in a replay of `scope`."""
    return [c for c in trace.calls_at[call.path] if scope in c.lineage()].index(call)


def _channels_moved(move: tuple[int, int], value: Any) -> Any:
    if isinstance(value, SavedTensor) and value.array.ndim > 2 and is_float(value.array.dtype.name):
        return SavedTensor(np.moveaxis(value.array, *move), value.device)
    return value
