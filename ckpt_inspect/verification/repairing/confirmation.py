"""Confirm the entries that a passing run has shown to be right, and no others.

A layer agrees with whichever partner the mapping gives it, so agreeing is not enough: its output
must have reached the model's, and each tensor and each part of it must have moved that output.
"""

from __future__ import annotations

import time
from collections.abc import Container, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...dtypes import Array, is_float
from ...frameworks import TargetAdapter, to_array
from ...mapping import Entry, Mapping
from ...naming.families import family_of
from ...ops import Cast, Op
from ...ops.chain import run as run_ops
from ...ops.kinds.permutations import Reorder
from ..comparing.comparison import Comparison
from ..recording.calls import Call, Point
from ..recording.runner import Run, Runner
from .influence import Influence, disturbed

UNUSED = "the result did not depend on them"
PARTLY = "the result did not depend on every part of them"
NO_TIME = "there was no time to test them (raise repair_seconds)"
MOST_BLOCKS = 8  # a `reorder` of more is a regular layout, and not a choice for each block


def confirmed(mapping: Mapping, unexercised: Container[str]) -> Mapping:
    def confirm(entry: Entry) -> Entry:
        is_repaired = entry.decided_by == "repair"  # then it keeps the cause as its reason
        return replace(entry, status="confirmed") if is_repaired else entry.confirmed("run")

    entries = (e for e in testable(mapping) if e.target not in unexercised)
    return mapping.with_entries(confirm(e) for e in entries if e.status != "confirmed")


def testable(mapping: Mapping) -> list[Entry]:
    return [e for e in mapping.entries if e.is_filled and is_float(e.dtype) and e.size]


class Dependence:
    """Tests the weights that the target holds now, against a run of it that passed."""

    def __init__(self, comparison: Comparison, run: Run, runner: Runner, mapping: Mapping) -> None:
        assert isinstance(runner.adapter, TargetAdapter)
        self._comparison, self._runner, self._mapping = comparison, runner, mapping
        self._adapter, self._trace = runner.adapter, run.trace
        self._influence = Influence(comparison, run, runner)
        rows = [row for row in comparison.all_rows() if row.point.call.parent]
        self._agreed = {r.point.call.path for r in rows if r.agrees and r.point.side == "output"}
        self._agreed -= {row.point.call.path for row in rows if not row.agrees}
        self._families_run = {family_of(f"{path}.") for path in self._trace.calls_at}

    def unexercised(self, entries: Sequence[Entry], seconds: float) -> dict[str, str]:
        """Those of the entries that the run did not test, each with the reason."""
        trace, found, self._deadline = self._trace, {}, time.monotonic() + seconds
        calls = {entry.target: trace.calls_using(entry.target) for entry in entries}
        ends = {name: trace.positions[Point(used[-1], "output")] for name, used in calls.items()}
        with ExitStack() as undo:
            self._runner.protect_state(undo)
            for done, entry in enumerate(sorted(entries, key=lambda e: -ends[e.target])):
                self._runner.monitor.reach("Testing what mattered", 0.5 + done / len(entries) / 2)
                found[entry.target] = self._why_untested(entry, calls[entry.target][::-1])
        return {entry.target: why for entry in entries if (why := found[entry.target])}

    def _why_untested(self, entry: Entry, calls: list[Call]) -> str:
        if time.monotonic() > self._deadline:
            return NO_TIME
        owners = self._trace.weights[entry.target].owners
        if owners and all(map(self._was_skipped, owners)):
            return UNUSED
        calls = [call for call in calls if self._influence.reaches(call)]
        if not any(map(self._surely_reads, calls)):
            # Where a layer differs harmlessly, only what follows it can vouch for its tensors.
            scopes = [call if call.path in self._agreed else self._around(call) for call in calls]
            if not self._moves(entry, scopes, ...):
                return UNUSED
        for part in self._parts(entry, calls[0]):
            if time.monotonic() > self._deadline:
                return NO_TIME
            if not self._moves(entry, [self._around(call) for call in calls], part):
                return PARTLY
        return ""

    def _was_skipped(self, path: str) -> bool:
        """Like an expert without tokens: it was not called, though its siblings were."""
        return path not in self._trace.calls_at and family_of(f"{path}.") in self._families_run

    def _around(self, call: Call) -> Call:
        return call.parent if call.parent and self._comparison.is_layer(call) else call

    def _surely_reads(self, call: Call) -> bool:
        """A standard dense layer, convolution, embedding or norm uses all of its tensors."""
        module, given = self._trace.modules[call.path], call.first("input")
        if not module.standard or call.children or call.path not in self._agreed or given is None:
            return False
        matrices = sum(len(entry.shape) > 1 for entry in self._comparison.entries_of(call))
        is_norm = "norm" in module.kind.lower() and not module.is_training
        is_known = matrices == 1 or (is_norm and self._influence.has_no_zero_tensor(call))
        return is_known and bool(given.flat[:4096].any())

    def _moves(self, entry: Entry, scopes: Sequence[Call], part: Any) -> bool:
        change = partial(self._disturb, self._adapter.slots[entry.target].tensor, part)
        return any(self._influence.changes_result(s, change) for s in dict.fromkeys(scopes))

    def _disturb(self, tensor: Any, part: Any, undo: ExitStack) -> None:
        values = np.array(to_array(tensor), order="C")
        values[part] = disturbed(values[part])
        undo.callback(self._adapter.replace(tensor, values, borrow=True))

    def _parts(self, entry: Entry, call: Call) -> Iterator[Any]:
        """Indices of what could be wrong on its own: a joined source, a moved block, an expert."""
        beside = self._comparison.entries_of(call)
        if len(entry.shape) == 1 and any(len(other.shape) > 1 for other in beside):
            return  # a bias is compared channel by channel; that of the keys moves nothing later
        is_custom = not self._trace.modules[call.path].standard
        stacks = {e.shape[0] for e in beside if len(e.shape) == 3 and min(e.shape) > 1}
        if (labels := self._labels(entry)) is not None:
            masks = (labels == label for label in range(int(labels.max()) + 1))
            yield from (mask for mask in masks if mask.any())
        if is_custom and len(entry.shape) in (2, 3) and entry.shape[0] in stacks:
            is_by_source = len(entry.sources) == entry.shape[0] and labels is not None
            yield from () if is_by_source else range(entry.shape[0])

    def _labels(self, entry: Entry) -> Array | None:
        """For each value of the target, the number of the source and the block that it is from."""
        ops = tuple(op for op in entry.ops if not (op.is_elementwise or isinstance(op, Cast)))
        has_parts = len(entry.sources) > 1 or any(map(_moves_few_blocks, ops))
        if not has_parts or any(op.changes_values for op in ops):
            return None
        shapes = [self._mapping.source_tensors[name].shape for name in entry.sources]
        arrays = [np.broadcast_to(np.int16(n), shape) for n, shape in enumerate(shapes)]
        labels: Array = run_ops(arrays, ops, _labelled)
        return labels


def _moves_few_blocks(op: Op) -> bool:
    return isinstance(op, Reorder) and len(op["order"]) <= MOST_BLOCKS


def _labelled(op: Op, given: Any) -> Array:
    if _moves_few_blocks(op):
        count, axis = len(op["order"]), op["axis"] % given.ndim
        block = np.arange(given.shape[axis]) * count // given.shape[axis]
        given = given * count + block.astype(np.int16).reshape(-1, *[1] * (given.ndim - axis - 1))
    return np.asarray(op.apply(given))
