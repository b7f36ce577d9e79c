"""torch.distributed.checkpoint, as FSDP, DTensor and Megatron's `torch_dist` save it."""

from __future__ import annotations

from typing import Any

from ...checkpoint import Checkpoint
from ...errors import CheckpointError
from ...pieces import GapError, Piece, assembled
from ...storage import ByteSource, RawBytes
from ...tensor import Tensor
from .. import limits
from ..distributed.dcp_index import Chunked, Index, read_index
from ..distributed.dcp_records import StoredRecord, refuse_unknown_transforms
from ..input_folder import InputFolder
from ..regions import InMemory
from ..steps import refuse_mixed
from ..tree import flatten

_INDEX = ".metadata"
_RANK_INDEX = r"__([0-9]{1,9})\.metadata"  # what each rank writes if they do not coordinate
_DATA = r"__([0-9]{1,9})_[0-9]+\.distcp"
_MEGATRON_COMMON = "common.pt"
_LARGEST_VALUE = 1 << 20  # such as a data loader's state, which opening does not read
_STEP_NAMES = ("step", "global_step", "iteration", "epoch")


def recognises(folder: InputFolder) -> bool:
    if folder.matching(_DATA) or folder.matching(_RANK_INDEX):
        return True
    return _INDEX in folder.names and b"torch.distributed" in folder.file(_INDEX).head


def instead(folder: InputFolder, name: str) -> Checkpoint | None:
    if name.endswith(".distcp"):
        raise CheckpointError(
            f"{name} holds one rank's pieces of a torch distributed checkpoint, without their "
            f"names or places. Open the folder {folder.label}."
        )
    return read(folder) if name.endswith(_INDEX) and recognises(folder) else None


def read(folder: InputFolder) -> Checkpoint:
    from ..readers.torch import records_of  # layouts are imported for every file

    indexes = {name: read_index(folder.file(name)) for name in _index_names(folder)}
    sources = _data_files(folder, list(indexes.values()))
    is_megatron = _MEGATRON_COMMON in folder.names and "metadata.json" in folder.names
    others, metadata = _values(folder, indexes, sources)
    tensors = []
    for name, chunked in _merged(indexes).items():
        try:
            tensors.append(_tensor(name, chunked, sources, folder.label))
        except GapError:
            # Megatron does not save the padding in its optimizer's flat buffers.
            if not (is_megatron and ".distributed." in name and "optimizer" in name):
                raise
            metadata[name] = "<a flat buffer of the optimizer, saved with gaps>"
    if is_megatron:
        common = folder.file(_MEGATRON_COMMON)
        metadata |= flatten(*records_of(common), common.label)[1]
    format = "Megatron torch_dist" if is_megatron else "torch distributed"
    return folder.checkpoint([*tensors, *others], format, "torch", metadata)


def _index_names(folder: InputFolder) -> list[str]:
    if _INDEX in folder.names:
        return [_INDEX]
    if not folder.matching(_RANK_INDEX):
        raise CheckpointError(
            f"{folder.label} is a torch distributed checkpoint without its {_INDEX!r}. That file "
            "is hidden and is written last: copy it too, or open a step that was saved to the end."
        )
    ranks = 1 + max(int(m[1]) for kind in (_RANK_INDEX, _DATA) for m in folder.matching(kind))
    limits.SHARDS.check(ranks, folder.label)
    return [f"__{rank}{_INDEX}" for rank in range(ranks)]


def _data_files(folder: InputFolder, indexes: list[Index]) -> dict[str, ByteSource]:
    sources = {}
    for index in indexes:
        for name, size in index.ends.items():
            sources[name] = source = folder.file(name).source
            if source.size != size:
                raise CheckpointError(
                    f"{source.label} has {source.size:,} bytes, but the index describes {size:,}. "
                    "It is cut short, or comes from another save. Copy it again."
                )
    return sources


def _merged(indexes: dict[str, Index]) -> dict[str, Chunked]:
    merged: dict[str, Chunked] = {}
    for file, index in indexes.items():
        for name, chunked in index.tensors.items():
            first = merged.setdefault(name, chunked._replace(chunks=[]))
            if (first.shape, first.dtype) != (chunked.shape, chunked.dtype):
                raise CheckpointError(
                    f"{name!r} is {chunked.dtype} {list(chunked.shape)} in {file}, but "
                    f"{first.dtype} {list(first.shape)} in an earlier rank. "
                    "Check that all files come from one save."
                )
            first.chunks.extend(chunked.chunks)
    return merged


def _tensor(name: str, chunked: Chunked, sources: dict[str, ByteSource], label: str) -> Tensor:
    shape, dtype, chunks = chunked
    if 0 in shape:
        return Tensor(name, shape, dtype, RawBytes(InMemory(b"", label), ()))
    pieces = []
    for offset, sizes, record in chunks:
        refuse_unknown_transforms(record, label)
        stored = StoredRecord(sources[record.file], record, name)
        pieces.append(Piece(stored.tensor(sizes, dtype), offset, record.file))
    return assembled(name, shape, pieces, label)


def _values(
    folder: InputFolder, indexes: dict[str, Index], sources: dict[str, ByteSource]
) -> tuple[list[Tensor], dict[str, Any]]:
    """The plain values, and any tensors inside them. Of several ranks' copies, the first counts."""
    tensors: list[Tensor] = []
    metadata: dict[str, Any] = {}
    homes: dict[str, str] = {}
    for index in indexes.values():
        for name, record in index.values.items():
            refuse_unknown_transforms(record, folder.label)
            stored = StoredRecord(sources[record.file], record, name)
            if name in homes:
                if name.rpartition(".")[2] in _STEP_NAMES:
                    steps = metadata.get(name), stored.contents()[1].get(name)
                    refuse_mixed(folder, dict(zip((homes[name], record.file), steps, strict=True)))
            elif "/shard_" in name or record.length > _LARGEST_VALUE:  # Megatron's, for each rank
                metadata[name] = f"<{record.length:,} bytes>"
            else:
                inside, plain = stored.contents()
                tensors += inside
                metadata |= plain
            homes.setdefault(name, record.file)
    return tensors, metadata
