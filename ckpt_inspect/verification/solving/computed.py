"""Add the layers that the source does not store but computes: decoded weights, folded norms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np

from ...dtypes import Array
from ...encodings import decode
from ...entries import Derived
from ...ops import Op
from ...ops.kinds.arithmetic import spread
from ..comparing.tolerance import as_floats, error
from ..explaining.signatures import multiple
from ..recording.calls import Weight
from .layers import Layer, layer_of
from .source import Source, Use

EPSILONS = (1e-5, 1e-3, 1e-4, 2e-5, 1e-6)  # tried if the norm does not state its own


def add_computed_layers(source: Source) -> None:
    _add_decoded(source)
    _add_merged(source)
    for kernel in [x for x in source.layers if x.matrices == 1 and x.can_be_cut]:
        for use in source.uses[kernel] if len(source.uses[kernel]) == 1 else ():
            for after in source.given(use.output):
                if len(after.layer.names) in (2, 4) and not after.layer.matrices:
                    _add_folds(source, use, after)


def _add_decoded(source: Source) -> None:
    """A layer with quantised, reparametrised or adapted weights, as if they were plain."""
    decoding = decode(source.weights, source.weights.description)
    for derived in decoding.derived:
        source.derive(derived)
    modules = {name.rpartition(".")[0] for name in decoding.steps} & source.trace.calls_at.keys()
    stored = list(source.layers)
    for path in sorted(modules):
        own = [t for name, t in decoding.tensors.items() if name.rpartition(".")[0] == path]
        weights = {tensor.name: Weight(tensor.shape, tensor.dtype, (path,)) for tensor in own}
        layer = layer_of(path, list(weights), weights, observed=True)
        inside = f"{path}." if path else ""
        layer.stands_for = tuple(x for x in stored if f"{x.path}.".startswith(inside))
        layer.computed = "decoded"
        source.add(layer, source.recorded_uses(layer))


def _add_merged(source: Source) -> None:
    """A dense layer with a low-rank branch beside it, whose factor the run shows."""
    inside: dict[object, list[Use]] = {}
    for layer in (x for x in source.layers if not x.computed and len(x.shapes[0]) == 2):
        for use in source.uses[layer][:1]:
            inside.setdefault(use.call.parent, []).append(use)
    for uses in (uses for uses in inside.values() if len(uses) == 3):
        for base, down, up in permutations(uses):
            if (scale := _low_rank_scale(source, base, down, up)) is None:
                continue
            kernel, *bias = base.layer.names
            names = kernel, up.layer.names[0], down.layer.names[0]
            op = Op("add_product", scale=scale, transposed=base.layer.axes[0] == 1)
            merged = source.derive(Derived(f"{kernel}:low rank", names, (op,)))
            path = base.call.parent.path if base.call.parent else ""
            layer = Layer(path, (merged, *bias), base.layer.shapes, True, computed="merged")
            layer.stands_for = base.layer, down.layer, up.layer
            source.add(layer, source.recorded_uses(layer))
            break


def _low_rank_scale(source: Source, base: Use, down: Use, up: Use) -> float | None:
    total = base.call.parent.first("output") if base.call.parent else None
    if total is None or total.shape != base.output.shape or total.shape != up.output.shape:
        return None
    if any(use.layer.names[1:] or use.layer.axes[0] for use in (down, up)):
        return None
    if not (source.agree(base.input, down.input) and source.agree(down.output, up.input)):
        return None
    scale = multiple(as_floats(total) - as_floats(base.output), up.output, 1e-2)
    return scale and float(f"{scale:.6g}")


def _add_folds(source: Source, first: Use, second: Use) -> None:
    """The kernel with the batch norm folded in; and the pair with the bias moved to the mean."""
    kernel, norm = first.layer, second.layer
    width = kernel.shapes[0][kernel.axes[0]]
    if set(norm.shapes) != {(width,)} or kernel.shapes[1:] not in ((), ((width,),)):
        return
    if not (found := _batch_norm_roles(source, second, width)):
        return
    (mean, variance, *affine), epsilon, axis = found

    def derive(like: str, suffix: str, names: Sequence[str], op: Op) -> str:
        return source.derive(Derived(f"{like}:{suffix}", tuple(names), (op,)))

    def add(layer: Layer, names: Sequence[str], how: str, use: Use, *more: Layer) -> None:
        shapes = tuple(source.tensors[name].shape for name in names)
        new = Layer(layer.path, tuple(names), shapes, True, computed=how, stands_for=(layer, *more))
        source.add(new, [replace(use, layer=new)])

    centre, main = mean, kernel.names[0]
    for bias in kernel.names[1:]:
        centre = derive(mean, "folded", [mean, bias], Op("subtract"))
        unbiased = first.output - spread(source.read(bias), first.output.ndim, axis)
        add(kernel, [main], "bias in the mean", replace(first, output=unbiased))
        names = [centre if name == mean else name for name in norm.names]
        add(norm, names, "bias in the mean", replace(second, input=unbiased))
    factor = derive(
        variance, "factor", [variance, *affine[:1]], Op("batch_norm_factor", epsilon=epsilon)
    )
    shift = derive(mean, "scaled", [centre, factor], Op("multiply"))
    names = [
        derive(main, "folded", [main, factor], Op("multiply", axis=kernel.axes[0])),
        derive(affine[1], "folded", [affine[1], shift], Op("subtract"))
        if affine
        else derive(mean, "negated", [shift], Op("scale", factor=-1)),
    ]
    add(kernel, names, "folded", replace(first, output=second.output, end=second.end), norm)


def _batch_norm_roles(
    source: Source, use: Use, width: int
) -> tuple[tuple[str, ...], float, int] | None:
    """Which tensors are mean, variance, gamma and beta; the epsilon; and the channel axis."""
    settings = source.trace.modules[use.layer.path].settings
    stated = [settings[key] for key in ("eps", "epsilon") if key in settings]
    vectors = {name: as_floats(source.read(name)) for name in use.layer.names}
    names, rank = use.layer.names, use.input.ndim
    if use.input.shape != use.output.shape or rank < 2:
        return None
    for axis in (a for a in dict.fromkeys((1, rank - 1)) if use.input.shape[a] == width):
        given, result = (_some_rows(array, axis) for array in (use.input, use.output))
        for epsilon in stated or EPSILONS:
            for order in permutations(names[-2:] + names[:-2]):
                mean, variance, *affine = (vectors[name] for name in order)
                normed = (given - mean) / np.sqrt(variance + epsilon)
                normed = normed * affine[0] + affine[1] if affine else normed
                if error(normed, result) <= source.tolerance:
                    return order, float(epsilon), axis
    return None


def _some_rows(array: Array, axis: int) -> Array:
    rows = np.moveaxis(array, axis, -1).reshape(-1, array.shape[axis])
    return as_floats(rows[:: len(rows) // 8 + 1])
