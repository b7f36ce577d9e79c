"""What travels with the tensors: plain values such as the epoch, and side files."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np

from ..checkpoint import Checkpoint
from ..errors import CheckpointError
from ..formats.writers.layout import Writer

SideFiles = bool | str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# These describe the source's file, and would be false of the new one.
_ABOUT_THE_FILE = ("format", "crc_num", "remove_redundancy", "total_size", "total_parameters")
_SIDE_FILES = (
    *("*config*.json", "*config*.yaml", "*config*.yml", "hparams.json", "params.json"),
    *("*vocab*.txt", "*vocab*.json", "vocab.bpe", "merges.txt", "encoder.json", "tokenizer.json"),
    *("special_tokens_map.json", "added_tokens.json", "chat_template.*"),
    *("tokenizer.model", "spiece.model", "sentencepiece*.model", "*.tiktoken"),
)


def choose_metadata(
    asked: bool | Mapping[str, Any] | None, tensors: Checkpoint, writer: Writer
) -> tuple[dict[str, Any], list[str]]:
    """The values to write, and the names of the source's that stay behind."""
    own = {k: v for k, v in tensors.metadata.items() if k not in _ABOUT_THE_FILE}
    own = {name: value for name, value in own.items() if name not in tensors}
    chosen = {}
    if isinstance(asked, Mapping):
        for name, value in asked.items():
            if name in tensors or not isinstance(name, str):
                raise CheckpointError(
                    f"The metadata key {name!r} must be text, and no tensor's name. Rename it."
                )
            try:
                chosen[name] = _plain(value)
            except (TypeError, ValueError) as error:
                raise CheckpointError(
                    f"The metadata {name!r} is not a number, text, or a list or dict of those."
                ) from error
    elif asked is not None and not isinstance(asked, bool):
        raise CheckpointError('metadata is True, False or a dict such as {"epoch": 3}.')
    elif writer.has_header if asked is None else asked:
        for name, value in own.items():
            try:
                chosen[name] = _plain(value)
            except (TypeError, ValueError):
                continue  # the report names it
    return chosen, [name for name in own if name not in chosen]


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
    taken = {out.name, f"{out.name}.index.json"}
    for path in paths:
        if not path.is_file() or not os.access(path, os.R_OK):
            raise CheckpointError(f"Cannot read the side file {path}. Check its path.")
        if path.name in taken:
            raise CheckpointError(f"Two files would be written as {path.name}. Rename one.")
        taken.add(path.name)
    return paths
