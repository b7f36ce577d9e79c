"""Which layers can be behind a divergence, and the alternatives for them in the order to try."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice

from ...dtypes import is_float
from ...mapping import Entry
from ..comparing.alignment import CHANNELS, SHUFFLED, align
from ..comparing.comparison import Comparison, Row
from ..explaining.gap import Gap
from ..recording.calls import Call
from . import permutations
from .alternatives import Alternative, Alternatives, Layer
from .permutations import Group

LAYERS_BACK = 8


class Suspects:
    """A layer that got the right input is the only suspect. Otherwise the layers before it are:
    they agreed with their partners, but the partners may be the wrong ones."""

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
        if given and is_clean and given.match.layout not in (SHUFFLED, CHANNELS):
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
        """A tensor outside any layer can act anywhere in the module that holds it."""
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
        """Those that share the last matrix layer's input, such as q, k and v; then the others
        whose output no layer has found right. Each tier is in the order that they ran."""
        weighty = [c for c in self._earlier if self._has_matrix(c)]
        given = weighty[0].first("input") if weighty else None
        sharers = [i for i, c in enumerate(self._earlier) if c.first("input") is given]
        near = self._earlier[: max(sharers, default=len(self._earlier)) + 1]
        unjudged = {call.path for call in Gap(self.comparison, self.row).layers}
        near = [call for call in self._earlier if call in near or call.path in unjudged]
        own = [self.call] if self.is_inside else []
        wider = [c for c in self._earlier if c in near or self._is_open(c)]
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

    def _is_open(self, call: Call) -> bool:
        positions = self.comparison.trace.positions
        return call.parent in (self.call.parent, self._earlier[0].parent) and not any(
            row.value is call.first("output") and row.point.side == "input"
            for row in self.comparison.rows
            if row.agrees and positions[row.point] < self._here and self._has_matrix(row.point.call)
        )

    def alternatives(self, found: Alternatives) -> Iterator[Alternative]:
        layers = {call: self._layer(call, found) for call in self.calls}
        takers = {call: self._takers(call, found) for call in self.calls}
        near = {call: [*self._beside(layers[call]), *chain(*takers[call])] for call in self.calls}
        # A layer whose input is wrong can only be to blame by being paired with the wrong one.
        if self._is_layer and not self.is_inside and takers[self.call]:
            yield from found.other_layers(layers[self.call], takers[self.call])
            yield from found.precedents(layers[self.call])
        for call in self.calls:
            if not all(entry.is_filled for entry in layers[call]):
                yield from found.other_layers(layers[call], takers[call])
                yield from found.precedents(layers[call])
                yield from found.proposals(layers[call])
        hints = self._head_hints
        for tier in self._tiers:
            groups = [group for call in tier for group in self._groups(call, layers[call])]
            for call in tier:
                spare = [name for name in near[call] if name in found.unused]
                yield from found.other_sources(layers[call], spare)
                yield from permutations.like_their_matrix(layers[call], spare)
            yield from permutations.undone(groups)
            yield from found.layouts([layers[call] for call in tier])
            yield from found.swaps([layers[call] for call in tier])
            if any(map(self._is_recurrent, tier)):  # the gate orders are many
                yield from found.proposals([entry for call in tier for entry in layers[call]])
                yield from permutations.blocks(groups)
            for call in tier:
                yield from found.parts(layers[call])
                yield from found.other_layers(layers[call], takers[call])
                yield from found.values(layers[call], near[call])
            for group in (
                self._groups(self.call, layers[self.call]) if self._has_right_values else ()
            ):
                yield from permutations.input_orders(group, self._channel_hints)
            yield from permutations.rotary(groups, hints)
            yield from permutations.per_head(groups, hints)
            for call in tier:
                yield from found.precedents(layers[call])
                yield from found.proposals(layers[call])
            yield from found.proposals([entry for call in tier for entry in layers[call]])
            yield from permutations.attention_scales(groups, hints)
            yield from permutations.blocks(groups)
            for call in tier:
                yield from found.other_sources(
                    layers[call], [*near[call], *found.unused, *found.sources]
                )
        for call in self._earlier:
            yield from found.layouts([layers[call]])
            yield from found.other_layers(layers[call], takers[call])

    def _layer(self, call: Call, found: Alternatives) -> Layer:
        """Tied names are one tensor, so one of them stands for it: a filled one, if any is."""
        entries = [found.mapping[name] for name in self.comparison.held.get(call.path, ())]
        entries = [entry for entry in entries if is_float(entry.dtype) and entry.size]
        ranked = sorted(entries, key=lambda entry: entry.is_filled)
        chosen = {self._tied(entry.target)[0]: entry for entry in ranked}.values()
        return [entry for entry in entries if entry in chosen]

    def _groups(self, call: Call, layer: Sequence[Entry]) -> list[Group]:
        """One for each axis that the layer's outputs can lie along."""
        entries = tuple(entry for entry in layer if entry.sources and entry.shape)
        if not entries:
            return []
        groups = [Group(entries, 0), Group(entries, -1)]
        if len(groups[0].largest.shape) != 2 or self.comparison.trace.modules[call.path].standard:
            return groups[:1]
        widths = {entry.shape[0] for entry in entries if len(entry.shape) == 1}
        return [group for group in groups if group.length in widths] or groups

    def _beside(self, layer: Layer) -> list[str]:
        """The tensors of the source's layers that this one already draws on."""
        reference = self.comparison.reference
        return [name for path in reference.partner_paths(layer) for name in reference.held[path]]

    def _takers(self, call: Call, found: Alternatives) -> list[list[str]]:
        """The tensors of each source module that got this call's input; unused ones first."""
        reference, given = self.comparison.reference, call.first("input")
        calls = [] if given is None else reference.takers(given, self.row.allowed)
        held = [reference.held[c.path] for c in calls if c.path in reference.held]
        return sorted(held, key=lambda names: not any(name in found.unused for name in names))

    @cached_property
    def _head_hints(self) -> list[int]:
        return [
            value
            for call in self.call.lineage()
            for name, value in self.comparison.trace.modules[call.path].settings.items()
            if "head" in name and type(value) is int and value > 0
        ]

    @cached_property
    def _channel_hints(self) -> list[int]:
        last = islice(self.comparison.layers_before(self.row.point), 1, 3)
        return [e.shape[0] for call in last for e in self.comparison.entries_of(call) if e.shape]
