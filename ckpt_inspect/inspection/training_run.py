"""The checkpoints of a training run, one after another."""

from __future__ import annotations

import math
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import opening
from ..checkpoint import Checkpoint, Tensor
from ..dtypes import is_float
from ..errors import CheckpointError
from ..naming.families import natural_key
from .distance import distance
from .scanning import Patterns, Progress, chosen, need_values, reporting
from .statistics import summarize

if TYPE_CHECKING:
    from .frames import Drift

_CHECKPOINT_FILE = re.compile(
    r"\.(ckpt|pth?|bin|tar|safetensors|pdparams|index(\.json)?|h5|keras|msgpack|npz|pkl|weights)$"
)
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
    checkpoints: str | os.PathLike[str] | Sequence[Any],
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

    if isinstance(checkpoints, str | os.PathLike):
        series = series_in(Path(checkpoints).expanduser(), key)
    else:
        opened = [need_values(opening.open(thing, key=key)) for thing in checkpoints]
        labels = [Path(checkpoint.label).name for checkpoint in opened]
        if len(set(labels)) < len(labels):
            labels = [f"{number}: {label}" for number, label in enumerate(labels)]
        series = {"": dict(zip(labels, opened, strict=True))}
    if not any(series.values()):
        raise CheckpointError(f"There is no checkpoint in {checkpoints}. Give a run's folder.")
    work = list(_work(series, include))
    tensors = reporting((tensor for _, _, tensor, _, _ in work), progress)
    return Drift([_step(*job) for _, job in zip(tensors, work, strict=True)], columns=Step._fields)


def series_in(folder: Path, key: bytes | None = None) -> dict[str, dict[str, Checkpoint]]:
    """A folder's checkpoints by the pattern of their names, then by name, in natural order."""
    found = dict(_checkpoints_in(folder, key))
    series: dict[str, dict[str, Checkpoint]] = {}
    for path in sorted(found, key=lambda path: natural_key(path.name)):
        stem, suffix = (path.name, "") if path.is_dir() else (path.stem, path.suffix)
        series.setdefault(_NUMBERS.sub("#", stem) + suffix, {})[path.name] = found[path]
    return series


def _checkpoints_in(folder: Path, key: bytes | None) -> Iterator[tuple[Path, Checkpoint]]:
    try:  # indexes first, so that their shards are known as such
        paths = sorted(folder.absolute().iterdir(), key=lambda p: (p.suffix != ".json", p))
    except OSError as error:
        raise CheckpointError(f"Cannot list the folder {folder}: {error.strerror}.") from error
    taken: set[Path] = set()
    for path in paths:
        is_candidate = path.is_dir() or _CHECKPOINT_FILE.search(path.name)
        if not is_candidate or path.name.startswith(".") or path in taken:
            continue
        try:
            checkpoint = need_values(opening.open(path, key=key))
        except CheckpointError as error:
            if not path.is_dir():  # other folders hold logs
                warnings.warn(f"Left out of the drift: {error}", stacklevel=4)
            continue
        taken.update(checkpoint.files)
        if checkpoint:
            yield path, checkpoint


def _work(
    series: dict[str, dict[str, Checkpoint]], include: Patterns
) -> Iterator[tuple[str, str, Tensor, Tensor | None, Tensor | None]]:
    """Each tensor with its first and its previous self."""
    unmatched: list[CheckpointError] = []
    for title, run in series.items():
        first: dict[tuple[str, tuple[int, ...]], Tensor] = {}
        previous = first.copy()
        for label, checkpoint in run.items():
            try:
                tensors = chosen(checkpoint, include)
            except CheckpointError as error:  # an average's file can use other names
                unmatched.append(error)
                continue
            for tensor in (t for t in tensors if is_float(t.dtype)):
                same = (tensor.name, tensor.shape)
                yield title, label, tensor, first.get(same), previous.get(same)
                first.setdefault(same, tensor)
                previous[same] = tensor
    if len(unmatched) == sum(map(len, series.values())):
        raise unmatched[0]


def _step(
    series: str, label: str, tensor: Tensor, first: Tensor | None, previous: Tensor | None
) -> Step:
    if first is None or previous is None:
        summary = summarize(tensor)
        bad = summary.nan + summary.inf
        return Step(series, label, tensor.name, summary.norm, math.nan, 0.0, bad)
    recent = distance(previous, tensor)
    overall = recent if first is previous else distance(first, tensor)
    norm = math.sqrt(overall.b)
    return Step(
        series, label, tensor.name, norm, recent.relative, overall.relative, recent.nonfinite_b
    )
