"""The `.metadata` of a torch distributed checkpoint: each chunk's place, and where it is stored."""

from __future__ import annotations

from typing import Any, NamedTuple

from ...dtypes import Shape, dtype_name
from ...storage import damaged
from .. import limits
from ..containers.cursor import Cursor
from ..input_file import InputFile
from ..pickles import machine
from ..pickles.machine import Call
from ..pickles.objects import attributes, entries


class Record(NamedTuple):
    """A range of a `.distcp` file. It holds what `torch.save` wrote, perhaps transformed."""

    file: str
    offset: int
    length: int
    transforms: tuple[str, ...]


class Chunk(NamedTuple):
    offset: Shape
    shape: Shape
    record: Record


class Chunked(NamedTuple):
    shape: Shape
    dtype: str
    chunks: list[Chunk]


class Index(NamedTuple):
    """`values` are all but the tensors. `ends` is the size that each data file should have."""

    tensors: dict[str, Chunked]
    values: dict[str, Record]
    ends: dict[str, int]


def read_index(file: InputFile) -> Index:
    root = machine.load(Cursor(file.source, records=limits.PIECES), key_text=_key_text)
    if not isinstance(root, Call) or not root.path.endswith("Metadata"):
        raise damaged(file.label, "it is not the index of a torch distributed checkpoint")
    fields, index = attributes(root), Index({}, {}, {})
    records = {key: _record(node) for key, node in entries(fields["storage_data"]).items()}
    for record in records.values():
        index.ends[record.file] = max(index.ends.get(record.file, 0), record.offset + record.length)

    def record_of(name: str, offset: Shape | None) -> Record:
        if (record := records.get(_key(name, offset))) is None:
            where = f" at {list(offset)}" if offset else ""
            raise damaged(file.label, f"it does not say which file holds {name!r}{where}")
        return record

    described = entries(fields["state_dict_metadata"])
    limits.TENSORS.check(len(described), file.label)
    pieces = 0
    for name, node in described.items():
        if node.path.endswith("BytesStorageMetadata"):
            index.values[name] = record_of(name, None)
            continue
        tensor, chunks = attributes(node), []
        limits.PIECES.check(pieces := pieces + len(tensor["chunks"]), file.label)
        if pieces > file.source.size:
            raise damaged(file.label, "it lists the same chunks again and again")
        for chunk in map(attributes, tensor["chunks"]):
            offset = tuple(_numbers(chunk["offsets"]))
            shape = limits.checked_shape(_numbers(chunk["sizes"]), name, file.label)
            if len(offset) != len(shape) or any(type(start) is not int for start in offset):
                raise damaged(file.label, f"a chunk of {name!r} has no valid offset")
            if 0 not in shape:
                chunks.append(Chunk(offset, shape, record_of(name, offset)))
        shape = limits.checked_shape(_numbers(tensor["size"]), name, file.label)
        index.tensors[name] = Chunked(shape, _dtype(tensor["properties"]), chunks)
    return index


def _numbers(size: Any) -> Any:
    return size.args[0] if isinstance(size, Call) else size  # torch.Size


def _dtype(properties: Call) -> str:
    state = properties.state  # a dict until torch 2.2
    return dtype_name((state["dtype"] if isinstance(state, dict) else state[0]).path)


def _record(node: Call) -> Record:
    fields = attributes(node)
    file, offset, length = fields["relative_path"], fields["offset"], fields["length"]
    if (type(file), type(offset), type(length)) != (str, int, int):
        raise TypeError("a record has no file, offset and length")
    transforms = fields.get("transform_descriptors") or ()
    limits.NESTING.check(len(transforms), file)
    return Record(file, offset, length, tuple(map(str.strip, transforms)))


def _key(name: str, offset: Shape | None) -> str:
    return f"{name} {offset}"


def _key_text(key: Any, position: int) -> str:
    """The records are keyed by MetadataIndex objects."""
    if not (isinstance(key, Call) and key.path.endswith("MetadataIndex")):
        return machine.key_text(key, position)
    fields = attributes(key)
    name, offset = fields["fqn"], _numbers(fields.get("offset"))
    if type(name) is not str or len(offset or ()) > limits.RANK.most:
        raise TypeError("a record has no name and offset")
    return _key(name, None if offset is None else tuple(map(int.__index__, offset)))
