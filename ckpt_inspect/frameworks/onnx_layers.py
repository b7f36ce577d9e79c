"""Group the nodes of an ONNX graph into the layers that they were exported from."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..dtypes import Shape

# Ops whose constant inputs are their parameters, however small.
_LAYER_OPS = ("Conv", "Gemm", "MatMul", "Normalization", "PRelu", "LSTM", "GRU", "RNN")
# What a norm is written with where the operator set has none.
_NORM_OPS = {"Sub", "Pow", "Add", "Sqrt", "Div", "Mul", "Reciprocal", "Cast", "Reshape", "Shape"}
_STATISTICS = {"ReduceMean", "GlobalAveragePool", "InstanceNormalization"}
_LONGEST_NORM = 24  # nodes


@dataclass
class Layer:
    """One or more nodes. `inputs` and `outputs` name values, and `weights` stored tensors."""

    kind: str
    nodes: list[Any]
    inputs: list[str]
    outputs: list[str]
    weights: list[str]
    path: str = ""


def subgraphs(node: Any) -> list[Any]:
    return [g for one in node.attribute for g in ([one.g] if one.HasField("g") else one.graphs)]


def layers_of(graph: Any, weights: Mapping[str, Shape]) -> list[Layer]:
    """In order of execution. `weights` are the stored tensors that can be parameters."""
    layers = _Grouping(graph, weights).layers()
    holders: dict[str, object] = {"": None}
    for number, layer in enumerate(layers):
        # Calls of one kind with the same weights are one layer, run again.
        identity = (layer.kind, *layer.weights) if layer.weights else number
        prefixes = [name.rpartition(".")[0] for name in layer.weights]
        wishes = [*prefixes, layer.nodes[0].name, f"{layer.kind}_{number}", f"#{number}"]
        layer.path = next(p for p in wishes if holders.setdefault(p, identity) == identity)
    return layers


class _Grouping:
    def __init__(self, graph: Any, weights: Mapping[str, Shape]) -> None:
        self._shapes = weights
        # For each value that no input affects, the weights that it is computed from.
        self._constants = {one.name: [one.name] for one in graph.initializer}
        self._nodes: list[Any] = []
        for node in graph.node:
            names = list(filter(None, node.input))
            is_fixed = not subgraphs(node) and not node.op_type.startswith("Random")
            if is_fixed and not self._is_lookup(node) and all(n in self._constants for n in names):
                behind = self._stored(names) if node.op_type != "Shape" else []
                for name in node.output:
                    self._constants[name] = [name] if node.op_type == "Constant" else behind
            else:
                self._nodes.append(node)
        self._makers = {name: n for n, node in enumerate(self._nodes) for name in node.output}
        self._uses = Counter(name for node in self._nodes for name in node.input)
        self._uses.update(output.name for output in graph.output)

    def layers(self) -> list[Layer]:
        found: dict[int, Layer] = {}
        for number, node in enumerate(self._nodes):
            outputs = list(filter(None, node.output))
            layer = Layer(node.op_type, [node], self._variables(node), outputs, self._weights(node))
            layer.inputs = [node.input[1]] if self._is_lookup(node) else layer.inputs
            first = layer.inputs[0] if len(layer.inputs) == 1 else ""
            before = found.get(place := self._makers.get(first, -1))
            if before and self._uses[first] == 1 and (bias := self._bias(node, before)):
                before.nodes.append(node)
                before.outputs, before.weights = outputs, before.weights + bias
                layer = found.pop(place)
            elif node.op_type == "Mul" and layer.weights and (norm := self._norm_before(first)):
                layer.kind, layer.inputs = "Norm", [norm[0]]
                for inner in norm[1]:
                    found.pop(inner, None)
            found[number] = layer
        return list(found.values())

    def _is_lookup(self, node: Any) -> bool:
        """An embedding is a layer even where its indices are fixed, as positions often are."""
        is_by_rows = node.op_type == "Gather" and not any(one.i for one in node.attribute)
        return is_by_rows and len(self._shapes.get(node.input[0], ())) == 2

    def _stored(self, names: Sequence[str]) -> list[str]:
        behind = (stored for name in names for stored in self._constants.get(name, ()))
        return [name for name in dict.fromkeys(behind) if name in self._shapes]

    def _variables(self, node: Any) -> list[str]:
        return [name for name in node.input if name and name not in self._constants]

    def _weights(self, node: Any) -> list[str]:
        """A number in a formula is no weight, nor are the scales of a resize."""
        inner = [name for graph in subgraphs(node) for name in _names_used(graph)]
        names = self._stored(node.input) + [name for name in inner if name in self._shapes]
        if any(word in node.op_type for word in _LAYER_OPS):
            return names
        is_resize = node.op_type in ("Resize", "Upsample")
        return [] if is_resize else [name for name in names if math.prod(self._shapes[name]) > 1]

    def _bias(self, node: Any, before: Layer) -> list[str]:
        """The vector that this node adds to the outputs of a layer that has no bias yet."""
        added = self._stored(node.input)
        takes_bias = before.kind == "Norm" or before.kind.startswith(("MatMul", "Conv", "Mul"))
        if node.op_type != "Add" or len(added) != 1 or len(before.weights) != 1 or not takes_bias:
            return []
        shape = self._shapes[added[0]]
        is_vector = bool(shape) and max(shape) == math.prod(shape)
        return added if is_vector and max(shape) in self._shapes[before.weights[0]] else []

    def _norm_before(self, value: str) -> tuple[str, list[int]] | None:
        """The value that this one is a normalised form of, and the nodes between them."""
        waiting, passed, found, is_measured = {value}, list[int](), None, False
        while waiting and len(passed) < _LONGEST_NORM:
            latest = max(self._makers.get(name, -1) for name in waiting)
            if latest < 0:
                break
            node = self._nodes[latest]
            # A group norm is an instance norm of a reshaped value, with weights of one and zero.
            is_grouping = bool(passed) and self._nodes[passed[-1]].op_type in _STATISTICS
            is_plain = node.op_type in _NORM_OPS and not self._weights(node)
            if not is_plain and node.op_type not in _STATISTICS:
                break
            passed.append(latest)
            is_measured |= node.op_type in _STATISTICS or (
                node.op_type == "Reshape" and is_grouping
            )
            waiting = (waiting - set(node.output)) | set(self._variables(node))
            if is_measured and len(waiting) == 1:
                found, is_measured = (next(iter(waiting)), list(passed)), False
        return found


def _names_used(graph: Any) -> Iterator[str]:
    for node in graph.node:
        yield from node.input
        for inner in subgraphs(node):
            yield from _names_used(inner)
