"""Find the files to copy beside the output, such as the vocabulary and the configuration."""

from __future__ import annotations

import os
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path

from ..checkpoint import Checkpoint
from ..errors import CheckpointError
from .output.destination import INDEX_ENDING

SideFiles = bool | str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_SIDE_FILES = (
    *("*config*.json", "*config*.yaml", "*config*.yml", "hparams.json", "params.json"),
    *("*vocab*.txt", "*vocab*.json", "vocab.bpe", "merges.txt", "encoder.json", "tokenizer.json"),
    *("special_tokens_map.json", "added_tokens.json", "chat_template.*"),
    *("tokenizer.model", "spiece.model", "sentencepiece*.model", "*.tiktoken"),
)


def find_side_files(asked: SideFiles, source: Checkpoint, out: Path) -> list[Path]:
    """`True` means the vocabulary and configuration files that lie beside the source."""
    if asked is False:
        return []
    if asked is True:
        beside = sorted(source.files[0].parent.iterdir()) if source.files else []
        paths = [p for p in beside if any(fnmatch(p.name.lower(), kind) for kind in _SIDE_FILES)]
        paths = [path for path in paths if path.is_file()]
        if source.adapter:  # Transformers would look for the adapter that it describes
            paths = [path for path in paths if path.name != "adapter_config.json"]
    else:
        named = (
            list(asked) if isinstance(asked, Iterable) and not isinstance(asked, str) else [asked]
        )
        if not all(isinstance(path, str | os.PathLike) for path in named):
            raise CheckpointError("side_files must be True, False, a path or a list of paths.")
        paths = list(dict.fromkeys(Path(path).expanduser() for path in named))
    taken = {out.name, out.name + INDEX_ENDING}
    for path in paths:
        if not path.is_file() or not os.access(path, os.R_OK):
            raise CheckpointError(f"Cannot read the side file {path}. Check its path.")
        if path.name in taken:
            raise CheckpointError(f"Two files would be written as {path.name}. Rename one.")
        taken.add(path.name)
    return paths
