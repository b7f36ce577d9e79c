"""Undo, as computed layers, what an export does: it folds norms away, and packs recurrent cells."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...entries import Derived
from ...ops import Op
from ...ops.kinds.arithmetic import spread
from ..recording.trace import Trace
from .layers import Layer, layers_in
from .source import Source

_RECURRENT = ("LSTM", "GRU", "RNN", "Bidirectional")


def add_unexported_layers(source: Source, target: Trace) -> None:
    stored = [layer for layer in source.layers if layer.observed and not layer.computed]
    ours, theirs = list(_batch_norms(target)), list(_batch_norms(source.trace))
    for layer in stored:
        if source.trace.modules[layer.path].kind in _RECURRENT:
            _add_unpacked(source, layer)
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


def _layer(source: Source, like: Layer, names: Sequence[str], how: str, *, is_extra: bool) -> Layer:
    shapes = tuple(source.tensors[name].shape for name in names)
    stands_for = () if is_extra else (like,)
    return Layer(like.path, tuple(names), shapes, True, computed=how, stands_for=stands_for)


def _add_neutral_norms(source: Source, kernel: Layer, width: int, epsilons: list[float]) -> None:
    """After the kernel, a norm that changes nothing; or one that adds the kernel's bias for it."""
    (use,), main = source.uses[kernel], kernel.names[0]

    def constant(role: str, value: float) -> str:
        fill = Op("fill", value=value, shape=(width,))
        return source.derive(Derived(f"{role}:{width} of {value!r}", (), (fill,)))

    shifts = {constant("beta", 0.0): use.output}
    last = use.output.ndim - 1
    axes = (last, 1) if len(kernel.shapes[0]) == 2 or kernel.axes[0] > 1 else (1, last)
    for axis in [a for a in axes if use.output.shape[a : a + 1] == (width,)][:1]:
        for bias in kernel.names[1:]:
            shifts[bias] = use.output - spread(source.read(bias), use.output.ndim, axis)
            alone = _layer(source, kernel, [main], "bias in the norm", is_extra=False)
            source.add(alone, [replace(use, layer=alone, output=shifts[bias])])
    for shift, given in shifts.items():
        for epsilon in epsilons:
            names = [constant("gamma", 1.0), shift, constant("moving_mean", 0.0)]
            names.append(constant("moving_variance", 1 - epsilon))
            norm = _layer(source, kernel, names, "neutral", is_extra=True)
            source.add(norm, [replace(use, layer=norm, input=given, start=use.end)])


def _add_unpacked(source: Source, layer: Layer) -> None:
    """ONNX stacks the directions, and puts two biases end to end. Keras' GRU stacks its two."""

    def parts(name: str, count: int, axis: int, keep_axis: bool = False) -> list[str]:
        shape = source.tensors[name].shape
        step = shape[axis] // count
        drop = () if keep_axis else (Op("reshape", shape=shape[1:]),)
        cuts = (Op("slice", axis=axis, start=n * step, stop=(n + 1) * step) for n in range(count))
        steps = (Derived(f"{name}:{n}", (name,), (cut, *drop)) for n, cut in enumerate(cuts))
        return [source.derive(step) for step in steps]

    names: list[str] = []
    if [len(shape) for shape in layer.shapes] in ([3, 3], [3, 3, 2]):
        for direction in zip(*(parts(n, layer.shapes[0][0], 0) for n in layer.names), strict=True):
            names += direction[:2]
            names += (half for bias in direction[2:] for half in parts(bias, 2, 0, keep_axis=True))
    elif len(layer.shapes) % 3 == 0 and all(s == (2, *s[1:2]) for s in layer.shapes[2::3]):
        for index, name in enumerate(layer.names):
            names += parts(name, 2, 0) if index % 3 == 2 else [name]
    if names:
        names.sort(key=lambda name: len(source.tensors[name].shape) < 2)  # matrices first
        unpacked = _layer(source, layer, names, "unpacked", is_extra=False)
        source.add(unpacked, source.recorded_uses(unpacked))
