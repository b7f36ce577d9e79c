"""Which layers are adjacent: in a side's module tree, and in the order of both sides."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ...dtypes import Array
from .. import settings, vocabulary, words
from ..assign import ordering
from ..assign.assignment import Assignment, ancestors
from ..assign.similarity import codes
from ..layer import Layer, Side


class Adjacency:
    """Matrices over any two layers of one side."""

    def __init__(self, side: Side, keeps_order: bool) -> None:
        layers = side.layers
        square = (len(layers), len(layers))
        self.depth = np.zeros(square, np.int8)  # of their closest common ancestor
        self.numbered = np.zeros(square, bool)  # their paths part at a number
        together = np.ones(square, bool)
        for depth, level in enumerate(ancestors(layers)[: settings.DEEPEST_PATH]):
            (stems,) = codes(x.templates[depth : depth + 1] or i for i, x in enumerate(layers))
            same = np.equal.outer(level, level)
            self.numbered |= together & ~same & np.equal.outer(stems, stems)
            together &= same
            self.depth += together
        parent = np.array([len(x.path) - 1 for x in layers])
        self.siblings = (self.depth >= parent[:, None]) & (self.depth >= parent)
        has_outer_number = np.array([any(map(words.numbers, x.path[:-2])) for x in layers], bool)
        self.in_one_block = (self.depth >= parent[:, None] - 1) & has_outer_number[:, None]
        self.ordered = self.numbered | side.in_run_order
        if _is_a_list(layers):
            # The file may have been sorted before it lost its names: trust only a full agreement.
            self.ordered = np.full(square, keeps_order)
            self.numbered[:] = False
        kernels = np.cumsum([x.kind != "vector" for x in layers])
        self.distance = np.abs(np.subtract.outer(kernels, kernels)).astype(np.int16)


def _is_a_list(layers: Sequence[Layer]) -> bool:
    """Whether the names are only labels: one running number, or words that say nothing."""
    origins = list(dict.fromkeys(layer.origin for layer in layers))
    paths = [layer.path for layer in origins]
    columns = enumerate(zip(*paths, strict=False))
    depth = next((at for at, column in columns if len(set(column)) > 1), 0)
    labels = [path[depth] for path in paths if path[depth:]]
    if len(set(labels)) < len(paths) / 2 or not labels:
        return False
    stems = Counter(map(words.template, labels))
    named = sum(
        count for stem, count in stems.items() if vocabulary.KNOWN & set(words.concepts(stem))
    )
    return named < len(paths) / 2 or max(stems.values()) >= settings.MOSTLY * len(paths)


class OrderAgreement:
    """For each chosen pair, whether the pairs around it are its neighbours on both sides."""

    def __init__(self, found: Assignment) -> None:
        everything, *by_kind = ordering.sequences(found.target.layers, found.source.layers)
        before, after = (
            np.max([_neighbours(found, kept, step) for kept in by_kind], axis=0) for step in (-1, 1)
        )
        follows = _neighbours(found, everything, -1)
        is_vector = np.array([layer.kind == "vector" for layer in found.targets], bool)
        ours, theirs = found.kernels[0][found.rows], found.kernels[1][found.columns]
        pair_of = {
            cell: index for index, cell in enumerate(zip(found.rows, found.columns, strict=True))
        }
        self.normalises = np.array(
            [pair_of.get(cell, -1) for cell in zip(ours, theirs, strict=True)]
        )
        self.has_wrong_kernel = (ours >= 0) & (theirs >= 0) & (self.normalises < 0)
        is_batch_norm = np.array(["mean" in layer.tensors for layer in found.targets], bool)
        # A batch norm with a known kernel follows that kernel, whatever the order.
        follows = np.where(is_batch_norm & ((ours >= 0) | (theirs >= 0)), self.normalises, follows)
        self.keeps_order = bool((np.diff(found.columns) > 0).all())
        self.continues = before >= 0
        self.in_step = np.where(is_vector, follows >= 0, (before >= 0) & (after >= 0))
        self.in_step &= self.normalises < 0  # it shows only that the norm goes with its kernel
        self.has_neighbour = (before >= 0) | (after >= 0) | (follows >= 0)


def _neighbours(found: Assignment, kept: tuple[Array, Array], step: int) -> Array:
    """The pair that is `step` away on both sides; the pair itself at an end; otherwise -1."""
    row_at, column_at = ({int(x): i for i, x in enumerate(side)} for side in kept)
    pairs = {
        (row_at[row], column_at[column]): index
        for index, (row, column) in enumerate(zip(found.rows, found.columns, strict=True))
        if row in row_at and column in column_at
    }
    result = np.full(len(found.rows), -1)
    for (row, column), index in pairs.items():
        ends = (not 0 <= row + step < len(row_at), not 0 <= column + step < len(column_at))
        is_end = all(ends) or (any(ends) and (row - step, column - step) in pairs)
        result[index] = index if is_end else pairs.get((row + step, column + step), -1)
    return result
