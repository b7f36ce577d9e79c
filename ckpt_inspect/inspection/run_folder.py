"""A training run's folder: which files form a series, and in which order they were saved."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ..checkpoint import Checkpoint
from ..errors import CheckpointError
from ..formats import locating, registry
from ..formats.folders import LocalFolder
from ..formats.input_file import Options
from ..formats.steps import is_step
from ..naming.families import natural_key
from ..opening import open_argument
from .scanning import need_values

# Readable, but a single array, optimizer state or an export rather than a step of the run.
_NOT_SNAPSHOTS = {".npy", ".pdopt", ".onnx", ".gguf"}
_METRIC = "loss|acc|accuracy|ppl|perplexity|score|error|err|auc|f1|map|m?iou|dice|psnr|wer|bleu|lr"
_FIGURE = re.compile(
    rf"(?P<named>(?<![a-z])(?:(?:val|train|test|eval)?(?:{_METRIC}))[=_-]?)"
    r"-?(?:[0-9]+(?:\.[0-9]+)?(?:e[-+][0-9]+)?|nan|inf)"
    r"|(?:(?<=[=_-])-)?(?:[0-9]+\.[0-9]+(?:e[-+][0-9]+)?|[0-9]e[-+][0-9]+"
    r"|(?<![a-z])(?:nan|inf)(?![a-z]))"
    r"|(?P<count>[0-9]+)",
    re.IGNORECASE,
)
_UNIT = re.compile(r"(?:(epoch|ep)|(step|iter|iteration|update)s?)[=_-]?$", re.IGNORECASE)
_SAVED_COUNT = re.compile(r"(?:global_|cur_)?(?:step|iter|iteration|epoch)(?:_num)?")
_FOLLOWER = re.compile(r"(?<![a-z])(?:ema|swa|avg|best|last|latest|optim\w*)(?![a-z])", re.I)
Counts = tuple[tuple[str, int], ...]


class _Name(NamedTuple):
    """`counts` are the numbers that tell the time, each with its unit if the name gives one."""

    pattern: str
    counts: Counts


@dataclass
class Run:
    """Checkpoints by series and then by name, oldest first. `left_out` could not be opened."""

    series: dict[str, dict[str, Checkpoint]]
    left_out: dict[str, str] = field(default_factory=dict)

    @property
    def main(self) -> str:
        """The series of the weights being trained, not of their average or of the best so far."""
        return self.ranked()[0]

    @property
    def latest(self) -> Checkpoint:
        return list(self.series[self.main].values())[-1]

    @property
    def has_steps(self) -> bool:
        if not self.series:
            return False
        lost = sum(_parsed(name).pattern == self.main for name in self.left_out)
        return len(self.series[self.main]) + lost > 1

    def ranked(self) -> list[str]:
        def rank(title: str) -> tuple[bool, bool, int]:
            length = len(self.series[title])
            return length == 1, bool(_FOLLOWER.search(title)), -length

        return sorted(self.series, key=rank)

    def earliest(self, names: dict[str, str]) -> str:
        """Of one checkpoint in each series, the one saved first; in doubt, the main series'."""
        first, *others = ((title, names[title]) for title in self.ranked() if title in names)
        for other in others:
            if self._is_before(other, first):
                first = other
        return first[1]

    def _is_before(self, *pair: tuple[str, str]) -> bool:
        # Names and metadata can count from 1 and from 0, so neither is compared with the other.
        one, other = (_saved_counts(self.series[title][name]) for title, name in pair)
        if shared := sorted(one.keys() & other.keys()):
            return [one[key] for key in shared] < [other[key] for key in shared]
        a, b = (_parsed(name).counts for _, name in pair)
        if [unit for unit, _ in a] != [unit for unit, _ in b]:
            return False
        # Bare numbers may count epochs in one series and steps in the other.
        ours, theirs = ({_parsed(name).counts for name in self.series[title]} for title, _ in pair)
        return a < b and (all(unit for unit, _ in a) or _overlap(ours, theirs))


