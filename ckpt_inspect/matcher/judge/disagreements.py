"""Pairs for which names, numbers, order and shapes point different ways. None of them is sure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from ..assign.assignment import Assignment
from ..assign.similarity import same_path

Doubts = Iterator[tuple[int, str]]  # by the index of the pair


def disagreements(found: Assignment) -> Doubts:
    is_told = found.chosen(found.pinned.kinds)
    for check in (_numbers_against_order, _name_against_shape, _module_left_behind):
        yield from ((index, doubt) for index, doubt in check(found) if not is_told[index])


def _numbers_against_order(found: Assignment) -> Doubts:
    for index, (one, other) in enumerate(zip(found.targets, found.sources, strict=True)):
        if (
            one.falls != other.falls
            and one.numbers != other.numbers
            and not one.roles & other.roles
        ):
            yield index, "One side lists these layers by falling numbers, so they may be reversed."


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
