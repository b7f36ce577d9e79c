"""Verify two live models, or two traces, and repair the mapping until the port passes."""

from __future__ import annotations

import os
import threading
from collections import abc
from typing import Any, SupportsFloat

import numpy as np

from ..errors import CheckpointError
from ..frameworks import adapter_for, target_adapter_for
from ..mapping import MappingLike, as_mapping
from ..opening import open_argument
from .comparing.comparison import Comparison
from .comparing.reference import reference_for
from .explaining.explanation import Explanation, first_fault
from .file_check import FileCheck
from .recording.monitor import Callback, Monitor
from .recording.runner import Runner
from .recording.trace import Trace
from .reporting.notes import notes_on
from .reporting.result import Result
from .reporting.table import compared
from .session import Session
from .source import Source, proposal, weights_now


def verify(
    source_model: Any,
    target_model: Any,
    inputs: Any = None,
    mapping: MappingLike | None = None,
    *,
    kwargs: abc.Mapping[str, Any] | None = None,
    target_inputs: Any = None,
    repair_seconds: float = 60,
    weights: Any = None,
    checkpoint: Any = None,
    progress: bool | Callback = True,
    cancel: threading.Event | None = None,
) -> Result:
    """Run the source as it is, and the target with the source's weights put through the mapping.

    `inputs` is a tuple of arrays, or a dict of keyword inputs. Without a mapping, one is proposed,
    with the order of execution as evidence. Both models are left as they were.

    weights: a converted checkpoint, or the target itself, to test as it is.
    checkpoint: the source's weights, if it is a trace or its path. A trace has its own inputs.
    progress: False for no bar, or a function that gets the work done and its total.
    cancel: set this from another thread to stop with a CancelledError.
    """
    if not isinstance(repair_seconds, SupportsFloat):
        raise CheckpointError(f"repair_seconds must be a number, not {repair_seconds!r}.")
    mapping = None if mapping is None else as_mapping(mapping)
    monitor, seconds = Monitor(progress, cancel), float(repair_seconds)
    with monitor.working(), np.errstate(all="ignore"):  # masks and broken ports hold infinities
        adapter = target_adapter_for(target_model, "target_model")
        monitor.reach("Running both models", 0)
        if Source.is_recorded(source_model, checkpoint):
            source = Source.recorded(source_model, checkpoint)
            inputs = source.recorded_inputs(adapter) if inputs is None and not kwargs else inputs
        elif inputs is None and not kwargs:
            raise CheckpointError("Give inputs: an array, a tuple of arrays or a dict of keywords.")
        else:
            model = adapter_for(source_model, "source_model")
            source = Source.live(Runner(model, inputs, kwargs, monitor))
        given = (inputs, kwargs) if target_inputs is None else (target_inputs, None)
        target = Runner(adapter, *given, monitor)
        if weights is target_model:
            weights = weights_now(target.adapter)
        elif weights is not None:
            weights = open_argument("weights", weights)
        if source.runner is None and target_inputs is None:
            source.check_inputs(target.run().trace)
        if weights is None:
            return Session(source, target, seconds).result(mapping)
        return FileCheck(source, target, weights, seconds).result(mapping)


def compare_traces(source: Any, target: Any, mapping: MappingLike | None = None) -> Result:
    """Compare two recorded runs: each a Trace, the path of one, or a dict of arrays.

    The target must have been recorded with its weights loaded. No framework is needed.
    """
    ours, theirs = _as_trace(target, "target"), _as_trace(source, "source")
    if mapping is not None:
        mapping = as_mapping(mapping)
    elif ours.weights and theirs.weights:
        mapping = proposal(theirs, ours)
    reference = reference_for(theirs, ours, mapping)
    given, wanted = ours.root.first("input"), theirs.root.first("input")
    is_comparable = given is not None and wanted is not None and given.size == wanted.size
    if given is not None and is_comparable and not reference.find(given, reference.precision.floor):
        raise CheckpointError(
            f"{theirs.label} and {ours.label} were recorded on different inputs. "
            "Save the inputs, and record both on them."
        )
    comparison = Comparison(reference, ours, mapping)
    with np.errstate(all="ignore"):
        row, found = first_fault(comparison)
        if row and not found:
            found = Explanation(comparison, row).best()
        notes, tested = notes_on(comparison, found), "Tested: the weights that were recorded."
        return Result(compared(comparison), [found] if found else [], notes, tested=tested)


def _as_trace(thing: Any, argument: str) -> Trace:
    if isinstance(thing, str | os.PathLike):
        return Trace.load(thing)
    if isinstance(thing, abc.Mapping):
        return Trace.from_arrays(thing)
    if not isinstance(thing, Trace):
        raise CheckpointError(
            f"{argument} must be a trace, its path or a dict of arrays, "
            f"not a {type(thing).__name__}. ci.record(model, inputs) makes a trace."
        )
    return thing