def _overlap(one: set[Counts], other: set[Counts]) -> bool:
    return min(one) <= max(other) and min(other) <= max(one)


def local_folder(thing: Any) -> Path | None:
    """The folder that `thing` is the path of, if it is one."""
    path = os.path.expanduser(thing) if isinstance(thing, str | os.PathLike) else ""  # noqa: PTH111
    return Path(path) if os.path.isdir(path) else None  # noqa: PTH112 (Path's own can raise)


def run_in(folder: Path, key: bytes | None = None) -> Run:
    run = Run({})
    if own := locating.own_steps(LocalFolder(folder), Options(key=key)):
        readable = dict(_readable_steps(own, run.left_out))
        return Run({"": readable} if readable else {}, run.left_out)
    found = dict(_checkpoints_in(folder, key, run.left_out))
    groups: dict[str, list[str]] = {}
    for name in sorted(found, key=natural_key):
        groups.setdefault(_parsed(name).pattern, []).append(name)
    for title, names in groups.items():
        names.sort(key=partial(_time, folder, found))
        run.series[title] = {name: found[name] for name in names}
    return run


def holds_numbered(names: Iterable[str]) -> bool:
    """Whether these names of files and folders look like the steps of a run."""
    patterns = Counter(name.pattern for name in map(_parsed, names) if name.counts)
    return max(patterns.values(), default=0) > 1


def _parsed(name: str) -> _Name:
    counts: list[tuple[str, int]] = []

    def blank(match: re.Match[str]) -> str:
        if match["count"]:
            unit = _UNIT.search(stem[: match.start()])
            counts.append(("" if unit is None else "epoch" if unit[1] else "step", int(match[0])))
        return (match["named"] or "").removesuffix("-") + "#"  # the dash may be a sign

    stem = re.sub(r"\.[A-Za-z][A-Za-z0-9]*$", "", name)
    pattern = _FIGURE.sub(blank, stem) + name[len(stem) :]
    return _Name(pattern, tuple(sorted(counts, key=lambda count: not count[0])))


def _time(folder: Path, found: dict[str, Checkpoint], name: str) -> tuple[object, ...]:
    """A loss does not tell the time. Without a count, the file's metadata does, or its date."""
    saved = sorted(_saved_counts(found[name]).items())
    return _parsed(name).counts, saved, (folder / name).stat().st_mtime_ns


def _saved_counts(checkpoint: Checkpoint) -> dict[str, float]:
    return {
        key: value
        for key, value in checkpoint.metadata.items()
        if isinstance(value, int | float) and _SAVED_COUNT.fullmatch(key)
    }


def _readable_steps(
    steps: dict[str, Callable[[], Checkpoint]], left_out: dict[str, str]
) -> Iterator[tuple[str, Checkpoint]]:
    for step, read in steps.items():
        try:
            yield step, read()
        except CheckpointError as error:
            if len(steps) == 1:
                raise
            left_out[step] = str(error)


def _checkpoints_in(
    folder: Path, key: bytes | None, left_out: dict[str, str]
) -> Iterator[tuple[str, Checkpoint]]:
    try:  # indexes first, so that their shards are not opened as checkpoints
        paths = sorted(folder.absolute().iterdir(), key=lambda p: (p.suffix != ".json", p))
    except OSError as error:
        raise CheckpointError(f"Cannot list the folder {folder}: {error.strerror}.") from error
    taken: set[Path] = set()
    suffixes = (*set(registry.readable_suffixes()) - _NOT_SNAPSHOTS, ".index.json", ".tar")
    for path in paths:
        is_candidate = path.is_dir() or path.name.endswith(suffixes)
        if not is_candidate or path.name.startswith(".") or path in taken:
            continue
        try:
            checkpoint = need_values(open_argument("checkpoints", path, key=key))
        except CheckpointError as error:
            if not path.is_dir() or is_step(path.name):  # other folders hold logs
                left_out[path.name] = str(error)
            continue
        taken.update(checkpoint.files)
        if checkpoint:
            yield path.name, checkpoint
