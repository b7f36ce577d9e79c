"""Group a model's tensors into layers: those that the solver takes from one place together."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ...dtypes import Shape, is_float
from ...ops.fitting import squeezed
from ..recording.calls import Weight
from ..recording.trace import Trace


@dataclass(eq=False)
class Layer:
    """The tensors that the module at `path` uses, matrices first.

    A layer is `observed` if that module's input and output are its own. Others are bare: a class
    token, or a projection inside a module that has several. `pieces` are the bare layers that an
    observed layer with several matrices falls into.
    """

    path: str
    names: tuple[str, ...]
    shapes: tuple[Shape, ...]
    observed: bool
    pieces: list[Layer] = field(default_factory=list, repr=False)
    axes: tuple[int, ...] = (0,)  # of the first tensor, that may hold the outputs; likeliest first
    computed: str = ""  # how it is computed from the stored layers in `stands_for`
    stands_for: tuple[Layer, ...] = field(default=(), repr=False)

    @cached_property
    def matrices(self) -> int:
        return sum(map(is_matrix, self.shapes))

    @property
    def can_be_cut(self) -> bool:
        """Whether it is one kernel with or without a bias, or one bare tensor."""
        is_kernel = self.matrices == 1 and len(self.shapes) <= 2
        return is_kernel or (len(self.shapes) == 1 and not self.observed and bool(self.shapes[0]))

    @cached_property
    def stored(self) -> tuple[Layer, ...]:
        """The smallest stored layers that it takes up."""
        inner = self.stands_for or self.pieces
        return tuple(x for layer in inner for x in layer.stored) if inner else (self,)


def is_matrix(shape: Shape) -> bool:
    return len(squeezed(shape)) > 1 or len(shape) == 2


def layers_in(trace: Trace, weights: Mapping[str, Weight] | None = None) -> list[Layer]:
    """A tied tensor is in one layer for each owner. An owner that did not run gives bare layers
    to the nearest module above it that did."""
    weights = trace.weights if weights is None else weights
    held: dict[str, dict[str, list[str]]] = {}
    for owner, names in by_owner(weights).items():
        held.setdefault(_nearest_caller(trace, owner), {})[owner] = names
    containers = {
        around.path
        for call in trace.calls
        if call.path in held and call.parent
        for around in call.parent.lineage()
        if around.path != call.path
    }
    layers = []
    for path, owners in held.items():
        is_leaf = path not in containers
        pieces = [
            layer_of(path, names, weights, observed=False)
            for owner, owned in owners.items()
            for names in _together(owned, weights, is_leaf or owner != path)
        ]
        if is_leaf:
            names = [name for owned in owners.values() for name in owned]
            layers.append(whole := layer_of(path, names, weights, observed=True))
            whole.pieces = pieces if len(pieces) > 1 else []
        else:
            layers += pieces
    return layers


def layer_of(
    path: str, names: Sequence[str], weights: Mapping[str, Weight], *, observed: bool
) -> Layer:
    ordered = sorted(names, key=lambda name: not is_matrix(weights[name].shape))
    return Layer(path, tuple(ordered), tuple(weights[name].shape for name in ordered), observed)


def by_owner(weights: Mapping[str, Weight]) -> dict[str, list[str]]:
    """The floating-point tensors of each module. Of a tied tensor's names, it gets its own."""
    found: dict[str, list[str]] = {}
    for name, weight in weights.items():
        if not is_float(weight.dtype) or 0 in weight.shape:
            continue
        twins = [n for n, w in weights.items() if w == weight] if weight.owners[1:] else [name]
        for owner in weight.owners or (parent_of(name),):
            own = [twin for twin in twins if parent_of(twin) == owner]
            if name in (own or twins):
                found.setdefault(owner, []).append(name)
    return found


def _together(
    names: list[str], weights: Mapping[str, Weight], is_layer: bool
) -> Iterator[list[str]]:
    """One module's tensors stay together if they look like a kernel or a norm."""
    if is_layer and sum(is_matrix(weights[name].shape) for name in names) <= 1:
        yield names
    else:
        yield from ([name] for name in names)


def _nearest_caller(trace: Trace, path: str) -> str:
    while path not in trace.calls_at:
        path = parent_of(path)
    return path


def parent_of(path: str) -> str:
    return path[: max(path.rfind("."), path.rfind("/"), 0)]
