"""Repeat one entry's answer in the other blocks of a model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from math import gcd
from typing import NamedTuple

from ..entries import Doubt, Entry
from ..naming.families import Family, family_of, split_indices, split_leaf
from ..ops import Ops
from ..ops.fitting import refit
from ..tensor import Tensor


class _Partners(NamedTuple):
    sources: dict[str, str]  # by target
    is_guess: bool = False


def repeat(
    example: Entry,
    siblings: Sequence[Entry],
    sources: Mapping[str, Tensor],
    source_families: Mapping[Family, list[str]],
) -> Iterator[Entry]:
    """The example's answer for each sibling that it fits. `siblings` holds the example too.

    Where nothing shows how the source's blocks line up with the target's, they are `review`.
    """
    partners = [
        _partners(example, place, siblings, source_families.get(family_of(name), []))
        for place, name in enumerate(example.sources)
    ]
    is_guess = any(partner.is_guess for partner in partners)
    doubt = Doubt("pairing", f"It follows {example.target}, but the blocks may line up otherwise.")
    old = [sources[name].shape for name in example.sources]
    adapted = lru_cache(maxsize=None)(lambda new, want: refit(example.ops, old, list(new), want))
    for sibling in siblings:
        if not all(sibling.target in partner.sources for partner in partners):
            continue
        names = tuple(partner.sources[sibling.target] for partner in partners)
        ops: Ops | None = example.ops
        if example.is_filled:
            ops = adapted(tuple(sources[name].shape for name in names), sibling.shape)
        if ops is None:
            continue
        entry = replace(sibling, sources=names, ops=ops).judged_like(example)
        is_open = is_guess and entry.target != example.target
        yield entry.proposed("", [doubt], "answer") if is_open else entry


def with_ops_of(example: Entry, sibling: Entry, sources: Mapping[str, Tensor]) -> Iterator[Entry]:
    """The sibling with its own sources and the example's ops, if those fit it."""
    ops: Ops | None = example.ops
    if all(name in sources for name in (*example.sources, *sibling.sources)):
        old, new = ([sources[name].shape for name in e.sources] for e in (example, sibling))
        ops = refit(example.ops, old, new, sibling.shape)
    elif sibling.shape != example.shape or len(sibling.sources) != len(example.sources):
        ops = None
    if ops is not None:
        yield replace(sibling, ops=ops).judged_like(example)


def _partners(
    example: Entry, place: int, siblings: Sequence[Entry], sources: list[str]
) -> _Partners:
    """For each target, the source that is to it as the example's is to the example."""
    target, source = example.target, example.sources[place]
    targets = [sibling.target for sibling in siblings]
    taken = {s.target: s.sources[min(place, len(s.sources) - 1)] for s in siblings if s.sources}
    by_indices = {split_indices(name)[1]: name for name in sources}
    if in_own_blocks := _in_own_blocks(target, source, targets, taken, by_indices):
        return _Partners(in_own_blocks)
    if len(taken) > 2 or taken.get(target) == source:
        taken.pop(target, None)  # it is being corrected, so the others are better evidence
    # The indices that vary go together from the left. A source can have more of them: one
    # expert's index, when a target stacks the experts.
    varying = _varying(targets)
    links = list(zip(varying, _varying(sources), strict=False))
    if len(targets) == len(sources):
        position = targets.index(target)
        if sources[position] == source:
            return _Partners(dict(zip(targets, sources, strict=True)))
        is_at_end = position in (0, len(targets) - 1)
        if sources[-1 - position] == source:
            is_shown = is_at_end or any(_seen_stride(taken, source, *link) == -1 for link in links)
            return _Partners(dict(zip(targets, sources[::-1], strict=True)), not is_shown)
    if len(links) != len(varying):
        return _Partners({target: source})
    strides, is_guess = [], False
    for here, there in links:
        stride = _seen_stride(taken, source, here, there)
        if not stride:
            has_other_evidence = stride is not None
            stride, is_plain = _likely_stride(targets, sources, here, there)
            is_guess |= has_other_evidence or not is_plain
        strides.append(stride)
    start, found = split_indices(target)[1], {}
    for name in targets:
        indices, is_whole = list(split_indices(source)[1]), True
        for (here, there), stride in zip(links, strides, strict=True):
            steps = split_indices(name)[1][here] - start[here]
            shift, rest = divmod(steps * stride.numerator, stride.denominator)
            indices[there] += shift
            is_whole &= not rest
        if is_whole and tuple(indices) in by_indices:
            found[name] = by_indices[tuple(indices)]
    return _Partners(found, is_guess)


def _in_own_blocks(
    target: str,
    source: str,
    targets: list[str],
    taken: Mapping[str, str],
    by_indices: Mapping[tuple[int, ...], str],
) -> dict[str, str]:
    """If the edit takes another layer of the same block, each sibling stays in its block."""
    (old, was), (new, now) = split_indices(taken.get(target, source)), split_indices(source)
    if old == new or (old[:-1], was) != (new[:-1], now):
        return {}
    found = {
        name: by_indices[indices]
        for name, own in taken.items()
        for family, indices in [split_indices(own)]
        if family[:-1] == new[:-1] and indices in by_indices
    }
    return found if len(set(found.values())) == len(targets) else {}


def _seen_stride(taken: Mapping[str, str], source: str, here: int, there: int) -> Fraction | None:
    """How far the siblings' present sources move for each block. 0 if they do not agree."""
    series = family_of(source)[: there + 1]
    points = [
        (split_indices(target)[1][here], indices[there])
        for target, name in taken.items()
        for family, indices in [split_indices(name)]
        if family[: there + 1] == series and len(indices) > there
    ]
    steps = Counter((b[1] - a[1], b[0] - a[0]) for a, b in pairwise(points) if a[0] != b[0])
    strides: Counter[Fraction] = Counter()
    for step, count in steps.items():
        strides[Fraction(*step)] += count
    if not strides:
        return None
    stride, count = strides.most_common(1)[0]
    return stride if count > strides.total() / 2 else Fraction(0)


def _likely_stride(
    targets: list[str], sources: list[str], here: int, there: int
) -> tuple[Fraction, bool]:
    """The stride that the names alone suggest, and whether they leave room for no other."""
    ours = sorted({split_indices(name)[1][here] for name in targets})
    theirs = sorted({split_indices(name)[1][there] for name in sources})
    our_step, their_step = (gcd(*(b - a for a, b in pairwise(side))) for side in (ours, theirs))
    times = len(theirs) // len(ours)
    # In `dense_7/kernel` the number counts layers, of which each block has several.
    counts_layers = len(split_leaf(family_of(sources[0])[there + 1])[0]) <= 1
    stride = Fraction(their_step * max(times, 1), our_step) if counts_layers else Fraction(1)
    return stride, our_step == their_step and times < 2


def _varying(names: Iterable[str]) -> list[int]:
    columns = zip(*(split_indices(name)[1] for name in names), strict=True)
    return [position for position, column in enumerate(columns) if len(set(column)) > 1]
