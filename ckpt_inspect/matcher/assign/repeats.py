"""Where each layer stands among the repeats of itself, and how the two sides' numbers relate."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from ...dtypes import Array
from .. import settings
from .similarity import Layers, codes


class Repeats:
    """Series of equal length agree by rank. Series of unequal length agree by block index."""

    def __init__(self, targets: Layers, sources: Layers) -> None:
        (ours, counts), (theirs, their_counts) = ranks(targets), ranks(sources)
        same_rank = np.equal.outer(ours, theirs)
        same_count = np.equal.outer(counts, their_counts)
        (our_indices, our_sets), (their_indices, their_sets) = _indices(targets), _indices(sources)
        rows, columns = codes(our_sets, their_sets)
        distinct = list(dict.fromkeys([*our_sets, *their_sets]))
        nested = np.array([[_is_part(a, b) for b in distinct] for a in distinct], bool)
        is_nested = (nested | nested.T)[np.ix_(rows, columns)]
        self.same_index = np.equal.outer(*codes(our_indices, their_indices)) & is_nested
        self.same_place = same_rank & same_count
        uneven = np.where(
            is_nested, settings.SAME_INDEX * self.same_index, settings.SAME_RANK * same_rank
        )
        as_many = np.equal.outer(*([len(s) for s in sets] for sets in (our_sets, their_sets)))
        placed = np.where(same_count, same_rank, uneven)
        self.agreement = (placed + settings.SAME_FAMILY_SIZE * as_many).astype(np.float32)

    def overrule(self, rows: Array, places: Array) -> None:
        self.same_index[rows] = self.same_place[rows] = self.agreement[rows] = places[rows]


def ranks(layers: Layers) -> tuple[Array, Array]:
    """Each layer's place among its repeats of one shape, and their number."""
    groups: dict[Hashable, list[int]] = {}
    for index, layer in enumerate(layers):
        groups.setdefault((layer.family, layer.shape, layer.kind), []).append(index)
    places, counts = np.zeros((2, len(layers)), np.intp)
    for members in groups.values():
        places[members] = range(len(members))
        counts[members] = len(members) * layers[members[0]].repeats
    return places, counts


Index = tuple[int, ...]


def _indices(layers: Layers) -> tuple[list[Index], list[frozenset[Index]]]:
    """Each layer's numbers that vary within its family, and all of those of its family."""
    families: dict[Hashable, list[Index]] = {}
    for layer in layers:
        families.setdefault(layer.family, []).append(layer.indices)
    varying = {
        family: [at for at, column in enumerate(zip(*found, strict=False)) if len(set(column)) > 1]
        for family, found in families.items()
    }

    def short(family: Hashable, indices: Index) -> Index:
        return tuple(indices[at] for at in varying[family]) or indices[:1]

    sets = {f: frozenset(short(f, indices) for indices in found) for f, found in families.items()}
    return [short(x.family, x.indices) for x in layers], [sets[x.family] for x in layers]


def _is_part(part: frozenset[Index], whole: frozenset[Index]) -> bool:
    """A subset that shares an end. Blocks 1 to 6 of 0 to 11 may be 0 to 5, counted from 1."""
    return part <= whole and (min(part) == min(whole) or max(part) == max(whole) != ())
