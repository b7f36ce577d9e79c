"""Group tensors with names such as `arr_7` into layers, modelled on the other side's layers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ...ops.fitting import squeezed
from ...tensor import Tensor
from .. import settings, vocabulary
from ..layer import Layer

NAMELESS = "?"
_GUESSED = "The names do not say what each tensor is, so that is taken from the order."


def is_nameless(layers: Sequence[Layer], other: Sequence[Layer]) -> bool:
    """Whether no two tensors could be grouped, though the other side has groups."""

    def grouped(side: Sequence[Layer]) -> float:
        return sum(len(layer.tensors) > 1 for layer in side) / max(len(side), 1)

    known = sum(
        layer.leaf in vocabulary.PARAMS or "weight" not in layer.tensors for layer in layers
    )
    return (
        grouped(layers) == 0
        and grouped(other) > settings.NAMELESS_GROUPED
        and known < settings.NAMELESS_KNOWN * len(layers)
    )


def regroup(layers: Sequence[Layer], framework: str, other: Sequence[Layer]) -> list[Layer]:
    """A tensor takes the vectors after it, as many as a layer of its size has on the other side."""
    forms: dict[tuple[bool, int], Counter[frozenset[str]]] = {}
    for layer in other:
        forms.setdefault(_key(layer.main), Counter())[frozenset(layer.tensors)] += 1
    order = vocabulary.NORM_ORDERS.get(framework, vocabulary.USUAL_NORM_ORDER)
    regrouped, start = [], 0
    while start < len(layers):
        first = layers[start]
        usual = forms.get(_key(first.main), Counter([frozenset({"weight"})])).most_common(1)[0][0]
        params = [r for r in (order if "mean" in usual else ("weight", "bias")) if r in usual]
        tensors = {params[0] if params else "weight": first.main}
        for param, layer in zip(params[1:], layers[start + 1 : start + len(order)], strict=False):
            is_vector, size = _key(layer.main)
            if not is_vector or size not in first.main.shape:
                break
            tensors[param] = layer.main
        regrouped.append(Layer(first.path, tensors, first.position, NAMELESS, doubt=_GUESSED))
        start += len(tensors)
    return regrouped


def _key(tensor: Tensor) -> tuple[bool, int]:
    return len(squeezed(tensor.shape)) < 2 and len(tensor.shape) != 2, tensor.size
