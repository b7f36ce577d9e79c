"""safetensors: a length, a JSON header, and the values back to back."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from ...checkpoint import Checkpoint
from ...dtypes import is_integer
from ...storage import Checksum, Extent, damaged
from ...tensor import Tensor
from .. import limits
from ..framework_names import framework_name
from ..input_file import InputFile
from ..regions import UNSUPPORTED, InMemory, Region, listed_tensor, raw_tensor, unknown_tensor

SUFFIXES = (".safetensors", ".sft")
DTYPES = {
    **{"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"},
    **{"I64": "int64", "I32": "int32", "I16": "int16", "I8": "int8", "BOOL": "bool"},
    **{"U64": "uint64", "U32": "uint32", "U16": "uint16", "U8": "uint8", "C64": "complex64"},
    **{"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0fnu"},
    **{"F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2FNUZ": "float8_e5m2fnuz"},
}
_PACKED = {"F4": "float4_e2m1fn", "F6_E2M3": "float6_e2m3fn", "F6_E3M2": "float6_e3m2fn"}
FRAMEWORK_KEY = "ckpt_inspect_framework"  # for those that `format` may not name
_MOST_ZEROS = 16 << 20


def starts_like_safetensors(head: bytes) -> bool:
    return head[8:9] == b"{" and (head[4:8] == bytes(4) or b'"data_offsets"' in head[:512])


def recognises(file: InputFile) -> bool:
    return starts_like_safetensors(file.head)


def read(file: InputFile) -> Checkpoint:
    length = int.from_bytes(file.head[:8], "little")
    text = file.whole.part(8, length).read_header()
    limits.TENSORS.check(text.count(b'"data_offsets"'), file.label)
    header = limits.bounded_json(text, f"the header of {file.label}")
    metadata = dict(header.pop("__metadata__", None) or {})
    regions = {}
    for name, entry in header.items():
        start, stop = entry["data_offsets"]
        if type(start) is not int or type(stop) is not int or not 0 <= start <= stop:
            raise damaged(file.label, f"the offsets of {name!r} are not a range")
        regions[name] = file.whole.part(8 + length + start, stop - start)
    tensors = [_tensor(name, entry, regions[name]) for name, entry in header.items()]
    _check_coverage(regions, 8 + length, file)
    for at, tensor in enumerate(tensors if "Int4" in metadata.values() else ()):
        if tensor.dtype == "int8" and metadata.get(tensor.name) == "Int4":  # MindSpore's way
            tensors[at] = replace(tensor, is_int4_pairs=True)
            del metadata[tensor.name]
    framework = framework_name(metadata.pop(FRAMEWORK_KEY, None) or metadata.get("format"))
    if framework == "mindspore" and "crc_num" in metadata:
        tensors = _with_mindspore_crc(tensors, regions, int(metadata["crc_num"]), file.label)
    if framework in ("numpy", "unknown"):
        return file.checkpoint(tensors, "safetensors", None, metadata, otherwise=framework)
    return file.checkpoint(tensors, "safetensors", framework, metadata)


def _tensor(name: str, entry: dict[str, Any], region: Region) -> Tensor:
    code = entry["dtype"]
    if code in DTYPES:
        return raw_tensor(name, entry["shape"], DTYPES[code], region)
    if code not in _PACKED:
        return unknown_tensor(name, entry["shape"], code, region.size, region.label)
    shape = limits.checked_shape(entry["shape"], name, region.label)
    return listed_tensor(name, shape, _PACKED[code], UNSUPPORTED, region.size)


def _check_coverage(regions: dict[str, Region], position: int, file: InputFile) -> None:
    for offset, size, name in sorted((r.offset, r.size, name) for name, r in regions.items()):
        if offset != position:
            fault = "overlaps another tensor" if offset < position else "follows a gap"
            raise damaged(file.label, f"{name!r} {fault}")
        position += size
    if position != file.source.size:
        raise damaged(file.label, f"{file.source.size - position:,} bytes follow the last tensor")


def _with_mindspore_crc(
    tensors: list[Tensor], regions: dict[str, Region], expected: int, label: str
) -> list[Tensor]:
    """MindSpore sums `bytes(name)` and `bytes(array)` for each name in sorted order."""
    pieces = []
    for tensor in sorted(tensors, key=lambda tensor: tensor.name):
        values = regions[tensor.name]
        if not tensor.shape and is_integer(tensor.dtype) and tensor.dtype != "bool":
            count = int(tensor.read())  # bytes(3) is three zeros, and so is bytes(np.array(3))
            if not 0 <= count <= _MOST_ZEROS // len(tensors):
                return tensors
            values = Region.of(InMemory(bytes(count), label))
        pieces += [Region.of(InMemory(tensor.name.encode(), label)), values]
    joined = _Joined(tuple(pieces), (0, *accumulate(piece.size for piece in pieces)), label)
    checksums = (Checksum(joined, Extent(0, joined.size), expected),)
    return [replace(tensor, checksums=checksums) for tensor in tensors]


@dataclass(frozen=True, eq=False)
class _Joined:
    pieces: tuple[Region, ...]
    starts: tuple[int, ...]
    label: str

    @property
    def size(self) -> int:
        return self.starts[-1]

    def read_into(self, offset: int, buffer: memoryview) -> None:
        while buffer:
            index = bisect_right(self.starts, offset) - 1
            count = min(len(buffer), self.starts[index + 1] - offset)
            self.pieces[index].read_into(offset - self.starts[index], buffer[:count])
            offset, buffer = offset + count, buffer[count:]
