"""Compare each layer of the target with its partners, and find the first divergence.

A layer's partners are the source layers whose tensors it takes. A harmless difference, such as a
scale folded into a weight, cancels out by the end of an enclosing module, and is not a fault.
A layer and its norm may share a partner, when a bias has moved from one to the other.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import le

from ...dtypes import Array, is_float
from ...mapping import Entry
from ...ops import Op, Transpose
from ...ops.kinds.resizing import Resize
from ..recording.calls import Call, Point
from ..recording.trace import Trace
from .alignment import MOVED, SHUFFLED, Alignment, align_but_for_bias
from .output_checks import is_near_tie, small_channel_error
from .output_pairs import paired_outputs
from .reference import Entries, Match, Reference, containers_of, layers_of
from .tolerance import is_integer, l1_norm, with_saturation

NOISE_MARGIN = 3  # how far above the measured effect of rounding an error may be
RESIDUE = 1e-4  # the share of a difference that may remain once it has cancelled out
RANKED = 4  # how many of the last values are searched for the scores behind a returned index


@dataclass
class Row:
    """One value of the target against the source's. `before` is the largest earlier error."""

    point: Point
    value: Array
    match: Match
    allowed: float
    before: float
    place: str = ""
    absorbed: bool = False

    @property
    def error(self) -> float:
        return self.match.error

    @property
    def agrees(self) -> bool:
        return self.error <= self.allowed


