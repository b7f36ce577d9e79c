"""Port by running: find the mapping, write the file, load it natively, and run it."""

from __future__ import annotations

import math
import os
import tempfile
import threading
from collections import abc
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, SupportsFloat

import numpy as np

from ..atomic import cannot_write, publish, sync_folder
from ..conversion import convert
from ..dtypes import is_float, numpy_dtype
from ..errors import CheckpointError
from ..frameworks import TargetAdapter, adapter_for, target_adapter_for, to_array
from ..mapping import Mapping, MappingLike, as_mapping
from ..overwriting import CHECKPOINT, refuse_to_replace
from .explaining.divergence import Divergence
from .file_check import FileCheck
from .recording.monitor import Callback, Monitor
from .recording.runner import Runner, summary
from .reporting.notes import has_constant_inputs
from .reporting.port_result import PortResult
from .reporting.result import Result
from .session import Session
from .solving import Solution, solve
from .source import Source, proposal, weights_now

EXPLAINING_SECONDS = 20  # for the search that names a fault, after the solver has had its turn


def port(
    source_model: Any,
    target_model: Any,
    inputs: Any = None,
    out: str | os.PathLike[str] | None = None,
    *,
    checkpoint: Any = None,
    mapping: MappingLike | None = None,
    kwargs: abc.Mapping[str, Any] | None = None,
    target_inputs: Any = None,
    force: bool = False,
    allow_mismatch: bool = False,
    solve_seconds: float = 300,
    progress: bool | Callback = True,
    cancel: threading.Event | None = None,
) -> PortResult:
    """Give the target the source's weights, whatever their names, and prove the written file.

    Both models run in eval mode, and are left as they were.

    Args:
        source_model: A live model; or a trace of one, or its path, together with `checkpoint`.
        target_model: A live model with any weights.
        inputs: An array, a tuple of arrays, or a dict of keyword inputs. A trace has its own.
        out: The file to write, such as net.ckpt. Without it, the file is tested and then deleted.
        checkpoint: The weights that the trace was recorded with: anything that `open` takes.
        mapping: A mapping, or its path, whose sure and confirmed sources are tried first.
        kwargs: Keyword inputs for both models.
        target_inputs: The target's inputs, if they differ from the source's.
        force: Replace an existing `out`.
        allow_mismatch: Write `out` even if the port does not agree.
        solve_seconds: The time allowed for the search.
        progress: False for no bar, or a function that gets the work done and its total.
        cancel: Set this from another thread to stop with a CancelledError.
    """
    if not isinstance(solve_seconds, SupportsFloat):
        raise CheckpointError(f"solve_seconds must be a number, not {solve_seconds!r}.")
    hint = None if mapping is None else as_mapping(mapping)
    monitor, adapter = Monitor(progress, cancel), target_adapter_for(target_model, "target_model")
    path = _output_path(out, adapter, force)
    with monitor.working(), np.errstate(all="ignore"), ExitStack() as stack:
        monitor.reach("Running both models", 0)
        source = _source(source_model, checkpoint, inputs, kwargs, monitor, stack)
        if path:
            refuse_to_replace(path, CHECKPOINT, source.weights.files)
        stack.enter_context(adapter.evaluating())
        if target_inputs is not None:
            inputs, kwargs = target_inputs, None
        elif inputs is None and not kwargs:
            inputs = source.recorded_inputs(adapter)
        target = Runner(adapter, inputs, kwargs, monitor)
        solution = _solve(source, target, hint, float(solve_seconds))
        staged = stack.enter_context(_staging(path, adapter.suffixes[0]))
        with monitor.part(0.6, 0.95):
            result, was_loaded = _prove(source, target, solution, staged)
        assert result.mapping is not None
        result.notes += weights_now(adapter).description.loading_advice
        monitor.check()
        is_written = path is not None and (result.ok or allow_mismatch)
        if path and is_written:
            if not was_loaded:
                _write(source, adapter, result.mapping, staged, cancel)
            try:
                publish(staged, path, replace=force)
            except OSError as error:
                raise cannot_write(path, error) from error
            sync_folder(path.parent)
        with suppress(CheckpointError):  # it is too late to cancel
            monitor.reach("Done", 1)
    return PortResult(result, path, is_written, adapter.name, solution.is_out_of_time)


