"""torch.save in its three containers (zip, legacy stream, tar), and TorchScript."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

from ...checkpoint import Checkpoint
from ...description import Description
from ...dtypes import numpy_dtype
from ...errors import CheckpointError
from ...module_states import DOCUMENT, ModuleStates
from ...storage import damaged
from .. import limits, unsupported
from ..containers.cursor import Cursor, stream
from ..input_file import InputFile
from ..pickles import machine
from ..pickles.machine import Call, Global, Persistent
from ..pickles.state_dicts import StateDicts
from ..pickles.torch_objects import LEGACY_MAGIC, TorchObjects, load_legacy, storage_dtype
from ..regions import Region
from ..tree import flatten

if TYPE_CHECKING:
    from ..containers.zip_reading import Archive

SUFFIXES = (".pth", ".pt", ".bin", ".pth.tar", ".th")


def recognises(file: InputFile) -> bool:
    return bool(_is_legacy(file) or _is_tar(file) or _pickle_member(file.members))


def _is_legacy(file: InputFile) -> bool:
    return file.head[:1] == b"\x80" and LEGACY_MAGIC in file.head[:24]


def _is_tar(file: InputFile) -> bool:
    return file.head[257:262] == b"ustar" and b"sys_info\0" in file.head


def _pickle_member(members: Iterable[str]) -> str | None:
    return next((name for name in members if name.partition("/")[2] == "data.pkl"), None)


def read(file: InputFile) -> Checkpoint:
    root, objects = records_of(file)
    tensors, metadata = flatten(root, noted := StateDicts(objects), file.label)
    states = noted.states
    if not (member := _pickle_member(file.members)):
        return _checkpoint(file, "torch legacy", tensors, metadata, states)
    if member.replace("/data.pkl", "/constants.pkl") not in file.members:
        return _checkpoint(file, "torch", tensors, metadata, states)
    if not tensors:  # freezing turns every weight into a constant of the code
        root, objects = zip_records(file.zip, file.options.dequantize, "constants")
        tensors = flatten({"constants": root}, objects, file.label)[0]
    return _checkpoint(file, "torchscript", tensors, metadata, states)


def records_of(file: InputFile) -> tuple[Any, TorchObjects]:
    """The saved object as inert records, and what interprets them."""
    if _pickle_member(file.members):
        return zip_records(file.zip, file.options.dequantize)
    if not (_is_legacy(file) or _is_tar(file)):
        unsupported.refuse_failed_download(file)
        raise damaged(file.label, "it is not a torch file")
    root, storages = load_legacy(file.whole) if _is_legacy(file) else _load_tar(file)
    return root, TorchObjects(storages.__getitem__, file.label, file.options.dequantize)


def zip_records(
    archive: Archive, dequantize: bool = False, record: str = "data"
) -> tuple[Any, TorchObjects]:
    if not (member := _pickle_member(archive.members)):
        raise damaged(archive.label, "it holds a zip file that torch did not write")
    if min(member.header_offset for member in archive.members.values()):
        raise CheckpointError(
            f"{archive.label} holds several torch files one after another, as one rank's .distcp "
            "file does. Open the folder that it was saved in."
        )
    folder = member.removesuffix("data.pkl")
    order = folder + "byteorder"
    big_endian = order in archive.members and archive.index(order).read_header() == b"big"
    root = machine.load(Cursor(archive.index(f"{folder}{record}.pkl")))
    storage = cache(lambda key: archive.region(f"{folder}{record}/{key}"))
    return root, TorchObjects(storage, archive.label, dequantize, big_endian)


def _checkpoint(
    file: InputFile, format: str, tensors: Any, metadata: Any, states: ModuleStates
) -> Checkpoint:
    if metadata and not tensors:
        raise CheckpointError(
            f"{file.label} was saved by torch but holds no tensors, only {next(iter(metadata))!r} "
            "and the like. Open the file that holds the model's state_dict()."
        )
    checkpoint = file.checkpoint(tensors, format, "torch", metadata)
    checkpoint.description = Description(checkpoint.metadata, {DOCUMENT: vars(states)})
    return checkpoint


def _load_tar(file: InputFile) -> tuple[Any, dict[str, Region]]:
    """The format of torch 0.1, still used by the oldest torchvision downloads."""
    import tarfile

    members = {}
    try:
        for count, member in enumerate(tarfile.TarFile(fileobj=stream(file.source))):
            limits.NESTING.check(count, file.label)
            members[member.name] = file.whole.part(member.offset_data, member.size)
    except (tarfile.TarError, OSError) as error:
        raise damaged(file.label, f"its tar archive is cut short or broken ({error})") from error
    storages, ids = _tar_storages(members["storages"])
    tensors = _tar_tensors(members["tensors"], ids)
    root = machine.load(Cursor(members["pickle"]), lambda id: tensors.get(_tar_key(id)))
    return root, storages


def _tar_key(id: Any) -> str:
    return machine.key_text(id, 0)


def _tar_storages(member: Region) -> tuple[dict[str, Region], dict[str, Any]]:
    cursor, storages = Cursor(member), {}
    ids: dict[str, Any] = {}
    for _ in range(machine.load(cursor)):
        key, device, kind = machine.load(cursor)
        count, key = cursor.number("<q"), _tar_key(key)
        size = count * numpy_dtype(storage_dtype(kind)).itemsize
        storages[key] = member.part(cursor.skip(size), size)
        ids[key] = ("storage", kind, key, device, count)
    for key, root, offset, count in machine.load(cursor):
        ids[_tar_key(key)] = (*ids[_tar_key(root)][:5], (key, offset, count))
    return storages, ids


def _tar_tensors(member: Region, ids: dict[str, Any]) -> dict[str, Call]:
    cursor, tensors = Cursor(member), {}
    for _ in range(machine.load(cursor)):
        key, storage, _kind = machine.load(cursor)
        rank = cursor.number("<i4x")
        limits.RANK.check(rank, member.label)
        *sizes, offset = (cursor.number("<q") for _ in range(2 * rank + 1))
        args = (Persistent(ids[_tar_key(storage)]), offset, sizes[:rank], sizes[rank:])
        tensors[_tar_key(key)] = Call(Global("torch._utils._rebuild_tensor"), args)
    return tensors
