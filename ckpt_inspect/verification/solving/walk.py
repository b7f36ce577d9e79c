"""Run the target once, and give each layer its weights at the moment when it is called.

If all before a layer is right, its input is one that the source's layers were given, and those
are its candidates. The walk stops at the first input that the source does not have.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...dtypes import Array
from ...errors import CancelledError
from ...frameworks import Arguments, to_array
from ..comparing.tolerance import error, l1_norm
from ..recording.calls import Call
from ..recording.pytrees import leaves
from .choosing import Chooser
from .deciding import Decider, Visit
from .distance import distance
from .layers import Layer
from .steps import Edits, Frame, Outcome, Step, Stop
from .target import first_array


class _Halt(BaseException):
    """Ends a walk. It is no `Exception`, so that the model cannot swallow it."""


class Walk:
    """Runs the call `scope` again, with `edits`. The `known` steps before the first edit stand.

    It ends early once it is past the event `until`. `shaken` layers get wrong values.
    """

    def __init__(
        self,
        chooser: Chooser,
        scope: Frame,
        known: Sequence[Step] = (),
        edits: Edits | None = None,
        earlier_edits: Edits | None = None,
        *,
        until: float = math.inf,
        shaken: Collection[Layer] = (),
    ) -> None:
        self.chooser, self.source, self.target = chooser, chooser.source, chooser.target
        self._scope, self._until, self._shaken = scope, until, shaken
        self._decider = Decider(chooser, {**(earlier_edits or {}), **(edits or {})})
        changed = (s.event for s in known if s.layer in (edits or ()) or s.layer in shaken)
        first_change = min(changed, default=math.inf)
        self._trusted: dict[int, list[Step]] = {}
        for step in known:
            if step.event < scope.event:
                self._decider.add(step)
                if step.is_blind:
                    self.target.load(step.layer, step.filling, self.source)
            elif step.event < first_change:
                self._trusted.setdefault(step.event, []).append(step)
        self._event, self._frame = scope.event, scope
        self._open: list[tuple[str, Step | Frame | None]] = []
        self._returned: list[tuple[Frame, Array]] = []  # since the last layer ran
        self._stop: Stop | None = None

    def run(self) -> Outcome:
        scope, steps = self._scope, self._decider.steps
        prefix = f"{scope.path}." if scope.path else ""
        watched = [path for path in self.target.watched if path.startswith(prefix)]
        try:
            self._enter(scope.path, scope.arguments, scope)
            output = self.target.run(scope.path, scope.arguments, self, watched)
        except _Halt:
            return Outcome(steps, self._stop, has_passed=self._stop is None)
        except CancelledError:
            raise
        except Exception:  # wrong weights can make a model fail in any way
            return Outcome(steps, Stop(self._event, self._frame, None, {}))
        if scope.parent is not None:
            return Outcome(steps, None, first_array(output))
        outputs = {place: np.array(to_array(leaf)) for place, leaf in leaves(output)}
        if all(self.source.agree(*pair) for pair in self.source.paired_outputs(outputs)):
            return Outcome(steps, None, has_passed=True)
        return Outcome(steps, Stop(self._event + 1, scope, None, outputs))

    def start(self, path: str, arguments: Arguments) -> None:
        if not self._is_watched(path):
            return
        self.chooser.monitor.check()
        self._event += 1
        frame = None
        if path not in self.target.observed:
            frame = Frame(path, self._frame, self._event, self.target.saved(arguments))
            self._frame = frame
        step = self._enter(path, arguments, frame)
        self._open.append((path, frame or step))
        if self._event >= self._until:
            raise _Halt

    def end(self, path: str, output: Any) -> Any:
        if not self._is_watched(path):
            return None
        while (last := self._open.pop())[0] != path:  # the model caught an error in there
            pass
        opened, wanted, adapter = last[1], None, self.target.adapter
        if isinstance(opened, Frame):
            self._frame = opened.parent or opened
            if (returned := first_array(output)) is not None:
                self._returned.append((opened, returned))
                if (wanted := self._after_fault(opened, returned)) is not None:
                    wanted = wanted.astype(returned.dtype, copy=False)
        elif opened and opened.layer not in self._shaken and adapter.is_tensor(output):
            if opened.goes_on_with is None:
                opened.goes_on_with = self._in_place_of(opened, adapter.to_array(output))
            wanted = opened.goes_on_with
        if wanted is None or not adapter.is_tensor(output):
            return None
        return adapter.to_tensor_on(adapter.device_of(output), wanted)

    def _is_watched(self, path: str) -> bool:
        return not self.target.is_busy and path in self.target.watched and path != self._scope.path

    def _enter(self, path: str, arguments: Arguments, frame: Frame | None) -> Step | None:
        """Decide the layers of one call. Returns the step whose output the call's is."""
        if self._event in self._trusted:
            steps = [step.again(self._frame) for step in self._trusted[self._event]]
            for step in steps:
                self._decider.add(step)
        else:
            steps = self._decide(path, arguments, frame)
        for step in steps:
            self.target.load(step.layer, step.filling, self.source, step.layer in self._shaken)
        if path in self.target.observed:
            self._returned.clear()
        return steps[0] if steps and steps[0].uses else None

    def _decide(self, path: str, arguments: Arguments, frame: Frame | None) -> list[Step]:
        layer = self.target.observed.get(path)
        if layer is None and path not in self.target.bare:
            return []
        saved = frame.arguments if frame else self.target.saved(arguments)
        visit = Visit(self._frame, self._event, saved)
        if layer is None:
            return self._decider.bare(self.target.bare[path], visit)
        steps = self._decider.observed(layer, visit)
        if isinstance(steps, Stop):
            self._stop = steps
            for inner, returned in self._returned if not steps.is_inside else ():
                if np.array_equal(returned, steps.values[""]):
                    self._stop = replace(steps, frame=inner, is_returned=True)
                    break
            raise _Halt
        return steps

    def _in_place_of(self, step: Step, output: Array) -> Array | None:
        """The source's output. Rounding then never adds up, and a fault does not spread."""
        wanted = step.output
        if wanted is None:
            return None
        if step.differs or step.is_bridged:
            fits = wanted.ndim == output.ndim
        else:
            fits = error(output, wanted) <= 4 * self.source.tolerance
        return wanted.astype(output.dtype, copy=False) if fits else None

    def _after_fault(self, frame: Frame, returned: Array) -> Array | None:
        """A fault can lie on a residual path, so a block with one returns the source's output."""
        if not self.chooser.stand_ins:
            return None
        inside = [step for step in self._decider.steps if step.event >= frame.event and step.uses]
        if not any(step.is_bridged for step in inside):
            return None
        calls = {use.call for step in inside for use in step.uses}
        counts: Counter[Call] = Counter(outer for call in calls for outer in call.lineage())
        around = next(call for call, count in counts.items() if count == len(calls))
        wanted = around.first("output")
        if wanted is None or wanted.shape != returned.shape or not l1_norm(wanted):
            return None
        return wanted if distance(returned, wanted) < 1 and around.children else None