class Comparison:
    """Without `entries`, layers are paired by their paths, or else by their order."""

    def __init__(self, reference: Reference, trace: Trace, entries: Entries | None) -> None:
        self.reference = reference
        self.trace = trace
        self.entries = entries
        self.held = layers_of(trace.users, entries or ())
        self.containers = containers_of(trace, self.held)
        self.notes: list[str] = []
        self.rows: list[Row] = []
        self._input_rows: dict[Call, Row] = {}
        self._walk = self._rows()

    def is_layer(self, call: Call) -> bool:
        if self.entries is None:
            return not call.children and call.parent is not None
        return call.path in self.held and call.path not in self.containers

    def entries_of(self, call: Call, edits: Entries | None = None) -> list[Entry]:
        entries, edits = self.entries or {}, edits or {}
        return [edits.get(name) or entries[name] for name in self.held.get(call.path, ())]

    def partners(self, call: Call, within: float, edits: Entries | None = None) -> list[Call]:
        if self.entries is None:
            paths = self._paired_by_name_or_order.get(call.path, [])
        else:
            paths = self._partner_paths(call, edits)
        return self.reference.pair(call, self.trace.calls_at[call.path].index(call), paths, within)

    def _partner_paths(self, call: Call, edits: Entries | None) -> list[str]:
        """A batch norm of constants stands for one that the source has folded into the layer."""
        entries = self.entries_of(call, edits)
        is_constant = any(e.is_filled for e in entries) and not any(e.sources for e in entries)
        if is_constant and (layer := self._layers_before_norms.get(call)):
            entries = self.entries_of(layer, edits)
        return self.reference.partner_paths(entries)

    @cached_property
    def _layers_before_norms(self) -> dict[Call, Call]:
        """For each batch norm that gets a layer's output as it is, that layer."""
        makers: dict[int, Call] = {}
        found: dict[Call, Call] = {}
        for call in filter(self.is_layer, self.trace.calls if self.entries else ()):
            ranks = {len(entry.shape) for entry in self.entries_of(call)}
            if max(ranks) > 1 and call.outputs:
                makers[id(call.first("output"))] = call
            elif 1 in ranks and id(call.first("input")) in makers and self._is_batch_norm(call):
                found[call] = makers[id(call.first("input"))]
        return found

    def _is_batch_norm(self, call: Call) -> bool:
        kind = self.trace.modules[call.path].kind.lower()
        return "batchnorm" in kind or sum(len(e.shape) == 1 for e in self.entries_of(call)) == 4

    @cached_property
    def _norms_at(self) -> dict[Point, Call]:
        """For the two names of the value between a layer and its batch norm, that norm."""
        return {
            point: norm
            for norm, layer in self._layers_before_norms.items()
            for point in (Point(layer, "output"), Point(norm, "input"))
        }

    def _judge_before_norm(
        self, norm: Call, value: Array, within: float, edits: Entries | None
    ) -> Match | None:
        """The value between a layer and a norm that takes from the layer's partner. Else None."""
        layer = self._layers_before_norms[norm]
        if set(self._partner_paths(norm, edits)).isdisjoint(self._partner_paths(layer, edits)):
            return None
        match = self._judge(Point(layer, "output"), value, within, edits)
        if match is None or match.error <= within:
            return match
        channels = max(entry.size for entry in self.entries_of(norm))
        ends = [
            Match(*align_but_for_bias(value, array, channels), Point(partner, "output"))
            for partner in self.partners(layer, within, edits)
            for array in partner.arrays("output")[:1]
        ]
        return min([match, *ends], key=lambda found: found.error)

    def judge(
        self, point: Point, value: Array, within: float, edits: Entries | None = None
    ) -> Match | None:
        """A layer's input or output against its partners'. None if it has no counterpart."""
        norm = self._norms_at.get(point)
        match = self._judge_before_norm(norm, value, within, edits) if norm else None
        return match or self._judge(point, value, within, edits)

    def _judge(
        self, point: Point, value: Array, within: float, edits: Entries | None
    ) -> Match | None:
        call, side = point
        partners = self.partners(call, within, edits)
        by_channel = any(moves_channels(op) for e in self.entries_of(call, edits) for op in e.ops)
        match = self.reference.match(value, partners, side, within, by_channel=by_channel)
        if match and match.error <= within:
            return match
        if match and side == "input" and _is_padded(value, match.expected, within):
            return None
        is_judged = match is not None and self._is_boundary(point, partners)
        if side == "output" or not is_judged:
            # The two layers may end at different places: one may hold its activation.
            since = self.reference.trace.positions[Point(partners[0], "input")] if is_judged else -1
            for other in self.reference.occurrences(value, within):
                if self.reference.trace.positions[other.partner] > since:
                    return other
        return match if is_judged else None

    def all_rows(self) -> list[Row]:
        self.rows += self._walk
        return self.rows

    @cached_property
    def first(self) -> Row | None:
        """The first row whose difference does not cancel out. Later rows are not computed."""
        for row in self._walk:
            self.rows.append(row)
            if not row.agrees:
                row.absorbed = self._is_absorbed(row)
                if not row.absorbed:
                    return row
        return None

    @property
    def could_be_rounding(self) -> bool:
        """Whether another run of the source, to measure its noise, could change the verdict."""
        ends = self.output_rows(0) if self.first else []
        doubtful = (*ends, *(row for row in self.rows if not row.agrees))
        return any(row.error <= self.reference.precision.ceiling for row in doubtful)

    def layers_before(self, point: Point) -> Iterator[Call]:
        """The layers that had finished by then, the latest first."""
        for earlier in self.trace.points[self.trace.positions[point] :: -1]:
            if earlier.side == "output" and self.is_layer(earlier.call):
                yield earlier.call

    def output_rows(self, before: float, outputs: dict[str, Array] | None = None) -> list[Row]:
        root, end = self.trace.root, Point(self.reference.trace.root, "output")
        allowed = self._allowed(before, end)
        has_moved = any(row.agrees and row.match.layout == MOVED for row in self.rows)
        given = root.outputs if outputs is None else outputs
        pairs, note = paired_outputs(given, end.call.outputs, allowed, has_moved=has_moved)
        self._note(note)
        allowed = max(
            (with_saturation(allowed, given[p], x.expected, x.error) for p, x in pairs.items()),
            default=allowed,
        )
        pairs = self._checked_outputs(given, pairs, allowed)
        return [
            Row(Point(root, "output"), given[place], Match(*found, end), allowed, before, place)
            for place, found in pairs.items()
        ]

    def _note(self, note: str) -> None:
        if note and note not in self.notes:
            self.notes.append(note)

    def _checked_outputs(
        self, given: dict[str, Array], pairs: dict[str, Alignment], allowed: float
    ) -> dict[str, Alignment]:
        precision, judged = self.reference.precision, dict(pairs)
        agreed = [(row.value, row.match.expected) for row in self.rows if row.agrees]
        agreed += [(given[p], pair.expected) for p, pair in pairs.items() if pair.error <= allowed]
        scores = [pair for pair in agreed[::-1] if not is_integer(pair[0])][:RANKED]
        for place, pair in pairs.items():
            if 0 < pair.error <= allowed:
                hidden = small_channel_error(given[place], pair.expected, precision)
                judged[place] = pair._replace(error=max(pair.error, hidden))
            elif pair.error and is_near_tie(given[place], pair.expected, scores, precision):
                judged[place] = pair._replace(error=0.0)
                self._note("Some returned indices differ, where the scores tie within rounding.")
        return judged

    def _rows(self) -> Iterator[Row]:
        before = 0.0
        for point in self.trace.points:
            value = point.call.first(point.side)
            if value is None or not point.call.parent or not self.is_layer(point.call):
                continue
            partners = self.partners(point.call, self._allowed(before))
            allowed = max(
                (self._allowed(before, Point(call, point.side)) for call in partners),
                default=self._allowed(before),
            )
            if match := self.judge(point, value, allowed):
                allowed = with_saturation(allowed, value, match.expected, match.error)
                row = Row(point, value, match, allowed, before)
                if point.side == "input":
                    self._input_rows[point.call] = row
                yield row
                before = max(before, row.error) if row.agrees else before
        yield from self.output_rows(before)

    def _allowed(self, before: float, partner: Point | None = None) -> float:
        precision, noise = self.reference.precision, self.reference.noise
        measured = noise.get(partner, 0.0) if noise and partner else 0.0
        reach = max(precision.floor, precision.growth * before, NOISE_MARGIN * measured)
        return min(reach, precision.ceiling)

    def _is_boundary(self, point: Point, partners: list[Call]) -> bool:
        """If several layers share one fused partner, only the first input and last output count."""
        sharers = [
            path
            for partner in partners
            if self._is_compound(partner.path)
            for path in self._sharers.get(partner.path, ())
        ]
        if len(set(sharers)) < 2:
            return True
        return point.call.path == sharers[0 if point.side == "input" else -1]

    def _is_compound(self, path: str) -> bool:
        weights = self.reference.trace.weights
        held = self.reference.held.get(path, ())
        return sum(len(weights[name].shape) > 1 for name in held if name in weights) > 1

    @cached_property
    def _sharers(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for call in filter(self.is_layer, self.trace.calls):
            for path in self.reference.partner_paths(self.entries_of(call)):
                found.setdefault(path, []).append(call.path)
        return found

    @cached_property
    def _paired_by_name_or_order(self) -> dict[str, list[str]]:
        ours, theirs = (
            list(dict.fromkeys(call.path for call in trace.calls[1:] if not call.children))
            for trace in (self.trace, self.reference.trace)
        )
        same = {path: [path] for path in ours if path in self.reference.trace.calls_at}
        if len(ours) == len(theirs) and 2 * len(same) <= len(ours):
            return {path: [other] for path, other in zip(ours, theirs, strict=True)}
        return same

    def _is_absorbed(self, row: Row) -> bool:
        precision = self.reference.precision
        call, side = row.point
        if call.parent is None or self._is_certain(row):
            return False
        if precision.is_fine and row.error <= precision.ceiling:
            return False  # no deliberate difference is that small
        wide = min(precision.ceiling, max(row.allowed, 2 * precision.floor))
        left = max(precision.growth * row.before, RESIDUE * min(row.error, 1.0))
        within = (
            min(wide, left) if precision.is_fine else max(1.5 * row.before, precision.floor / 2)
        )
        if side == "output" and self._is_cancelled_by_next_layer(row, within):
            return True
        for around in (call if side == "input" else call.parent).lineage():
            if around.parent is None:
                ends = self.output_rows(row.before)
                is_large = row.error > 0.5  # a fault of that size could not hide in the tolerance
                limits = [max(within, end.allowed * is_large) for end in ends]
                return bool(ends) and all(map(le, (end.error for end in ends), limits))
            values = [a for a in around.outputs.values() if self.reference.has_size(a.size)]
            if around is call and values:
                match = self.judge(Point(call, "output"), values[0], within)
                if match and match.error <= within:
                    return True
            elif values and all(self._is_known_after(value, row, within) for value in values):
                return True
        return False

    def _is_cancelled_by_next_layer(self, row: Row, within: float) -> bool:
        """As a bias is by a batch norm. A layer norm does not count: its input often goes on."""
        for call, side in self.trace.points[self.trace.positions[row.point] :]:
            if side == "input" and self.is_layer(call):
                value, ranks = call.first("output"), (len(e.shape) for e in self.entries_of(call))
                can_cancel = self._is_batch_norm(call) or max(ranks, default=0) > 1
                if call.first("input") is not row.value or value is None or not can_cancel:
                    return False
                match = self.judge(Point(call, "output"), value, within)
                return match is not None and match.error <= within
        return False

    def _is_known_after(self, value: Array, row: Row, within: float) -> bool:
        """Whether the source has the value after the row. An earlier one may be a pass-through."""
        positions = self.reference.trace.positions
        found = self.reference.find(value, within, shuffled=True)
        return found is not None and positions[found.partner] >= positions[row.match.partner]

    def _is_certain(self, row: Row) -> bool:
        """Whether this is a fault even if it cancels out: standard layers with the same input and
        weights must agree, and so must a layer with an unmapped tensor."""
        call, partner = row.point.call, row.match.partner.call
        entries, given = self.entries_of(call), self.input_row(row)
        taken = {name for entry in entries for name in entry.sources}
        is_unloaded = any(e.status == "unmapped" and is_float(e.dtype) for e in entries)
        if given and given.agrees and is_unloaded:
            return True
        return (
            given is not None
            and given.agrees
            and given.match.layout != SHUFFLED
            and row.error < math.inf
            and taken == set(self.reference.held.get(partner.path, ()))
            and all(entry.sources for entry in entries)
            and not any(op.changes_values for entry in entries for op in entry.ops)
            and all(
                trace.modules[c.path].standard
                and not c.children
                and len(c.inputs) == len(c.outputs) == 1
                for trace, c in ((self.trace, call), (self.reference.trace, partner))
            )
        )

    def input_row(self, row: Row) -> Row | None:
        """For the row of a layer's output, the row of its input."""
        return self._input_rows.get(row.point.call) if row.point.side == "output" else None


def moves_channels(op: Op) -> bool:
    """Whether a layer filled by this op can have its partner's channels in other places."""
    return isinstance(op, Resize) or not (op.changes_values or isinstance(op, Transpose))


def _is_padded(value: Array, expected: Array, within: float) -> bool:
    """Whether one side pads with zeros before the layer, and the other inside it."""
    total = l1_norm(expected)
    return value.size != expected.size and abs(l1_norm(value) - total) <= within * total
