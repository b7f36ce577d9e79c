"""Find each pair's rivals: other pairings that fit, and that names and order do not rule out."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ...dtypes import Array
from .. import settings, vocabulary, words
from ..assign.assignment import Assignment
from ..assign.similarity import codes
from ..layer import Layer
from .adjacency import Adjacency, OrderAgreement


@dataclass
class Spares:
    """The layers of one side that have no partner. `open[pair, spare]`: it is a rival."""

    layers: Array
    open: Array


class Rivals:
    """`swaps[i, j]` says that two pairs could trade sources."""

    def __init__(self, found: Assignment) -> None:
        self._found = found
        self.steps = OrderAgreement(found)
        self.places = [
            Adjacency(side, self.steps.keeps_order) for side in (found.target, found.source)
        ]
        self._name_evidence = (
            found.names.shared
            + settings.SAME_PATH_WORDS * found.same_path
            + settings.PINNED_KIND_WORDS * found.pinned.kinds
            + settings.PINNED_BLOCK_WORDS * found.pinned.places
            - settings.NAME_MARGIN * found.names.conflict
        )
        self._least_fit = settings.RIVAL_FIT * found.chosen(found.fit)[:, None]
        self.swaps = self._swaps()
        self.spares = [self._spares(side) for side in (0, 1)]

    def remain(self) -> Array:
        return self.swaps.any(1) | self.spares[0].open.any(1) | self.spares[1].open.any(1)

    def clear(self, index: int) -> None:
        self.swaps[index] = self.spares[0].open[index] = self.spares[1].open[index] = False

    def _among_pairs(self, name: str) -> tuple[Array, Array]:
        rows, columns = self._found.rows, self._found.columns
        ours, theirs = (getattr(places, name) for places in self.places)
        return ours[np.ix_(rows, rows)], theirs[np.ix_(columns, columns)]

    def _swaps(self) -> Array:
        found = self._found
        cells = np.ix_(found.rows, found.columns)
        fits = found.fit[cells] >= self._least_fit
        said = self._name_evidence[cells]
        margin = np.add.outer(np.diag(said), np.diag(said)) - said - said.T
        keeps_order = np.equal(*(np.greater.outer(at, at) for at in (found.rows, found.columns)))

        least = np.array([_least_distance(layer) for layer in found.targets])
        distances = self._among_pairs("distance")
        nearest = np.minimum(*distances)
        by_order = np.logical_and(*self._among_pairs("ordered")) & (nearest >= least[:, None])
        by_order &= np.outer(self.steps.in_step, self.steps.in_step)

        numbered = np.logical_and(*self._among_pairs("numbered"))
        equals = Counter((x.path[:-1], x.shape) for x in found.targets)
        is_branch = [_may_be_branch(x, equals[x.path[:-1], x.shape]) for x in found.targets]
        numbered &= ~(self._among_pairs("siblings")[0] & is_branch)
        # Within a block, numbers can count branches, which two authors number differently.
        is_held = found.chosen(found.repeats.same_place) | self.steps.in_step
        in_one_block = np.logical_or(*self._among_pairs("in_one_block"))
        by_number = numbered & (~in_one_block | np.outer(is_held, is_held))
        if not any(x.in_series for x in (*found.targets, *found.sources)):
            # Kernels that are neighbours on one side only have been listed in another order.
            is_loose = [x.kind == "vector" and "mean" not in x.tensors for x in found.targets]
            by_number &= np.equal(*distances) | (nearest > settings.CONV_DISTANCE) | is_loose
        same_index = found.chosen(found.repeats.same_index)
        (indices,) = codes(layer.indices for layer in found.targets)
        by_index = (
            numbered & np.outer(same_index, same_index) & np.not_equal.outer(indices, indices)
        )

        by_place = ((by_order | by_number) & keeps_order) | by_index
        return fits & fits.T & ~_ruled_out(margin, by_place) & ~np.eye(len(fits), dtype=bool)

    def _spares(self, side: int) -> Spares:
        found, steps = self._found, self.steps
        ours, theirs = (found.rows, found.columns)[:: 1 if side == 0 else -1]
        layers = (found.target, found.source)[side].layers
        spare = np.setdiff1d(np.arange(len(layers)), ours)

        def instead(matrix: Array) -> Array:
            return (matrix.T if side == 0 else matrix)[np.ix_(theirs, spare)]

        def only_here(matrix: Array) -> Array:
            return found.chosen(matrix)[:, None] & ~instead(matrix)

        margin = found.chosen(self._name_evidence)[:, None] - instead(self._name_evidence)
        is_bound = [layers[index].has(*vocabulary.TASK_BOUND) for index in (*ours, *spare)]
        margin += np.outer(np.logical_not(is_bound[: len(ours)]), is_bound[len(ours) :])

        numbered = self.places[side].numbered[np.ix_(ours, spare)]
        is_repeated = np.array([bool(layer.indices) for layer in found.targets])[:, None]
        by_index = only_here(found.repeats.same_index) & numbered
        by_count = only_here(found.repeats.same_place) & is_repeated & ~numbered
        # Layers after the last paired kernel belong to another part of the model, such as a neck.
        is_kernel = np.array([layer.kind != "vector" for layer in found.targets])
        last = max(ours[steps.continues & is_kernel], default=len(layers))
        beyond = (
            np.outer(steps.continues, spare > last) & self.places[side].ordered[np.ix_(ours, spare)]
        )

        fits = instead(found.fit) >= self._least_fit
        is_counted = [
            bool(a.indices or b.indices) or a.kind != "dense"
            for a, b in zip(found.targets, found.sources, strict=True)
        ]
        beyond &= np.array(is_counted)[:, None]
        beyond &= fits.any(1).mean() < settings.MOSTLY  # unless it is a second copy of it all
        return Spares(spare, fits & ~_ruled_out(margin, by_index | by_count | beyond))


def _ruled_out(margin: Array, by_place: Array) -> Array:
    """A clear lead in the names rules a rival out. Position does, unless the names prefer it."""
    return (margin >= settings.NAME_MARGIN) | (by_place & (margin > -settings.NAME_MARGIN))


def _least_distance(layer: Layer) -> int:
    """The distance from which order is evidence. Closer kernels can be parallel branches."""
    if layer.kind == "vector":
        return 0
    is_square = layer.shape[:1] == layer.shape[1:2]
    if layer.kind == "conv" and max(layer.shape[2:]) > 1 and is_square:
        return 0  # one feeds the other
    is_conv = layer.kind == "conv" and not is_square
    return settings.CONV_DISTANCE if is_conv else settings.DENSE_DISTANCE


def _may_be_branch(layer: Layer, equals: int) -> bool:
    """Numbered dense layers of one shape may be a block's gate and up, or its q, k and v."""
    if layer.kind != "dense" or not layer.path or not words.numbers(layer.path[-1]):
        return False
    is_in_block = any(map(words.numbers, layer.path[:-1]))
    is_oblong = layer.shape[0] != layer.shape[1]
    return (is_oblong and bool(layer.own_numbers)) or (equals >= 3 and is_in_block)
