"""Run a live model under hooks, whole or from one of its modules, and leave it as it was."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...dtypes import Array, dtype_name, is_float, numpy_dtype
from ...errors import CheckpointError
from ...frameworks import framework_of, is_array, to_array
from .calls import Call, Module, Point, Weight
from .pytrees import detached, leaves, rebuilt
from .trace import Trace

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
FROZEN_ELEMENTS = 1 << 20  # larger tensors are weights that were frozen, not running state


def record(model: Any, inputs: Any, *, kwargs: Mapping[str, Any] | None = None) -> Trace:
    """Run a model as it is, and keep the inputs and outputs of each of its modules."""
    return Runner(model, inputs, kwargs).run().whole()


@dataclass(frozen=True)
class _Saved:
    """Stands for a tensor among recorded arguments, where a NumPy array stands for itself."""

    array: Array


@dataclass
class Run:
    """A trace, and what only a live model needs: each call's arguments, and how it ended."""

    trace: Trace
    arguments: dict[Call, Arguments]
    failure: Exception | None = None
    failed_in: Call | None = None

    def whole(self) -> Trace:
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


class _Reached(BaseException):
    """Ends a replay. No `except Exception` in the model can swallow it."""


class Runner:
    """One model and the inputs that it is given."""

    def __init__(self, model: Any, inputs: Any, kwargs: Mapping[str, Any] | None = None) -> None:
        self.model = model
        self.framework = framework_of(model)
        self.modules = self.framework.modules(model)
        self.slots = self.framework.slots(model)
        self._given = rebuilt(self._arguments(inputs, dict(kwargs or {})), self._as_input)

    def run(self, jitter: float = 0.0) -> Run:
        """With `jitter`, every layer's output is disturbed by that much, as rounding would."""
        run = self._run(self._given, jitter)
        for move in ((1, -1), (-1, 1)) if run.failure else ():
            given = rebuilt(self._given, partial(_channels_moved, move))
            if (retry := self._run(given, jitter)).failure is None:
                self._given = given
                return retry
        return run

    def replay(self, run: Run, scope: Call, point: Point) -> list[tuple[str, Array]] | None:
        """The arrays at a point, from running only `scope` again. None if it is not reached."""
        path, side = point.call.path, point.side
        inside = [call for call in run.trace.calls_at[path] if scope in call.lineage()]
        countdown = iter(range(inside.index(point.call), -1, -1))
        found: list[tuple[str, Array]] = []

        def stop(_: Any, args: Any, kwargs: Any, output: Any = None) -> None:
            if not next(countdown):
                value = (args, kwargs) if side == "input" else output
                found.extend((place, to_array(x).copy()) for place, x in leaves(value))
                raise _Reached

        with ExitStack() as stack:
            stack.enter_context(self.framework.running())
            hooks = (stop, None) if side == "input" else (None, stop)
            _hook(stack, self.modules[path], *hooks)
            try:
                output = self._call(self.modules[scope.path], run.arguments[scope])
                if point == (scope, "output"):  # it is compiled, and took no hook
                    stop(None, (), {}, output)
            except _Reached:
                return found
            except Exception:  # wrong weights can break a model in any way; that is an answer
                return None
        return None

    @property
    def training(self) -> list[str]:
        return [path for path, module in self.modules.items() if module.training]

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        with ExitStack() as stack:
            for path in self.training:
                stack.callback(setattr, self.modules[path], "training", True)
                self.modules[path].training = False
            yield

    def _arguments(self, inputs: Any, kwargs: dict[str, Any]) -> Arguments:
        """A dict alone or at the end holds keywords, if the model has parameters of those names."""
        args = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
        if args and isinstance(args[-1], Mapping):
            try:
                forward = getattr(self.model, self.framework.FORWARD)
                inspect.signature(forward).bind(*args[:-1], **args[-1], **kwargs)
            except (TypeError, ValueError):
                return args, kwargs
            return args[:-1], {**args[-1], **kwargs}
        return args, kwargs

    def _as_input(self, value: Any) -> Any:
        if not is_array(value):
            return value
        array = to_array(value)
        own = (dtype_name(slot.tensor.dtype) for slot in self.slots.values())
        dtype = next((name for name in own if is_float(name) and "8" not in name), "float32")
        if is_float(array.dtype.name):  # the model's first layer decides
            array = array.astype(numpy_dtype(dtype))
        return _Saved(array)

    def _call(self, module: Any, arguments: Arguments) -> Any:
        def restored(value: Any) -> Any:
            if isinstance(value, _Saved):
                return self.framework.to_tensor(value.array, self.model)
            return detached(value)

        args, kwargs = rebuilt(arguments, restored)
        return module(*args, **kwargs)

    def _run(self, given: Arguments, jitter: float) -> Run:
        random = np.random.default_rng(0)
        recorder = _Recorder(partial(self._jittered, random, jitter) if jitter else None)
        failure = None
        with ExitStack() as stack:
            stack.enter_context(self.framework.running())
            self._protect_state(stack)
            for path, module in self.modules.items():
                if path:
                    _hook(stack, module, partial(recorder.start, path), recorder.end)
            recorder.start("", self.model, *given)
            try:
                recorder.end(self.model, (), {}, self._call(self.model, given))
            except Exception as error:
                failure = error
        weights = {
            name: Weight(tuple(tensor.shape), dtype_name(tensor.dtype), owners)
            for name, (tensor, owners) in self.slots.items()
        }
        modules = {path: self._described(module) for path, module in self.modules.items()}
        label, framework = type(self.model).__name__, self.framework.NAME
        trace = Trace(recorder.calls, modules, weights, label=label, framework=framework)
        return Run(trace, recorder.arguments, failure, recorder.current)

    def _protect_state(self, stack: ExitStack) -> None:
        """A run can update statistics and caches, so it gets copies of them."""
        for tensor, _ in self.slots.values():
            if not self.framework.is_trainable(tensor) and np.prod(tensor.shape) <= FROZEN_ELEMENTS:
                stack.callback(self.framework.replace(tensor, to_array(tensor)))

    def _described(self, module: Any) -> Module:
        def is_plain(value: Any) -> bool:
            if isinstance(value, tuple | list):
                return len(value) <= 8 and all(type(item) is int for item in value)
            return type(value) in (bool, int, float, str)

        settings = {k: v for k, v in vars(module).items() if k[0] != "_" and is_plain(v)}
        standard = type(module).__module__.partition(".")[0] == self.framework.NAME
        return Module(type(module).__name__, settings, standard)

    def _jittered(self, random: np.random.Generator, size: float, value: Any) -> Any:
        if not self.framework.is_tensor(value) or not is_float(dtype_name(value.dtype)):
            return value
        array = to_array(value)
        factor = 1 + size * random.standard_normal(array.shape)
        with np.errstate(all="ignore"):
            return self.framework.to_tensor(np.asarray(array * factor, array.dtype), self.model)


