"""Find each layer's kind, and the axes that bring it to [outputs, inputs, *window]."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable

from ...dtypes import Shape
from ...ops.fitting import squeezed
from .. import settings, vocabulary
from ..layer import Layer, OrientedBy, Side
from .nameless import NAMELESS


def canonicalize(side: Side) -> None:
    """Set `kind`, `axes` and `whole`. Without evidence, a matrix gets the side's usual layout."""
    widths = Counter[int]()
    for layer in side.layers:
        if len(layer.main.shape) == 1 and layer.has("norm"):
            widths[layer.main.size] += layer.main.size
    width = widths.most_common(1)[0][0] if widths else 0
    channels_last = stores_channels_last(side)
    if widths[width] < settings.ONE_WIDTH * widths.total():
        width = 0
    done: dict[Hashable, Layer] = {}
    for layer in side.layers:
        key = (layer.family, layer.leaf, *((r, t.shape) for r, t in layer.tensors.items()))
        like = done.setdefault(key, layer)
        if like is layer:
            _assign(layer, width, channels_last, widths)
        layer.kind, layer.axes, layer.whole = like.kind, like.axes, like.whole
        layer.stacked, layer.oriented_by = like.stacked, like.oriented_by
    dense = [layer for layer in side.layers if is_matrix(layer)]
    usual = usual_inputs_first(side)
    if usual is None:
        shown = [has_inputs_first(layer) for layer in dense if layer.oriented_by]
        usual = sum(shown) > len(shown) / 2
    for layer in dense:
        if not layer.oriented_by:
            by_name = inputs_first_by_name(layer)
            orient(layer, usual if by_name is None else by_name)


def reconcile_stacks(source: Side, target: Side) -> None:
    """Turn a stack of experts that the other side has with its last two axes swapped."""
    theirs = {layer.shape for layer in target.layers if layer.stacked}
    for layer in source.layers if theirs else ():
        if layer.stacked and layer.shape not in theirs:
            was = has_inputs_first(layer), layer.oriented_by
            orient(layer, not was[0], "partner")
            if layer.shape not in theirs:
                orient(layer, *was)


def usual_inputs_first(side: Side) -> bool | None:
    if side.framework in vocabulary.INPUTS_FIRST | vocabulary.OUTPUTS_FIRST:
        return side.framework in vocabulary.INPUTS_FIRST
    return None


def inputs_first_by_name(layer: Layer) -> bool | None:
    """Some names fix the layout in every framework."""
    if layer.leaf.endswith(vocabulary.INPUTS_FIRST_ENDINGS):
        return True
    return False if layer.leaf.startswith(vocabulary.OUTPUTS_FIRST_STARTS) else None


def stores_channels_last(side: Side) -> bool:
    """Each convolution votes by where its square window is. Unclear votes go by the framework."""
    votes = 0
    for layer in side.layers:
        shape = layer.main.shape
        if len(shape) == 4 and (shape[0] == shape[1]) != (shape[2] == shape[3]):
            size = shape[0] if shape[0] == shape[1] else shape[2]
            others = shape[2:] if shape[0] == shape[1] else shape[:2]
            if size <= min(settings.LARGEST_KERNEL, max(others)):
                votes += 1 if shape[0] == shape[1] else -1
    if abs(votes) > 1 or usual_inputs_first(side) is None:
        return votes > 0
    return side.framework in vocabulary.CHANNELS_LAST


def _assign(layer: Layer, width: int, channels_last: bool, widths: Counter[int]) -> None:
    shape = layer.main.shape
    rank = len(shape)
    layer.axes, layer.whole = tuple(range(rank)), shape
    bias = layer.tensors.get("bias")
    if bias and rank > 2 and shape[0] != shape[-1] == bias.size not in shape[1:2] * (rank > 3):
        channels_last = True  # the bias shows that the outputs come last
    is_kernel = layer.leaf.rpartition("_")[2] in vocabulary.KERNEL_ENDINGS
    is_kernel = (
        is_kernel or "bias" in layer.tensors or layer.leaf == NAMELESS or layer.has("ih", "hh")
    )
    if 0 in shape:
        layer.kind, layer.whole = "vector", (0,)
    elif rank == 3 and layer.has("expert") and not _is_one_expert(layer) and 1 not in shape:
        layer.kind, layer.stacked = "dense", shape[0]
        orient(layer, False)
        _orient_by_evidence(layer, width)
    elif rank < 2 or (
        len(squeezed(shape)) < 2 and (not is_kernel or (bias and bias.shape == shape))
    ):
        layer.kind, layer.whole = "vector", (math.prod(shape),)
    elif rank == 2 and _is_table(layer):
        layer.kind = "table"
    elif not is_kernel and not (rank == 2 and layer.roles):
        layer.whole = squeezed(shape)
    elif rank == 2 or (rank == 3 and shape[0] == 1 and channels_last):
        layer.kind = "dense"
        orient(layer, False)
        _orient_by_evidence(layer, width)
    elif layer.has(*vocabulary.ATTENTION_KERNELS) and _is_per_head(layer, channels_last):
        _merge_heads(layer, widths)
    else:
        _as_conv(layer, channels_last)


