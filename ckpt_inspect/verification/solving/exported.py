"""Offer the layers of ONNX and Keras, as computed layers, in the form that torch has them.

An export folds norms away. Recurrent cells are packed or kept apart, and heads get an axis.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...dtypes import Shape
from ...entries import Derived
from ...ops import Op
from ...ops.kinds.arithmetic import spread
from ..recording.trace import Trace
from .layers import Layer, layers_in
from .source import Source, Use

_RECURRENT = ("LSTM", "GRU", "RNN", "Bidirectional")


def add_unexported_layers(source: Source, target: Trace) -> None:
    stored = [layer for layer in source.layers if layer.observed and not layer.computed]
    ours, theirs = list(_batch_norms(target)), list(_batch_norms(source.trace))
    recurrent = [x for x in stored if source.trace.modules[x.path].kind in _RECURRENT]
    _add_stacks(source, [_unpacked(source, layer) for layer in recurrent])
    for layer in stored:
        if source.trace.modules[layer.path].kind == "EinsumDense":
            _add_heads_merged(source, layer)
        elif len(ours) > len(theirs) and layer.matrices == 1 and layer.can_be_cut:
            width = layer.shapes[0][layer.axes[0]]
            epsilons = {epsilon for channels, epsilon in ours if channels == width}
            if epsilons and layer.shapes[1:] in ((), ((width,),)) and len(source.uses[layer]) == 1:
                _add_neutral_norms(source, layer, width, sorted(epsilons))


def _batch_norms(trace: Trace) -> Iterator[tuple[int, float]]:
    """The width and the epsilon of each."""
    for layer in layers_in(trace):
        if len(layer.shapes) == 4 and len(set(layer.shapes)) == 1 and not layer.matrices:
            settings = trace.modules[layer.path].settings
            yield math.prod(layer.shapes[0]), settings.get("eps", settings.get("epsilon", 1e-5))


def _layer(
    source: Source, like: Layer, names: Sequence[str], how: str, stands_for: Sequence[Layer]
) -> Layer:
    names = sorted(names, key=lambda name: len(source.tensors[name].shape) < 2)  # matrices first
    shapes = tuple(source.tensors[name].shape for name in names)
    return Layer(like.path, tuple(names), shapes, True, computed=how, stands_for=tuple(stands_for))


def _constant(source: Source, role: str, shape: Shape, value: float) -> str:
    fill = Op("fill", value=float(value), shape=shape)
    return source.derive(Derived(f"{role}:{shape[0]} of {value!r}", (), (fill,)))


def _add_neutral_norms(source: Source, kernel: Layer, width: int, epsilons: list[float]) -> None:
    """After the kernel, a norm that changes nothing; or one that adds the kernel's bias for it."""
    (use,), main = source.uses[kernel], kernel.names[0]

    def constant(role: str, value: float) -> str:
        return _constant(source, role, (width,), value)

    shifts = {constant("beta", 0.0): use.output}
    last = use.output.ndim - 1
    axes = (last, 1) if len(kernel.shapes[0]) == 2 or kernel.axes[0] > 1 else (1, last)
    for axis in [a for a in axes if use.output.shape[a : a + 1] == (width,)][:1]:
        for bias in kernel.names[1:]:
            shifts[bias] = use.output - spread(source.read(bias), use.output.ndim, axis)
            alone = _layer(source, kernel, [main], "bias in the norm", (kernel,))
            source.add(alone, [replace(use, layer=alone, output=shifts[bias])])
    for shift, given in shifts.items():
        for epsilon in epsilons:
            names = [constant("gamma", 1.0), shift, constant("moving_mean", 0.0)]
            names.append(constant("moving_variance", 1 - epsilon))
            norm = _layer(source, kernel, names, "neutral", ())
            source.add(norm, [replace(use, layer=norm, input=given, start=use.end)])


def _unpacked(source: Source, layer: Layer) -> Layer:
    """With two matrices and two biases for each direction.

    ONNX stacks the directions, and puts the biases end to end. Keras stacks them, or has one.
    """

    def parts(name: str, count: int, keep_axis: bool = False) -> list[str]:
        shape = source.tensors[name].shape
        step = shape[0] // count
        drop = () if keep_axis else (Op("reshape", shape=shape[1:]),)
        cuts = (Op("slice", axis=0, start=n * step, stop=(n + 1) * step) for n in range(count))
        steps = (Derived(f"{name}:{n}", (name,), (cut, *drop)) for n, cut in enumerate(cuts))
        return [source.derive(step) for step in steps]

    stored = [name for name in source.trace.weights if name in layer.names]
    names: list[str] = []
    if [len(shape) for shape in layer.shapes] in ([3, 3], [3, 3, 2]):
        for direction in zip(*(parts(n, layer.shapes[0][0]) for n in layer.names), strict=True):
            names += direction[:2]
            names += (half for bias in direction[2:] for half in parts(bias, 2, keep_axis=True))
    elif source.trace.framework == "keras":
        for name in stored:
            shape = source.tensors[name].shape
            if not name.endswith("bias"):
                names.append(name)
            else:
                names += (
                    parts(name, 2) if shape[1:] else [name, _constant(source, "bias", shape, 0)]
                )
    if not names:
        return layer
    unpacked = _layer(source, layer, names, "unpacked", (layer,))
    source.add(unpacked, source.recorded_uses(unpacked))
    return unpacked


def _add_stacks(source: Source, layers: list[Layer]) -> None:
    """Recurrent layers that each feed the next, as one of several levels."""
    uses = [source.uses[layer][0] for layer in layers if len(source.uses[layer]) == 1]
    for number, first in enumerate(uses):
        levels = [first]
        for use in uses[number + 1 :]:
            if not source.agree(use.input, levels[-1].output):
                break
            levels.append(use)
            names = [name for level in levels for name in level.layer.names]
            stack = _layer(source, first.layer, names, "stacked", [x.layer for x in levels])
            source.add(stack, [replace(first, layer=stack, output=use.output, end=use.end)])


def _add_heads_merged(source: Source, layer: Layer) -> None:
    """Keras' projections are [in, heads, depth] before attention, and [heads, depth, out] after."""
    if len(layer.shapes[0]) != 3 or not (uses := source.uses[layer]):
        return
    first, second, third = layer.shapes[0]
    is_before = uses[0].output.ndim > uses[0].input.ndim
    rows, columns = (first, second * third) if is_before else (first * second, third)
    if any(math.prod(bias) != columns for bias in layer.shapes[1:]):
        return
    shapes = ((rows, columns), (columns,))
    names = [
        name
        if source.tensors[name].shape == shape
        else source.derive(Derived(f"{name}:merged", (name,), (Op("reshape", shape=shape),)))
        for name, shape in zip(layer.names, shapes, strict=False)
    ]
    merged = _layer(source, layer, names, "heads merged", (layer,))

    def flat(use: Use) -> Use:
        lead = (use.input if is_before else use.output).shape[:-1]
        given, result = use.input.reshape(*lead, -1), use.output.reshape(*lead, -1)
        return replace(use, layer=merged, input=given, output=result)

    source.add(merged, map(flat, uses))
