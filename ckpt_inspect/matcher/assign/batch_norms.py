"""Find the kernel that each batch norm follows, so that the two are paired consistently."""

from __future__ import annotations

import numpy as np

from ...dtypes import Array
from .. import vocabulary
from ..layer import KERNELS, Layer, Side
from ..words import Path


def ties_of_norms(target: Side, source: Side) -> list[Array]:
    """For both sides, the kernel that each batch norm follows.

    In a sorted file of a pre-activation model, only the kernel that it feeds is known.
    """
    sides = (target, source)
    if any(not side.in_run_order and _all_come_first(side.layers) for side in sides):
        return [_fed_kernels(side) for side in sides]
    return [kernels_of_norms(side) for side in sides]


def _fed_kernels(side: Side) -> Array:
    layers, named = side.layers, _named(side.layers)
    found, come_first = np.full(len(layers), -1), _come_first(layers, named)
    for norm, kernel in named.items():
        if side.in_run_order:
            is_next = norm + 1 < len(layers) and layers[norm + 1].kind in KERNELS
            found[norm] = norm + 1 if is_next else -1
        elif come_first:
            found[norm] = kernel
        if layers[found[norm]].shape[1:2] and layers[norm].shape[0] % layers[found[norm]].shape[1]:
            found[norm] = -1
    return found


def _named(layers: list[Layer]) -> dict[int, int]:
    """For each batch norm, the kernel that goes by its name, or -1."""
    beside: dict[Path, list[int]] = {}
    for index, layer in enumerate(layers):
        if layer.kind in KERNELS:
            beside.setdefault(layer.path[:-1], []).append(index)
            beside.setdefault(layer.path, []).append(index)
    norms = [index for index, layer in enumerate(layers) if "mean" in layer.tensors]
    named = {i: _by_name(layers[i], layers, beside.get(layers[i].path[:-1], [])) for i in norms}
    return named | _by_series(layers, norms)


def _come_first(layers: list[Layer], named: dict[int, int]) -> bool:
    """In a pre-activation model `bn1` comes before `conv1`."""
    return any(
        layers[kernel].shape[1] == layers[norm].shape[0] != layers[kernel].shape[0]
        for norm, kernel in named.items()
        if kernel >= 0
    )


def _all_come_first(layers: list[Layer]) -> bool:
    named = _named(layers)
    widths = ((layers[norm].shape[0], layers[k].shape) for norm, k in named.items() if k >= 0)
    follow = sum(
        shape[0] == width != shape[1] > 1 and shape[0] % shape[1] > 0 for width, shape in widths
    )
    return _come_first(layers, named) and follow <= 1  # the stem's can


def kernels_of_norms(side: Side) -> Array:
    """For each layer, the index of its kernel; -1 if it is no batch norm or nothing shows it."""
    layers, named = side.layers, _named(side.layers)
    norms, come_first = list(named), _come_first(layers, named)
    found = np.full(len(layers), -1)
    at = {
        layer.label: index for index, layer in enumerate(layers) if norms and layer.kind in KERNELS
    }
    for norm in norms:
        if (follows := stated_kernel(side, layers[norm])) is not None:
            found[norm] = at.get(follows, -1)
            continue
        is_inside = named[norm] >= 0 and layers[named[norm]].path == layers[norm].path[:-1]
        kernel = _by_order(norm, layers) if side.in_run_order and not is_inside else -1
        kernel = named[norm] if kernel < 0 and not come_first else kernel
        if kernel >= 0 and layers[kernel].shape[:1] == layers[norm].shape:
            found[norm] = kernel
    return found


def stated_kernel(side: Side, norm: Layer) -> str | None:
    """The label of a norm's kernel, or an empty one, if the file has a graph."""
    return side.checkpoint.description.modules.get(norm.label, {}).get("follows")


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
    """The layer before it. Two kernels and then two norms of one width go by their numbers, since
    Keras numbers layers as they are made, and lists a shortcut beside its main branch."""
    first = norm - (norm > 0 and "mean" in layers[norm - 1].tensors)
    four = layers[max(first - 2, 0) : first + 2]
    is_alike = len(four) == 4 and all(x.shape[:1] == layers[norm].shape for x in four)
    if is_alike and ["mean" in x.tensors for x in four] == [False, False, True, True]:
        if not all(x.in_series for x in four):
            return -1
        is_crossed = (four[0].numbers < four[1].numbers) != (four[2].numbers < four[3].numbers)
        return first - 2 + ((norm - first) ^ is_crossed)
    is_kernel = norm > 0 and layers[norm - 1].kind != "vector"
    return norm - 1 if is_kernel and layers[norm - 1].shape[:1] == layers[norm].shape else -1
