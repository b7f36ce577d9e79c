"""Pairs that the user has fixed, and what they imply for similar layers and blocks."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...dtypes import Array
from .. import words
from ..layer import Layer
from .repeats import ranks
from .similarity import Layers, codes


@dataclass
class Pins:
    """The user's pairs of target and source layer, and which target matrices are transposed."""

    given: list[tuple[Layer, Layer]]
    transposed: dict[Layer, bool] = field(default_factory=dict)


class PinEvidence(NamedTuple):
    """Boolean matrices over target and source layers."""

    given: Array  # the pair itself is pinned
    kinds: Array  # the same two kinds of layer are a given pair
    places: Array  # their blocks are, or their indices follow the same linear rule


def pin_evidence(targets: Layers, sources: Layers, pins: Pins) -> PinEvidence:
    given = np.zeros((len(targets), len(sources)), bool)
    if not pins.given:
        return PinEvidence(given, given, given)
    row_of, column_of = ({x: i for i, x in enumerate(side)} for side in (targets, sources))
    cells = [(row_of[a], column_of[b]) for a, b in pins.given if a in row_of and b in column_of]
    rows, columns = np.array(cells, np.intp).reshape(-1, 2).T
    given[rows, columns] = True

    def linked(key: Callable[[Layer], Hashable]) -> Array:
        ours, theirs = (codes(map(key, side))[0] for side in (targets, sources))
        links = np.zeros((ours.max() + 1, theirs.max() + 1), bool)
        links[ours[rows], theirs[columns]] = True
        return links[np.ix_(ours, theirs)]

    places = linked(_block) | _shifted(targets, sources, cells)
    places[:, columns] = False
    return PinEvidence(given, linked(lambda layer: layer.family), places | given)


def _series(layer: Layer) -> tuple[str, ...]:
    """The words of the path as far as its last block index."""
    numbered = [
        i
        for i, segment in enumerate(layer.path[: -1 if layer.own_numbers else None])
        if words.numbers(segment)
    ]
    return layer.templates[: numbered[-1] + 1] if numbered else ()


def _block(layer: Layer) -> Hashable:
    return (_series(layer), layer.indices) if layer.indices else layer


def _shifted(targets: Layers, sources: Layers, cells: Sequence[tuple[int, int]]) -> Array:
    """Pairs whose indices follow the pinned ones' linear rule: shifted, reversed or strided."""
    result = np.zeros((len(targets), len(sources)), bool)
    (ours, counts), (theirs, their_counts) = ranks(targets), ranks(sources)
    series = [codes(map(_series, side))[0] for side in (targets, sources)]
    points: dict[tuple[int, ...], dict[int, int]] = {}
    for row, column in cells:
        if counts[row] > 1 or their_counts[column] > 1:
            key = (series[0][row], series[1][column], counts[row], their_counts[column])
            points.setdefault(key, {})[int(ours[row])] = int(theirs[column])
    for (one, other, count, their_count), line in points.items():
        (x, y), *others = sorted(line.items())
        is_mirrored = count == their_count and x != y and x + y == count - 1
        slope = (others[-1][1] - y) / (others[-1][0] - x) if others else -1 if is_mirrored else 1
        if all(b == y + slope * (a - x) for a, b in others) and (
            count != their_count or slope != 1 or x == y
        ):
            within = np.outer(
                (series[0] == one) & (counts == count),
                (series[1] == other) & (their_counts == their_count),
            )
            result |= within & np.equal.outer(y + slope * (ours - x), theirs)
    return result
