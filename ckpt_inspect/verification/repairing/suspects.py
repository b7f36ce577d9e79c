"""Find the layers of the target that can be behind a divergence."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

from ...dtypes import is_float
from ...frameworks import adapter_named
from ...mapping import Entry
from ..comparing.alignment import BIAS_MOVED, CHANNELS, SHUFFLED, align
from ..comparing.comparison import Comparison, Row
from ..explaining.attention import head_hints
from ..explaining.gap import Gap
from ..recording.calls import Call
from .alternatives import Draft, Sizes, Suspect

LAYERS_BACK = 8


class Lineup(NamedTuple):
    all: list[Suspect]
    nearest: list[Suspect]
    wider: list[Suspect]
    earlier: list[Suspect]


class Suspects:
    """A layer that got the right input is the only suspect. Otherwise the layers before it are
    suspects too: they agreed with their partners, but may have the wrong partners."""

    def __init__(self, comparison: Comparison, row: Row, tied: Callable[[str], list[str]]) -> None:
        self.comparison, self.row, self.call = comparison, row, row.point.call
        self._tied = tied
        self._here = comparison.trace.positions[row.point]
        self._is_layer = comparison.is_layer(self.call)
        self.is_inside = self._is_layer and row.point.side == "output"

    @cached_property
    def calls(self) -> list[Call]:
        return [*[self.call][: self._is_layer], *self._earlier, *self._around]

    @cached_property
    def _earlier(self) -> list[Call]:
        """The latest call of each layer that ran before, the latest first."""
        given = self.comparison.input_row(self.row) if self.is_inside else None
        is_clean = given is not None and given.error < self.row.error / 4
        if given and is_clean and given.match.layout not in (SHUFFLED, CHANNELS, BIAS_MOVED):
            return []
        found: dict[str, Call] = {}
        for call in self.comparison.layers_before(self.row.point):
            # The layer that made the value can lie far back, as an encoder does for its decoder.
            is_maker = call.first("output") is self.row.value
            if call is not self.call and (len(found) < LAYERS_BACK or is_maker):
                found.setdefault(call.path, call)
        return list(found.values())

    @cached_property
    def _around(self) -> list[Call]:
        """Enclosing modules with tensors of their own, which can be used anywhere inside them."""
        if self.is_inside and not self._earlier:
            return []
        starts = (self.call, *self._earlier[:1])
        around = dict.fromkeys(call for start in starts for call in start.lineage())
        return [
            call
            for call in around
            if self.comparison.entries_of(call)
            and call not in starts[1:]
            and not self.comparison.is_layer(call)
        ]

    @cached_property
    def _tiers(self) -> list[list[Call]]:
        """The nearest suspects share the last matrix layer's input, as q, k and v do. The wider
        circle adds those whose output no later layer took as a correct input. Both in run order."""
        weighty = [c for c in self._earlier if self._has_matrix(c)]
        given = weighty[0].first("input") if weighty else None
        sharers = [i for i, c in enumerate(self._earlier) if c.first("input") is given]
        near = self._earlier[: max(sharers, default=len(self._earlier)) + 1]
        unjudged = {call.path for call in Gap(self.comparison, self.row).layers}
        near = [call for call in self._earlier if call in near or call.path in unjudged]
        own = [self.call] if self.is_inside else []
        wider = [c for c in self._earlier if c in near or self._is_unchecked(c)]
        return [[*tier[::-1], *own, *self._around] for tier in (near, wider)]

    @cached_property
    def _has_right_values(self) -> bool:
        """Whether the divergent layer gets the source's input, in whatever order."""
        row = self.row
        found = align(row.value, row.match.expected, row.allowed, shuffled=True)
        return self.is_inside or (self._is_layer and found.error <= row.allowed)

    def _is_recurrent(self, call: Call) -> bool:
        has_steps = len(self.comparison.trace.calls_at[call.path]) > 2
        return has_steps or sum(len(e.shape) > 1 for e in self.comparison.entries_of(call)) > 1

    def _has_matrix(self, call: Call) -> bool:
        return any(len(entry.shape) > 1 for entry in self.comparison.entries_of(call))

    def _is_unchecked(self, call: Call) -> bool:
        positions = self.comparison.trace.positions
        return call.parent in (self.call.parent, self._earlier[0].parent) and not any(
            row.value is call.first("output") and row.point.side == "input"
            for row in self.comparison.rows
            if row.agrees and positions[row.point] < self._here and self._has_matrix(row.point.call)
        )

    def lineup(self, draft: Draft) -> Lineup:
        suspects = {call: self._suspect(call, draft) for call in self.calls}
        circles = (self.calls, *self._tiers, self._earlier)
        return Lineup(*([suspects[call] for call in calls] for calls in circles))

    def _suspect(self, call: Call, draft: Draft) -> Suspect:
        entries, same_input = self._entries(call, draft), self._same_input(call, draft)
        is_divergent = call is self.call and self._is_layer
        return Suspect(
            entries,
            self._output_axes(call, entries),
            same_input,
            nearby=[*self._beside(entries), *chain(*same_input)],
            is_recurrent=self._is_recurrent(call),
            has_wrong_input=is_divergent and not self.is_inside,
            has_right_values=is_divergent and self._has_right_values,
        )

    def _entries(self, call: Call, draft: Draft) -> list[Entry]:
        """The layer's float tensors. Of tied names only one is kept: a filled one, if any is."""
        entries = [draft.mapping[name] for name in self.comparison.held.get(call.path, ())]
        entries = [entry for entry in entries if is_float(entry.dtype) and entry.size]
        ranked = sorted(entries, key=lambda entry: entry.is_filled)
        chosen = {self._tied(entry.target)[0]: entry for entry in ranked}.values()
        return [entry for entry in entries if entry in chosen]

    def _output_axes(self, call: Call, entries: Sequence[Entry]) -> list[int]:
        """A custom layer may store its matrix either way round. Its bias can tell which."""
        shapes = [entry.shape for entry in entries if entry.sources and entry.shape]
        weight = max(shapes, key=lambda shape: (len(shape), math.prod(shape)), default=())
        trace = self.comparison.trace
        if len(weight) != 2:
            return [adapter_named(trace.framework).kernel_output_axis]
        if trace.modules[call.path].standard:
            return [adapter_named(trace.framework).dense_output_axis]
        return [axis for axis in (0, -1) if (weight[axis],) in shapes] or [0, -1]

    def _beside(self, layer: Sequence[Entry]) -> list[str]:
        """All tensors of the source layers that this one takes a tensor from."""
        reference = self.comparison.reference
        return [name for path in reference.partner_paths(layer) for name in reference.held[path]]

    def _same_input(self, call: Call, draft: Draft) -> list[list[str]]:
        """The tensors of each source module that got this call's input; unused ones first."""
        reference, given = self.comparison.reference, call.first("input")
        calls = [] if given is None else reference.consumers(given, self.row.allowed)
        held = [reference.held[c.path] for c in calls if c.path in reference.held]
        return sorted(held, key=lambda names: not any(name in draft.unused for name in names))

    @cached_property
    def hints(self) -> Sizes:
        comparison = self.comparison
        heads = head_hints(comparison, self.call)
        last = islice(comparison.layers_before(self.row.point), 1, 3)
        return Sizes(heads, [e.shape[0] for c in last for e in comparison.entries_of(c) if e.shape])
