"""ONNX models as sources. ONNX Runtime runs the graph, and returns every layer's values."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..description import ONNX_NODES, QUANTISED_ONNX_NODE, Document
from ..dtypes import Array, dtype_name, holds_codes, is_float
from ..errors import CheckpointError, require
from .onnx_layers import Layer, layers_of, subgraphs
from .protocol import Adapter, Arguments, Module, Observer, Slot

_SETTINGS = {"kernel_shape": "kernel_size", "dilations": "dilation", "strides": "stride"}
_KINDS = {"AveragePool": "AvgPool", "GlobalAveragePool": "AdaptiveAvgPool"}  # as layers are called
_NO_ARRAYS = ("QuantizeLinear", "Cast")  # they can give types that the runtime cannot return


class Graph:
    """A model, and the folder of its external data."""

    def __init__(self, proto: Any, path: Path | None = None) -> None:
        from onnx.inliner import inline_local_functions

        self.proto = inline_local_functions(proto) if proto.functions else proto
        self.label = path.name if path else "the ONNX model"
        self.folder = str(path.parent.absolute()) if path else ""

    @cached_property
    def arrays(self) -> dict[str, Array]:
        """The stored tensors, under the names that `ci.open` gives those of the file."""
        from onnx import TensorProto, numpy_helper

        graphs, stored = list(_graphs(self.proto.graph)), dict[str, Any]()
        for number, graph in enumerate(graphs):
            for one in graph.initializer:
                stored[f"{one.name}#{number}" if one.name in stored else one.name] = one
        nodes = (node for graph in graphs for node in graph.node if node.op_type == "Constant")
        stored = stored or {n.output[0]: a.t for n in nodes for a in n.attribute if a.HasField("t")}
        try:
            return {
                name: numpy_helper.to_array(
                    copy.copy(one) if one.external_data else one, self.folder
                )
                for name, one in stored.items()
                if one.data_type != TensorProto.STRING
            }
        except Exception as error:
            raise CheckpointError(f"Cannot read the weights of {self.label}: {error}") from error


def _graphs(graph: Any) -> Iterator[Any]:
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from _graphs(inner)


def _refuse_data_outside(proto: Any, path: Path) -> None:
    """Older versions of onnx follow a link out of the model's folder."""
    folder = path.parent.resolve()
    for graph in _graphs(proto.graph):
        constants = (one.t for node in graph.node for one in node.attribute)
        facts = (fact for one in (*graph.initializer, *constants) for fact in one.external_data)
        for name in {fact.value for fact in facts if fact.key == "location"}:
            if "\0" in name or not (folder / name).resolve().is_relative_to(folder):
                raise CheckpointError(
                    f"{path} points to {name!r}, which is outside its folder, so it was not run. "
                    "If you trust that file, copy it into the folder."
                )


