"""Repeat one entry's answer in the other blocks of a model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ..entries import Entry
from ..naming.families import Family, family_of, split_indices
from ..ops import Ops
from ..ops.fitting import refit
from ..tensor import Tensor


def repeat(
    example: Entry,
    siblings: Sequence[Entry],
    sources: Mapping[str, Tensor],
    source_families: Mapping[Family, list[str]],
) -> Iterator[Entry]:
    """The example's answer for each sibling that it fits. `siblings` holds the example too."""
    targets = [sibling.target for sibling in siblings]
    partners = [
        _partners(example.target, name, targets, source_families.get(family_of(name), []))
        for name in example.sources
    ]
    old = [sources[name].shape for name in example.sources]
    for sibling in siblings:
        if not all(sibling.target in partner for partner in partners):
            continue
        names = tuple(partner[sibling.target] for partner in partners)
        ops = example.ops
        if example.is_filled:
            adapted = refit(ops, old, [sources[name].shape for name in names], sibling.shape)
            if adapted is None:
                continue
            ops = adapted
        yield replace(sibling, sources=names, ops=ops).judged_like(example)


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


def _partners(target: str, source: str, targets: list[str], sources: list[str]) -> dict[str, str]:
    """For each target, the source that is to it as `source` is to `target`."""
    if len(targets) == len(sources):
        for order in (sources, sources[::-1]):
            if order[targets.index(target)] == source:
                return dict(zip(targets, order, strict=True))
    # Otherwise the indices that vary go together from the left, each with its own shift.
    # A source can have more of them: one expert's index, when a target stacks the experts.
    links = list(zip(_varying(targets), _varying(sources), strict=False))
    if len(links) != len(_varying(targets)):
        return {target: source}
    by_indices = {split_indices(name)[1]: name for name in sources}
    start, found = split_indices(target)[1], {}
    for name in targets:
        indices = list(split_indices(source)[1])
        for here, there in links:
            indices[there] += split_indices(name)[1][here] - start[here]
        if tuple(indices) in by_indices:
            found[name] = by_indices[tuple(indices)]
    return found


def _varying(names: Iterable[str]) -> list[int]:
    columns = zip(*(split_indices(name)[1] for name in names), strict=True)
    return [position for position, column in enumerate(columns) if len(set(column)) > 1]
