"""Alternatives that reorder values within one axis, which no shape can show."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, combinations, permutations
from typing import NamedTuple

from ...mapping import Entry
from ...ops import Op, Ops, recipes
from .alternatives import Alternative, Draft, Suspect, filled, names, sublayer, what_was_wrong

Make = Callable[[int, int, int], Op]  # from a tensor's rank, an axis and that axis's length
_HEAD_SIZES = (64, 128, 32, 16, 8, 4)


class Group(NamedTuple):
    """Tensors that are permuted together, and the axis of their outputs: 0, or -1 for x @ W."""

    entries: tuple[Entry, ...]
    axis: int

    @property
    def largest(self) -> Entry:
        return max(self.entries, key=lambda entry: (len(entry.shape), entry.size))

    @property
    def length(self) -> int:
        return self.largest.shape[self.axis]

    def permuted(self, make: Make) -> tuple[Entry, ...]:
        """Each tensor that has the axis gets the op, in place of any other permutation."""
        return tuple(
            filled(e, e.sources, (*_plain(e).ops, make(rank, self.axis % rank, self.length)))
            for e in self.entries
            if (rank := len(e.shape)) and e.shape[self.axis] == self.length
        )

    def subgroups(self) -> list[Group]:
        """Those that could share a mistake: all, one direction of an RNN, a kind, each alone."""
        keys: list[Callable[[Entry], object]] = [
            lambda entry: None,
            sublayer,
            lambda entry: entry.shape[self.axis],
            lambda entry: len(entry.shape),
            lambda entry: (len(entry.shape), sublayer(entry)),
            lambda entry: entry.target,
        ]
        found = (
            tuple(entry for entry in self.entries if key(entry) == key(one))
            for key in keys
            for one in self.entries
        )
        return [Group(entries, self.axis) for entries in dict.fromkeys(found)]


def _groups(layers: Sequence[Suspect]) -> list[Group]:
    """For each layer, one for each axis that its outputs can lie along."""
    return [
        Group(entries, axis)
        for layer in layers
        if (entries := tuple(entry for entry in layer.entries if entry.sources and entry.shape))
        for axis in layer.output_axes
    ]


def _divisors(length: int, likely: Sequence[int]) -> list[int]:
    found = [n for n in range(2, length // 2 + 1) if length % n == 0]
    return list(dict.fromkeys([*(n for n in likely if n in found), *found]))


def _head_sizes(length: int, hints: Sequence[int]) -> list[int]:
    """`hints` are numbers of heads or sizes of heads that the model's attributes mention."""
    likely = [*(length // n for n in hints if length % n == 0), *hints, *_HEAD_SIZES]
    return [size for size in (*_divisors(length, likely), length) if 2 <= size <= 256]


def _is_permutation(op: Op) -> bool:
    if op.name == "rearrange":  # within an axis, the pattern keeps its groups where they are
        left, _, right = (re.sub(r"\(.*?\)", "_", s).split() for s in op["pattern"].partition("->"))
        return left == right
    return op.name == "reorder"


def _plain(entry: Entry) -> Entry:
    return replace(entry, ops=tuple(op for op in entry.ops if not _is_permutation(op)))


def _what(op: Op) -> str:
    if op.name == "reorder":
        return "gate order"
    sizes = op.get("sizes", {})
    if "parts" in sizes or ("channels" not in sizes and 3 in sizes.values()):
        return "per-head permutation"
    is_rotary = "channels" not in sizes and 2 in sizes.values()
    return "rotary permutation" if is_rotary else "flatten order"


def undone(draft: Draft, *suspects: Suspect) -> Iterator[Alternative]:
    """Without a permutation that the mapping applies."""
    layers = _groups(suspects)
    permuted = [Group(tuple(e for e in x.entries if _plain(e) != e), x.axis) for x in layers]
    permuted = [group for group in permuted if group.entries]
    choices = chain(
        *(combinations(permuted, count) for count in (1, 2, 3)),
        ([part] for group in permuted for part in group.subgroups()),
    )
    for groups in choices:
        entries = [entry for group in groups for entry in group.entries]
        what = _what(next(op for op in entries[0].ops if _is_permutation(op)))
        edits = tuple(filled(entry, entry.sources, _plain(entry).ops) for entry in entries)
        yield Alternative(f"The {what} applied to {names(edits)} does not belong there.", edits)


def bias_like_weight(draft: Draft, suspect: Suspect) -> Iterator[Alternative]:
    """A bias that is loaded, and permuted as the outputs of its layer's matrix are."""
    layer, offered = suspect.entries, draft.unused_near(suspect)
    ops = [op for entry in layer if len(entry.shape) > 1 for op in entry.ops]
    for op in filter(_is_permutation, ops):
        if op.name == "reorder":
            op = recipes.reorder(0, op["order"])
        else:
            pattern = " -> ".join(re.findall(r"\(.*?\)", op["pattern"])[:2])
            op = Op("rearrange", pattern=pattern, sizes=op.get("sizes", {}))
        for entry in (entry for entry in layer if len(entry.shape) == 1):
            plain = [(entry.sources, _plain(entry).ops)] if entry.sources else []
            for sources, before in plain or [((name,), ()) for name in offered]:
                new = filled(entry, sources, (*before, op))
                cause = f"{entry.target} lacks the {_what(op)} that its weight has."
                yield Alternative(cause if plain else what_was_wrong(entry, new), (new,))


def rotary(draft: Draft, *suspects: Suspect) -> Iterator[Alternative]:
    """On two projections with one head size, on their per-head norms too, or on one alone."""
    layers, hints = _groups(suspects), draft.hints.heads
    dense = [x for x in layers if len(x.largest.shape) == 2 and len(x.entries) <= 2]
    choices = [*combinations(dense, 2), *([part] for x in dense for part in x.subgroups())]
    sizes = dict.fromkeys(size for x in dense for size in _head_sizes(x.length, hints))
    for size in (size for size in sizes if size % 2 == 0 and size > 2):
        norms = [x for x in layers if x.largest.shape == (size,)]
        for groups in (c for c in choices if all(x.length % size == 0 for x in c)):
            for to_halves in (True, False):
                for chosen in (groups, (*groups, *norms)):
                    make = partial(_rotary, size, to_halves)
                    edits = tuple(chain(*(group.permuted(make) for group in chosen)))
                    pairs = "half a head apart" if to_halves else "as neighbours"
                    yield Alternative(
                        f"A rotary permutation is missing or wrong on {names(edits)}: the target "
                        f"pairs channels {pairs}, in heads of {size}.",
                        edits,
                    )


def _rotary(size: int, to_halves: bool, rank: int, axis: int, length: int) -> Op:
    return recipes.rotary(rank, axis, length // size, to_halves=to_halves)


def per_head(draft: Draft, *suspects: Suspect) -> Iterator[Alternative]:
    """One side holds a fused q, k and v head by head, and the other in three blocks."""
    layers, hints = _groups(suspects), draft.hints.heads
    fused = [g for x in layers for g in x.subgroups()[:6] if g.length > min(x.largest.shape)]
    split = [x for x in layers if any(op.name == "slice" for op in x.largest.ops)]
    for parts in (3, 2):
        for group in (group for group in fused if group.length % parts == 0):
            for heads in _head_counts(group.length // parts, hints):
                for to_blocks in (True, False):
                    make = partial(_per_head, heads, parts, to_blocks)
                    yield _per_head_fault(group.permuted(make), heads)
        for heads in _head_counts(split[0].length, hints) if split else ():
            entries = (entry for group in split for entry in group.entries)
            edits = (filled(e, e.sources, _before_slice(e, heads, parts)) for e in entries)
            yield _per_head_fault(tuple(edits), heads)


def _head_counts(length: int, hints: Sequence[int]) -> list[int]:
    return [length // size for size in _head_sizes(length, hints) if size < length]


def _per_head(heads: int, parts: int, to_blocks: bool, rank: int, axis: int, _: int = 0) -> Op:
    return recipes.per_head(rank, axis, heads, parts, to_blocks=to_blocks)


def _before_slice(entry: Entry, heads: int, parts: int) -> Ops:
    ops = _plain(entry).ops
    for at, op in enumerate(ops):
        if op.name == "slice":
            return (
                *ops[:at],
                _per_head(heads, parts, True, len(entry.shape), op["axis"]),
                *ops[at:],
            )
    return entry.ops


def _per_head_fault(edits: tuple[Entry, ...], heads: int) -> Alternative:
    return Alternative(
        f"A per-head permutation is missing or wrong on {names(edits)}: one side holds the fused "
        f"parts head by head, for {heads} heads.",
        edits,
    )


def blocks(draft: Draft, *suspects: Suspect) -> Iterator[Alternative]:
    """Recurrent gates, or the parts of a fused projection, in another order."""
    layers = _groups(suspects)
    dense = [x for x in layers if len(x.largest.shape) > 1]
    shapes = [entry.shape for x in dense for entry in x.entries if len(entry.shape) == 2]
    ratios = [max(shape) // min(shape) for shape in shapes[::-1] if max(shape) % min(shape) == 0]
    counts = [n for n in dict.fromkeys([*ratios, 2, 3, 4]) if 2 <= n <= (3 if dense[2:] else 4)]
    pairs = [pair for pair in combinations(dense, 2) if pair[0].length == pair[1].length]
    for groups in (*pairs[:1], *([part] for x in dense for part in x.subgroups())):
        for count in (n for n in counts if groups[0].length % n == 0):
            for order in list(permutations(range(count)))[1:]:
                edits = tuple(chain(*(g.permuted(partial(_reorder, order)) for g in groups)))
                yield Alternative(
                    f"The gate order of {names(edits)} differs: its {count} blocks are swapped, "
                    f"and must go in the order {list(order)}.",
                    edits,
                )


def _reorder(order: Sequence[int], rank: int, axis: int, length: int) -> Op:
    return recipes.reorder(axis, order)


def input_orders(draft: Draft, layer: Suspect) -> Iterator[Alternative]:
    for group in _groups([layer]):
        yield from _input_orders(group, draft.hints.channels)


def _input_orders(layer: Group, hints: Sequence[int]) -> Iterator[Alternative]:
    """For a layer that gets the right values in another order: a flatten, a concat, BGR."""
    entry = layer.largest
    if len(entry.shape) < 2:
        return
    inputs = Group((entry,), 1 if layer.axis == 0 else -2)
    for order in ((1, 0), (2, 1, 0)):
        edits = inputs.permuted(partial(_reorder, order))
        yield Alternative(f"The input channels of {entry.target} are swapped.", edits)
    for channels in _divisors(inputs.length, hints):
        for to_first in (True, False):
            yield Alternative(
                f"The flatten order of {entry.target} differs: the target flattens "
                f"{channels} channels {'first' if to_first else 'last'}.",
                inputs.permuted(partial(_flattened, channels, to_first)),
            )


def _flattened(channels: int, to_first: bool, rank: int, axis: int, length: int) -> Op:
    return recipes.flatten_order(rank, axis, channels, to_channels_first=to_first)


def attention_scales(draft: Draft, *suspects: Suspect) -> Iterator[Alternative]:
    """Scaling a projection shows that the scores are scaled wrongly. The code must mend that."""
    layers, hints = _groups(suspects), draft.hints.heads
    dense = [x for x in layers if len(x.largest.shape) == 2]
    width = max((x.length for x in dense), default=0)
    for group in dense[:2] if len(dense) > 2 else ():
        for size in _head_sizes(width, hints):
            for factor in (size**-0.5, size**0.5, (width / size) ** 0.5, (size / width) ** 0.5):
                scale = Op("scale", factor=factor)
                yield Alternative(
                    f"The attention scale differs: multiply the target's scores by {factor:.4g}.",
                    tuple(filled(e, e.sources, (*e.ops, scale)) for e in group.entries),
                    is_code=True,
                )
