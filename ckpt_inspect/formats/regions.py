"""Turn ranges of bytes into lazy tensors, checking that shape and bytes agree."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ..dtypes import Array, Shape, numpy_dtype
from ..errors import CheckpointError
from ..storage import (
    ByteSource,
    Checksum,
    Computed,
    Extent,
    RawBytes,
    byte_view,
    cut_short,
    damaged,
    read_bytes,
)
from ..tensor import Tensor
from . import limits


@dataclass(frozen=True)
class InMemory:
    data: bytes | bytearray = field(repr=False)
    label: str

    @property
    def size(self) -> int:
        return len(self.data)

    def read_into(self, offset: int, buffer: memoryview) -> None:
        if offset + len(buffer) > self.size:
            raise cut_short(self.label, offset + len(buffer), self.size)
        buffer[:] = memoryview(self.data)[offset : offset + len(buffer)]


@dataclass(frozen=True)
class Region:
    """A bounds-checked byte range of a source. It is a byte source itself.

    `packed` is the compressed size if the source is compressed, and otherwise 0.
    """

    source: ByteSource
    offset: int
    size: int
    checksums: tuple[Checksum, ...] = ()
    packed: int = 0

    def __post_init__(self) -> None:
        if self.offset < 0 or self.size < 0:
            raise damaged(self.label, "it gives a negative offset or length")
        if self.offset + self.size > self.source.size:
            raise cut_short(self.label, self.offset + self.size, self.source.size)

    @classmethod
    def of(cls, source: ByteSource) -> Region:
        return source if isinstance(source, Region) else cls(source, 0, source.size)

    @property
    def label(self) -> str:
        return self.source.label

    def part(self, start: int, size: int) -> Region:
        if start < 0 or start + size > self.size:
            raise cut_short(self.label, start + size, self.size)
        return Region(self.source, self.offset + start, size, self.checksums, self.packed)

    def read_into(self, offset: int, buffer: memoryview) -> None:
        if offset < 0 or offset + len(buffer) > self.size:
            raise cut_short(self.label, offset + len(buffer), self.size)
        self.source.read_into(self.offset + offset, buffer)

    def read_header(self) -> bytes:
        """Read the whole range, which must be within the size limit for a header."""
        limits.HEADER.check(self.size, self.label)
        return read_bytes(self, 0, self.size)

    def unpacked(self) -> Region:
        """The same bytes with cheap random access: decompressed into memory if need be."""
        if not self.packed:
            return self
        if self.size > limits.HEADER.most:
            limits.EXPANSION.check(self.size // self.packed, self.label)
        data = bytearray(self.size)
        self.read_into(0, memoryview(data))
        return Region.of(InMemory(data, self.label))

    def array(self, dtype: np.dtype[Any]) -> Array:
        values = np.empty(self.size // dtype.itemsize, dtype)
        self.read_into(0, byte_view(values))
        return values


def raw_tensor(name: str, sizes: Any, dtype: str, *pieces: Region) -> Tensor:
    """Values that lie in C order and little-endian in these pieces of one source."""
    first = pieces[0]
    shape = limits.checked_shape(sizes, name, first.label)
    check_size(name, shape, dtype, sum(piece.size for piece in pieces), first.label)
    storage = RawBytes(first.source, tuple(Extent(piece.offset, piece.size) for piece in pieces))
    tensor = Tensor(name, shape, dtype, storage, first.checksums)
    return Tensor(name, shape, dtype, Computed(tensor.read)) if first.packed else tensor


def check_size(name: str, shape: Shape, dtype: str, found: int, label: str) -> None:
    needed = math.prod(shape) * numpy_dtype(dtype).itemsize
    if found != needed:
        raise damaged(
            label, f"{name!r} is {dtype} {list(shape)}, which takes {needed:,} bytes, not {found:,}"
        )


def dense_tensor(
    name: str, sizes: Any, dtype: str, region: Region, *, fortran: bool, big_endian: bool
) -> Tensor:
    """Values that fill the region, in either axis order and either byte order."""
    shape = limits.checked_shape(sizes, name, region.label)
    check_size(name, shape, dtype, region.size, region.label)
    strides = c_strides(shape[::-1])[::-1] if fortran else c_strides(shape)
    return view_tensor(name, shape, dtype, region, 0, strides, big_endian=big_endian)


def view_tensor(
    name: str,
    sizes: Any,
    dtype: str,
    region: Region,
    offset: int,
    strides: Sequence[int],
    *,
    big_endian: bool = False,
) -> Tensor:
    """A strided view of a region. Offset and strides count elements."""
    shape = limits.checked_shape(sizes, name, region.label)
    if len(strides) != len(shape) or not all(type(n) is int and n >= 0 for n in (offset, *strides)):
        raise damaged(region.label, f"the strides of {name!r} do not fit its shape")
    if 0 in shape:
        return raw_tensor(name, shape, dtype, region.part(0, 0))
    width = numpy_dtype(dtype).itemsize
    strides = [stride if size > 1 else 0 for size, stride in zip(shape, strides, strict=True)]
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if (offset + span) * width > region.size:
        raise damaged(region.label, f"{name!r} reaches past the end of its stored values")
    used = region.part(offset * width, span * width)
    if tuple(strides) == c_strides(shape) and not big_endian:
        return raw_tensor(name, shape, dtype, used)
    load = partial(_gather, name, used, shape, dtype, tuple(strides), big_endian)
    return Tensor(name, shape, dtype, Computed(load), region.checksums)


def c_strides(shape: Shape) -> Shape:
    """In elements, with 0 for an axis of size 1 or 0."""
    return tuple(math.prod(shape[i + 1 :]) if size > 1 else 0 for i, size in enumerate(shape))


def _gather(
    name: str, region: Region, shape: Shape, dtype: str, strides: Shape, big_endian: bool
) -> Array:
    element = numpy_dtype(dtype)
    unpacked = math.prod(shape) * element.itemsize
    limits.check_expansion(region.size, unpacked, f"{name!r} in {region.label}")
    stored = region.array(element)
    if big_endian:
        word = element.itemsize // (2 if element.kind == "c" else 1)
        stored.view(f"u{word}").byteswap(inplace=True)
    steps = [stride * element.itemsize for stride in strides]
    return np.ndarray(shape, element, byte_view(stored), strides=steps).copy()


def derived_tensor(
    name: str, shape: Shape, dtype: str, compute: Callable[..., Array], *inputs: Tensor
) -> Tensor:
    """A tensor computed from the values of others, when it is read."""
    checksums = tuple(checksum for tensor in inputs for checksum in tensor.checksums)
    load = partial(_derive, name, shape, dtype, compute, inputs)
    return Tensor(name, shape, dtype, Computed(load), checksums)


def _derive(
    name: str, shape: Shape, dtype: str, compute: Callable[..., Array], inputs: Sequence[Tensor]
) -> Array:
    unpacked = math.prod(shape) * numpy_dtype(dtype).itemsize
    limits.check_expansion(sum(tensor.nbytes for tensor in inputs), unpacked, repr(name))
    try:
        values = compute(*(tensor.read() for tensor in inputs))
        return np.asarray(values, numpy_dtype(dtype)).reshape(shape)
    except (ValueError, IndexError, TypeError, OverflowError) as error:
        raise damaged(repr(name), f"its stored parts do not fit together ({error})") from error


def listed_tensor(name: str, shape: Shape, dtype: str, advice: str, nbytes: int = 0) -> Tensor:
    """A tensor that is listed but cannot be read. Reading it raises an error with `advice`."""
    storage = Computed(partial(_refuse, f"{name!r} is {dtype}. {advice}"))
    return Tensor(name, shape, dtype, storage, stored_bytes=nbytes)


def unknown_tensor(name: str, sizes: Any, kind: str, nbytes: int, label: str) -> Tensor:
    """A type of a newer writer must not keep the other tensors from opening."""
    if not re.fullmatch(r"\w{1,40}", kind, re.ASCII):
        raise damaged(label, f"{name!r} has the unknown dtype {kind[:40]!r}")
    shape = limits.checked_shape(sizes, name, label)
    return listed_tensor(name, shape, f"type_{kind.lower()}", UNKNOWN, nbytes)


def _refuse(message: str) -> Array:
    raise CheckpointError(message)


DEQUANTIZE = "Open the file with dequantize=True (--dequantize) to read it as float32."
UNKNOWN = "This type is not known here. Upgrade ckpt-inspect, or cast it and save it again."
UNSUPPORTED = "NumPy cannot hold such values: cast it in its framework and save it again."
