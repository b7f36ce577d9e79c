"""Interpret a pickle's records of built-in and NumPy types."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...dtypes import NAMES, numpy_dtype
from ...storage import damaged, read_bytes
from ...tensor import Tensor
from .. import limits
from ..regions import InMemory, Region, dense_tensor, derived_tensor
from ..tree import Opaque
from .machine import Call, Global, LongText, key_text

_RECONSTRUCT = "numpy.core.multiarray._reconstruct"
_ARRAYS = (_RECONSTRUCT, "numpy.core.numeric._frombuffer", "jax._src.array._reconstruct_array")
_NAMESPACES = ("argparse.Namespace", "types.SimpleNamespace")
_WRAPPERS = (
    *("builtins.tuple", "builtins.list", "builtins.set", "builtins.frozenset", "torch.Size"),
    *("torch.device", "flax.core.frozen_dict.FrozenDict"),
)


def is_array(node: Any) -> bool:
    return isinstance(node, Call) and node.path in _ARRAYS


def interpret(name: str, node: Any, label: str) -> Any:
    """One record as a value that `tree.flatten` can walk."""
    if isinstance(node, dict | list | tuple | Tensor | Opaque):
        return node
    if isinstance(node, Global):
        return node.path
    if isinstance(node, LongText):
        return Opaque(f"{node.region.size:,} bytes of text")
    if not isinstance(node, Call):
        return Opaque("bytes" if isinstance(node, Region | bytes) else "object")
    if node.path == "_codecs.encode":
        return Opaque("bytes")
    if is_array(node):
        return _array(name, node, label)
    if node.path == "numpy.core.multiarray.scalar":
        value = _values(name, (), node.args[0], False, node.args[1], label)
        return _plain(value) if isinstance(value, Tensor) else value
    if node.path in _WRAPPERS and node.args and isinstance(node.args[0], dict | list | tuple | str):
        return node.args[0]
    if node.path.startswith("pathlib.") and all(isinstance(part, str) for part in node.args):
        return "/".join(node.args[: limits.NESTING.most]).replace("//", "/")
    if node.entries or node.path.endswith(("OrderedDict", "defaultdict")):
        return entries(node)
    if node.path in _NAMESPACES:
        return attributes(node)
    if node.items:
        return node.items
    return Opaque(node.path, {"": node.args, **attributes(node)})


def entries(node: Any) -> dict[str, Any]:
    """The items of a dict of any class."""
    if not isinstance(node, Call):
        return node if isinstance(node, dict) else {}
    if node.args and isinstance(node.args[0], list):  # Python 2 passed them as a list of pairs
        return {key_text(key, i): value for i, (key, value) in enumerate(node.args[0])}
    return node.entries


def attributes(node: Call) -> dict[str, Any]:
    state = node.state
    if isinstance(state, tuple) and len(state) == 2 and isinstance(state[1], dict):
        return {**entries(state[0]), **state[1]}  # a class with __slots__
    if state is None or isinstance(state, dict):
        return state or {}
    return entries(state) or {"state": state}


def stored_bytes(node: Any, label: str, size: int | None = None) -> Region:
    """A bytes object, however the protocol spelled it. `size` is what it should hold."""
    if isinstance(node, Call) and node.path in ("builtins.bytes", "builtins.bytearray"):
        node = node.args[0] if node.args else b""
    if isinstance(node, Call) and node.path == "_codecs.encode":
        text = node.args[0]
        if isinstance(text, LongText):
            source = _Latin1(text.region, size if size is not None else _Latin1.length(text.region))
            return Region(source, 0, source.size, packed=text.region.size)
        node = text.encode("latin1")
    if isinstance(node, str):
        node = node.encode()
    if isinstance(node, bytes):
        return Region.of(InMemory(node, label))
    if not isinstance(node, Region):
        raise damaged(label, "an array has no bytes")
    return node


@dataclass(frozen=True)
class _Latin1:
    """Bytes that were stored as the UTF-8 of the same code points."""

    text: Region
    size: int

    def __post_init__(self) -> None:
        if not self.size <= self.text.size <= 2 * self.size:
            raise damaged(self.label, "an array's bytes disagree with its shape")

    @property
    def label(self) -> str:
        return self.text.label

    @staticmethod
    def length(text: Region) -> int:
        return int(np.count_nonzero(text.array(np.dtype(np.uint8)) >> 6 != 0b10))

    def read_into(self, offset: int, buffer: memoryview) -> None:
        try:
            data = read_bytes(self.text, 0, self.text.size).decode().encode("latin1")
        except UnicodeError as error:
            raise damaged(self.label, "an array's bytes cannot be decoded") from error
        if len(data) != self.size:
            raise damaged(self.label, "an array's bytes disagree with its shape")
        buffer[:] = memoryview(data)[offset : offset + len(buffer)]


def _array(name: str, node: Call, label: str) -> Any:
    if node.path.endswith("_frombuffer"):
        data, dtype, shape, order, *axes = node.args
        if axes and axes[0] is not None:  # NumPy 2.3 keeps any dense axis order
            return _permuted(_values(name, shape, dtype, False, data, label), axes[0])
        return _values(name, shape, dtype, order == "F", data, label)
    state = node.state if node.path == _RECONSTRUCT else node.args[2]
    # A masked array appends its mask, and the oldest arrays lack the version.
    shape, dtype, fortran, data = state[1:5] if len(state) > 4 else state
    return _values(name, shape, dtype, bool(fortran), data, label)


def _permuted(stored: Any, axes: tuple[int, ...]) -> Any:
    if not isinstance(stored, Tensor):
        return stored
    shape = tuple(stored.shape[axis] for axis in axes)
    transpose = partial(np.transpose, axes=axes)
    return derived_tensor(stored.name, shape, stored.dtype, transpose, stored)


def _values(name: str, sizes: Any, dtype: Call, fortran: bool, data: Any, label: str) -> Any:
    shape = limits.checked_shape(sizes, name, label)
    code, big_endian = dtype.args[0], dtype.state[1] == ">"
    if isinstance(data, list):  # an array of objects
        return data if shape else {"": data[0]}
    if isinstance(code, Global):
        kind = code.path.rpartition(".")[2]
    elif re.fullmatch(r"[biufc](1|2|4|8|16)", code):
        kind = np.dtype(code).name
    elif code[0] == "U" and not shape:
        return stored_bytes(data, label).read_header().decode("utf-32-le").rstrip("\0")
    else:
        kind = ""
    if kind not in NAMES:
        return Opaque(f"array of {kind or code[:20]} {list(shape)}")
    region = stored_bytes(data, label, math.prod(shape) * numpy_dtype(kind).itemsize)
    return dense_tensor(name, shape, kind, region, fortran=fortran, big_endian=big_endian)


def _plain(scalar: Tensor) -> Any:
    value = scalar.read().item()
    return str(value) if isinstance(value, complex) else value