class Onnx(Adapter):
    name = package = "onnx"
    model_kind = "an ONNX model"
    model_suffix = ".onnx"

    def __init__(self, model: Any) -> None:
        onnx = require("onnx", "onnx", "Running an ONNX model")
        if isinstance(model, onnx.ModelProto):
            model = Graph(model)
        elif not isinstance(model, Graph):  # a session of the runtime
            path = model._model_path
            model = (
                self.load_model(Path(path))
                if path
                else Graph(onnx.load_from_string(model._model_bytes))
            )
        super().__init__(model)
        self.label = model.label

    @classmethod
    def is_imported(cls) -> bool:
        return any(sys.modules.get(package) for package in ("onnx", "onnxruntime"))

    @classmethod
    def is_model(cls, thing: object) -> bool:
        classes = (("onnx", "ModelProto"), ("onnxruntime", "InferenceSession"))
        kinds = (getattr(sys.modules.get(package), name, Graph) for package, name in classes)
        return isinstance(thing, (Graph, *kinds))

    @classmethod
    def load_model(cls, path: Path) -> Graph:
        onnx = require("onnx", "onnx", f"Running {path.name}")
        try:
            proto = onnx.load(path, format="protobuf", load_external_data=False)
        except Exception as error:
            raise CheckpointError(f"{path} is not a whole ONNX model: {error}") from error
        if not proto.graph.node:
            raise CheckpointError(f"{path} holds no ONNX graph. Export the model again.")
        graph = Graph(proto, path)
        _refuse_data_outside(graph.proto, path)
        return graph

    @cached_property
    def _layers(self) -> list[Layer]:
        weights = {
            name: array.shape
            for name, array in self.model.arrays.items()
            if is_float(dtype := dtype_name(array.dtype)) or holds_codes(dtype)
        }
        return layers_of(self.model.proto.graph, weights)

    def read_slots(self) -> dict[str, Slot]:
        """In order of use, since only its place among a node's inputs shows a tensor's role."""
        owners: dict[str, dict[str, None]] = {}
        for layer in self._layers:
            for name in layer.weights:
                owners.setdefault(name, {})[layer.path] = None
        arrays = {name: self.model.arrays[name] for name in (*owners, *self.model.arrays)}
        return {
            name: Slot(array, array.shape, dtype_name(array.dtype), tuple(owners.get(name, [""])))
            for name, array in arrays.items()
        }

    def describe(self) -> dict[str, Module]:
        return {"": Module(self.label)} | {layer.path: _described(layer) for layer in self._layers}

    def documents(self) -> dict[str, Document]:
        nodes = [
            {
                "kind": node.op_type,
                "inputs": list(node.input),
                "attributes": {one.name: one.i for one in node.attribute if one.HasField("i")},
            }
            for graph in _graphs(self.model.proto.graph)
            for node in graph.node
            if QUANTISED_ONNX_NODE.search(node.op_type)
        ]
        return {ONNX_NODES: {"nodes": nodes}}

    @cached_property
    def _session(self) -> Any:
        """Of a copy of the graph that returns the values of every layer."""
        runtime = require("onnxruntime", "onnx", f"Running {self.label}")
        options = runtime.SessionOptions()
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4  # errors are raised, and need not be printed too
        folder_option = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(folder_option, self.model.folder)
        more = self.library().ModelProto()  # appended to a message, it adds to its lists
        graph = self.model.proto.graph
        layers = (x for x in self._layers if x.kind not in _NO_ARRAYS or _is_plain_cast(x))
        wanted = [name for x in layers for name in x.outputs + x.inputs * (x.kind == "Gather")]
        known = {value.name for value in (*graph.input, *graph.output)}
        for name in dict.fromkeys(wanted):
            if name not in known:
                more.graph.output.add().name = name
        whole = self.model.proto.SerializeToString() + more.SerializeToString()
        try:
            return runtime.InferenceSession(whole, options, providers=["CPUExecutionProvider"])
        except Exception as error:
            raise CheckpointError(f"ONNX Runtime cannot run {self.label}: {error}") from error

    def record(self, arguments: Arguments, observer: Observer) -> Any:
        values, session = self._feeds(arguments), self._session
        names = [output.name for output in session.get_outputs()]
        values |= zip(names, session.run(names, values), strict=True)
        for layer in self._layers:
            results = [values[name] for name in layer.outputs if name in values]
            if layer.weights or any(is_float(str(getattr(r, "dtype", ""))) for r in results):
                if layer.kind in ("LSTM", "GRU", "RNN") and results[0].ndim == 4:
                    results[0] = _directions_joined(results[0], layer)
                observer.start(layer.path, (tuple(values.get(name) for name in layer.inputs), {}))
                observer.end(layer.path, results[0] if len(results) == 1 else results)
        outputs = [values[output.name] for output in self.model.proto.graph.output]
        return outputs[0] if len(outputs) == 1 else dict(zip(names, outputs, strict=False))

    def _feeds(self, arguments: Arguments) -> dict[str, Any]:
        graph = self.model.proto.graph
        stored = {one.name for one in graph.initializer}
        wanted = {one.name: one.type.tensor_type for one in graph.input if one.name not in stored}
        feeds = self.by_input_name(arguments, list(wanted))
        return {name: self._fitted(name, np.asarray(feeds[name]), wanted[name]) for name in wanted}

    def _fitted(self, name: str, array: Array, wanted: Any) -> Array:
        """It raises what a model would, so that the channels are then tried on another axis."""
        dtype = self.library().helper.tensor_dtype_to_np_dtype(wanted.elem_type)
        cast = array.astype(dtype)
        lengths = [one.dim_value if one.dim_value > 0 else None for one in wanted.shape.dim]
        fits = not wanted.HasField("shape") or (
            len(lengths) == array.ndim
            and all(n in (None, given) for n, given in zip(lengths, array.shape, strict=True))
        )
        if not fits or not (is_float(dtype.name) or np.array_equal(cast, array)):
            shape = ", ".join(str(n or "any") for n in lengths)
            raise ValueError(f"its input {name} takes {dtype.name}[{shape}]")
        return cast


def _attributes(layer: Layer) -> dict[str, Any]:
    from onnx.helper import get_attribute_value

    plain = (one for one in layer.nodes[0].attribute if one.type in (1, 2, 3, 7))  # no tensors
    values = {one.name: get_attribute_value(one) for one in plain}
    for name, value in values.items():
        if isinstance(value, bytes):
            values[name] = value.decode(errors="replace")
        elif isinstance(value, float):
            values[name] = float(str(np.float32(value)))  # 1e-05, as it was written
    return values


def _is_plain_cast(layer: Layer) -> bool:
    return layer.kind == "Cast" and _attributes(layer)["to"] < 16  # from 16 up, NumPy has none


def _described(layer: Layer) -> Module:
    settings = {_SETTINGS.get(name, name): value for name, value in _attributes(layer).items()}
    for name in {"ceil_mode", "count_include_pad"} & settings.keys():
        settings[name] = bool(settings[name])
    if "kernel_size" in settings:
        is_same = settings.get("auto_pad", "").startswith("SAME")
        pads = settings.pop("pads", [0, 0])
        before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
        settings["padding"] = before if before == after and not is_same else "same"
    has_outputs_first = layer.kind != "MatMul" and settings.get("transB", layer.kind != "Gemm")
    is_standard = len(layer.nodes) == 1 and layer.kind != "Norm" and bool(has_outputs_first)
    return Module(_KINDS.get(layer.kind, layer.kind), settings, is_standard)


def _directions_joined(states: Array, layer: Layer) -> Array:
    """Frameworks put both directions of a recurrent layer side by side on the last axis."""
    turned = states if _attributes(layer).get("layout") else states.transpose(0, 2, 1, 3)
    return turned.reshape(*turned.shape[:2], -1)