def _channels_moved(move: tuple[int, int], value: Any) -> Any:
    if isinstance(value, _Saved) and value.array.ndim > 2 and is_float(value.array.dtype.name):
        return _Saved(np.moveaxis(value.array, *move))
    return value


def _hook(stack: ExitStack, module: Any, before: Any, after: Any) -> None:
    try:
        if before:
            stack.callback(module.register_forward_pre_hook(before, with_kwargs=True).remove)
        if after:
            stack.callback(module.register_forward_hook(after, with_kwargs=True).remove)
    except RuntimeError:  # a compiled module takes no hooks; its parent speaks for it
        pass


class _Recorder:
    def __init__(self, disturb: Callable[[Any], Any] | None) -> None:
        self.calls: list[Call] = []
        self.arguments: dict[Call, Arguments] = {}
        self.current: Call | None = None
        self._open: list[tuple[Any, Call]] = []
        self._copies: dict[int, Array] = {}
        self._disturb = disturb

    def start(self, path: str, module: Any, args: Any, kwargs: Any) -> None:
        call = Call(path, self.current)

        def saved(value: Any) -> Any:
            if isinstance(value, _Saved):
                call.inputs.append(value.array)
                return value
            found = [self._copy(array) for _, array in leaves(value)]
            call.inputs += found
            is_tensor = is_array(value) and not isinstance(value, np.ndarray)
            return _Saved(found[0]) if is_tensor else detached(value)

        self.arguments[call] = rebuilt((tuple(args), dict(kwargs)), saved)
        self.calls.append(call)
        self._open.append((module, call))
        self.current = call

    def end(self, module: Any, args: Any, kwargs: Any, output: Any) -> Any:
        opened, call = self._open.pop()
        while opened is not module:  # the model caught an error of a module inside this one
            opened, call = self._open.pop()
        changed = None
        if self._disturb and not call.children:
            output = changed = rebuilt(output, self._disturb)
        call.outputs = {place: self._copy(array) for place, array in leaves(output)}
        self.current = call.parent
        return changed

    def _copy(self, tensor: Any) -> Array:
        """Copied at once, as the next op may work in place; a tensor seen before is stored once."""
        array, known = to_array(tensor), self._copies.get(id(tensor))
        if known is None or known.dtype != array.dtype or not np.array_equal(known, array):
            known = self._copies[id(tensor)] = np.array(array, order="C")
        return known
