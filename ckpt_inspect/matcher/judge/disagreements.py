"""Pairs for which names, numbers, order and shapes point different ways. None of them is sure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from ...naming.families import split_indices
from .. import vocabulary
from ..assign.assignment import Assignment
from ..assign.similarity import same_path

Doubts = Iterator[tuple[int, str]]  # by the index of the pair


def disagreements(found: Assignment) -> Doubts:
    is_told = found.chosen(found.pinned.kinds)
    for check in _CHECKS:
        yield from ((index, doubt) for index, doubt in check(found) if not is_told[index])


def _one_kind_of_evidence(found: Assignment) -> Doubts:
    """The other evidence prefers another pair.

    Equal names, exclusive names, and equal numbers in series of one length overrule it.
    """
    is_twin = found.chosen(found.same_path)
    is_placed = found.chosen(found.repeats.same_place & found.repeats.same_index)
    for pair, without, row, column in found.contested:
        is_counted = without == "numbers" and is_placed[pair] and found.targets[pair].indices
        if not (is_twin[pair] or is_counted or found.names.conflict[row, column]):
            one, other = found.target.layers[row].label, found.source.layers[column].label
            yield (
                pair,
                f"Only the {without} speak{'s' * (without == 'order')} against {other} for {one}.",
            )


def _spare_with_its_number(found: Assignment) -> Doubts:
    """Block 1 is paired with block 0, while the other side's block 1 stays without a partner."""
    sides = (
        (found.target, found.targets, found.sources),
        (found.source, found.sources, found.targets),
    )
    for side, paired, partners in sides:
        spare = {(x.family, x.shape, x.indices): x for x in set(side.layers) - set(paired)}
        taken = {(x.family, x.indices) for x in partners}
        for index, (own, other) in enumerate(zip(paired, partners, strict=True)):
            rival = spare.get((own.family, own.shape, other.indices))
            if rival and (other.family, own.indices) not in taken:
                yield index, f"{rival.label} has the number of {other.label}, and no partner."


def _numbers_against_order(found: Assignment) -> Doubts:
    for index, (one, other) in enumerate(zip(found.targets, found.sources, strict=True)):
        if (
            one.falls != other.falls
            and one.numbers != other.numbers
            and not one.roles & other.roles
        ):
            yield index, "One side lists these layers by falling numbers, so they may be reversed."


def _counted_from_either_end(found: Assignment) -> Doubts:
    """Equal blocks of a top-down path are numbered as they run, or by their resolution."""
    equals = Counter((layer.family, layer.shape) for layer in found.sources)
    for index, (one, other) in enumerate(zip(found.targets, found.sources, strict=True)):
        is_on_feature_map = one.kind == "conv" or "mean" in one.tensors
        if not is_on_feature_map or vocabulary.TOP_DOWN.isdisjoint(one.concepts | other.concepts):
            continue
        ours, theirs = (split_indices(layer.main.name)[1][:1] for layer in (one, other))
        if ours and theirs and ours != theirs and equals[other.family, other.shape] > 1:
            yield index, "The sides number this top-down path differently, so it may be reversed."


def _name_against_shape(found: Assignment) -> Doubts:
    """A dense layer that passes over its namesake, which fits it only transposed."""
    turned = same_path(found.target.layers, found.source.layers) & (found.fit > 0)
    turned &= ~found.same_path & found.same_path.any()
    for row, column in zip(*np.nonzero(turned), strict=True):
        one, other = found.target.layers[row], found.source.layers[column]
        if one.shape != other.shape:
            for index in np.flatnonzero((found.rows == row) != (found.columns == column)):
                yield index, f"{other.label} has the name of {one.label}, and fits it transposed."


def _module_left_behind(found: Assignment) -> Doubts:
    """One layer of a head whose others are unused, in a module of another name: another task."""
    alone = [layer for layer in found.source.layers if not layer.indices]
    members = Counter(layer.path[:-1] for layer in alone)
    used = Counter(layer.path[:-1] for layer in found.sources if not layer.indices)
    in_trunk = {
        x.path[:depth] for x in found.source.layers if x.indices for depth in range(len(x.path))
    }
    is_twin = found.chosen(found.same_path)
    for index, (one, other) in enumerate(zip(found.targets, found.sources, strict=True)):
        module = other.path[:-1]
        is_head = other.kind == "dense" and not other.indices and module and module not in in_trunk
        is_renamed = one.templates[-2:] != other.templates[-2:] and not is_twin[index]
        if is_head and is_renamed and 2 * used[module] <= members[module]:
            yield (
                index,
                f"The rest of {other.label}'s module is unused, so it may serve another task.",
            )


_CHECKS = (
    _numbers_against_order,
    _counted_from_either_end,
    _name_against_shape,
    _module_left_behind,
    _spare_with_its_number,
    _one_kind_of_evidence,
)
