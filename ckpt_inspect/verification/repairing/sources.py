"""Strategies that give a tensor another source, or another part of its source."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, combinations, islice, permutations

from ...dtypes import is_float
from ...mapping import Entry
from ...ops import Op, Slice, is_join, result_shape
from ...ops.fitting import fits, plain_fits
from .alternatives import (
    Alternative,
    Draft,
    Suspect,
    filled,
    origin,
    sublayer,
    what_was_wrong,
)

ASSIGNMENTS = 32  # the most ways to assign one source layer's tensors to a target layer
FAR_SOURCES = 24  # the most sources of the right size to try for one tensor


def swaps(draft: Draft, *layers: Suspect) -> Iterator[Alternative]:
    """Exchange the sources of two layers, then of two tensors."""
    pieces = [
        [entry for entry in layer.entries if sublayer(entry) == suffix]
        for layer in layers
        for suffix in dict.fromkeys(map(sublayer, layer.entries))
    ]
    for one, other in combinations(pieces, 2):
        if len(one) > 1 and [e.shape for e in one] == [e.shape for e in other]:
            yield from _swapped(list(zip(one, other, strict=True)))
    for pair in combinations(chain(*(layer.entries for layer in layers)), 2):
        yield from _swapped([pair])


def _swapped(pairs: Sequence[tuple[Entry, Entry]]) -> Iterator[Alternative]:
    if all(a.shape == b.shape and a.is_filled and b.is_filled for a, b in pairs):
        both = [*pairs, *(pair[::-1] for pair in pairs)]
        edits = tuple(filled(a, b.sources, b.ops) for a, b in both)
        one, other = max(pairs, key=lambda pair: pair[0].size)
        along = ", and so are the other tensors of their layers" if len(pairs) > 1 else ""
        yield Alternative(f"{one.target} and {other.target} are swapped{along}.", edits)


def other_layers(draft: Draft, layer: Suspect) -> Iterator[Alternative]:
    """Fill the whole layer from each source layer that got the same input."""
    for tensors in layer.same_input:
        choices = [
            [way for name in tensors for way in _ways(draft, entry, name)]
            for entry in layer.entries
        ]
        for edits in islice(_assignments(choices), ASSIGNMENTS):
            yield _with_new_sources(draft, layer.entries, edits)


def unused_sources(draft: Draft, layer: Suspect) -> Iterator[Alternative]:
    """Fill one tensor from a nearby source that nothing uses."""
    return _taking(draft, layer, draft.unused_near(layer))


def any_sources(draft: Draft, layer: Suspect) -> Iterator[Alternative]:
    """Fill one tensor from any source of its size: nearby ones first, then unused ones."""
    return _taking(draft, layer, [*layer.nearby, *draft.unused, *draft.sources])


def _taking(draft: Draft, layer: Suspect, offered: Sequence[str]) -> Iterator[Alternative]:
    for entry in layer.entries:
        fitting = [n for n in dict.fromkeys(offered) if draft.sources[n].size == entry.size]
        for name in fitting[:FAR_SOURCES]:
            for way in _ways(draft, entry, name):
                yield _with_new_sources(draft, [entry], [way])


def _ways(draft: Draft, entry: Entry, name: str) -> list[Entry]:
    tensor = draft.sources.get(name)
    if tensor is None or is_float(tensor.dtype) != is_float(entry.dtype):
        return []
    own = [entry.ops] if entry.sources and fits([tensor.shape], entry.ops, entry.shape) else []
    ways = dict.fromkeys([*own, *plain_fits([tensor.shape], entry.shape)[:4]])
    return [filled(entry, [name], ops) for ops in ways]


def _with_new_sources(draft: Draft, layer: Sequence[Entry], edits: Sequence[Entry]) -> Alternative:
    changed = [(a, b) for a, b in zip(layer, edits, strict=True) if a.sources != b.sources]
    if not changed:
        pairs = [(a, b) for a, b in zip(layer, edits, strict=True) if a.ops != b.ops]
        return Alternative(what_was_wrong(*pairs[0]) if pairs else "", tuple(edits))
    changed.sort(key=lambda pair: -pair[0].size)
    return _exchanged(draft, what_was_wrong(*changed[0]), list(zip(layer, edits, strict=True)))


def _exchanged(draft: Draft, cause: str, pairs: Sequence[tuple[Entry, Entry]]) -> Alternative:
    """The entry that held the new source gets the old one, since most wrong sources are swaps."""
    own = {old.target for old, _ in pairs}
    returned = [
        (old, filled(holders[0], old.sources, old.ops))
        for old, new in sorted(pairs, key=lambda pair: -pair[0].size)
        if len(holders := draft.holders.get(origin(new), [])) == 1
        if holders[0].target not in own and holders[0].shape == old.shape
        if draft.holders.get(origin(old)) == [old]
    ]
    if returned:
        cause = f"{returned[0][0].target} and {returned[0][1].target} are swapped."
    return Alternative(cause, tuple(new for _, new in (*pairs, *returned)))


def fused_parts(draft: Draft, layer: Suspect) -> Iterator[Alternative]:
    """Another slice of a fused source, or the sources of a join in another order."""
    ways = {entry.target: list(_parts(draft, entry)) for entry in layer.entries}
    for group in (layer.entries, *([entry] for entry in layer.entries)):
        for edits in zip(*(ways[e.target] for e in group if ways[e.target]), strict=False):
            pairs = [(draft.mapping[e.target], e) for e in edits]
            pairs = [(a, b) for a, b in pairs if a.recipe != b.recipe]
            for old, new in pairs[:1]:
                cause = f"{old.target} takes the wrong slice of its source."
                if len(new.sources) > 1:
                    order = ", ".join(new.sources)
                    cause = f"The parts of {old.target} are swapped: their order is {order}."
                yield _exchanged(draft, cause, pairs)


def _parts(draft: Draft, entry: Entry) -> Iterator[Entry]:
    ops = entry.ops
    if 1 < len(entry.sources) <= 4 and any(is_join(op) and not op.changes_values for op in ops):
        yield from (filled(entry, order, ops) for order in permutations(entry.sources))
    for index, op in enumerate(ops):
        if isinstance(op, Slice) and not any(map(is_join, ops[:index])):
            shape = draft.shapes(entry)[:1]
            length, size = (result_shape(shape, ops[:n])[op["axis"]] for n in (index, index + 1))
            starts = {*range(0, length, size or 1), *range(length - size, -1, -size or -1)}
            for start in sorted(starts)[:16]:
                moved = Op("slice", axis=op["axis"], start=start, stop=start + size)
                yield filled(entry, entry.sources, (*ops[:index], moved, *ops[index + 1 :]))


def like_other_blocks(draft: Draft, layer: Suspect) -> Iterator[Alternative]:
    """Fill the layer as the same layer of another block is filled."""
    ways = []
    for entry in layer.entries:
        siblings = [draft.mapping[name] for name in draft.mapping.siblings(entry.target)]
        examples = [e for e in siblings if e.is_filled and e.target != entry.target]
        ways.append(
            [
                next((e for e in draft.mapping.repeated(x) if e.target == entry.target), entry)
                for x in (*examples[:2], *examples[2:][-1:])
            ]
        )
    for edits in zip(*ways, strict=False):
        yield from _suggested(layer.entries, edits)


def as_proposed(draft: Draft, *layers: Suspect) -> Iterator[Alternative]:
    """Fill the layers as the matcher would, given the order of execution."""
    entries = [entry for layer in layers for entry in layer.entries]
    if (other := draft.proposal) is not None:
        yield from _suggested(entries, [other.get(e.target, e) for e in entries])


def _suggested(layer: Sequence[Entry], edits: Sequence[Entry]) -> Iterator[Alternative]:
    pairs = [
        (old, filled(old, new.sources, new.ops))
        for old, new in zip(layer, edits, strict=True)
        if new.is_filled and old.recipe != new.recipe
    ]
    for group in (pairs, *([pair] for pair in pairs)) if pairs else ():
        old, new = max(group, key=lambda pair: pair[0].size)
        yield Alternative(what_was_wrong(old, new), tuple(new for _, new in group))


def _assignments(choices: Sequence[Sequence[Entry]]) -> Iterator[tuple[Entry, ...]]:
    """One choice for each tensor, with no source taken twice."""
    if not choices:
        yield ()
    elif _has_enough([frozenset(e.sources for e in ways) for ways in choices]):
        for first in choices[0]:
            rest = [[e for e in ways if e.sources != first.sources] for ways in choices[1:]]
            yield from ((first, *others) for others in _assignments(rest))


def _has_enough(offers: Sequence[frozenset[object]]) -> bool:
    return all(len(offer) >= offers.count(offer) for offer in offers)
