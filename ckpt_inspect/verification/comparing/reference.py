"""The source's trace, indexed so that a value of the target can be looked up in it."""

from __future__ import annotations

import math
from collections import abc
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from ...dtypes import Array, is_float
from ...entries import Derived
from ...entries.derived import reached
from ...errors import CheckpointError
from ...mapping import Entry, Mapping
from ...ops import Cast
from ..recording.calls import Call, Point, Side
from ..recording.trace import Trace
from .alignment import Alignment, align, align_channels
from .tolerance import GROSS, Precision, error, is_integer, l1_norm, peak, precision_of
from .wrappers import wrapped_modules

Entries = abc.Mapping[str, Entry]


class Match(NamedTuple):
    """The source's closest value, in the target's layout. `partner` is its place in the trace."""

    error: float
    expected: Array
    layout: str
    partner: Point


def layers_of(users: Callable[[str], list[str]], tensors: Iterable[str]) -> dict[str, list[str]]:
    """For each module that ran, the tensors that it holds."""
    held: dict[str, list[str]] = {}
    for name in tensors:
        for path in users(name):
            held.setdefault(path, []).append(name)
    return held


def containers_of(trace: Trace, held: abc.Container[str]) -> set[str]:
    """Modules that call other layers. Hooks cannot tell where they use their own tensors."""
    return {
        around.path
        for call in trace.calls
        if call.path in held and call.parent
        for around in call.parent.lineage()
        if around.path != call.path
    }


class Reference:
    def __init__(self, trace: Trace, mapping: Mapping | None, precision: Precision) -> None:
        self.trace = trace
        self.precision = precision
        self.derived: dict[str, Derived] = mapping.derived if mapping else {}
        entries = mapping.entries if mapping else ()
        taken = (name for entry in entries for name in entry.sources)
        self._wrappers = wrapped_modules(trace, taken) if mapping else {}
        tensors = dict.fromkeys(chain(trace.weights, self.stored_sources(entries)))
        self.held = layers_of(self._users, tensors)
        self.containers = containers_of(trace, self.held)
        self.noise: dict[Point, float] | None = None
        self._norms: dict[int, float] = {}
        self._by_size: dict[int, list[tuple[Point, Array]]] = {}
        for point in (point for point in trace.points if point.call.path not in self._wrappers):
            for array in point.call.arrays(point.side):
                self._by_size.setdefault(array.size, []).append((point, array))

    def _users(self, tensor: str) -> list[str]:
        paths = self.trace.users(tensor)
        return list(dict.fromkeys(self._wrappers.get(path, path) for path in paths))

    def stored_sources(self, entries: Iterable[Entry]) -> list[str]:
        """The source's tensors that these entries take, as they are or through derived ones."""
        names = reached((name for entry in entries for name in entry.sources), self.derived)
        return [name for name in names if name not in self.derived]

    def measure_noise(self, noisy: Trace) -> None:
        """Note how far each value moved in a run with rounding noise on every layer."""
        self.noise = {}
        for point, twin in zip(self.trace.points, noisy.points, strict=False):
            if point.call.path != twin.call.path:
                break
            pairs = zip(twin.call.arrays(twin.side), point.call.arrays(point.side), strict=False)
            errors = (error(*pair) for pair in pairs if is_float(pair[0].dtype.name))
            self.noise[point] = max(errors, default=0.0)

    def has_size(self, size: int) -> bool:
        return size in self._by_size

    def occurrences(
        self, value: Array, within: float, *, shuffled: bool = False
    ) -> Iterator[Match]:
        """Every place where the source has this value, in order."""
        size, seen = l1_norm(value), {}
        for point, array in self._by_size.get(value.size, ()):
            if id(array) not in seen:
                if id(array) not in self._norms:
                    self._norms[id(array)] = l1_norm(array)
                is_near = abs(self._norms[id(array)] - size) <= (within + 1e-3) * size
                loose = shuffled and self.precision.is_fine
                seen[id(array)] = align(value, array, within, shuffled=loose) if is_near else None
            if (found := seen[id(array)]) and found.error <= within:
                yield Match(*found, point)

    def find(self, value: Array, within: float, *, shuffled: bool = False) -> Match | None:
        return next(self.occurrences(value, within, shuffled=shuffled), None)

    def consumers(self, value: Array, within: float) -> list[Call]:
        """The source's calls that got this value as an input."""
        found = self.occurrences(value, within, shuffled=True)
        return list(dict.fromkeys(m.partner.call for m in found if m.partner.side == "input"))

    def partner_paths(self, entries: Sequence[Entry]) -> list[str]:
        """The source's layers whose tensors these entries take."""
        paths = (path for name in self.stored_sources(entries) for path in self._users(name))
        return [path for path in dict.fromkeys(paths) if path not in self.containers]

    def pair(self, call: Call, turn: int, paths: Sequence[str], within: float) -> list[Call]:
        """For each path, its `turn`-th call, or else the call that got the same input."""
        value, chosen = call.first("input"), []
        for path in paths:
            calls = self.trace.calls_at[path]
            pick = calls[min(turn, len(calls) - 1)]
            if len(calls) > 1 and value is not None:
                same = self.match(value, [pick], "input", within)
                if same is None or same.error > within:
                    pick = next((c for c in self.consumers(value, within) if c.path == path), pick)
            chosen.append(pick)
        return sorted(chosen, key=lambda c: self.trace.positions[Point(c, "input")])

    def match(
        self,
        value: Array,
        partners: Sequence[Call],
        side: Side,
        within: float,
        *,
        by_channel: bool = False,
    ) -> Match | None:
        """The closest among the partners' arrays. None if none of them is comparable."""
        best = None
        ordered = partners if side == "input" else partners[::-1]
        offered = [(Point(call, side), array) for call in ordered for array in call.arrays(side)]
        offered = [(p, a) for p, a in offered if _comparable(value, a)]
        for point, array in offered:
            found = align(value, array, within, shuffled=self.precision.is_fine)
            if best is None or _rank(found, within) < _rank(best, within):
                best = Match(*found, point)
            if found.error <= within:
                return best
        if best and by_channel and best.error > GROSS:
            pool = [array for call in partners for array in call.arrays(side)[:1]]
            nearest = align_channels(value, pool, within)
            if nearest and (nearest.error <= self.precision.ceiling or best.error == math.inf):
                best = Match(*nearest, best.partner)
        return best


