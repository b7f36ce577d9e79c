"""Find the arrangement with which one target layer returns what its source layers returned."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from ...dtypes import Array
from ...frameworks import Arguments
from ...ops import Op, OpError
from ...ops.fitting import fits
from ..comparing.alignment import align
from .distance import nearest
from .fillings import Arrangement, Filling, Selection
from .layers import Layer
from .options import arrangements
from .source import Source, Use
from .target import Target

CLEARLY_BETTER = 0.7  # if nothing fits, a less usual arrangement must cut the error to this share


class Fit(NamedTuple):
    """`output` is the source's, in the target's layout. The error of an exact fit is 0."""

    filling: Filling
    output: Array | None
    error: float


class Fitter:
    def __init__(self, source: Source, target: Target) -> None:
        self.source, self.target = source, target
        self.known: dict[object, Fit | None] = {}
        self._habits: dict[object, Arrangement] = {}

    def options(self, layer: Layer, selection: Selection) -> Iterator[Arrangement]:
        """What fitted the last layer of this kind comes first."""
        listed = arrangements(layer, selection, self.target.buffers)
        habit = self._habits.get(self._kind(layer, selection))
        shapes = selection.shapes()
        if habit and all(
            not isinstance(role, tuple) or fits([shapes[role[0]]], ops, want)
            for role, ops, want in zip(*habit, layer.shapes, strict=True)
        ):
            return chain([habit], (other for other in listed if other != habit))
        return listed

    def fit(
        self,
        layer: Layer,
        selection: Selection,
        uses: tuple[Use, ...],
        arguments: Arguments,
        *,
        key: object = None,
        input_order: Op | None = None,
    ) -> Fit | None:
        """The first exact fit, or else the nearest. Calls with the same `key` get one input."""
        known = (layer, selection, uses, key)
        if key is not None and known in self.known:
            return self.known[known]
        best, expected = None, list(self.source.expected(selection, uses))
        for arrangement in self.options(layer, selection) if expected else ():
            for reordered in _with_input_order(layer, arrangement, input_order):
                fit = self._tried(layer, Filling(selection, reordered), arguments, expected)
                if best is None or fit.error < CLEARLY_BETTER * best.error:
                    best = fit
            if best and not best.error:
                self._habits[self._kind(layer, selection)] = arrangement
                break
            if best and best.error == math.inf:  # no arrangement changes the output's size
                break
        self.known[known] = best
        return best

    def _tried(
        self, layer: Layer, filling: Filling, arguments: Arguments, expected: list[Array]
    ) -> Fit:
        self.target.load(layer, filling, self.source)
        if (output := self.target.output_of(layer, arguments)) is None:
            return Fit(filling, None, math.inf)
        for array in expected:
            if (
                found := align(output, array, self.source.tolerance)
            ).error <= self.source.tolerance:
                return Fit(filling, found.expected, 0.0)
        gap, array = min((nearest(output, a) for a in expected), key=lambda found: found[0])
        return Fit(filling, array, max(gap, 1e-12))

    def _kind(self, layer: Layer, selection: Selection) -> object:
        """Layers of one kind hold the same roles in the same order."""
        first = selection.layers[0]
        return (
            self.target.trace.modules[layer.path].kind,
            self.source.trace.modules[first.path].kind,
            tuple(map(len, layer.shapes)),
            tuple(map(len, selection.shapes())),
            first.computed,
        )


def _with_input_order(
    layer: Layer, arrangement: Arrangement, order: Op | None
) -> Iterator[Arrangement]:
    if order is None:
        yield arrangement
        return
    shape, (first, *others) = layer.shapes[0], arrangement.ops
    for axis in (*range(1, len(shape)), 0):
        try:
            (op := order.on_axis(len(shape), axis)).result_shape(shape)
        except OpError:
            continue
        yield arrangement._replace(ops=((*first, op), *others))
