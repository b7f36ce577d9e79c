"""What travels with the tensors: plain values such as the epoch, and side files."""

from __future__ import annotations

import json
import os
from collections import abc
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np

from ..checkpoint import Checkpoint
from ..errors import CheckpointError
from ..formats.writer import Writer
from ..mapping import Mapping
from ..ops import parse_ops
from ..ops.op import NUMBER
from .output.destination import INDEX_ENDING

Metadata = bool | abc.Mapping[str, Any] | None
SideFiles = bool | str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# These describe the source's file, and would be false of the new one.
_ABOUT_THE_FILE = ("format", "crc_num", "remove_redundancy", "total_size", "total_parameters")
_SIDE_FILES = (
    *("*config*.json", "*config*.yaml", "*config*.yml", "hparams.json", "params.json"),
    *("*vocab*.txt", "*vocab*.json", "vocab.bpe", "merges.txt", "encoder.json", "tokenizer.json"),
    *("special_tokens_map.json", "added_tokens.json", "chat_template.*"),
    *("tokenizer.model", "spiece.model", "sentencepiece*.model", "*.tiktoken"),
)


def with_counters_set(mapping: Mapping, asked: Metadata) -> tuple[Mapping, Metadata]:
    """MindSpore keeps numbers such as the step as tensors, so setting one changes its entry."""
    if not isinstance(asked, abc.Mapping):
        return mapping, asked
    edited = {
        name: replace(entry, sources=(), ops=parse_ops(fill), status="confirmed", why="Set.")
        for name, value in asked.items()
        if (entry := mapping.get(name)) and entry.size == 1 and NUMBER.accepts(value)
        for fill in [{"op": "fill", "value": value, "shape": entry.shape}]
    }
    rest = {name: value for name, value in asked.items() if name not in edited}
    return mapping.with_entries(edited.values()), rest


def own_values(
    source: Checkpoint, mapping: Mapping | None, *, appended: bool = True
) -> dict[str, Any]:
    """The source's plain values, with the appended MindSpore numbers that no entry takes."""
    own = {k: v for k, v in source.metadata.items() if k not in _ABOUT_THE_FILE}
    if appended and mapping is not None and source.framework == "mindspore":
        unused = (source[name] for name in mapping.with_source(source).unused)
        own |= {t.name: t.read().item() for t in unused if not t.shape and "." not in t.name}
    taken = source if mapping is None else mapping
    return {name: value for name, value in own.items() if name not in taken}


def choose_metadata(
    asked: Metadata, source: Checkpoint, mapping: Mapping, writer: Writer
) -> tuple[dict[str, Any], list[str]]:
    """The values to write, and the names of the source's that stay behind."""
    own = own_values(source, mapping, appended=asked is True)
    if isinstance(asked, abc.Mapping):
        chosen = {
            name: _checked(name, value, mapping)
            for name, value in asked.items()
            if name not in _ABOUT_THE_FILE or value is not source.metadata.get(name)
        }
    elif asked is None or isinstance(asked, bool):
        chosen = {}
        for name in own if (writer.has_header if asked is None else asked) else ():
            with suppress(TypeError, ValueError):  # the report names it
                chosen |= _plain({name: own[name]})
    else:
        raise CheckpointError('metadata is True, False or a dict such as {"epoch": 3}.')
    return chosen, [name for name in own if name not in chosen]


def _checked(name: object, value: Any, mapping: Mapping) -> Any:
    if not isinstance(name, str) or name in mapping:
        raise CheckpointError(
            f"The metadata key {name!r} must be text, and no tensor's name. Rename it."
        )
    try:
        return _plain({name: value})[name]
    except (TypeError, ValueError) as error:
        raise CheckpointError(
            f"The metadata {name!r} is not a number, text, or a list or dict of those."
        ) from error


def _plain(value: Any) -> Any:
    def unwrapped(item: Any) -> Any:
        if isinstance(item, np.generic | np.ndarray):
            return item.tolist()
        raise TypeError(type(item))

    return json.loads(json.dumps(value, default=unwrapped, ensure_ascii=False).encode())


def find_side_files(asked: SideFiles, source: Checkpoint, out: Path) -> list[Path]:
    """`True` means the vocabulary and configuration files that lie beside the source."""
    if asked is False:
        return []
    if asked is True:
        beside = sorted(source.files[0].parent.iterdir()) if source.files else []
        paths = [p for p in beside if any(fnmatch(p.name.lower(), kind) for kind in _SIDE_FILES)]
        paths = [path for path in paths if path.is_file()]
    else:
        named = [asked] if isinstance(asked, str | os.PathLike) else asked
        paths = list(dict.fromkeys(Path(path).expanduser() for path in named))
    taken = {out.name, out.name + INDEX_ENDING}
    for path in paths:
        if not path.is_file() or not os.access(path, os.R_OK):
            raise CheckpointError(f"Cannot read the side file {path}. Check its path.")
        if path.name in taken:
            raise CheckpointError(f"Two files would be written as {path.name}. Rename one.")
        taken.add(path.name)
    return paths
