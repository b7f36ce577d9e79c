"""Find the kernel that each batch norm follows, so that the two are paired consistently."""

from __future__ import annotations

import numpy as np

from ...dtypes import Array
from .. import vocabulary
from ..layer import KERNELS, Layer, Side
from ..words import Path


def kernels_of_norms(side: Side) -> Array:
    """For each layer, the index of its kernel; -1 if it is no batch norm or nothing shows it."""
    layers = side.layers
    beside: dict[Path, list[int]] = {}
    for index, layer in enumerate(layers):
        if layer.kind in KERNELS:
            beside.setdefault(layer.path[:-1], []).append(index)
            beside.setdefault(layer.path, []).append(index)
    norms = [index for index, layer in enumerate(layers) if "mean" in layer.tensors]
    named = {i: _by_name(layers[i], layers, beside.get(layers[i].path[:-1], [])) for i in norms}
    named |= _by_series(layers, norms)
    # In a pre-activation model `bn1` comes before `conv1`, so the names mislead.
    come_first = any(
        layers[kernel].shape[1] == layers[norm].shape[0] != layers[kernel].shape[0]
        for norm, kernel in named.items()
        if kernel >= 0
    )
    found = np.full(len(layers), -1)
    for norm in norms:
        is_inside = named[norm] >= 0 and layers[named[norm]].path == layers[norm].path[:-1]
        kernel = _by_order(norm, layers) if side.in_run_order and not is_inside else -1
        kernel = named[norm] if kernel < 0 and not come_first else kernel
        if kernel >= 0 and layers[kernel].shape[:1] == layers[norm].shape:
            found[norm] = kernel
    return found


def _by_name(norm: Layer, layers: list[Layer], siblings: list[int]) -> int:
    if len(siblings) > 1:
        siblings = [
            index for index in siblings if _label_in_module(layers[index]) == _label_in_module(norm)
        ]
    return siblings[0] if len(siblings) == 1 and not norm.in_series else -1


def _by_series(layers: list[Layer], norms: list[int]) -> dict[int, int]:
    """Give `batch_normalization_7` the kernel `conv2d_7`, if all such pairs agree in width."""
    counted = [index for index in norms if layers[index].in_series]
    series: dict[Path, dict[tuple[int, ...], int]] = {}
    for index, layer in enumerate(layers):
        if layer.in_series and layer.kind == "conv":
            series.setdefault(layer.templates, {})[layer.numbers] = index
    for kernels in series.values():
        found = {norm: kernels.get(layers[norm].numbers, -1) for norm in counted}
        if all(k >= 0 and layers[k].shape[:1] == layers[n].shape for n, k in found.items()):
            return found
    return {}


def _label_in_module(layer: Layer) -> object:
    return layer.numbers, layer.own_concepts - vocabulary.LAYER_TYPE


def _by_order(norm: int, layers: list[Layer]) -> int:
    """The layer before it, unless two kernels of its width come in a row."""
    earlier = [
        x.kind != "vector" and x.shape[:1] == layers[norm].shape
        for x in layers[max(norm - 2, 0) : norm]
    ]
    is_followed = norm + 1 < len(layers) and "mean" in layers[norm + 1].tensors
    return (
        norm - 1
        if earlier and earlier[-1] and not (earlier == [True, True] and is_followed)
        else -1
    )
