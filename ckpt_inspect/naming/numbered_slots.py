"""Find the parameter of each slot in a torch optimizer's state, which numbers them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from ..dtypes import is_float
from ..storage import RawBytes
from ..tensor import Tensor

_NUMBERED = re.compile(r"(.*state)\.([0-9]{1,9})\.(?!step$)(\w+)")
_BUFFERS = ("running_mean", "running_var")


def numbered_slots(
    tensors: Mapping[str, Tensor], weights: Sequence[Tensor]
) -> Iterator[tuple[str, str, str]]:
    """Each slot such as `optimizer.state.3.exp_avg`, its owner and its last word.

    Owners are given only if exactly one order of the weights agrees in every shape.
    """
    optimizers: dict[str, dict[int, list[re.Match[str]]]] = {}
    for match in filter(None, map(_NUMBERED.fullmatch, tensors)):
        optimizers.setdefault(match[1], {}).setdefault(int(match[2]), []).append(match)
    for numbered in optimizers.values():
        slots = [numbered[number] for number in sorted(numbered)]
        shapes = [tensors[found[0][0]].shape for found in slots]
        fitting = {
            tuple(tensor.name for tensor in order)
            for order in _orders(weights)
            if [tensor.shape for tensor in order] == shapes
        }
        if len(fitting) == 1:
            for found, owner in zip(slots, fitting.pop(), strict=True):
                yield from (
                    (m[0], owner, m[3])
                    for m in found
                    if tensors[m[0]].shape == tensors[owner].shape
                )


def _orders(weights: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """Likely orders of parameters: of the model or a submodule, also split for weight decay."""
    untied: dict[object, Tensor] = {}
    for tensor in weights:
        if is_float(tensor.dtype) and not tensor.name.endswith(_BUFFERS):
            is_stored = isinstance(tensor.storage, RawBytes)
            untied.setdefault(tensor.storage if is_stored else tensor.name, tensor)
    networks: dict[tuple[str, ...], list[Tensor]] = {}
    for tensor in untied.values():
        modules = tensor.name.split(".")[:-1]
        for depth in range(min(len(modules), 2) + 1):
            networks.setdefault(tuple(modules[:depth]), []).append(tensor)
    for network in networks.values():
        matrices = [tensor for tensor in network if len(tensor.shape) > 1]
        vectors = [tensor for tensor in network if len(tensor.shape) <= 1]
        yield from (network, matrices + vectors, vectors + matrices)
