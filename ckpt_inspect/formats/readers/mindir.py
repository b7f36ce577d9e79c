"""The parameters of a MindIR model, in the file or in the variables folder beside it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ...checkpoint import Checkpoint
from ...errors import CheckpointError
from ...storage import damaged, read_bytes
from ...tensor import Tensor
from .. import limits
from ..containers import decryption
from ..containers.protobuf import Message
from ..input_file import InputFile
from ..regions import UNSUPPORTED, Region, dense_tensor, listed_tensor

SUFFIXES = (".mindir",)
_DTYPES = {
    **{1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64"},
    **{9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64", 14: "complex64"},
    **{15: "complex128", 16: "bfloat16", 17: "float64"},
}
_QINT4X2 = 18
_MAP_PARTS = {3: "keys", 4: "values", 5: "statuses"}
# The version of the format as text, then the producer.
_START = re.compile(rb"\n[\0-\x10][0-9.]*\x12\tMindSpore")


def starts_like_mindir(head: bytes) -> bool:
    return bool(_START.match(head))


def recognises(file: InputFile) -> bool:
    return starts_like_mindir(file.head)


def read(file: InputFile) -> Checkpoint:
    return read_model(file, file.whole)


def read_model(file: InputFile, content: Region) -> Checkpoint:
    """`content` is the file's bytes, decrypted if need be."""
    model = Message.of(content)
    if 7 not in model:
        raise damaged(file.label, "it starts as a MindIR model but has no graph")
    values = _Values(file, content, big_endian=not model.integer(10, 1))
    tensors = [values.tensor(name, stored) for name, stored in _parameters(model.message(7))]
    metadata = {"producer": f"{model.text(2)} {model.text(5)}".strip()}
    metadata |= {pair.text(1): pair.text(2) for pair in model.messages(14)}
    return file.checkpoint(tensors, "mindir", "mindspore", metadata)


def _parameters(graph: Message) -> Iterator[tuple[str, Message]]:
    """A stored name is `graph:name`. Later versions also give the plain one."""
    for stored in graph.messages(3):
        yield stored.text(13) or stored.text(7).split(":", 1)[-1], stored
    for table in graph.messages(10):
        for number, part in _MAP_PARTS.items():
            yield f"{table.text(1).split(':', 1)[-1]}.{part}", table.message(number)


class _Values:
    def __init__(self, file: InputFile, content: Region, big_endian: bool) -> None:
        self._file, self._content, self._big_endian = file, content, big_endian
        self._data_files: dict[str, Region] = {}

    def tensor(self, name: str, stored: Message) -> Tensor:
        shape = limits.checked_shape(stored.integers(1), name, self._file.label)
        code = stored.integer(2)
        if stored.integer(16):
            return listed_tensor(name, shape, "compressed", "Export it without MindSpore Lite.")
        if code not in _DTYPES:
            kind = "qint4x2" if code == _QINT4X2 else f"type_{code}"
            return listed_tensor(name, shape, kind, UNSUPPORTED)
        if 12 in stored:
            where = stored.message(12)
            region = self._data_file(where.text(1)).part(where.integer(2), where.integer(3))
        else:
            region = [self._content.part(0, 0), *stored.regions(9)][-1]
        order = {"fortran": False, "big_endian": self._big_endian}
        return dense_tensor(name, shape, _DTYPES[code], region, **order)

    def _data_file(self, name: str) -> Region:
        file = self._file
        if name not in self._data_files:
            file.folder.confine(name, file.label)
            if (source := file.companion(name)) is None:
                raise CheckpointError(
                    f"{file.label} keeps its values in {name!r}, which is missing. "
                    f"Download or copy it into {file.folder.label}."
                )
            if decryption.is_encrypted(read_bytes(source, 0, min(4, source.size))):
                source = decryption.Decrypted.of(source, file.options.key)
            self._data_files[name] = Region.of(source)
        return self._data_files[name]
