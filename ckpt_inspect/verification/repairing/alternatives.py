"""Other ways to fill the layers under suspicion, the likeliest and cheapest first."""

from __future__ import annotations

import re
from collections import abc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, combinations, islice, permutations
from typing import NamedTuple

from ...checkpoint import Tensor
from ...dtypes import Shape, is_float
from ...mapping import Entry, Mapping
from ...ops import Op, OpError, Ops, describe, is_join, result_shape
from ...ops.fitting import fits, plain_fits

Layer = Sequence[Entry]
ASSIGNMENTS = 32  # ways to deal one source layer's tensors out to a target layer
FAR_SOURCES = 24  # of a fitting size from anywhere in the source, for one tensor


class Alternative(NamedTuple):
    """`cause` says what was wrong if these entries turn out to be right."""

    cause: str
    entries: tuple[Entry, ...]
    is_code: bool = False


def names(entries: Sequence[Entry]) -> str:
    shown = [entry.target for entry in entries]
    if len(shown) > 3:
        return f"{shown[0]}, {shown[1]} and {len(shown) - 2} more"
    return " and ".join([", ".join(shown[:-1]), shown[-1]] if shown[1:] else shown)


def filled(entry: Entry, sources: Sequence[str], ops: Sequence[Op]) -> Entry:
    return replace(entry, sources=tuple(sources), ops=tuple(ops), status="review")


def sublayer(entry: Entry) -> str:
    """Which layer and direction of a stacked RNN a tensor belongs to, if any."""
    return re.findall(r"_l\d+(?:_reverse)?$|$", entry.target)[0]


def with_transpose(ops: Ops, axes: Sequence[int]) -> Ops:
    """Merged with a transpose that ends the ops, so that two cancel."""
    if ops and ops[-1].name == "transpose":
        ops, axes = ops[:-1], [ops[-1]["axes"][axis] % len(axes) for axis in axes]
    return ops if list(axes) == sorted(axes) else (*ops, Op("transpose", axes=axes))


