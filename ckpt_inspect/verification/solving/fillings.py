"""One way to fill a target layer: which rows of which source layers, and how they are arranged."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ...dtypes import Array, Shape
from ...entries import Derived
from ...ops import Op, Ops, evaluate, result_shape
from ...ops.layouts import grouped_concat, grouped_slice, op_for_order
from .layers import Layer


class Part(NamedTuple):
    """Some outputs of a source layer, or all of them if `stop` is 0.

    With `groups`, the layer holds a share of each of its parts for each group in turn; `start` and
    `stop` still count as if the parts were blocks. `order` permutes the part, as a vector.
    """

    layer: Layer
    start: int = 0
    stop: int = 0
    groups: int = 1
    order: Op | None = None

    def overlaps(self, other: Part) -> bool:
        if self.layer is other.layer and self.stop and other.stop:
            return self.start < other.stop and other.start < self.stop
        return not set(self.layer.stored).isdisjoint(other.layer.stored)


class Selection(NamedTuple):
    """Parts, joined along the source's `axis`, in blocks or group by group."""

    parts: tuple[Part, ...]
    axis: int = 0
    groups: int = 1

    @property
    def layers(self) -> tuple[Layer, ...]:
        return tuple(dict.fromkeys(part.layer for part in self.parts))

    @property
    def is_plain(self) -> bool:
        """Whether it is one whole layer as it stands."""
        return self.parts == (Part(self.parts[0].layer),)

    @property
    def widths(self) -> list[int]:
        return [p.stop - p.start or self.width_of(p.layer) for p in self.parts]

    def width_of(self, layer: Layer) -> int:
        return layer.shapes[0][self.axis]

    def axis_in(self, layer: Layer, index: int) -> int | None:
        """The axis of one of a layer's tensors that runs along the outputs."""
        shape, width = layer.shapes[index], self.width_of(layer)
        own = [self.axis] if len(shape) == len(layer.shapes[0]) else []
        return next((a for a in (*own, *range(len(shape))) if shape[a] == width), None)

    def shapes(self) -> list[Shape]:
        """Of the tensors that it gives."""
        layer = max(self.layers, key=lambda layer: len(layer.shapes))
        if self.is_plain:
            return list(layer.shapes)
        axes, width = (self.axis_in(layer, i) for i in range(len(layer.shapes))), sum(self.widths)
        return [
            tuple(width if a == axis else n for a, n in enumerate(shape))
            for shape, axis in zip(layer.shapes, axes, strict=True)
        ]

    def rows(self) -> Array:
        """For each output, its place among the outputs of `layers`, laid end to end."""
        ends = np.cumsum([self.width_of(layer) for layer in self.layers])
        places = dict(zip(self.layers, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
        cut = [evaluate([places[p.layer]], _cut(p, places[p.layer].shape, 0)) for p in self.parts]
        return evaluate(cut, grouped_concat([rows.shape for rows in cut], 0, self.groups))

    def taken_from(self, others: Mapping[Layer, Layer]) -> Selection:
        """The same parts of other layers."""
        return self._replace(parts=tuple(p._replace(layer=others[p.layer]) for p in self.parts))

    def with_part(self, index: int, part: Part) -> Selection:
        return self._replace(parts=(*self.parts[:index], part, *self.parts[index + 1 :]))


# For one target tensor: the selection's tensors that add up to it, a constant, or its own values.
Role = tuple[int, ...] | float | None


class Arrangement(NamedTuple):
    """For each tensor of the target layer, its role and the ops that then give it its layout."""

    roles: tuple[Role, ...]
    ops: tuple[Ops, ...]


class Filling(NamedTuple):
    selection: Selection
    arrangement: Arrangement


class Recipe(NamedTuple):
    sources: tuple[str, ...]
    ops: Ops
    derived: tuple[Derived, ...] = ()


def recipes(
    layer: Layer, filling: Filling, *, is_final: bool = False
) -> Iterator[tuple[str, Recipe | None]]:
    """How each tensor of a target layer is made. None leaves it its own values.

    A final recipe is written for people: with one op of the catalogue, if one does the same.
    """
    selection, (roles, ops) = filling
    for name, shape, role, last in zip(layer.names, layer.shapes, roles, ops, strict=True):
        if role is None:
            yield name, None
        elif isinstance(role, float):
            yield name, Recipe((), (Op("fill", value=role, shape=shape),))
        elif role[1:]:
            summed = tuple(selection.layers[0].names[index] for index in role)
            yield name, Recipe(summed, (Op("sum"), *last))
        else:
            recipe = _selected(selection, role[0], name, is_final)
            yield name, recipe._replace(ops=recipe.ops + last)


def _selected(selection: Selection, index: int, target: str, is_final: bool) -> Recipe:
    full = max(selection.layers, key=lambda layer: len(layer.shapes))
    name, shape = full.names[index], full.shapes[index]
    if selection.is_plain or (axis := selection.axis_in(full, index)) is None:
        return Recipe((name,), ())
    if len(selection.parts) == 1:
        return Recipe((name,), _cut(selection.parts[0], shape, axis))
    if is_final and len(selection.layers) == 1 and sum(selection.widths) == shape[axis]:
        if np.array_equal(rows := selection.rows(), np.arange(shape[axis])):
            return Recipe((name,), ())
        if op := op_for_order(rows):
            return Recipe((name,), (op.on_axis(len(shape), axis),))
    sources, shapes, derived = [], [], []
    for number, (part, width) in enumerate(zip(selection.parts, selection.widths, strict=True), 1):
        shapes.append((*shape[:axis], width, *shape[axis + 1 :]))
        if index < len(part.layer.names):
            own = Recipe((part.layer.names[index],), _cut(part, part.layer.shapes[index], axis))
        else:  # this part has no bias
            own = Recipe((), (Op("fill", value=0.0, shape=shapes[-1]),))
        if own.ops:
            derived.append(Derived(f"{target}:part{number}", own.sources, own.ops))
        sources.append(derived[-1].name if own.ops else own.sources[0])
    return Recipe(tuple(sources), grouped_concat(shapes, axis, selection.groups), tuple(derived))


def _cut(part: Part, shape: Shape, axis: int) -> Ops:
    ops = grouped_slice(shape, axis, part.start, part.stop, part.groups) if part.stop else ()
    rank = len(result_shape([shape], ops))
    return (*ops, part.order.on_axis(rank, axis)) if part.order else ops


class Claims:
    """The parts of the source that are taken."""

    def __init__(self) -> None:
        self._parts: dict[Layer, list[Part]] = {}

    def add(self, selection: Selection) -> None:
        for part in selection.parts:
            for layer in part.layer.stored:
                self._parts.setdefault(layer, []).append(part)

    def on(self, layer: Layer) -> list[Part]:
        return [part for stored in layer.stored for part in self._parts.get(stored, ())]

    def count(self, selection: Selection) -> int:
        """How often its most taken part is taken."""
        return max(
            sum(map(part.overlaps, self._parts.get(stored, ())))
            for part in selection.parts
            for stored in part.layer.stored
        )

    def allow(self, selection: Selection) -> bool:
        return not any(p.overlaps(other) for p in selection.parts for other in self.on(p.layer))
