"""`ci.workbench`: check the arguments and open the matching widget."""

from __future__ import annotations

import gc
import os
from functools import partial
from pathlib import Path
from typing import Any

from ...checkpoint import Checkpoint
from ...errors import CheckpointError, nearest
from ...frameworks import is_model
from ...inspection.run_folder import local_folder, run_in
from ...mapping import Mapping, MappingLike, as_mapping
from ...matcher import propose
from ...opening import open_argument
from ...tensor import Tensor
from ..frontend.jobs import fast_thread_switching
from ..state.journal import DEFAULT_FOLDER, Journal
from ..state.session import Session
from .chooser import Chooser
from .workbench import Inspector, PathLike, Workbench

_HINTS = [name for name in propose.__kwdefaults__ or () if name != "start"]


def workbench(
    source: Any = None,
    target: Any = None,
    mapping: MappingLike | None = None,
    *,
    inputs: Any = None,
    models: tuple[Any, Any] | None = None,
    autosave: bool | PathLike = True,
    **hints: Any,
) -> Any:
    """Open a pair for mapping, or one checkpoint or a training run's folder for inspection.

    `source` and `target` are whatever `ci.open` takes; with neither, the widget asks for files.
    Without a `mapping`, one is proposed, and `hints` (`rename`, `include`, `exclude`, `order`,
    `values`) go to `ci.propose`. `inputs` adds the Verify button, which runs the source and the
    target if they are live models, or else `models`. Edits are saved as they are made, in
    `.ipynb_checkpoints` or in the folder `autosave`.
    """
    if unknown := [name for name in hints if name not in _HINTS]:
        raise CheckpointError(
            f"ci.workbench takes no {unknown[0]}=.{nearest(unknown[0], _HINTS)} For options of "
            "opening, such as key=, give it the result of ci.open."
        )
    if not isinstance(autosave or False, bool | str | os.PathLike):
        raise CheckpointError(f"autosave takes True, False or a folder, not {autosave!r}.")
    if source is None:
        if target is not None:
            raise CheckpointError("A target needs a source: ci.workbench(source, target).")
        options = {"mapping": mapping, "inputs": inputs, "models": models, "autosave": autosave}
        return Chooser(partial(workbench, **options, **hints))
    if target is None and mapping is None:
        if hints or inputs is not None or models is not None:
            raise CheckpointError("These arguments need a target: ci.workbench(source, target).")
        return _inspector(source)
    if models is None and inputs is not None:
        models = source, target
    if models is not None and (inputs is None or not _are_two_models(models)):
        raise CheckpointError(
            "Verifying needs inputs=(x,) and two live models: give them as the source and the "
            "target, or as models=(source_model, target_model)."
        )
    given = None if mapping is None else as_mapping(mapping)
    if target is None and given is not None:
        target = _target_of(given)
    target = open_argument("target", target)
    source = open_argument("source", source, like=target)
    folder = Path(autosave) if isinstance(autosave, str | os.PathLike) else DEFAULT_FOLDER
    journal = Journal(folder, source, target) if autosave else None
    session = Session(source, target, given, hints=hints, journal=journal)
    with fast_thread_switching():
        bench = Workbench(session, models, inputs)
    if session.is_large:
        gc.collect()  # it is due after a proposal, and would hold up the first edit for a second
    return bench


def _are_two_models(models: Any) -> bool:
    is_pair = isinstance(models, tuple | list) and len(models) == 2
    return is_pair and all(map(is_model, models))


def _target_of(mapping: Mapping) -> Checkpoint:
    tensors = (Tensor(entry.target, entry.shape, entry.dtype) for entry in mapping.entries)
    return Checkpoint(tensors, label="the mapping's target", framework=mapping.target_framework)


def _inspector(source: Any) -> Inspector:
    if (folder := local_folder(source)) and (run := run_in(folder)).has_steps:
        return Inspector.of_run(folder, run.latest)
    return Inspector.of_checkpoint(open_argument("source", source))
