"""One side has dense layers, and the other their matrices and biases as bare tensors."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

from .layers import Layer
from .source import Source
from .target import Target

MOST_PAIRS = 64  # of a bare matrix and a bare vector in one module


def add_regrouped_biases(source: Source, target: Target) -> None:
    stored = [layer for layer in source.layers if not layer.computed]
    modules = (*target.bare.values(), *(layer.pieces for layer in target.observed.values()))
    lone = {vector.shapes[0] for layers in modules for _, vector in _pairs(layers)}
    for x in stored:
        if x.observed and x.can_be_cut and lone.intersection(x.shapes[1:]):
            source.add(Layer(x.path, x.names[1:], x.shapes[1:], False, computed="bias alone"), ())
    wanted = {x.shapes[1] for x in target.observed.values() if x.can_be_cut and x.shapes[1:]}
    by_path: dict[str, list[Layer]] = {}
    for layer in (x for x in stored if not x.observed):
        by_path.setdefault(layer.path, []).append(layer)
    for path, layers in by_path.items():
        pairs = [pair for pair in _pairs(layers) if pair[1].shapes[0] in wanted]
        for matrix, vector in pairs if len(pairs) <= MOST_PAIRS else ():
            layer = Layer(path, matrix.names + vector.names, matrix.shapes + vector.shapes, False)
            layer.computed, layer.stands_for = "with a bias", (matrix, vector)
            source.add(layer, ())


def _pairs(layers: Sequence[Layer]) -> list[tuple[Layer, Layer]]:
    """Each bare matrix with each bare vector that could be its bias."""
    single = [layer for layer in layers if len(layer.names) == 1]
    vectors = [layer for layer in single if len(layer.shapes[0]) == 1]
    matrices = [layer for layer in single if layer.matrices and len(layer.shapes[0]) != 3]
    return [(m, v) for m, v in product(matrices, vectors) if v.shapes[0][0] in m.shapes[0]]
