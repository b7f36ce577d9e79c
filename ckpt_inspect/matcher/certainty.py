"""Decide which pairs are sure. A score cannot: it feeds on its own guesses.

A pair is sure when something speaks for it and each rival of the same shape is ruled out: by the
names, by the numbering, by an order that both sides keep, or by a neighbour that is sure.
"""

from __future__ import annotations

import numpy as np

from ..dtypes import Array
from . import ordering, settings
from .assignment import Assignment, ancestors
from .layer import Pair, Side
from .likeness import codes

_PLAUSIBLE_FIT = 0.75  # of the chosen pair's fit; a rival that fits worse is no rival
_ANCHORS = 3


class _Places:
    """How any two layers of one side lie to each other."""

    def __init__(self, side: Side) -> None:
        layers = side.layers
        count = len(layers)
        self.depth = np.zeros((count, count), np.int8)
        self.numbered = np.zeros((count, count), bool)  # they part at a number
        together = np.ones((count, count), bool)
        for depth, level in enumerate(ancestors(layers)):
            stems = codes(
                x.templates[depth] if depth < len(x.path) else i for i, x in enumerate(layers)
            )
            same = np.equal.outer(level, level)
            self.numbered |= together & ~same & np.equal.outer(stems[0], stems[0])
            together &= same
            self.depth += together
        lengths = np.array([len(x.path) for x in layers])
        self.siblings = (self.depth >= lengths[:, None] - 1) & (self.depth >= lengths - 1)
        if len({x.templates for x in layers if x.fused_in is None}) == 1 < len(layers):
            self.numbered[:] = False  # one running number for everything is only the file's order
            side.in_run_order = True
        self.ordered = self.numbered | side.in_run_order
        kernels = np.cumsum([x.kind != "vector" for x in layers])
        self.distance = np.abs(np.subtract.outer(kernels, kernels)).astype(np.int16)


def judge(found: Assignment) -> list[Pair]:
    return _Judge(found).pairs()


