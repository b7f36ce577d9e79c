"""`ci.open`: open a path, an address, a dict of arrays or a live model as a Checkpoint."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any

from .checkpoint import Checkpoint
from .description import Document
from .errors import CheckpointError, nearest
from .formats import locating, peft
from .formats.folders import LocalFolder
from .formats.framework_names import FRAMEWORKS, framework_name
from .formats.input_file import Folder, Options
from .formats.placeholders import with_placeholders_marked
from .storage import read_bytes
from .text import decode, parse_json

_LARGEST_DOCUMENT = 64 << 20


def open(
    thing: Any,
    *,
    key: bytes | str | None = None,
    framework: str | None = None,
    cfg: str | os.PathLike[str] | None = None,
    like: Any = None,
    partial: bool = False,
    dequantize: bool = False,
    adapter: Any = None,
    strategy: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Checkpoint:
    """Read the index of a checkpoint. Values are read when asked for, and no code is run.

    `thing` is a file, folder, prefix, shard index, listing, `https://` or `hf://org/name` address,
    dict of arrays, torch Module or MindSpore Cell. Keywords that do not apply are ignored.

    key: decrypts a MindSpore file.
    framework: whose layouts the tensors follow, where the file does not say or says wrongly.
    cfg: the .cfg of Darknet weights, if it is not beside them under the same name.
    like: a target that gives the shapes of Darknet weights that have no .cfg, or of ranks to join.
    partial: accept Darknet weights that hold fewer or more layers than `cfg` or `like`, and
        take one rank's share of a checkpoint as it is.
    dequantize: give quantised weights as float32, under their plain names.
    adapter: a PEFT folder or address, whose LoRA or DoRA adapter is merged into the weights.
    strategy: the strategy of MindSpore rank files, if it is not in or beside their folder.
    progress: show a bar while downloading.
    """
    if isinstance(thing, str | os.PathLike):
        if key is not None and not isinstance(key, str | bytes | bytearray):
            raise CheckpointError(f"The key must be bytes, not {type(key).__name__}.")
        options = Options(
            key=key.encode() if isinstance(key, str) else None if key is None else bytes(key),
            cfg=_optional_path("cfg", cfg),
            strategy=_optional_path("strategy", strategy),
            like=None if like is None else open_argument("like", like),
            partial=partial,
            dequantize=dequantize,
        )
        checkpoint = _open_address(os.fsdecode(thing), options, progress)
    else:
        checkpoint = _open_object(thing)
    if not isinstance(thing, Checkpoint):
        checkpoint = with_placeholders_marked(checkpoint)
    if partial and checkpoint.incomplete:
        checkpoint = checkpoint.marked("")
    if dequantize:
        from .encodings.plain import dequantized

        checkpoint = dequantized(checkpoint)
    if adapter is not None:
        from .encodings.peft_folder import with_adapter

        checkpoint = with_adapter(checkpoint, _open_adapter(adapter, progress))
    return checkpoint if framework is None else _relabelled(checkpoint, framework)


def open_argument(name: str, thing: Any, **options: Any) -> Checkpoint:
    """`open` for a function's argument. An error names the argument, unless it names a path."""
    try:
        return open(thing, **options)
    except CheckpointError as error:
        if isinstance(thing, str | os.PathLike):
            raise
        raise CheckpointError(f"{name}: {error}") from None


def _open_adapter(adapter: Any, progress: bool) -> Checkpoint:
    """A folder can hold the base model too."""
    if isinstance(adapter, str | os.PathLike) and os.fspath(adapter):
        folder = LocalFolder(Path(os.path.expanduser(adapter)))  # noqa: PTH111
        if folder.path.name == "adapter_config.json":
            folder = LocalFolder(folder.path.parent)
        adapter = folder.path / name if (name := peft.adapter_file(folder)) else adapter
    return open_argument("adapter", adapter, progress=progress)


def _optional_path(name: str, given: object) -> Path | None:
    if given is not None and not isinstance(given, str | os.PathLike):
        raise CheckpointError(f"{name} must be a path, not {type(given).__name__}.")
    return None if given is None else Path(given).expanduser()


def _open_address(address: str, options: Options, progress: bool) -> Checkpoint:
    if "://" in address:
        from .formats.remote import locate, read_remote

        folder, name = locate(address, progress)
        return _described(read_remote(folder, name, options), folder, name)
    if not address or "\0" in address:
        raise CheckpointError(f"{address!r} is not a path. Name a checkpoint file or folder.")
    path = Path(os.path.expanduser(address))  # noqa: PTH111 (Path's own raises on ~nobody)
    if os.path.isdir(path):  # noqa: PTH112
        checkpoint = locating.read_folder(LocalFolder(path), options)
        return _described(checkpoint, LocalFolder(path.absolute()), "")
    checkpoint = locating.read_name(LocalFolder(path.parent), path.name, options)
    return _described(checkpoint, LocalFolder(path.parent.absolute()), "")


def _described(checkpoint: Checkpoint, folder: Folder, name: str) -> Checkpoint:
    checkpoint.description.read_files_with(functools.partial(_read_document, folder, name))
    if not isinstance(folder, LocalFolder):
        checkpoint.description.remote_folder = functools.partial(_folder_of, folder, name)
    checkpoint.remark = peft.remark(checkpoint, folder if isinstance(folder, LocalFolder) else None)
    return checkpoint


def _folder_of(folder: Folder, opened: str) -> Folder:
    """Where the weights lie. `opened` names a file or a subfolder in `folder`."""
    return folder.inside(opened) if opened and f"{opened}/" in folder.names() else folder


def _read_document(folder: Folder, opened: str, name: str) -> Document | None:
    """A JSON file beside the weights."""
    if (file := _folder_of(folder, opened).file(name)) is None:
        return None
    if file.size > _LARGEST_DOCUMENT:
        raise CheckpointError(f"{file.label} is too large to be a configuration.")
    document = parse_json(decode(read_bytes(file, 0, file.size), file.label), file.label)
    if not isinstance(document, dict):
        raise CheckpointError(f"{file.label} holds no JSON object.")
    return document


def _open_object(thing: Any) -> Checkpoint:
    if isinstance(thing, Checkpoint):
        return thing
    from . import frameworks
    from .formats import memory

    if (live := frameworks.live_checkpoint(thing)) is not None:  # first: a CellList is a list too
        return live
    if isinstance(thing, Mapping | list | tuple | Generator):
        return memory.read(thing if isinstance(thing, Mapping) else list(thing))
    models = " or ".join(adapter.model_kind for adapter in frameworks.adapters().values())
    raise CheckpointError(
        f"Cannot open a {type(thing).__name__}. Give a path, a URL, a dict of arrays, {models}."
    )


def _relabelled(checkpoint: Checkpoint, spelling: str) -> Checkpoint:
    from .frameworks import adapters

    known = list(dict.fromkeys((*FRAMEWORKS, *adapters())))
    framework = framework_name(spelling) or spelling
    if framework not in known:
        hint = nearest(str(spelling), known)
        raise CheckpointError(
            f"{spelling!r} is not one of the frameworks {', '.join(known)}.{hint}"
        )
    checkpoint = copy.copy(checkpoint)
    checkpoint.framework = framework
    return checkpoint