def _is_one_expert(layer: Layer) -> bool:
    return len(layer.indices) > 1 and layer.templates[-2:-1] == ("",)


def _is_table(layer: Layer) -> bool:
    if "bias" in layer.tensors or layer.leaf == "matmul":
        return False
    own = layer.own_concepts
    if own & vocabulary.NOT_TABLE or (layer.leaf == "kernel" and "embed" not in own):
        return False
    return bool(own & vocabulary.TABLE) or own == {"shared"}


def _is_per_head(layer: Layer, channels_last: bool) -> bool:
    shape = layer.main.shape
    if layer.has("conv", "depthwise"):
        return False
    if channels_last:
        return shape[0] > 1 and not (
            len(shape) == 4 and shape[0] == shape[1] < settings.SMALLEST_HEAD
        )
    return len(shape) == 3 and min(shape[1:]) > 1 and shape[2] >= settings.SMALLEST_HEAD


def _merge_heads(layer: Layer, widths: Counter[int]) -> None:
    """A kernel of [width, heads, size], in any order, is a dense layer of heads times size."""
    shape = layer.main.shape
    writes = layer.has("is_o")
    ranked = list(range(len(shape)))[:: -1 if writes else 1]
    stream = max(ranked, key=lambda axis: widths[shape[axis]])
    heads = tuple(axis for axis in range(len(shape)) if axis != stream)
    merged = math.prod(shape[axis] for axis in heads)
    layer.kind, layer.oriented_by = "dense", "heads"
    layer.axes = (stream, *heads) if writes else (*heads, stream)
    layer.whole = (shape[stream], merged) if writes else (merged, shape[stream])


def _as_conv(layer: Layer, channels_last: bool) -> None:
    shape = layer.main.shape
    rank = len(shape)
    layer.kind = "conv"
    if not channels_last:
        return
    kernel = tuple(range(rank - 2))
    bias = layer.tensors.get("bias")
    is_depthwise = "depthwise" in layer.own_concepts and shape[0] > 1
    is_depthwise &= shape[-1] < shape[-2] or layer.leaf.startswith("depthwise")
    if is_depthwise and (bias is None or bias.size == shape[-2] * shape[-1]):
        layer.axes = (rank - 2, rank - 1, *kernel)
        layer.whole = (shape[-2] * shape[-1], 1, *shape[:-2])
    else:
        layer.axes = (rank - 1, rank - 2, *kernel)
        layer.whole = tuple(shape[axis] for axis in layer.axes)


def _orient_by_evidence(layer: Layer, width: int) -> None:
    first, second = layer.main.shape[-2:]
    bias = layer.tensors.get("bias")
    outputs = bias.size // (layer.stacked or 1) if bias else None
    if first == second:
        return
    if outputs in (first, second):
        orient(layer, outputs == second, "bias")
    elif width in (first, second) and not layer.has("is_k", "is_v"):  # may read another width
        reads = layer.has(*vocabulary.READS_HIDDEN_STATE)
        if reads or layer.has(*vocabulary.WRITES_HIDDEN_STATE):
            orient(layer, (first == width) == reads, "width")


def is_matrix(layer: Layer) -> bool:
    """Whether a dense layer could be stored either way round."""
    return layer.kind == "dense" and layer.oriented_by != "heads"


def has_inputs_first(layer: Layer) -> bool:
    return layer.axes[-2] > layer.axes[-1]


def orient(layer: Layer, inputs_first: bool, evidence: OrientedBy | None = None) -> None:
    shape: Shape = layer.main.shape
    *leading, first, second = range(len(shape))
    layer.axes = (*leading, second, first) if inputs_first else (*leading, first, second)
    layer.whole = (math.prod(shape[axis] for axis in layer.axes[:-1]), shape[layer.axes[-1]])
    layer.oriented_by = evidence