class Alternatives:
    """Those that change where a tensor comes from, or its layout as a whole."""

    def __init__(self, mapping: Mapping, second_opinion: Callable[[], Mapping | None]) -> None:
        self.mapping = mapping
        self.sources: abc.Mapping[str, Tensor] = mapping.source_tensors
        self.unused = mapping.unused
        self._second_opinion = second_opinion
        self._holders: dict[object, list[Entry]] = {}
        for entry in mapping.entries:
            if entry.sources:
                self._holders.setdefault(origin(entry), []).append(entry)

    def shapes(self, entry: Entry) -> list[Shape]:
        return [self.sources[name].shape for name in entry.sources]

    def is_sound(self, alternative: Alternative) -> bool:
        return all(fits(self.shapes(e), e.ops, e.shape) for e in alternative.entries)

    def layouts(self, layers: Sequence[Layer]) -> Iterator[Alternative]:
        """Each tensor alone; then several square matrices, where no value between them shows."""
        entries = [entry for entry in chain(*layers) if entry.sources]
        for entry in entries:
            for cause, ops in self._layouts(entry):
                yield Alternative(f"{entry.target} {cause}.", (filled(entry, entry.sources, ops),))
        squares = [
            filled(entry, entry.sources, with_transpose(entry.ops, (1, 0)))
            for entry in entries
            if len(entry.shape) == 2 and len(set(entry.shape)) == 1
        ]
        for count in range(2, len(squares) + 1) if len(squares) <= 4 else [len(squares)]:
            for chosen in combinations(squares, count):
                yield Alternative(f"{names(chosen)} are transposed.", chosen)

    def _layouts(self, entry: Entry) -> Iterator[tuple[str, Ops]]:
        ops, rank = entry.ops, len(entry.shape)
        for axes in list(permutations(range(rank)))[1:] if rank <= 5 else ():
            keeps_shape = tuple(entry.shape[axis] for axis in axes) == entry.shape
            if keeps_shape and all(entry.shape[a] > 1 for i, a in enumerate(axes) if a != i):
                yield "is transposed, which its shape cannot show", with_transpose(ops, axes)
        for count in range(len(ops)):
            try:
                have = result_shape(self.shapes(entry), ops[:count])
            except OpError:
                continue
            for rest in plain_fits([have], entry.shape):
                if any(op.name == "transpose" for op in rest):
                    wrong = describe(ops[count:])
                    yield f"must be transposed, not made by: {wrong}", (*ops[:count], *rest)
                elif not rest and len(ops) - count > 1:
                    yield f"has ops that do not belong: {describe(ops[count:])}", ops[:count]
        if rank > 2:
            for axes in (tuple(range(2, rank)), tuple(range(rank - 2))):
                if not any(op.name == "flip" for op in ops):
                    yield "has its kernel flipped", (*ops, Op("flip", axes=axes))
        for index, op in enumerate(ops):
            if op.name not in ("rearrange", "reorder", "transpose"):
                what = "has its kernel flipped by" if op.name == "flip" else "has"
                yield (
                    f"{what} an op that does not belong: {describe([op])}",
                    (*ops[:index], *ops[index + 1 :]),
                )

    def swaps(self, layers: Sequence[Layer]) -> Iterator[Alternative]:
        """Two layers that are each other's, then two tensors."""
        pieces = [
            [entry for entry in layer if sublayer(entry) == suffix]
            for layer in layers
            for suffix in dict.fromkeys(map(sublayer, layer))
        ]
        for one, other in combinations(pieces, 2):
            if len(one) > 1 and [e.shape for e in one] == [e.shape for e in other]:
                yield from self._swapped(list(zip(one, other, strict=True)))
        for pair in combinations(chain(*layers), 2):
            yield from self._swapped([pair])

    def _swapped(self, pairs: Sequence[tuple[Entry, Entry]]) -> Iterator[Alternative]:
        if all(a.shape == b.shape and a.is_filled and b.is_filled for a, b in pairs):
            both = [*pairs, *(pair[::-1] for pair in pairs)]
            edits = tuple(filled(a, b.sources, b.ops) for a, b in both)
            one, other = max(pairs, key=lambda pair: pair[0].size)
            along = ", and so are the other tensors of their layers" if len(pairs) > 1 else ""
            yield Alternative(f"{one.target} and {other.target} are swapped{along}.", edits)

    def other_layers(self, layer: Layer, offered: Sequence[Sequence[str]]) -> Iterator[Alternative]:
        """A whole layer from each source layer that got the same input."""
        for tensors in offered:
            choices = [
                [way for name in tensors for way in self._ways(entry, name)] for entry in layer
            ]
            for edits in islice(_assignments(choices), ASSIGNMENTS):
                yield self._resourced(layer, edits)

    def other_sources(self, layer: Layer, offered: Sequence[str]) -> Iterator[Alternative]:
        for entry in layer:
            fitting = [n for n in dict.fromkeys(offered) if self.sources[n].size == entry.size]
            for name in fitting[:FAR_SOURCES]:
                for way in self._ways(entry, name):
                    yield self._resourced([entry], [way])

    def _ways(self, entry: Entry, name: str) -> list[Entry]:
        tensor = self.sources.get(name)
        if tensor is None or is_float(tensor.dtype) != is_float(entry.dtype):
            return []
        own = [entry.ops] if entry.sources and fits([tensor.shape], entry.ops, entry.shape) else []
        ways = dict.fromkeys([*own, *plain_fits([tensor.shape], entry.shape)[:4]])
        return [filled(entry, [name], ops) for ops in ways]

    def _resourced(self, layer: Layer, edits: Sequence[Entry]) -> Alternative:
        changed = [(a, b) for a, b in zip(layer, edits, strict=True) if a.sources != b.sources]
        if not changed:
            pairs = [(a, b) for a, b in zip(layer, edits, strict=True) if a.ops != b.ops]
            return Alternative(what_was_wrong(*pairs[0]) if pairs else "", tuple(edits))
        changed.sort(key=lambda pair: -pair[0].size)
        return self._exchanged(what_was_wrong(*changed[0]), list(zip(layer, edits, strict=True)))

    def _exchanged(self, cause: str, pairs: Sequence[tuple[Entry, Entry]]) -> Alternative:
        """Whoever holds the new values gets the old ones, as most wrong sources come in pairs."""
        own = {old.target for old, _ in pairs}
        returned = [
            (old, filled(holders[0], old.sources, old.ops))
            for old, new in sorted(pairs, key=lambda pair: -pair[0].size)
            if len(holders := self._holders.get(origin(new), [])) == 1
            if holders[0].target not in own and holders[0].shape == old.shape
            if self._holders.get(origin(old)) == [old]
        ]
        if returned:
            cause = f"{returned[0][0].target} and {returned[0][1].target} are swapped."
        return Alternative(cause, tuple(new for _, new in (*pairs, *returned)))

    def parts(self, layer: Layer) -> Iterator[Alternative]:
        """Another slice of a fused source, or the sources of a join in another order."""
        ways = {entry.target: list(self._parts(entry)) for entry in layer}
        for group in (layer, *([entry] for entry in layer)):
            for edits in zip(*(ways[e.target] for e in group if ways[e.target]), strict=False):
                pairs = [(self.mapping[e.target], e) for e in edits]
                pairs = [(a, b) for a, b in pairs if (a.sources, a.ops) != (b.sources, b.ops)]
                for old, new in pairs[:1]:
                    cause = f"{old.target} takes the wrong slice of its source."
                    if len(new.sources) > 1:
                        order = ", ".join(new.sources)
                        cause = f"The parts of {old.target} are swapped: their order is {order}."
                    yield self._exchanged(cause, pairs)

    def _parts(self, entry: Entry) -> Iterator[Entry]:
        ops = entry.ops
        if 1 < len(entry.sources) <= 4 and any(op.name in ("concat", "stack") for op in ops):
            yield from (filled(entry, order, ops) for order in permutations(entry.sources))
        for index, op in enumerate(ops):
            if op.name == "slice" and not any(map(is_join, ops[:index])):
                shape = self.shapes(entry)[:1]
                length, size = (
                    result_shape(shape, ops[:n])[op["axis"]] for n in (index, index + 1)
                )
                starts = {*range(0, length, size or 1), *range(length - size, -1, -size or -1)}
                for start in sorted(starts)[:16]:
                    moved = Op("slice", axis=op["axis"], start=start, stop=start + size)
                    yield filled(entry, entry.sources, (*ops[:index], moved, *ops[index + 1 :]))

    def values(self, layer: Layer, near: Sequence[str]) -> Iterator[Alternative]:
        """Biases that are summed or counted twice, and norms that store their scale less one."""
        vectors = [entry for entry in layer if len(entry.shape) == 1]
        for entry in vectors[::-1] if len(vectors) > 1 else ():
            zeros = filled(entry, (), [Op("fill", value=0, shape=entry.shape)])
            if not entry.is_filled:
                yield Alternative(f"{entry.target} is unloaded: it must be zero.", (zeros,))
            elif any(e is not entry and set(e.sources) & set(entry.sources) for e in vectors):
                yield Alternative(f"{entry.target} counts a bias twice: it must be zero.", (zeros,))
        for entry in (entry for entry in vectors if len(entry.sources) == 1):
            for name in (n for n in near if n in self.unused):
                summed = filled(entry, (*entry.sources, name), (Op("sum"), *entry.ops))
                yield Alternative(f"{entry.target} has a missing bias: add {name}.", (summed,))
            for offset in (1, -1) if len(vectors) == len(layer) else ():
                shifted = filled(entry, entry.sources, (*entry.ops, Op("scale", offset=offset)))
                cause = f"{entry.target} needs an offset of {offset}: one norm adds 1 to its scale."
                yield Alternative(cause, (shifted,))

    def precedents(self, layer: Layer) -> Iterator[Alternative]:
        """As the same layer of another block is filled."""
        ways = []
        for entry in layer:
            siblings = [self.mapping[name] for name in self.mapping.siblings(entry.target)]
            examples = [e for e in siblings if e.is_filled and e.target != entry.target]
            ways.append(
                [
                    next((e for e in self.mapping.repeated(x) if e.target == entry.target), entry)
                    for x in (*examples[:2], *examples[2:][-1:])
                ]
            )
        for edits in zip(*ways, strict=False):
            yield from self._suggested(layer, edits)

    def proposals(self, layer: Layer) -> Iterator[Alternative]:
        if (other := self._second_opinion()) is not None:
            yield from self._suggested(layer, [other.get(e.target, e) for e in layer])

    def _suggested(self, layer: Layer, edits: Sequence[Entry]) -> Iterator[Alternative]:
        pairs = [
            (old, filled(old, new.sources, new.ops))
            for old, new in zip(layer, edits, strict=True)
            if new.is_filled and (old.sources, old.ops) != (new.sources, new.ops)
        ]
        for group in (pairs, *([pair] for pair in pairs)) if pairs else ():
            old, new = max(group, key=lambda pair: pair[0].size)
            yield Alternative(what_was_wrong(old, new), tuple(new for _, new in group))


