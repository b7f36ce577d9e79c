"""Find a strategy: at the path that the user gave, or in or beside a folder of ranks."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ...errors import CheckpointError
from ..folders import LocalFolder
from ..input_file import InputFile, Options
from ..input_folder import InputFolder
from .strategy import Strategy, is_strategy, read_strategy

_NAMED = re.compile(r"(?i).*strateg")
_RANK_NUMBER = re.compile(r"(?<=rank_)[0-9]+")
_MOST_TRIED = 32  # files that are opened although their names do not say "strategy"


def strategy_at(path: Path) -> Strategy:
    """A file, a folder of them, or a pattern. One rank's file brings those of the other ranks."""
    if os.path.isdir(path):  # noqa: PTH112 (Path's own can raise)
        files = list(_all_in(InputFolder(LocalFolder(path), Options()), depth=1))
    else:
        pattern = str(path)
        if os.path.isfile(path):  # noqa: PTH113
            tail = _RANK_NUMBER.sub("[0-9]*", glob.escape(str(Path(path.parent.name, path.name))))
            pattern = str(Path(glob.escape(str(path.parent.parent)), tail))
            pattern = pattern if "[0-9]*" in tail else glob.escape(str(path))
        paths = map(Path, sorted(glob.glob(pattern)))  # noqa: PTH207
        files = [
            InputFile(source, one.name, LocalFolder(one.parent), Options())
            for one in paths
            if (source := LocalFolder(one.parent).file(one.name)) is not None
        ]
    if not files:
        raise CheckpointError(f"There is no MindSpore strategy at {path}. Check the path.")
    return read_strategy(files, str(path))


def strategy_for(run: InputFolder) -> Strategy | None:
    """The one that was given, or else the nearest: in the folder, in its ranks, or beside it."""
    if run.options.strategy is not None:
        return strategy_at(run.options.strategy)
    for files in _places(run):
        if files:
            return read_strategy(files, files[0].folder.label if files[1:] else files[0].label)
    return None


def is_named_strategy(name: str) -> bool:
    return bool(_NAMED.match(name))


def _places(run: InputFolder) -> Iterator[list[InputFile]]:
    yield list(_near(run))
    ranks = [run.inside(match[0]) for match in run.matching(r"rank_[0-9]+/")]
    if ranks and any(map(_NAMED.match, ranks[0].names)):
        yield [f for rank in ranks for f in _strategies(rank, filter(_NAMED.match, rank.names))]
    if (parent := run.parent) is not None:
        yield list(_near(parent))


def _near(folder: InputFolder) -> Iterator[InputFile]:
    named = list(filter(_NAMED.match, folder.names))
    others = [name for name in folder.names if name.endswith((".ckpt", ".json"))][:_MOST_TRIED]
    yield from _strategies(folder, iter(dict.fromkeys(named + others)))
    for name in named:
        if name.endswith("/"):
            yield from _all_in(folder.inside(name), depth=1)


def _all_in(folder: InputFolder, depth: int) -> Iterator[InputFile]:
    yield from _strategies(folder, iter(folder.names))
    for match in folder.matching(r"rank_[0-9]+/") if depth else ():
        yield from _all_in(folder.inside(match[0]), depth - 1)


def _strategies(folder: InputFolder, names: Iterator[str]) -> Iterator[InputFile]:
    for name in names:
        if not name.startswith(".") and (source := folder.folder.file(name)) is not None:
            file = InputFile(source, name, folder.folder, folder.options)
            if is_strategy(file):
                yield file
