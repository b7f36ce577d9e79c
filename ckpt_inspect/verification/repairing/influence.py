"""Whether other values at a place in the target would have changed what it returned."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import islice
from typing import Any

import numpy as np

from ...dtypes import Array, is_float
from ...frameworks import Arguments, TargetAdapter, to_array
from ...frameworks.protocol import Observer
from ..comparing.comparison import Comparison
from ..comparing.tolerance import as_floats, error, peak
from ..explaining import signatures
from ..recording.calls import Call, Point
from ..recording.patches import substituted
from ..recording.pytrees import leaves
from ..recording.runner import Run, Runner, turn_inside

SAMPLE = 256
_NOISE = np.random.default_rng(0).standard_normal(4099).astype(np.float32)


def disturbed(array: Array) -> Array:
    """Other values of about the same size. Integers stay valid as indices."""
    if not is_float(array.dtype.name):
        return np.asarray(array == 0).astype(array.dtype)
    size = peak(array)
    noise = (_NOISE * (size if 0 < size < 1e3 else 1.0)).astype(array.dtype)
    other = np.resize(noise, array.shape)
    other += array
    return other


class Influence:
    """Follows a value to the model's outputs. Where the trace shows where it went, that is free.

    Elsewhere it is disturbed in a replay of the enclosing module, whose outputs are followed next.
    """

    def __init__(self, comparison: Comparison, run: Run, runner: Runner) -> None:
        assert isinstance(runner.adapter, TargetAdapter)
        self._comparison, self._run, self._runner = comparison, run, runner
        self._adapter, self._trace = runner.adapter, run.trace
        self._floor = comparison.reference.precision.floor
        self._compared = {row.place for row in comparison.all_rows() if not row.point.call.parent}
        self._known: dict[tuple[Call, str], bool] = {}
        self._is_repeatable = {self._trace.root: True}  # it has just agreed with the source
        self._takers: dict[int, list[Call]] = {}
        for call in filter(self._is_step, self._trace.calls[1:]):
            self._takers.setdefault(id(call.first("input")), []).append(call)

    def reaches(self, call: Call) -> bool:
        """Ask for later calls first: their answers are kept, and earlier ones build on them."""
        return any(self._matters(call, place) for place in call.outputs)

    def changes_result(self, call: Call, change: Callable[[ExitStack], object]) -> bool:
        """Whether a change of weights, which the stack undoes, moves what matters of a call."""
        if (scope := self._repeatable(call)) is None:
            return False
        with ExitStack() as undo:
            change(undo)
            moved = self._moved(scope, _Idle(), scope.path)
        return any(self._matters(scope, place) for place in moved)

    def has_no_zero_tensor(self, call: Call) -> bool:
        """A tensor of zeros, such as a new adapter's, can cut a layer off from its input."""
        slots = (self._adapter.slots[name] for name in self._comparison.held.get(call.path, ()))
        arrays = (to_array(slot.tensor) for slot in slots if is_float(slot.dtype))
        return all(array.flat[:64].any() or array.any() for array in arrays)

    def _is_step(self, call: Call) -> bool:
        return not call.children or self._comparison.is_layer(call)

    def _matters(self, call: Call, place: str) -> bool:
        if call.parent is None:
            return place in self._compared
        if (call, place) not in self._known:
            is_shown = call.outputs[place].size > 0 and any(self._onward(call, place))
            self._known[call, place] = is_shown or self._probed(call, place)
        return self._known[call, place]

    def _onward(self, call: Call, place: str) -> Iterator[bool]:
        """For each use that the trace shows, whether it matters."""
        trace, value, parent = self._trace, call.outputs[place], call.parent
        assert parent is not None
        end = trace.positions[Point(call, "output")]
        yield from (self._matters(parent, p) for p, a in parent.outputs.items() if a is value)
        for taker in self._takers.get(id(value), ()):
            if trace.positions[Point(taker, "input")] > end:
                yield self._passes_on(taker)
        after = islice(trace.points, end + 1, None)
        step, side = next(p for p in after if p.side == "output" or self._is_step(p.call))
        if self._is_made_of(step.first(side), value, call):
            if side == "input":
                yield self._passes_on(step)
            else:
                yield self._matters(step, next(iter(step.outputs)))

    def _passes_on(self, call: Call) -> bool:
        output = call.first("output")
        if output is None or not np.ptp(_sample(output)) > 0 or not self.has_no_zero_tensor(call):
            return False
        is_plain = self._trace.modules[call.path].standard or len(call.inputs) == 1
        return is_plain and self._matters(call, next(iter(call.outputs)))

    def _is_made_of(self, later: Array | None, value: Array, call: Call) -> bool:
        """Whether it is an activation of the value, or its sum with a residual."""
        if later is None or later is value or later.size != value.size:
            return False
        result, term = _sample(later), _sample(value)
        if not np.ptp(result) > 0 or not peak(term) > 20 * self._floor * peak(result):
            return False
        assert call.parent is not None
        before = call.parent.children[: call.parent.children.index(call) + 1][-4:]
        others = (c.first("input") for c in (*before, call.parent))
        sums = (term + _sample(a) for a in others if a is not None and a.size == value.size)
        return any(error(total, result) <= self._floor for total in sums) or bool(
            signatures.activation(result, [term], self._floor)
        )

    def _probed(self, call: Call, place: str) -> bool:
        scope = self._repeatable(call.parent) if call.parent and call.outputs[place].size else None
        if scope is None:
            return False
        with ExitStack() as undo:
            nudge = _Nudge(self._adapter, call, place, turn_inside(self._trace, scope, call), undo)
            moved = self._moved(scope, nudge, call.path)
        return any(self._matters(scope, other) for other in moved)

    def _repeatable(self, call: Call) -> Call | None:
        """The innermost call around this one whose replay gives the recorded outputs."""
        for scope in call.lineage():
            if scope not in self._is_repeatable:
                self._is_repeatable[scope] = not self._moved(scope, _Idle(), scope.path)
            if self._is_repeatable[scope] and scope.outputs:
                return scope
        return None

    def _moved(self, scope: Call, observer: Observer, watched: str) -> list[str]:
        again = self._runner.outputs_again(self._run, scope, observer, watched) or {}
        return [
            place
            for place, was in scope.outputs.items()
            if place not in again or error(again[place], was) > self._floor
        ]


def _sample(array: Array) -> Array:
    return as_floats(array.reshape(-1)[:: array.size // SAMPLE | 1]).astype(np.float64).ravel()


class _Idle:
    def start(self, path: str, arguments: Arguments) -> None:
        pass

    def end(self, path: str, output: Any) -> Any:
        return None


class _Nudge(_Idle):
    """Disturbs one output of one call."""

    def __init__(
        self, adapter: TargetAdapter, call: Call, place: str, skipped: int, undo: ExitStack
    ) -> None:
        self._adapter, self._path, self._place = adapter, call.path, place
        self._remaining, self._undo = skipped, undo

    def end(self, path: str, output: Any) -> Any:
        self._remaining -= path == self._path
        if path != self._path or self._remaining != -1:
            return None
        tensor = dict(leaves(output))[self._place]
        return substituted(self._adapter, output, tensor, disturbed(to_array(tensor)), self._undo)
