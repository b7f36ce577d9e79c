"""Interpret a pickle's records of torch tensors and modules."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...dtypes import NAMES, Array, Shape, dtype_name, numpy_dtype
from ...storage import damaged
from ...tensor import Tensor
from .. import limits
from ..containers.cursor import Cursor
from ..regions import (
    DEQUANTIZE,
    UNSUPPORTED,
    Region,
    derived_tensor,
    listed_tensor,
    view_tensor,
)
from ..tree import Opaque
from . import machine, objects, torch_shards
from .machine import Call, Persistent

LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_STORAGE_DTYPES = {
    **{"Float": "float32", "Double": "float64", "Half": "float16", "BFloat16": "bfloat16"},
    **{"Long": "int64", "Int": "int32", "Short": "int16", "Char": "int8", "Byte": "uint8"},
    **{"Bool": "bool", "ComplexFloat": "complex64", "ComplexDouble": "complex128"},
    **{"Untyped": "uint8", "QInt8": "int8", "QUInt8": "uint8", "QInt32": "int32"},
    **{"QUInt4x2": "uint8", "QUInt2x4": "uint8"},
}
_OLD_VARIABLES = ("torch.nn.parameter.Parameter", "torch.autograd.variable.Variable")
_WHOLE_BYTE_QUANTISED = ("qint8", "quint8", "qint32")


def storage_kind(storage_class: machine.Global) -> str:
    return storage_class.path.rpartition(".")[2].removesuffix("Storage").lstrip("_")


def storage_dtype(storage_class: machine.Global) -> str:
    return _STORAGE_DTYPES[storage_kind(storage_class)]


def load_legacy(whole: Region) -> tuple[Any, dict[str, Region]]:
    """The object and the storages of a file from before torch 1.6: five pickles, then the data."""
    cursor = Cursor(whole)
    for _ in ("magic", "version", "system"):
        machine.load(cursor)
    dtypes = {}

    def resolve(id: Any) -> Any:
        if not _is_storage(id):  # ("module", class, path, source)
            return id[1]
        dtypes[id[2]] = storage_dtype(id[1])
        return Persistent(id)

    root = machine.load(cursor, resolve)
    storages = {}
    for key in machine.load(cursor):
        cursor.spend(8)
        size = cursor.number("<q") * numpy_dtype(dtypes[str.strip(key)]).itemsize
        storages[key] = whole.part(cursor.skip(size), size)
    return root, storages


def _is_storage(id: Any) -> bool:
    return isinstance(id, tuple) and id[0] == "storage" and isinstance(id[2], str)


@dataclass
class TorchObjects:
    """Interprets records. `storage` gives the bytes for a storage's key."""

    storage: Callable[[str], Region]
    label: str
    dequantize: bool
    big_endian: bool = False
    met_torch: bool = False

    def __call__(self, name: str, node: Any) -> Any:
        if isinstance(node, Persistent) and _is_storage(node.id):
            return self._view(name, node, 0, (node.id[4],), (1,))
        if isinstance(node, Call):
            if node.path.startswith("torch.") and "._rebuild_" in node.path:
                self.met_torch = True
                return self._rebuilt(name, node)
            if node.path in _OLD_VARIABLES:
                return self(name, (node.args or node.state)[0])
            if re.fullmatch(r"torch\.[\w.]+Tensor", node.path) and type(node.state) is tuple:
                return self._view(name, *node.state[:4])
            state = objects.attributes(node)
            if "_parameters" in state and "_modules" in state:
                return Opaque(node.path, dict(_module_parts(state)))
            if node.path.startswith("__torch__."):
                return Opaque(None, state)
        return objects.interpret(name, node, self.label)

    def _rebuilt(self, name: str, node: Call) -> Any:
        args = node.args
        match node.path.rpartition("._rebuild_")[2]:
            case "tensor" | "tensor_v2":
                return _with_flags(self._view(name, *args[:4]), args[6:])
            case "tensor_v3":
                tensor = self._view(name, args[0], args[1], args[2], args[3], args[6].path)
                return _with_flags(tensor, args[7:])
            case "parameter" | "parameter_with_state" | "parameter_v2":
                return self(name, args[0])
            case "from_type" | "from_type_v2":  # a subclass, or a tensor with attributes
                if args[1].path.endswith(torch_shards.CLASSES):
                    shape = self._shape(name, args[2][2])
                    return torch_shards.local_part(name, args, shape, self._tensor)
                inner = self(name, Call(args[0], args[2]))
                if isinstance(inner, Tensor):
                    return inner
                return Opaque(args[1].path, objects.attributes(Call(None, (), args[3])))
            case "device_tensor_from_numpy" | "device_tensor_from_cpu_tensor" | "xla_tensor":
                data = self._tensor(name, args[0])
                return derived_tensor(name, data.shape, dtype_name(args[1].path), np.asarray, data)
            case "meta_tensor_no_storage":
                return Tensor(name, self._shape(name, args[1]), dtype_name(args[0].path))
            case "sparse_tensor" | "sparse_csr_tensor":
                return self._sparse(name, args[0].args[0], args[1])
            case "qtensor":
                return self._quantised(name, args)
        return Opaque(node.path, {"": args})

    def _tensor(self, name: str, node: Any) -> Tensor:
        tensor = self(name, node)
        if not isinstance(tensor, Tensor):
            raise damaged(self.label, f"a part of {name!r} is not a tensor")
        return tensor

    def _shape(self, name: str, sizes: Any) -> Shape:
        sizes = sizes.args[0] if isinstance(sizes, Call) else sizes  # torch.Size
        return limits.checked_shape(sizes, name, self.label)

    def _view(
        self, name: str, storage: Any, offset: int, sizes: Any, strides: Any, dtype: str = ""
    ) -> Tensor:
        id, region = self._storage(storage)
        dtype = dtype_name(dtype) or storage_dtype(id[1])
        shape = self._shape(name, sizes)
        if dtype not in NAMES or dtype.endswith("int4"):
            return listed_tensor(name, shape, dtype, UNSUPPORTED)
        if len(id) > 5 and id[5]:  # old storages could be views of one another
            offset += id[5][1]
        return view_tensor(name, shape, dtype, region, offset, strides, big_endian=self.big_endian)

    def _storage(self, node: Any) -> tuple[Any, Region]:
        if isinstance(node, Call) and node.path == "torch.storage._load_from_bytes":
            # pickle.dump of a tensor embeds a whole legacy file.
            embedded = objects.stored_bytes(node.args[0], self.label)
            root, storages = load_legacy(embedded.unpacked())
            return root.id, storages[root.id[2]]
        if not _is_storage(node.id):
            raise damaged(self.label, "a tensor has no storage")
        return node.id, self.storage(node.id[2])

    def _sparse(self, name: str, layout: str, data: Any) -> Tensor:
        count = 2 if layout == "torch.sparse_coo" else 3
        shape = self._shape(name, data[count])
        parts = [self._tensor(name, part) for part in data[:count]]
        if count == 3 and (layout not in ("torch.sparse_csr", "torch.sparse_csc") or shape[2:]):
            return listed_tensor(name, shape, dtype_name(layout), "Save it after to_dense().")
        densify = partial(_densify, shape, layout.endswith("csc"))
        return derived_tensor(name, shape, parts[-1].dtype, densify, *parts)

    def _quantised(self, name: str, args: Any) -> Tensor:
        kind = storage_kind(self._storage(args[0])[0][1]).lower()
        if kind not in _WHOLE_BYTE_QUANTISED:
            return listed_tensor(name, self._shape(name, args[2]), kind, UNSUPPORTED)
        stored = self._view(name, *args[:4])
        if not self.dequantize:
            return listed_tensor(name, stored.shape, kind, DEQUANTIZE, stored.nbytes)
        _scheme, scale, zero, *axis = args[4]
        if not axis:
            compute = partial(_dequantise, scale=float(scale), zero=int(zero), axis=0)
            return derived_tensor(name, stored.shape, "float32", compute, stored)
        parts = stored, self._tensor(name, scale), self._tensor(name, zero)
        compute = partial(_dequantise, axis=int(axis[0]))
        return derived_tensor(name, stored.shape, "float32", compute, *parts)


