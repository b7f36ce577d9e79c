"""Drift: how far each tensor moves over the checkpoints of a training run."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..checkpoint import Checkpoint
from ..dtypes import is_float
from ..errors import CheckpointError
from ..opening import open_argument
from ..tensor import Tensor
from .distance import distance
from .masks import has_only_negative_inf, is_mask
from .run_folder import Run, local_folder, run_in
from .scanning import Patterns, Progress, cached, chosen, listed_checkpoints, need_values, reporting
from .statistics import summarize

if TYPE_CHECKING:
    from .frames import Drift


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

    Files whose names differ only in their numbers form a series, in the order of their epochs or
    steps. `change` is the relative distance from the previous checkpoint of the series, and
    `drift` from its first. The frame has `summary()`, `plot()`, `by_layer()`, `first_nonfinite`
    and `left_out`.
    """
    run = run_of(checkpoints, key)
    for why in run.left_out.values():
        warnings.warn(f"Left out of the drift: {why}", stacklevel=2)
    return drift_of(run, include, progress)


def run_of(checkpoints: Any, key: bytes | None = None) -> Run:
    if folder := local_folder(checkpoints):
        run = run_in(folder, key)
        if not run.series:
            with suppress(CheckpointError):  # a folder of .npy files is one checkpoint
                whole = need_values(open_argument("checkpoints", folder, key=key))
                run = Run({"": {folder.name: whole}})
    else:
        things = listed_checkpoints(checkpoints)
        opened = [need_values(open_argument("checkpoints", thing, key=key)) for thing in things]
        labels = [Path(checkpoint.label).name for checkpoint in opened]
        if len(set(labels)) < len(labels):
            labels = [f"{number}: {label}" for number, label in enumerate(labels)]
        run = Run({"": dict(zip(labels, opened, strict=True))})
    if not any(run.series.values()):
        advice = next(iter(run.left_out.values()), "Give a run's folder.")
        raise CheckpointError(f"There is no checkpoint in {checkpoints}. {advice}")
    return run


def drift_of(run: Run, include: Patterns = None, progress: Progress = None) -> Drift:
    from .frames import Drift

    steps, masks = _steps(list(_float_tensors(run.series, include)), progress)
    frame = Drift(steps, columns=Step._fields)
    broken = {step.series: step.checkpoint for step in reversed(steps) if step.nonfinite}
    frame.left_out, frame._masks = run.left_out, masks
    frame._first_broken = run.earliest(broken) if broken else None
    return frame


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


def _steps(rows: list[tuple[str, str, Tensor]], progress: Progress) -> tuple[list[Step], list[str]]:
    """Each row's figures, and the masks. Going tensor by tensor decodes each version only once."""
    versions: dict[object, list[int]] = {}
    for index, (title, _, tensor) in enumerate(rows):
        versions.setdefault((title, tensor.name, tensor.shape), []).append(index)
    order = (rows[index][2] for group in versions.values() for index in group)
    tensors = map(cached, reporting(order, progress))
    steps: dict[int, Step] = {}
    masks: dict[str, None] = {}
    as_at_first: list[int] = []  # rows whose only infinities are the -inf that they began with
    for start, *later in versions.values():
        first = previous = next(tensors)
        summary = summarize(first)
        figures = summary.norm, math.nan, 0.0, summary.nan + summary.inf
        steps[start] = Step(rows[start][0], rows[start][1], first.name, *figures)
        for index in later:
            tensor = next(tensors)
            recent = distance(previous, tensor)
            overall = recent if first is previous else distance(first, tensor)
            figures = math.sqrt(overall.b), recent.relative, overall.relative, recent.nonfinite_b
            steps[index], previous = (
                Step(rows[index][0], rows[index][1], tensor.name, *figures),
                tensor,
            )
        if has_only_negative_inf(summary):
            as_at_first += (i for i in (start, *later) if math.isfinite(steps[i].drift))
            is_buffer = not first.name.endswith(("weight", "kernel"))
            is_constant = bool(later) and not any(steps[index].drift for index in later)
            if is_mask(first, summary) or (is_buffer and is_constant):
                masks[first.name] = None
    next(tensors, None)  # reports the last tensor's progress
    for index in as_at_first:
        if steps[index].name in masks:
            steps[index] = steps[index]._replace(nonfinite=0)
    return [steps[index] for index in range(len(rows))], list(masks)
