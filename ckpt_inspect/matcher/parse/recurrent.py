"""Give each recurrent cell of a source an `ih` and an `hh` layer, however it is stored."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ...description import LAYER_NAMES
from ...ops import Op, Ops
from ...tensor import Tensor
from .. import vocabulary
from ..layer import Layer, Side


def cut_cells(source: Side, target: Side) -> None:
    if any(layer.path[-1:] == ("hh",) for layer in target.layers):
        layers = [kernel for layer in source.layers for kernel in _tensorflow_cell(layer)]
        source.layers = _with_graph_cells(layers, source.checkpoint.description.known(LAYER_NAMES))


def link_twins(layers: Sequence[Layer]) -> None:
    inputs = {layer.path[:-1]: layer for layer in layers if layer.path[-1:] == ("ih",)}
    for layer in layers:
        if layer.path[-1:] == ("hh",) and (twin := inputs.get(layer.path[:-1])):
            layer.twin, twin.twin = twin, layer


def _part(axis: int, start: int, stop: int) -> Op:
    return Op("slice", axis=axis, start=start, stop=stop)


def _tensorflow_cell(layer: Layer) -> list[Layer]:
    """TensorFlow 1 keeps an LSTM's two kernels in one, the inputs' rows above the state's."""
    kernel = layer.main
    if layer.leaf not in ("kernel", "weights") or len(kernel.shape) != 2 or layer.has("ih", "hh"):
        return [layer]
    rows, gates = kernel.shape
    inputs = rows - gates // 4
    if gates % 4 or inputs <= 0 or "recurrent" not in layer.own_concepts:
        return [layer]
    return [
        replace(
            layer,
            path=(*layer.path, name),
            tensors=others | {"weight": replace(kernel, shape=(stop - start, gates))},
            cuts={"weight": (_part(0, start, stop),)},
            is_of_joined_kernel=True,
        )
        for name, start, stop, others in (
            ("ih", 0, inputs, layer.tensors),
            ("hh", inputs, rows, {}),
        )
    ]


def _with_graph_cells(layers: list[Layer], renamed: Mapping[str, str]) -> list[Layer]:
    """An ONNX cell has numbered tensors: W, then R, and its biases before or after those."""
    numbered = {
        (found[1], int(found[2])): layer
        for layer in layers
        if (found := re.fullmatch(vocabulary.GRAPH_CELL, renamed.get(n := layer.main.name, n)))
    }
    cells: dict[Layer, list[Layer]] = {}
    for (kind, number), first in sorted(numbered.items()):
        second = numbered.get((kind, number + 1))
        if first in cells or not second or len(first.main.shape) != 3:
            continue
        directions, rows, _ = first.main.shape
        if second.main.shape[:-1] == (directions, rows):
            beside = filter(None, (numbered.get((kind, number + step)) for step in (-1, 2)))
            free = (x for x in beside if x not in cells and x.main.shape == (directions, 2 * rows))
            bias = next(free, None)
            path = (kind.lower(), str(sum(map(bool, cells.values()))))
            cells |= {x: [] for x in (second, bias) if x}
            cells[first] = list(_graph_cell(path, first, second.main, bias.main if bias else None))
    return [kernel for layer in layers for kernel in cells.get(layer, [layer])]


def _graph_cell(
    path: tuple[str, ...], first: Layer, hidden: Tensor, biases: Tensor | None
) -> Iterator[Layer]:
    """Each tensor holds the directions along its first axis, and the last one both biases."""
    directions, rows, _ = hidden.shape
    for direction in range(directions):
        for half, (name, kernel) in enumerate((("ih", first.main), ("hh", hidden))):
            one = _part(0, direction, direction + 1)
            tensors = {"weight": replace(kernel, shape=kernel.shape[1:])}
            cuts: dict[str, Ops] = {"weight": (one, Op("reshape", shape=kernel.shape[1:]))}
            if biases:
                tensors["bias"] = replace(biases, shape=(rows,))
                own = _part(1, half * rows, (half + 1) * rows)
                cuts["bias"] = (one, own, Op("reshape", shape=(rows,)))
            inner = (*path, *["reverse"] * direction, name)
            yield Layer(inner, tensors, first.position, f"weight_{name}", cuts=cuts)
