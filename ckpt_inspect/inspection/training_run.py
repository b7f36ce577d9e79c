"""Drift: how far each tensor moves over the checkpoints of a training run."""

from __future__ import annotations

import math
import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..checkpoint import Checkpoint
from ..dtypes import is_float
from ..errors import CheckpointError
from ..formats import locating, registry
from ..formats.folders import LocalFolder
from ..formats.input_file import Options
from ..formats.steps import is_step
from ..naming.families import natural_key
from ..opening import open_argument
from ..tensor import Tensor
from .distance import distance
from .scanning import Patterns, Progress, cached, chosen, listed_checkpoints, need_values, reporting
from .statistics import summarize

if TYPE_CHECKING:
    from .frames import Drift

# Readable, but a single array, optimizer state or an export rather than a step of the run.
_NOT_SNAPSHOTS = {".npy", ".pdopt", ".onnx", ".gguf"}
_NUMBERS = re.compile(r"[0-9]+(?:\.[0-9]+)?")


class Step(NamedTuple):
    series: str
    checkpoint: str
    name: str
    norm: float
    change: float
    drift: float
    nonfinite: int


def drift(
    checkpoints: Any,
    include: Patterns = None,
    *,
    key: bytes | None = None,
    progress: Progress = None,
) -> Drift:
    """How each float tensor moves over a folder of checkpoints, or over a list of them.

    Files are taken in natural order, and those whose names differ only in their numbers form a
    series. `change` is the relative distance from the previous checkpoint of the series, and
    `drift` from its first. The frame has `summary()`, `plot()`, `by_layer()` and
    `first_nonfinite`.
    """
    from .frames import Drift

    if folder := local_folder(checkpoints):
        series = series_in(folder, key)
        if not series:
            with suppress(CheckpointError):  # a folder of .npy files is one checkpoint
                series = {
                    "": {folder.name: need_values(open_argument("checkpoints", folder, key=key))}
                }
    else:
        things = listed_checkpoints(checkpoints)
        opened = [need_values(open_argument("checkpoints", thing, key=key)) for thing in things]
        labels = [Path(checkpoint.label).name for checkpoint in opened]
        if len(set(labels)) < len(labels):
            labels = [f"{number}: {label}" for number, label in enumerate(labels)]
        series = {"": dict(zip(labels, opened, strict=True))}
    if not any(series.values()):
        raise CheckpointError(f"There is no checkpoint in {checkpoints}. Give a run's folder.")
    rows = list(_float_tensors(series, include))
    steps = dict(_steps(rows, progress))
    return Drift([steps[index] for index in range(len(rows))], columns=Step._fields)


def local_folder(thing: Any) -> Path | None:
    """The folder that `thing` is the path of, if it is one."""
    path = os.path.expanduser(thing) if isinstance(thing, str | os.PathLike) else ""  # noqa: PTH111
    return Path(path) if os.path.isdir(path) else None  # noqa: PTH112 (Path's own can raise)


def series_in(folder: Path, key: bytes | None = None) -> dict[str, dict[str, Checkpoint]]:
    """A folder's checkpoints by the pattern of their names, then by name, in natural order."""
    if own := locating.own_steps(LocalFolder(folder), Options(key=key)):
        return {"": dict(_readable_steps(own))}
    found = dict(_checkpoints_in(folder, key))
    series: dict[str, dict[str, Checkpoint]] = {}
    for path in sorted(found, key=lambda path: natural_key(path.name)):
        stem, suffix = (path.name, "") if path.is_dir() else (path.stem, path.suffix)
        series.setdefault(_NUMBERS.sub("#", stem) + suffix, {})[path.name] = found[path]
    return series


def _readable_steps(steps: dict[str, Callable[[], Checkpoint]]) -> Iterator[tuple[str, Checkpoint]]:
    for step, read in steps.items():
        try:
            yield step, read()
        except CheckpointError as error:
            if len(steps) == 1:
                raise
            warnings.warn(f"Left out of the drift: {error}", stacklevel=4)


def _checkpoints_in(folder: Path, key: bytes | None) -> Iterator[tuple[Path, Checkpoint]]:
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
                warnings.warn(f"Left out of the drift: {error}", stacklevel=4)
            continue
        taken.update(checkpoint.files)
        if checkpoint:
            yield path, checkpoint


def _float_tensors(
    series: dict[str, dict[str, Checkpoint]], include: Patterns
) -> Iterator[tuple[str, str, Tensor]]:
    """Each selected float tensor, after the titles of its series and its checkpoint."""
    unmatched: list[CheckpointError] = []
    for title, run in series.items():
        for label, checkpoint in run.items():
            try:
                tensors = chosen(checkpoint, include)
            except CheckpointError as error:  # an EMA file can use other names
                unmatched.append(error)
                continue
            yield from ((title, label, tensor) for tensor in tensors if is_float(tensor.dtype))
    if len(unmatched) == sum(map(len, series.values())):
        raise unmatched[0]


def _steps(rows: list[tuple[str, str, Tensor]], progress: Progress) -> Iterator[tuple[int, Step]]:
    """Each row's index and figures. Going tensor by tensor decodes every version only once."""
    versions: dict[object, list[int]] = {}
    for index, (title, _, tensor) in enumerate(rows):
        versions.setdefault((title, tensor.name, tensor.shape), []).append(index)
    order = [(index, index == group[0]) for group in versions.values() for index in group]
    tensors = map(cached, reporting((rows[index][2] for index, _ in order), progress))
    for tensor, (index, is_first) in zip(tensors, order, strict=True):
        if is_first:
            first = previous = tensor
            summary = summarize(tensor)
            figures = summary.norm, math.nan, 0.0, summary.nan + summary.inf
        else:
            recent = distance(previous, tensor)
            overall = recent if first is previous else distance(first, tensor)
            figures = math.sqrt(overall.b), recent.relative, overall.relative, recent.nonfinite_b
            previous = tensor
        title, label, _ = rows[index]
        yield index, Step(title, label, tensor.name, *figures)