class _Judge:
    def __init__(self, found: Assignment) -> None:
        self.found = found
        self.rows, self.columns = found.rows, found.columns
        self.targets = [found.target.layers[row] for row in self.rows]
        self.sources = [found.source.layers[column] for column in self.columns]
        self.places = (_Places(found.target), _Places(found.source))
        self.said = found.names.shared + 2 * found.same_path + 2 * np.minimum(found.taught, 2)
        self.said = self.said - settings.NAME_MARGIN * found.names.conflict
        self.is_vector = np.array([x.kind == "vector" for x in self.targets], bool)
        self.follows = self._neighbours(0, -1)
        before, after = (
            np.maximum(self._neighbours(1, s), self._neighbours(2, s)) for s in (-1, 1)
        )
        self.before = before
        self.in_step = np.where(self.is_vector, self.follows >= 0, (before >= 0) & (after >= 0))
        self.has_neighbour = (before >= 0) | (after >= 0) | (self.follows >= 0)

    def _own(self, matrix: Array) -> Array:
        return matrix[self.rows, self.columns]

    def _among_pairs(self, name: str) -> tuple[Array, Array]:
        ours, theirs = (getattr(places, name) for places in self.places)
        return ours[np.ix_(self.rows, self.rows)], theirs[np.ix_(self.columns, self.columns)]

    def _neighbours(self, sequence: int, step: int) -> Array:
        """The pair that comes next (or before) on both sides; itself at an end; otherwise -1."""
        rows, columns = ordering.sequences(self.found.target.layers, self.found.source.layers)[
            sequence
        ]
        row_at, column_at = ({int(x): i for i, x in enumerate(side)} for side in (rows, columns))
        pairs = {
            (row_at[row], column_at[column]): index
            for index, (row, column) in enumerate(zip(self.rows, self.columns, strict=True))
            if row in row_at and column in column_at
        }
        result = np.full(len(self.rows), -1)
        for (row, column), index in pairs.items():
            ends = (not 0 <= row + step < len(rows), not 0 <= column + step < len(columns))
            result[index] = index if all(ends) else pairs.get((row + step, column + step), -1)
        return result

    def _open_swaps(self) -> Array:
        """Which two pairs could trade sources, for all that names, numbers and order say."""
        cells = np.ix_(self.rows, self.columns)
        fits = self.found.fit[cells] >= _PLAUSIBLE_FIT * self._own(self.found.fit)[:, None]
        said = self.said[cells]
        margin = np.add.outer(np.diag(said), np.diag(said)) - said - said.T
        keeps_order = np.greater.outer(self.rows, self.rows) == np.greater.outer(
            self.columns, self.columns
        )

        # Two kernels in a row can be parallel branches, unless one can only feed the other.
        chains = np.array(
            [
                x.kind == "conv" and x.shape[0] == x.shape[1] and max(x.shape[2:]) > 1
                for x in self.targets
            ],
            bool,
        )
        is_conv = np.array(
            [
                x.kind == "conv"
                and max(x.shape[2:]) > 1
                or x.kind == "conv"
                and x.shape[0] != x.shape[1]
                for x in self.targets
            ],
            bool,
        )
        least = np.where(
            chains | self.is_vector,
            0,
            np.where(is_conv, settings.CONV_DISTANCE, settings.DENSE_DISTANCE),
        )
        apart = np.minimum(*self._among_pairs("distance")) >= least[:, None]
        by_order = (
            np.logical_and(*self._among_pairs("ordered"))
            & apart
            & np.outer(self.in_step, self.in_step)
        )

        is_parallel = np.array(
            [
                x.kind == "dense" and x.shape[0] != x.shape[1] and bool(x.own_numbers)
                for x in self.targets
            ],
            bool,
        )
        by_number = np.logical_and(*self._among_pairs("numbered")) & ~(
            self._among_pairs("siblings")[0] & is_parallel
        )
        by_index = self._own(self.found.repeats.same_index)
        by_index = np.logical_and(*self._among_pairs("numbered")) & np.outer(by_index, by_index)
        by_index &= ~np.equal.outer(*codes(*[[x.indices for x in self.targets]] * 2))

        ruled_out = (margin >= settings.NAME_MARGIN) | (
            ((by_order | by_number) & keeps_order | by_index) & (margin > -settings.NAME_MARGIN)
        )
        return fits & fits.T & ~ruled_out & ~np.eye(len(self.rows), dtype=bool)

    def _open_spares(self, side: int) -> tuple[Array, Array]:
        """Layers of one side without a partner, and which pairs each could take the place in."""
        found = self.found
        ours, theirs = (self.rows, self.columns) if side == 0 else (self.columns, self.rows)
        layers = (found.target, found.source)[side].layers
        spare = np.setdiff1d(np.arange(len(layers)), ours)

        def instead(matrix: Array) -> Array:
            return (matrix.T if side == 0 else matrix)[np.ix_(theirs, spare)]

        fits = instead(found.fit) >= _PLAUSIBLE_FIT * self._own(found.fit)[:, None]
        margin = self._own(self.said)[:, None] - instead(self.said)
        repeats = found.repeats
        numbered = self.places[side].numbered[np.ix_(ours, spare)]
        by_index = self._own(repeats.same_index)[:, None] & ~instead(repeats.same_index) & numbered
        by_place = self._own(repeats.same_place)[:, None] & ~instead(repeats.same_place)
        by_place &= np.array([bool(x.indices) for x in self.targets], bool)[:, None] & ~numbered
        # What lies past the end of all that the two sides share is another part of the model.
        last = max(ours[self.has_neighbour & ~self.is_vector], default=len(layers))
        is_ordered = found.target.in_run_order or found.source.in_run_order
        beyond = np.outer((self.before >= 0) & is_ordered, spare > last)
        beyond &= self.places[side].ordered[np.ix_(ours, spare)]
        ruled_out = (margin >= settings.NAME_MARGIN) | (
            (by_index | by_place | beyond) & (margin > -settings.NAME_MARGIN)
        )
        return spare, fits & ~ruled_out

    def _supported(self) -> Array:
        found = self.found
        named = self._own(found.names.similarity) >= settings.NAME_SUPPORT
        placed = self.has_neighbour | (self._own(found.context) >= settings.CONTEXT_SUPPORT)
        plain = ~self._own(found.names.conflict) & (self._own(found.fit) >= 0.45)
        return (
            ((named | placed) & plain) | self._own(found.same_path) | (self._own(found.taught) >= 1)
        )

    def pairs(self) -> list[Pair]:
        if not len(self.rows):
            return []
        swaps, supported = self._open_swaps(), self._supported()
        spares = [self._open_spares(side) for side in (0, 1)]
        given = np.isinf(self._own(self.found.taught))
        sure = np.zeros(len(self.rows), bool)
        while True:
            has_rival = swaps.any(1) | spares[0][1].any(1) | spares[1][1].any(1)
            now = sure | given | (supported & ~has_rival)
            if (now == sure).all():
                break
            sure = now
            swaps[:, sure] = False
            for index in np.flatnonzero(~sure & has_rival):
                self._rule_out_by_neighbours(index, sure, swaps, spares)
        return [
            Pair(
                self.targets[i],
                self.sources[i],
                self._why(i),
                "" if sure[i] else self._doubt(i, swaps, spares),
            )
            for i in range(len(self.rows))
        ]

    def _rule_out_by_neighbours(
        self, index: int, sure: Array, swaps: Array, spares: list[tuple[Array, Array]]
    ) -> None:
        """A sure pair that is closer to this one than to a rival, on both sides, rules the rival out."""
        own = (self.rows[index], self.columns[index])
        ends = (self.rows, self.columns)
        depths = [places.depth for places in self.places]
        closeness = np.where(
            sure, depths[0][own[0], self.rows] + depths[1][own[1], self.columns], -1
        )
        for anchor in np.argsort(-closeness, kind="stable")[:_ANCHORS]:
            if not sure[anchor]:
                break
            to_anchor = [depths[side][ends[side][anchor]] for side in (0, 1)]
            farther = [to_anchor[side] < to_anchor[side][own[side]] for side in (0, 1)]
            swaps[index] &= ~(farther[0][self.rows] & farther[1][self.columns])
            for side, (spare, is_open) in enumerate(spares):
                if to_anchor[1 - side][own[1 - side]] > 0:
                    is_open[index] &= ~farther[side][spare]
        follows = self.follows[index]
        if self.is_vector[index] and follows >= 0 and sure[follows] and not self.is_vector[follows]:
            ordered = [
                self.places[s].ordered[own[s], ends[s][follows]]
                or depths[s][own[s], ends[s][follows]] > 0
                for s in (0, 1)
            ]
            if all(ordered) and "mean" in self.targets[index].tensors:
                swaps[index] = spares[0][1][index] = spares[1][1][index] = False

    def _why(self, index: int) -> str:
        found, cell = self.found, (self.rows[index], self.columns[index])
        if found.taught[cell] >= 1:
            return "It follows your correction."
        if found.same_path[cell]:
            return "The layer has the same name and size on both sides."
        reasons = []
        if found.names.similarity[cell] >= settings.NAME_SUPPORT:
            reasons.append("the names mean the same")
        if found.repeats.same_place[cell] and self.targets[index].indices:
            reasons.append("it has the same place among its repeats")
        elif self.has_neighbour[index]:
            reasons.append("it comes at the same point in the order")
        if found.context[cell] >= settings.CONTEXT_SUPPORT:
            reasons.append("its neighbours match")
        alone = np.count_nonzero(found.fit[cell[0]]) == 1
        *start, end = ["No other layer has this shape" if alone else "The shape fits", *reasons]
        return f"{', '.join(start)} and {end}." if start else f"{end}."

    def _doubt(self, index: int, swaps: Array, spares: list[tuple[Array, Array]]) -> str:
        spare, is_open = spares[1]
        columns = np.concatenate([self.columns[swaps[index]], spare[is_open[index]]])
        if len(columns):
            best = columns[np.argmax(self.found.scores[self.rows[index], columns])]
            rival = self.found.source.layers[best]
            if rival.origin is self.sources[index].origin:
                return f"The names do not say which part of {rival.label} this is."
            return f"{rival.label} fits too, and neither names nor order rule it out."
        spare, is_open = spares[0]
        if is_open[index].any():
            rival = self.found.target.layers[spare[is_open[index]][0]]
            return f"Its source fits the empty {rival.label} just as well."
        if self.found.names.conflict[self.rows[index], self.columns[index]]:
            return "The shape fits, but the names mean different things."
        return "The shape fits, but little else speaks for it."
