"""Whether a weight is stored [in, out], so that it takes the transposed product."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from ...tensor import Tensor
from .layers import Layer


def shown_by_shapes(weight: Tensor, up: Tensor, down: Tensor) -> bool | None:
    """None for a square matrix."""
    if {len(tensor.shape) for tensor in (weight, up, down)} != {2}:
        return False
    product = (up.shape[0], down.shape[1])
    return None if product[0] == product[1] else weight.shape == product[::-1]


class Neighbours:
    """A square weight is stored like the nearest others.

    `fan_in_fan_out` in the configuration is weaker evidence: peft decides for each layer by its
    class, and saves what it decided for the last one.
    """

    def __init__(self, layers: Iterable[Layer], tensors: Mapping[str, Tensor]) -> None:
        self._shown: dict[str, set[bool]] = {}
        for layer in layers:
            weight, roles = layer.weight_in(tensors), next(iter(layer.adapters.values()))
            if weight and {"up", "down"} <= roles.keys() and not layer.is_embedding:
                parts = (tensors[key] for key in (weight, roles["up"], roles["down"]))
                if len(tensors[weight].shape) == 2 and (way := shown_by_shapes(*parts)) is not None:
                    for parent in _within_block(layer.path):
                        self._shown.setdefault(parent, set()).add(way)

    def are_transposed(self, layer: Layer) -> bool | None:
        nearest = next((self._shown[p] for p in _within_block(layer.path) if p in self._shown), ())
        return next(iter(nearest)) if len(nearest) == 1 else None


def _within_block(path: str) -> Iterator[str]:
    """The parents up to the numbered block, nearest first. A head can be of another class."""
    parts = path.split(".")
    block = next((at for at, part in enumerate(parts) if part.isdigit()), len(parts))
    return (".".join(parts[:end]) for end in range(len(parts) - 1, block, -1))
