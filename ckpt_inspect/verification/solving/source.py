"""The source's one run and its weights, indexed by the values that its layers were given."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter

import numpy as np

from ...checkpoint import Checkpoint
from ...computing import derived_tensor
from ...dtypes import Array
from ...entries import Derived
from ...frameworks import adapter_named
from ...ops import evaluate
from ...tensor import Tensor
from ..comparing.alignment import align
from ..comparing.output_pairs import paired_outputs
from ..comparing.tolerance import as_floats, is_integer, l1_norm, with_saturation
from ..recording.calls import Call, Point
from ..recording.trace import Trace
from .distance import are_nested, nearest, row_marks
from .fillings import Recipe, Selection
from .layers import Layer, layers_in

_NORM = itemgetter(0)


@dataclass(eq=False)
class Use:
    """One call of a source layer, from position `start` in the run to `end`."""

    layer: Layer
    input: Array
    output: Array
    start: int
    end: int
    call: Call

    @cached_property
    def marks(self) -> Array:
        return row_marks(self.input)


class Source:
    def __init__(self, trace: Trace, weights: Checkpoint, tolerance: float) -> None:
        self.trace, self.weights, self.tolerance = trace, weights, tolerance
        self.tensors: dict[str, Tensor] = dict(weights.items())
        self.derived: list[Derived] = []
        self.layers: list[Layer] = []
        self.uses: dict[Layer, list[Use]] = {}
        self.stacks: dict[Layer, list[Layer]] = {}  # each stack of experts, taken apart
        self._by_size: dict[int, list[tuple[float, Use]]] = {}
        self._sharing: dict[Use, list[Use]] = {}
        self._nested: dict[object, list[Use]] = {}
        self._siblings: dict[Layer, list[Layer]] = {}
        self._spans = {path: list(map(self.span, calls)) for path, calls in trace.calls_at.items()}
        for layer in layers_in(trace):
            self.add(layer, self.recorded_uses(layer))

    def recorded_uses(self, layer: Layer) -> Iterator[Use]:
        for call in self.trace.calls_at[layer.path] if layer.observed else ():
            given, result = call.first("input"), call.first("output")
            if given is not None and result is not None and given.size:
                yield Use(layer, given, result, *self.span(call), call)

    def span(self, call: Call) -> tuple[int, int]:
        positions = self.trace.positions
        return positions[Point(call, "input")], positions[Point(call, "output")]

    def add(self, layer: Layer, uses: Iterable[Use]) -> None:
        self.uses[layer] = list(uses)
        for use in self.uses[layer]:
            listed = self._by_size.setdefault(use.input.size, [])
            insort(listed, (l1_norm(use.input), use), key=_NORM)
        self._sharing.clear()
        for one in (layer, *layer.pieces):
            self.uses.setdefault(one, [])
            one.axes = self._output_axes(one)
            self.layers.append(one)

    def derive(self, derived: Derived) -> str:
        if derived.name not in self.tensors:
            self.tensors[derived.name] = derived_tensor(derived, self.tensors)
            self.derived.append(derived)
        return derived.name

    def read(self, name: str) -> Array:
        return self.tensors[name].read()

    def values(self, recipe: Recipe) -> Array:
        parts = {d.name: self.values(Recipe(d.sources, d.ops)) for d in recipe.derived}
        return evaluate(
            [parts[n] if n in parts else self.read(n) for n in recipe.sources], recipe.ops
        )

    def given(self, value: Array) -> list[Use]:
        """The calls whose input was this value, in any layout."""
        size, seen, found = l1_norm(value), {}, []
        listed, slack = self._by_size.get(value.size, []), (self.tolerance + 1e-4) * size
        first = bisect_left(listed, size - slack, key=_NORM)
        for _, use in listed[first : bisect_right(listed, size + slack, key=_NORM)]:
            if id(use.input) not in seen:
                seen[id(use.input)] = self.agree(value, use.input)
            found += [use] * seen[id(use.input)]
        return sorted(found, key=lambda use: (use.start, bool(use.layer.computed)))

    def is_table(self, layer: Layer) -> bool:
        return any(is_integer(use.input) for use in self.uses[layer][:1])

    def sharing_input(self, use: Use) -> list[Use]:
        if use not in self._sharing:
            self._sharing[use] = self.given(use.input) or [use]
        return self._sharing[use]

    def given_rows(self, value: Array, layers: Iterable[Layer]) -> list[Use]:
        """The calls that got more or fewer of these rows, as an expert does, or another order."""
        if not value.ndim or not value.size:
            return []
        uses = [use for layer in layers for use in self.uses[layer] if use.input.ndim]
        if is_integer(value):
            held = set(np.unique(value))
            return [u for u in uses if is_integer(u.input) and set(np.unique(u.input)) == held]
        # Among tokens or pixels that keep their places, another order is a fault.
        marks, is_list = row_marks(value), math.prod(value.shape[:-2]) == 1
        uses = [use for use in uses if use.input.shape[-1] == value.shape[-1] > 1]
        uses = [
            use
            for use in uses
            if len(use.layer.shapes[0]) <= 2
            and (
                value.ndim == 2 or use.input.ndim == 2 or (is_list and use.input.size != value.size)
            )
        ]
        key = value.shape, hash(marks.tobytes()), hash(tuple(uses))
        if key not in self._nested:  # each trial asks again for every expert
            self._nested[key] = [u for u in uses if are_nested(marks, u.marks, self.tolerance)]
        return self._nested[key]

    def agree(self, found: Array, expected: Array) -> bool:
        gap, arranged, _ = align(found, expected, self.tolerance)
        return gap <= with_saturation(self.tolerance, found, arranged, gap)

    def laid_out_like(self, value: Array, own: Array) -> Array:
        """One of the source's inputs, with its axes as a target layer takes them."""
        if value.size == own.size:
            return nearest(value, own)[1]
        if own.ndim == value.ndim > 2 and own.shape[1] != value.shape[1] == own.shape[-1]:
            return np.moveaxis(own, -1, 1)
        return own

    def paired_outputs(self, outputs: Mapping[str, Array]) -> list[tuple[Array, Array]]:
        """Each of the target's outputs that has a counterpart, with it."""
        theirs = self.trace.root.outputs
        pairs, _ = paired_outputs(dict(outputs), theirs, self.tolerance, has_moved=True)
        return [(outputs[place], pair.expected) for place, pair in pairs.items()]

    def siblings(self, layer: Layer) -> list[Layer]:
        """The layers that it could be joined with: those with its input, or in its module."""
        if layer not in self._siblings:
            if self.uses[layer]:
                found = [use.layer for use in self.given(self.uses[layer][0].input)]
            else:
                found = [x for x in self.layers if x.path == layer.path and not x.observed]
            self._siblings[layer] = list(dict.fromkeys(found)) or [layer]
        return self._siblings[layer]

    def gap(self, layer: Layer, position: int) -> float:
        """How far a layer is from a position in the run. What lies behind counts as further."""
        gaps = []
        for start, end in self._spans[layer.path]:
            is_around = start <= position <= end
            inside = (position - start) / (len(self.trace.points) + 1)  # the innermost is nearest
            gaps.append(inside if is_around else max(start - position, 3 * (position - end)))
        return min(gaps)

    def expected(self, selection: Selection, uses: tuple[Use, ...]) -> Iterator[Array]:
        """What a layer with this selection should return, for each axis that may hold channels."""
        if selection.is_plain:
            yield uses[0].output
            return
        widths, rank = [selection.width_of(use.layer) for use in uses], uses[0].output.ndim
        for axis in dict.fromkeys((rank - 1, min(1, rank - 1))) if rank else ():
            rests = {(*u.output.shape[:axis], *u.output.shape[axis + 1 :]) for u in uses}
            if len(rests) == 1 and [use.output.shape[axis] for use in uses] == widths:
                joined = np.concatenate([use.output for use in uses], axis)
                yield joined.take(selection.rows(), axis)

    def _output_axes(self, layer: Layer) -> tuple[int, ...]:
        shape, adapter = layer.shapes[0], adapter_named(self.trace.framework)
        if len(shape) < 2 or not layer.matrices:
            return (int(np.argmax(shape)) if shape else 0,)
        usual = adapter.dense_output_axis if len(shape) == 2 else adapter.kernel_output_axis
        axes = list(dict.fromkeys((usual % len(shape), 0, len(shape) - 1, 1)))
        if len(layer.shapes) == 2 and layer.matrices == 1:
            axes = [axis for axis in axes if shape[axis] == math.prod(layer.shapes[1])] or axes
        for use in self.uses[layer][:1] if layer.matrices == 1 else ():
            channels = use.output.shape[-1:] + use.output.shape[1:2] * (len(shape) > 2)
            axes = [axis for axis in axes if shape[axis] in channels] or axes
            is_square = shape == use.input.shape[-1:] * 2 and use.input.shape == use.output.shape
            if is_square and len(axes) == 2:
                axes = [self._output_axis_of_square(use)]
        return tuple(axes)

    def _output_axis_of_square(self, use: Use) -> int:
        matrix = as_floats(self.read(use.layer.names[0]))
        given, result = (as_floats(a).reshape(-1, len(matrix))[:8] for a in (use.input, use.output))
        misses = [result - given @ turned for turned in (matrix.T, matrix)]
        spreads = [np.abs(miss - miss.mean(0) * (len(miss) > 1)).sum() for miss in misses]
        return int(spreads[1] < spreads[0])
