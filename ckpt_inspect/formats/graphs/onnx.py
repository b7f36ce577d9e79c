"""Names for the weights that an ONNX exporter only numbers, and the kernel of each batch norm."""

from __future__ import annotations

import re
import struct
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from ...description import LAYER_NAMES, Document
from ..containers.protobuf import Message

_NUMBERED = re.compile(r"(onnx::\w+_|val_|_v_)?[0-9]+")
_CONVOLUTIONS = ("Conv", "ConvTranspose", "ConvInteger")
_PRODUCTS = ("MatMul", "MatMulInteger", "MatMulNBits")
_CELLS = ("LSTM", "GRU", "RNN")
_CODES = re.compile(r"_(quantized|Q4)$")


class _Node(NamedTuple):
    kind: str
    name: str
    inputs: list[str]
    output: str
    message: Message


def documents(graph: Message, stored: Collection[str]) -> dict[str, Document]:
    nodes = [
        _Node(node.text(4), node.text(3), node.texts(1), "".join(node.texts(2)[:1]), node)
        for node in graph.messages(1)
    ]
    readers: dict[str, list[_Node]] = {}
    for node in nodes:
        for name in node.inputs:
            readers.setdefault(name, []).append(node)
    kernels = [node for node in nodes if node.inputs[1:] and node.inputs[1] in stored]
    names = [
        pair for node in kernels for pair in _names(node, readers.get(node.output, ()), stored)
    ]
    cells = (node for node in kernels if node.kind in _CELLS)
    for index, node in enumerate(cells):  # as torch's exporter names them, with gaps between cells
        own = enumerate(node.inputs[1:4], start=5 * index)
        names += [(name, f"onnx::{node.kind}_{at}") for at, name in own if name in stored]
    counts = Counter(name for pair in set(names) for name in pair)
    unique = {
        old: new for old, new in names if counts[old] == counts[new] == 1 and new not in stored
    }
    return {LAYER_NAMES: unique, "modules": dict(_modules(kernels, readers))}


def _names(node: _Node, readers: Sequence[_Node], stored: Collection[str]) -> list[tuple[str, str]]:
    """A layer's name survives in its bias, or in the name of its node."""
    kernel = _CODES.sub("", node.inputs[1])
    added = (name for after in readers if after.kind == "Add" for name in after.inputs)
    biases = [name for name in added if name in stored and name.endswith(".bias")]
    module = biases[0].removesuffix(".bias") if biases else _scope(node.name)
    if not module or not _NUMBERED.fullmatch(kernel):
        return []
    if node.kind in _PRODUCTS:
        return [(kernel, f"{module}.kernel")]
    leaves = ("weight", "bias") if node.kind in _CONVOLUTIONS else ()
    names = (kernel, *node.inputs[2:] * (node.kind != "ConvInteger"))
    return [(name, f"{module}.{leaf}") for name, leaf in zip(names, leaves, strict=False)]


def _scope(node: str) -> str:
    """`/layer1/layer1.0/conv1/Conv` is in the module `layer1.0.conv1`."""
    parts = node.split("/")[1:-1] if node.startswith("/") else []
    later = [*parts[1:], ""]
    return ".".join(
        p for p, after in zip(parts, later, strict=False) if not after.startswith(f"{p}.")
    )


def _modules(
    kernels: Sequence[_Node], readers: dict[str, list[_Node]]
) -> Iterator[tuple[str, dict[str, Any]]]:
    made_by = {node.output: node for node in kernels}
    for node in kernels:
        module = node.inputs[1].rpartition(".")[0]
        if module and node.kind in _CONVOLUTIONS:
            yield module, {"kind": node.kind}
        elif module and node.kind == "BatchNormalization":
            before = made_by.get(node.inputs[0]) if len(readers[node.inputs[0]]) == 1 else None
            follows = before.inputs[1].rpartition(".")[0] if before else ""
            yield module, {"eps": _epsilon(node.message), "follows": follows}


def _epsilon(node: Message) -> float:
    stated = (one.regions(2) for one in node.messages(5) if one.text(1) == "epsilon")
    values = [region.read_header() for regions in stated for region in regions if region.size == 4]
    return float(f"{struct.unpack('<f', values[0])[0]:.7g}") if values else 1e-5