def _output_path(out: object, adapter: TargetAdapter, force: bool) -> Path | None:
    """Refused before any work is done."""
    if not adapter.suffixes:
        raise CheckpointError(f"No loader is known for {adapter.model_kind}. Use ci.verify.")
    if out is None:
        return None
    if not isinstance(out, str | os.PathLike) or "\0" in str(out) or "://" in str(out):
        raise CheckpointError(f"out must be a local path such as net{adapter.suffixes[0]}.")
    path = Path(out).expanduser()
    if path.suffix not in adapter.suffixes:
        raise CheckpointError(
            f"{path} cannot be proven, since {adapter.model_kind} loads "
            f"{' or '.join(adapter.suffixes)}. For another format, port to one of these, and then "
            "use ci.convert(source, result.mapping, out)."
        )
    if path.exists() and not path.is_file():
        raise CheckpointError(f"{path} exists and is not a file. Choose another name.")
    if os.path.lexists(path) and not force:
        raise CheckpointError(f"{path} exists already. Pass force=True (--force) to replace it.")
    return path


def _source(
    model: Any, checkpoint: Any, inputs: Any, kwargs: Any, monitor: Monitor, stack: ExitStack
) -> Source:
    if Source.is_recorded(model, checkpoint):
        return Source.recorded(model, checkpoint)
    adapter = adapter_for(model, "source_model")
    if inputs is None and not kwargs:
        raise CheckpointError("Give inputs: an array, a tuple of arrays or a dict of keywords.")
    stack.enter_context(adapter.evaluating())
    return Source.live(Runner(adapter, inputs, kwargs, monitor))


def _solve(source: Source, target: Runner, hint: Mapping | None, seconds: float) -> Solution:
    if has_constant_inputs(source.trace):
        raise CheckpointError(
            "The inputs are constant, which cannot tell layers or layouts apart. "
            "Give real or random inputs."
        )
    run = target.run()
    source.check_against(run.finished())
    if hint is None:
        with suppress(CheckpointError):  # the names say nothing
            hint = proposal(source.trace, run.trace, source.weights)
    with target.monitor.part(0.05, 0.6):
        return solve(source.trace, source.weights, target, run, hint, seconds)


def _prove(source: Source, target: Runner, solution: Solution, staged: Path) -> tuple[Result, bool]:
    """The verdict, and whether it is about the written file."""
    adapter, mapping = target.adapter, solution.mapping
    assert isinstance(adapter, TargetAdapter)
    if not solution.agrees:
        result = Session(source, target, EXPLAINING_SECONDS, solves=False).result(mapping)
        if result.repaired is None:
            result.mapping = solution.as_far_as_proven()
            return result, False
        mapping = result.repaired
    _write(source, adapter, mapping, staged)
    with _blanked(adapter):
        try:
            adapter.load_file(staged)
        except Exception as error:  # each framework has errors of its own
            cause = f"{adapter.name} cannot load the written file: {summary(error)}."
            return Result([], [Divergence("", cause)], [], mapping), True
        loaded = weights_now(adapter)
        loaded.label = staged.name
        result = FileCheck(source, target, loaded, EXPLAINING_SECONDS).result(mapping)
    if solution.agrees and not result.ok and result.repaired is None:
        result.mapping = solution.as_far_as_proven()  # a fault too slight for the solver to see
    assert result.mapping is not None
    result.mapping = result.mapping.with_entries(
        replace(entry, why=f"Not confirmed, since {why.replace('them', 'it')}.")
        for name, why in result.unexercised.items()
        if (entry := result.mapping[name]).status == "review"
    )
    return result, True


def _write(
    source: Source,
    adapter: TargetAdapter,
    mapping: Mapping,
    staged: Path,
    cancel: threading.Event | None = None,
) -> None:
    """A tensor without a source gets the target's own values, since strict loaders need all."""
    unmapped = [entry for entry in mapping.entries if entry.status == "unmapped"]
    whole = mapping.with_entries(entry.kept("rule", entry.why) for entry in unmapped)
    own = weights_now(adapter)
    settings: dict[str, Any] = {"accept_review": True, "progress": False, "cancel": cancel}
    convert(source.weights, whole, staged, target=own, metadata=False, force=True, **settings)


@contextmanager
def _blanked(adapter: TargetAdapter) -> Iterator[None]:
    """Every tensor gets new memory, of NaN, so one that the loader passes over cannot agree."""
    with ExitStack() as undo:
        for slot in {id(slot.tensor): slot for slot in adapter.slots.values()}.values():
            blank = np.array(to_array(slot.tensor))
            if is_float(slot.dtype):
                blank = np.full(slot.shape, math.nan, numpy_dtype(slot.dtype))
            undo.callback(adapter.replace(slot.tensor, blank, borrow=True))
        yield


@contextmanager
def _staging(path: Path | None, suffix: str) -> Iterator[Path]:
    """The file is tested under its own name in a hidden folder, and only then moved into place."""
    try:
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
        folder = tempfile.TemporaryDirectory(".partial", ".port-", path and path.parent)
    except OSError as error:
        raise cannot_write(path or Path(tempfile.gettempdir()), error) from error
    with folder:
        yield Path(folder.name, path.name if path else f"ported{suffix}")
