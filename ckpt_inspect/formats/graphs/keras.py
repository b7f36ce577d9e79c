"""The kernel and the epsilon of each batch norm, from the configuration of a saved Keras model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from ...description import Document
from ...naming.families import split_leaf


def documents(config: Any, stored: Iterable[str]) -> dict[str, Document]:
    """A configuration of an unknown form gives nothing: the weights can be read without it."""
    modules = {split_leaf(name)[0][:-1] for name in stored}
    by_layer = {module.rpartition("/")[2]: module for module in modules}
    if len(by_layer) < len(modules):  # nested models can repeat a layer's name
        return {}
    try:
        layers = list(_layers(config))
        readers = Counter(name for _, inputs in layers for name in inputs)
        found = {}
        for layer, inputs in layers:
            facts, own = {"kind": str(layer["class_name"])}, layer["config"]
            if "BatchNorm" in facts["kind"]:
                is_alone = len(inputs) == 1 and readers[inputs[0]] == 1 and inputs[0] in by_layer
                before = next((x for x, _ in layers if is_alone and _name(x) == inputs[0]), None)
                is_linear = before and before["config"].get("activation") in (None, "linear")
                facts |= {
                    "eps": own["epsilon"],
                    "follows": by_layer[inputs[0]] if is_linear else "",
                }
            if _name(layer) in by_layer:
                found[by_layer[_name(layer)]] = facts
    except (KeyError, TypeError, AttributeError, IndexError, RecursionError):
        return {}
    return {"modules": found}


def _name(layer: Any) -> str:
    return str(layer["config"]["name"])


def _layers(model: Any) -> Iterator[tuple[Any, list[str]]]:
    """Each layer with the names of those that feed it. In a Sequential, that is the one before."""
    before: list[str] = []
    for layer in model["config"].get("layers", ()):
        nodes = layer.get("inbound_nodes")
        yield layer, before if nodes is None else list(_inputs(nodes))
        yield from _layers(layer)
        before = [_name(layer)]


def _inputs(nodes: Any) -> Iterator[str]:
    """Keras 2 and 3 both name an input as [layer, call, output], at different depths."""
    if isinstance(nodes, list) and nodes[2:] and isinstance(nodes[0], str):
        yield nodes[0]
    elif isinstance(nodes, list | dict):
        for inner in nodes.values() if isinstance(nodes, dict) else nodes:
            yield from _inputs(inner)