def _comparable(value: Array, other: Array) -> bool:
    """Both must be integers or both floats, with the same size or the same rank."""
    same_kind = is_integer(value) == is_integer(other)
    return same_kind and (value.size == other.size or value.ndim == other.ndim)


def _rank(found: Alignment | Match, within: float) -> tuple[bool, bool]:
    """A sort key: close arrays first, then those of the right size."""
    return found.error > within + GROSS, found.error == math.inf


def reference_for(source: Trace, target: Trace, mapping: Mapping | None) -> Reference:
    """The tolerances are those of the coarsest type that either side computes or stores in."""
    if any(math.isnan(peak(array)) for array in source.root.outputs.values()):
        raise CheckpointError(
            f"{source.label} returns NaN on these inputs, so it proves nothing about a port. "
            "Give other inputs, or look at its weights with ci.health."
        )
    for trace in (source, target):
        first = trace.root.first("input")
        values = [a for call in trace.calls for a in call.outputs.values()]
        if not any(a.size for a in (values if first is None else [first])):
            raise CheckpointError(
                f"{trace.label} was given an empty input, which proves nothing about a port. "
                "Give a batch with at least one example."
            )
    made: list[Entry | Derived] = [*mapping.entries, *mapping.derived.values()] if mapping else []
    dtypes = chain(
        (a.dtype.name for t in (source, target) for c in t.calls for a in c.outputs.values()),
        (w.dtype for w in target.weights.values() if len(w.shape) > 1),
        (op["dtype"] for one in made for op in one.ops if isinstance(op, Cast)),
    )
    return Reference(source, mapping, precision_of(dtypes))