def what_was_wrong(old: Entry, new: Entry) -> str:
    right = " and ".join(new.sources) or describe(new.ops)
    if not old.is_filled:
        return f"{old.target} is unloaded: it has no source, and must take {right}."
    if old.sources == new.sources:
        turns = [[op for op in entry.ops if op.name == "transpose"] for entry in (old, new)]
        what = "is transposed" if turns[0] != turns[1] else "is permuted"
        return f"{old.target} {what}: its ops must be: {describe(new.ops) or 'none'}."
    return f"{old.target} has the wrong source: it must take {right}."


def origin(entry: Entry) -> object:
    """Which of the source's values an entry takes, however it lays them out."""
    return frozenset(entry.sources), tuple(op for op in entry.ops if op.name == "slice")


def _assignments(choices: Sequence[Sequence[Entry]]) -> Iterator[tuple[Entry, ...]]:
    """One choice for each tensor, with no source taken twice."""
    if not choices:
        yield ()
    elif _can_be_dealt([frozenset(e.sources for e in ways) for ways in choices]):
        for first in choices[0]:
            rest = [[e for e in ways if e.sources != first.sources] for ways in choices[1:]]
            yield from ((first, *others) for others in _assignments(rest))


def _can_be_dealt(offers: Sequence[frozenset[object]]) -> bool:
    return all(len(offer) >= offers.count(offer) for offer in offers)
