"""Rank the source's layers for one layer of the target. Names only put a candidate first."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...frameworks import to_array
from ..recording.monitor import Monitor
from .fillings import Claims, Selection
from .fitting import Fitter
from .layers import Layer
from .options import is_related, selections
from .source import Source, Use
from .steps import Choice, Step
from .target import Target

NEARBY = 64  # source layers that are considered for a layer whose input says nothing
REGROUPED = ("", "stacked", "unstacked", "bias alone", "with a bias")  # not changed in value


def is_alike(layer: Layer, selection: Selection) -> bool:
    """Whether it has stored values, as many tensors, and is whole unless it is a kernel."""
    first = selection.layers[0]
    if first.computed not in REGROUPED or len(selection.shapes()) != len(layer.shapes):
        return False
    return selection.is_plain or len(layer.shapes[0]) == 2 + (first.computed == "stacked")


@dataclass(eq=False)
class Chooser:
    """Holds what has been decided so far, which every walk starts from."""

    source: Source
    target: Target
    named: Mapping[str, frozenset[str]]  # the sources that each target tensor's name points to
    monitor: Monitor
    plan: dict[Layer, Choice] = field(default_factory=dict)
    stand_ins: dict[Layer, Use | None] = field(default_factory=dict)  # for inputs after a fault
    faulty_kinds: set[str] = field(default_factory=set)  # of layers that no weights make agree
    read_at: dict[Layer, int] = field(default_factory=dict)  # the first event that depends on it
    liked: dict[object, int] = field(default_factory=dict)  # what has solved a stop, and when

    def __post_init__(self) -> None:
        self.fitter = Fitter(self.source, self.target)
        self._related: dict[object, list[Layer]] = {}

    def kind(self, layer: Layer) -> str:
        return self.target.trace.modules[layer.path].kind

    def like(self, *traits: object) -> None:
        for trait in traits:
            self.liked[trait] = max(self.liked.values(), default=0) + 1

    def report(self, steps: Sequence[Step]) -> None:
        reached = len({name for step in steps for name in step.layer.names})
        self.monitor.reach("Solving", reached / max(len(self.target.adapter.slots), 1))

    def related(self, layer: Layer) -> list[Layer]:
        """The source layers that its shapes allow."""
        key = layer.shapes, layer.observed
        if key not in self._related:
            self._related[key] = [x for x in self.source.layers if is_related(layer, x)]
        return self._related[key]

    def among(self, layer: Layer, uses: Iterable[Use], claims: Claims) -> list[Selection]:
        """For a layer with the input of `uses`. Those that no other layer has taken come first."""
        sources = list(dict.fromkeys(use.layer for use in uses))
        found = [
            selection
            for computed in dict.fromkeys(x.computed for x in sources)
            for selection in selections(
                layer, [x for x in sources if x.computed == computed], claims
            )
        ]
        return sorted(found, key=lambda s: (claims.count(s), *self._rank(layer, s)))

    def nearby(self, layer: Layer, position: int, claims: Claims) -> list[Selection]:
        """For a layer whose input says nothing: by their distance from a position in the run."""
        gaps = {x: self.source.gap(x, position) for x in self.related(layer)}
        named = self.named.get(layer.names[0], ())
        sources = sorted(gaps, key=lambda x: (x.names[0] not in named, bool(claims.on(x)), gaps[x]))
        cut = [x for x in gaps if any(part.stop for part in claims.on(x)) and gaps[x] < 1]
        # A head may be tied to an embedding, however long ago that ran.
        tables = list(filter(self.source.is_table, gaps))
        found: dict[Selection, None] = {}
        for source in (*sources[:NEARBY], *cut, *tables):
            together = [x for x in self.source.siblings(source) if x.computed == source.computed]
            offered = selections(layer, together or [source], claims)
            found |= dict.fromkeys(s for s in offered if source in s.layers)

        def rank(selection: Selection) -> tuple[object, ...]:
            first = selection.layers[0]
            is_taken, is_unnamed = not claims.allow(selection), self._rank(layer, selection)[0]
            is_odd = not is_alike(layer, selection) or (is_taken and not selection.is_plain)
            is_turned = len(selection.shapes()[0]) != len(layer.shapes[0])
            return is_taken, is_unnamed, is_odd, is_turned, gaps.get(first, np.inf)

        return sorted(found, key=rank)

    def is_open(self, layer: Layer, source: Layer, claims: Claims) -> bool:
        """Whether the layer could still take this source layer, or part of it."""
        offered = selections(layer, self.source.siblings(source), claims)
        return any(source in s.layers and claims.allow(s) for s in offered)

    def blind(self, layer: Layer, offered: Sequence[Selection]) -> Choice | None:
        """The likeliest choice for a layer that cannot be tried alone.

        A table that the model computes itself, such as a mask, keeps its values, unless the
        source holds the same or its name says so.
        """
        is_buffer = self.target.buffers.issuperset(layer.names) and len(layer.names) == 1
        for selection in offered:
            arrangement = next(self.fitter.options(layer, selection), None)
            if arrangement and (not is_buffer or self._is_same_buffer(layer, selection)):
                return Choice(selection, arrangement)
        return None

    def _is_same_buffer(self, layer: Layer, selection: Selection) -> bool:
        name, theirs = layer.names[0], selection.layers[0].names[0]
        if theirs in self.named.get(name, ()):
            return True
        own = to_array(self.target.adapter.slots[name].tensor)
        return selection.is_plain and np.array_equal(own, self.source.read(theirs))

    def _rank(self, layer: Layer, selection: Selection) -> tuple[bool, int, bool]:
        named, first = self.named.get(layer.names[0], frozenset()), selection.layers[0]
        return (
            named.isdisjoint(first.names),
            -self.liked.get(("computed", first.computed), 0),
            bool(first.computed),
        )
