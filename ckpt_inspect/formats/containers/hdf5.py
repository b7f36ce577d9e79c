"""Read HDF5 with h5py, refusing external links and damage that would crash or hang it."""

from __future__ import annotations

import io
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from ...dtypes import NAMES, Array, numpy_dtype
from ...errors import CheckpointError, require
from ...storage import Computed, damaged
from ...tensor import Tensor
from .. import limits
from ..regions import UNSUPPORTED, Region, dense_tensor, listed_tensor
from .cursor import stream


@contextmanager
def opened(region: Region) -> Iterator[Any]:
    h5py = require("h5py", "keras", f"Reading the HDF5 file {region.label}")
    try:
        with h5py.File(_HeapCheckingReader(region), "r") as root:
            yield root
    except (OSError, RuntimeError, KeyError, OverflowError) as error:
        raise damaged(region.label, f"it is cut short or is not sound HDF5 ({error})") from error


class _HeapCheckingReader(io.BufferedReader):
    """HDF5 loops for ever on a damaged heap of strings, so each heap is checked as it is read."""

    def __init__(self, region: Region) -> None:
        super().__init__(stream(region).detach())
        self._region = region

    def readinto(self, buffer: Any, /) -> int:
        start, count = self.tell(), super().readinto(buffer)
        head = bytes(memoryview(buffer).cast("B")[:16])
        if head[:5] == b"GCOL\x01":
            heap = self._region.part(start, int.from_bytes(head[8:], "little")).read_header()
            position = 16
            while position + 16 <= len(heap):
                number, size = struct.unpack_from("<H6xQ", heap, position)
                position += 16 + size + -size % 8 if number else size  # 0 is the free space
                if position > len(heap) or not (number or size):
                    raise OSError("a heap of strings is malformed")
        return count


def walk(group: Any, path: str, above: set[Any], label: str) -> Iterator[tuple[str, Any]]:
    import h5py

    limits.NESTING.check(path.count("/"), label)
    yield path.rstrip("/"), group
    for name in group:
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            raise _points_elsewhere(path + name, label)
        node = group[name]
        if not isinstance(node, h5py.Group):
            yield path + name, node
        elif node.id not in above:
            above.add(node.id)
            limits.TENSORS.check(len(above), label)
            yield from walk(node, f"{path}{name}/", above, label)


def _points_elsewhere(name: str, label: str) -> CheckpointError:
    return CheckpointError(
        f"{name!r} in {label} is a link, which could lead outside its folder, so it was not read. "
        "If you trust the file, make it self-contained with h5repack --merge."
    )


def texts(node: Any, key: str) -> list[str]:
    """The type is checked first: HDF5 crashes on reading a string whose type is damaged."""
    import h5py

    if key not in node.attrs or node.attrs.get_id(key).get_type().get_class() != h5py.h5t.STRING:
        return []
    limits.TENSORS.check(math.prod(node.attrs.get_id(key).shape), key)
    values = np.ravel(node.attrs[key])
    return [t.decode(errors="replace") if isinstance(t, bytes) else str(t) for t in values]


def tensor(name: str, dataset: Any, region: Region, is_keras: bool) -> Tensor | None:
    """HDF5 has no bfloat16. Keras stores two opaque bytes, and in a legacy file does not say so."""
    if dataset.external or dataset.is_virtual:
        raise _points_elsewhere(name, region.label)
    dtype = "".join(texts(dataset, "dtype")) if dataset.dtype.kind == "V" else dataset.dtype.name
    is_opaque = dataset.dtype.kind == "V" and not dataset.dtype.names and not dataset.dtype.shape
    if is_opaque and not dtype and is_keras and dataset.dtype.itemsize == 2:
        dtype = "bfloat16"
    if (dtype not in NAMES and not is_opaque) or dataset.shape is None:
        return None
    shape = limits.checked_shape(dataset.shape, name, region.label)
    if dtype not in NAMES:
        kind = f"opaque{8 * dataset.dtype.itemsize}"
        return listed_tensor(name, shape, kind, UNSUPPORTED, dataset.nbytes)
    offset, size = dataset.id.get_offset(), dataset.id.get_storage_size()
    if offset is not None and size:
        big_endian = dataset.dtype.str[0] == ">"
        values = region.part(offset, size)
        return dense_tensor(name, shape, dtype, values, fortran=False, big_endian=big_endian)
    limits.check_expansion(size, dataset.nbytes, f"{name!r} in {region.label}")
    load = partial(_load, region, name, dtype)
    return Tensor(name, shape, dtype, Computed(load), region.checksums)


def _load(region: Region, name: str, dtype: str) -> Array:
    """Values that HDF5 keeps in chunks or compressed."""
    with opened(region) as root:
        values = np.asarray(root[name][()])
    element = numpy_dtype(dtype)
    return values.view(element) if values.dtype.kind == "V" else values.astype(element, copy=False)
