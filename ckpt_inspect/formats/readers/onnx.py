"""The initializers of an ONNX model, in the file or in external data beside it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from ...checkpoint import Checkpoint
from ...description import ONNX_NODES, QUANTISED_ONNX_NODE, Description, Document
from ...dtypes import Array, Shape, numpy_dtype
from ...errors import CheckpointError
from ...storage import damaged
from ...tensor import Tensor
from .. import limits
from ..containers.protobuf import Message
from ..graphs import onnx as onnx_graph
from ..input_file import InputFile
from ..regions import UNSUPPORTED, Region, derived_tensor, listed_tensor, raw_tensor

SUFFIXES = (".onnx",)
GUESSES = True
_DTYPES = {
    **{1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64"},
    **{9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64", 14: "complex64"},
    **{15: "complex128", 16: "bfloat16", 17: "float8_e4m3fn", 18: "float8_e4m3fnuz"},
    **{19: "float8_e5m2", 20: "float8_e5m2fnuz", 21: "uint4", 22: "int4", 24: "float8_e8m0fnu"},
}
_FIXED_FIELDS = {"float32": 4, "complex64": 4, "float64": 10, "complex128": 10}
_VARINT_FIELDS = {"int64": 7, "uint32": 11, "uint64": 11}
_CODE_DTYPES = ("int4", "uint4", "int8", "uint8", "int16", "uint16", "float8")
_RAW, _STRING_TYPE = 9, 8
# The version of the format, then any of the fields that can follow it.
_START = re.compile(rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]")


def recognises(file: InputFile) -> bool:
    return bool(_START.match(file.head))


def read(file: InputFile) -> Checkpoint:
    model = Message.of(file.whole)
    if 7 not in model:
        raise damaged(file.label, "it starts as an ONNX model but has no graph")
    graphs = list(_graphs(model.message(7), 0, file.label))
    stored = list(_initializers([graph for graph, _ in graphs]))
    if not stored:  # some exporters, Paddle's among them, write weights as Constant nodes
        constants = (node for _, nodes in graphs for node in nodes)
        stored = [(n.text(2), a.message(5)) for n in constants for a in n.messages(5) if 5 in a]
    if any(15 in graph for graph, _ in graphs):
        raise CheckpointError(f"{file.label} has sparse initializers. Export it with dense ones.")
    tensors = [_tensor(n, t, file) for n, t in stored if t.integer(2) != _STRING_TYPE]
    metadata = {"producer": f"{model.text(2)} {model.text(3)}".strip()} if 2 in model else {}
    checkpoint = file.checkpoint(tensors, "onnx", "onnx", metadata | _pairs(model, 14))
    found = onnx_graph.documents(graphs[0][0], checkpoint)
    if any(tensor.dtype.startswith(_CODE_DTYPES) for tensor in tensors):
        found[ONNX_NODES] = {"nodes": [n for graph, _ in graphs for n in _quantised_nodes(graph)]}
    checkpoint.description = Description(checkpoint.metadata, found)
    return checkpoint


def _quantised_nodes(graph: Message) -> Iterator[Document]:
    """Only the graph says which scale belongs to which codes, and along which axis."""
    for node in graph.messages(1):
        if QUANTISED_ONNX_NODE.search(kind := node.text(4)):
            attributes = {one.text(1): one.integer(3) for one in node.messages(5) if 3 in one}
            yield {"kind": kind, "inputs": node.texts(1), "attributes": attributes}


def _graphs(graph: Message, depth: int, label: str) -> Iterator[tuple[Message, list[Message]]]:
    """This graph and those inside it, each with its Constant nodes."""
    limits.NESTING.check(depth, label)
    constants, inner = [], []
    for node in graph.messages(1):
        if node.text(4) == "Constant":
            constants.append(node)
        else:  # an attribute of any op can be a graph, or a list of them
            inner += [g for one in node.messages(5) for n in (6, 11) for g in one.messages(n)]
    yield graph, constants
    for subgraph in inner:
        yield from _graphs(subgraph, depth + 1, label)


def _initializers(graphs: list[Message]) -> Iterator[tuple[str, Message]]:
    """Two branches may each have a tensor of one name; the later gets its graph's number."""
    homes: dict[str, int] = {}
    for number, graph in enumerate(graphs):
        for tensor in graph.messages(5):
            name = tensor.text(8)
            yield name if homes.setdefault(name, number) == number else f"{name}#{number}", tensor


def _pairs(message: Message, number: int) -> dict[str, str]:
    return {pair.text(1): pair.text(2) for pair in message.messages(number)}


def _tensor(name: str, stored: Message, file: InputFile) -> Tensor:
    shape = limits.checked_shape(stored.integers(1), name, file.label)
    dtype = _DTYPES.get(stored.integer(2))
    if dtype is None:
        return listed_tensor(name, shape, f"type_{stored.integer(2)}", UNSUPPORTED)
    if not dtype.endswith("int4"):
        return _values(name, shape, dtype, stored, file)
    pairs = _values(name, ((math.prod(shape) + 1) // 2,), "uint8", stored, file)
    return derived_tensor(name, shape, dtype, partial(_halves, math.prod(shape), dtype), pairs)


def _halves(count: int, dtype: str, pairs: Array) -> Array:
    return np.stack([pairs & 0x0F, pairs >> 4], -1).reshape(-1)[:count].view(numpy_dtype(dtype))


def _values(name: str, shape: Shape, dtype: str, stored: Message, file: InputFile) -> Tensor:
    if stored.integer(14):
        size = math.prod(shape) * numpy_dtype(dtype).itemsize
        return raw_tensor(name, shape, dtype, _external(_pairs(stored, 13), size, file))
    if _RAW in stored or dtype in _FIXED_FIELDS:
        number = _RAW if _RAW in stored else _FIXED_FIELDS[dtype]
        return stored.fixed_tensor(number, name, shape, dtype)
    return stored.varint_tensor(_VARINT_FIELDS.get(dtype, 5), name, shape, dtype)


def _external(where: dict[str, str], size: int, file: InputFile) -> Region:
    name = where["location"]
    file.folder.confine(name, file.label)
    source = file.companion(name)
    if source is None:
        raise CheckpointError(
            f"{file.label} keeps its values in {name!r}, which is missing. "
            f"Download or copy it into {file.folder.label}."
        )
    return Region(source, int(where.get("offset", 0)), int(where.get("length", size)))
