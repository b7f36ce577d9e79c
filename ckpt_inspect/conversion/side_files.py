"""Find the files to copy beside the output, such as the vocabulary and the configuration."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..checkpoint import Checkpoint
from ..errors import CheckpointError
from ..formats.folders import LocalFolder
from ..storage import ByteSource, LocalFile, read_bytes
from ..tensor import Tensor
from . import pretrained
from .output.destination import INDEX_ENDING
from .pretrained import ADAPTER_CONFIG, CONFIG
from .report import some_of

SideFiles = bool | str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# A web server cannot be listed, so the names without a wildcard are tried there.
_TOKENIZER = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.txt", "vocab.json", "*vocab*.txt", "*vocab*.json", "vocab.bpe", "merges.txt"),
    *("encoder.json", "chat_template.jinja", "chat_template.*", "tokenizer.model", "spiece.model"),
    *("sentencepiece.bpe.model", "sentencepiece*.model", "spm.model", "*.spm", "*.tiktoken"),
)
_SIDE_FILES = (
    *(CONFIG, "generation_config.json", "preprocessor_config.json", "hparams.json", "params.json"),
    *("*config*.json", "*config*.yaml", "*config*.yml", *_TOKENIZER),
)


@dataclass
class Copies:
    """`originals` are inputs, which no copy may replace."""

    paths: list[Path] = field(default_factory=list)
    originals: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@contextmanager
def side_files_for(
    asked: SideFiles,
    source: Checkpoint,
    target: Checkpoint | None,
    written: Sequence[Tensor],
    out: Path,
) -> Iterator[Copies]:
    """`True` means the vocabulary and configuration of the target, or else of the source."""
    if asked is not True:
        yield Copies([] if asked is False else _checked(_named(asked), out))
        return
    files, copies = _chosen(source, target, written)
    with TemporaryDirectory() as scratch:
        for name, file in sorted(files.items()):
            if isinstance(file, LocalFile) and file.path.name == name:
                copies.paths.append(file.path)
                continue
            copies.paths.append(Path(scratch, name))
            data = file if isinstance(file, bytes) else read_bytes(file, 0, file.size)
            copies.paths[-1].write_bytes(data)
        _checked(copies.paths, out)
        yield copies


def _chosen(
    source: Checkpoint, target: Checkpoint | None, written: Sequence[Tensor]
) -> tuple[dict[str, ByteSource | bytes], Copies]:
    copies = Copies()
    theirs, ours = _beside(source, copies), {} if target is None else _beside(target, copies)
    if any(_is_one_of(name, _TOKENIZER) for name in ours):  # its files only work together
        theirs = {name: file for name, file in theirs.items() if not _is_one_of(name, _TOKENIZER)}
    described = source
    if target is not None and (CONFIG in ours or target.description.known(CONFIG)):
        described = target
        theirs = {name: file for name, file in theirs.items() if not name.endswith(".py")}
    if source.adapter or described is target:  # Transformers would look for the adapter
        theirs.pop(ADAPTER_CONFIG, None)
    files: dict[str, ByteSource | bytes] = {**theirs, **ours}
    config, changes = pretrained.config_for(described, written)
    stored = (ours if described is target else theirs).get(CONFIG)
    if changes or (config and not _says(stored, config)):
        files[CONFIG] = (json.dumps(config, indent=2, default=str) + "\n").encode()
    if changes:
        copies.notes.append(f"Changed in {CONFIG}, to fit the weights: {', '.join(changes)}.")
    if target is not None and CONFIG in files:
        side = "target" if described is target else "source"
        copies.notes.append(f"{CONFIG} is the {side}'s.")
    if not files:
        places = " or ".join(side.label for side in (source, target) if side is not None)
        copies.notes.append(f"Copied nothing: no vocabulary or config was found beside {places}.")
    return files, copies


def _beside(checkpoint: Checkpoint, copies: Copies) -> dict[str, ByteSource]:
    """The side files. `copies` learns of the local ones, and of those that a server kept back."""
    remote = checkpoint.description.remote_folder
    if remote is None and not checkpoint.files:
        return {}
    folder = remote() if remote else LocalFolder(checkpoint.files[0].parent)
    names = folder.names() or [name for name in _SIDE_FILES if "*" not in name]
    wanted = [name for name in names if _is_one_of(name, _SIDE_FILES)]
    files = {name: file for name in wanted if (file := folder.file(name)) is not None}
    files |= pretrained.custom_code(checkpoint, folder)
    copies.originals += [file.path for file in files.values() if isinstance(file, LocalFile)]
    refusals = getattr(folder, "refusals", {})
    if refused := [name for name in wanted if f"{folder.label}/{name}" in refusals]:
        copies.notes.append(f"Not copied, since {folder.label} refused them: {some_of(refused)}.")
    if "" in refusals:
        copies.notes.append(f"Side files of {folder.label} may be missing. {refusals['']}")
    return files


def _is_one_of(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch(name.lower(), pattern) for pattern in patterns)


def _says(file: ByteSource | None, config: object) -> bool:
    """A live model has no file, and merging an adapter can untie what the file ties."""
    try:
        return file is not None and json.loads(read_bytes(file, 0, file.size)) == config
    except ValueError:
        return False


def _named(asked: Any) -> list[Path]:
    named: list[Any] = (
        list(asked) if isinstance(asked, Iterable) and not isinstance(asked, str) else [asked]
    )
    if not all(isinstance(path, str | os.PathLike) for path in named):
        raise CheckpointError("side_files must be True, False, a path or a list of paths.")
    return list(dict.fromkeys(Path(path).expanduser() for path in named))


def _checked(paths: list[Path], out: Path) -> list[Path]:
    taken = {out.name, out.name + INDEX_ENDING}
    for path in paths:
        if not path.is_file() or not os.access(path, os.R_OK):
            raise CheckpointError(f"Cannot read the side file {path}. Check its path.")
        if path.name in taken:
            raise CheckpointError(f"Two files would be written as {path.name}. Rename one.")
        taken.add(path.name)
    return paths