def _module_parts(state: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """What `state_dict()` would hold, in its order."""
    transient = state.get("_non_persistent_buffers_set") or []
    transient = transient.args[0] if isinstance(transient, Call) and transient.args else transient
    skipped = {name for name in transient if type(name) is str} if type(transient) is list else ()
    for group in ("_parameters", "_buffers", "_modules"):
        for name, part in objects.entries(state.get(group)).items():
            if name not in skipped:
                yield name, part
    if "_packed_params" in state:  # where a quantised layer keeps its weight
        yield "_packed_params", state["_packed_params"]


def _with_flags(tensor: Tensor, rest: Any) -> Tensor:
    """torch negates and conjugates lazily, by a flag."""
    flags = rest[0] if rest and isinstance(rest[0], dict) else {}
    for flag, compute in (("neg", np.negative), ("conj", np.conjugate)):
        if flags.get(flag):
            tensor = derived_tensor(tensor.name, tensor.shape, tensor.dtype, compute, tensor)
    return tensor


def _densify(shape: Shape, by_column: bool, *parts: Array) -> Array:
    *indices, values = parts
    if len(indices) == 1:
        places = tuple(indices[0])
    else:
        starts, others = indices
        places = (np.searchsorted(starts, np.arange(len(others)), side="right") - 1, others)
    dense = np.zeros(shape, values.dtype)
    np.add.at(dense, places[::-1] if by_column else places, values)
    return dense


def _dequantise(stored: Array, scale: Any, zero: Any, axis: int) -> Array:
    along = (-1, *[1] * (stored.ndim - axis - 1))
    shifted = (stored - np.reshape(zero, along)).astype(np.float32)
    return shifted * np.reshape(scale, along).astype(np.float32)
