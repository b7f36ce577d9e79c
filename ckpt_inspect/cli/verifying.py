"""The commands that run models: `port`, `verify` and `record`."""

from __future__ import annotations

import json
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .. import verification
from ..errors import CheckpointError
from ..frameworks import adapter_for, is_model, is_model_file
from ..loading import load_into
from ..mapping import Entry, Mapping
from ..overwriting import MAPPING, TRACE, holds, refuse_to_replace
from ..render.units import plural, printable
from ..verification.reporting.notes import some
from ..verification.reporting.result import Result
from .comparing import image_path, save_plot
from .inputs import opened
from .model_inputs import read_inputs
from .models import model_from
from .porting import save_mapping
from .printing import finite

# What the report calls a thing in Python, and what it is called here.
_SPELLINGS = {
    "result.repaired changes": "The repaired mapping (--save-mapping) changes",
    "result.mapping mends": "The repaired mapping (--save-mapping) mends",
    "result.mapping": "The mapping",
    "allow_mismatch=True": "--allow-mismatch",
    "solve_seconds": "--seconds",
    "repair_seconds": "--seconds",
    "weights= tests a file or the target": "--weights tests a file",
}


def port(options: Namespace) -> int:
    _refuse_existing(options)
    with _pair(options) as (arguments, keywords):
        keywords |= {} if options.seconds is None else {"solve_seconds": options.seconds}
        result = verification.port(
            *arguments,
            options.output,
            force=options.force,
            allow_mismatch=options.allow_mismatch,
            **keywords,
        )
    return _report(result, options, path=result.path and str(result.path))


def verify(options: Namespace) -> int:
    with _pair(options) as (arguments, keywords):
        keywords |= {} if options.seconds is None else {"repair_seconds": options.seconds}
        result = verification.verify(*arguments, weights=options.weights, **keywords)
    return _report(result, options)


def record(options: Namespace) -> None:
    _refuse_existing(options)
    refuse_to_replace(Path(options.output).expanduser(), TRACE, [])
    args, kwargs = read_inputs(options.inputs)
    with redirect_stdout(sys.stderr), ExitStack() as stack:
        model = _evaluating(_source(options.model, options), stack)
        trace = verification.record(model, args, kwargs=kwargs)
    path = trace.save(options.output)
    if options.json:
        facts = {"path": str(path), "framework": trace.framework, "calls": len(trace.calls)}
        print(json.dumps(facts | {"tensors": len(trace.weights)}, indent=2))
    else:
        print(f"Wrote {printable(str(path))}: {plural(len(trace.calls), 'call')} of {trace.label}.")


def _refuse_existing(options: Namespace) -> None:
    """Before the models are made, which can take long."""
    if Path(options.output).expanduser().exists() and not options.force:
        raise CheckpointError(f"{options.output} exists already. Pass --force to replace it.")


@contextmanager
def _pair(options: Namespace) -> Iterator[tuple[tuple[Any, Any, Any], dict[str, Any]]]:
    """The arguments that `port` and `verify` share. What the models print goes to stderr."""
    is_trace = _is_trace(options.source)
    if is_trace and not options.checkpoint:
        raise CheckpointError("A trace as the source needs --checkpoint, the weights that it had.")
    if not is_trace and not options.inputs:
        raise CheckpointError("Give --inputs: an .npy for each input, or an .npz of named ones.")
    image_path(options)
    if options.save_mapping:
        refuse_to_replace(Path(options.save_mapping).expanduser(), MAPPING, [])
    keywords: dict[str, Any] = {"mapping": options.mapping and Mapping.load(options.mapping)}
    args, keywords["kwargs"] = read_inputs(options.inputs or ())
    if options.target_inputs:
        own, named = read_inputs(options.target_inputs)
        keywords["target_inputs"] = (*own, named) if named else own
    with redirect_stdout(sys.stderr), ExitStack() as stack:
        if is_trace:
            source, keywords["checkpoint"] = options.source, opened(options.checkpoint, options)
        else:
            source = _evaluating(_source(options.source, options), stack)
        target = _evaluating(model_from(options.target), stack)
        inputs = args if options.inputs else None
        yield (source, target, inputs), keywords | {"progress": not options.quiet}


def _is_trace(name: str) -> bool:
    """By its suffix or its contents, since `record` writes to any name."""
    path = Path(name).expanduser()
    if path.suffix.lower() == ".npz":
        return True
    return not is_model_file(name) and path.is_file() and holds(path, TRACE)


def _evaluating(model: Any, stack: ExitStack) -> Any:
    """A model that was just made is in train mode, which nobody chose."""
    if is_model(model):
        stack.enter_context(adapter_for(model).evaluating())
    return model


def _source(name: str, options: Namespace) -> Any:
    """The model, with the weights of --checkpoint."""
    if options.checkpoint and is_model_file(name):
        raise CheckpointError(f"{name} holds its own weights, so it takes no --checkpoint.")
    model = model_from(name)
    if options.checkpoint:
        from ..matcher import propose  # with SciPy

        weights = opened(options.checkpoint, options)
        load_into(model, weights, mapping := propose(weights, model, values=False))
        if moved := [e.target for e in mapping.entries if not _is_its_own(e)]:
            warnings.warn(
                f"{options.checkpoint} has other names or layouts than {name} for {some(moved)}. "
                "They were loaded by a proposal, which no run has proven.",
                stacklevel=1,
            )
    elif name.removesuffix("()").endswith(f":{type(model).__name__}"):
        warnings.warn(
            f"{name} has only the weights that its constructor gave it. "
            "--checkpoint loads trained ones.",
            stacklevel=1,
        )
    return model


def _is_its_own(entry: Entry) -> bool:
    """Whether a tensor is loaded as it is stored, under its name or behind a wrapper's."""
    is_named = all(f".{source}".endswith(f".{entry.target}") for source in entry.sources)
    return is_named and not entry.ops


def _report(result: Result, options: Namespace, **more: Any) -> int:
    if options.json:
        print(json.dumps(_as_json(result) | more, indent=2))
    elif not (options.quiet and result.ok):
        print("\n".join(printable(_respelled(line)) for line in repr(result).split("\n")))
    if options.save_mapping and result.mapping is not None:
        save_mapping(result.mapping, options.save_mapping, options, [])
    if image := image_path(options):
        save_plot(result.plot(), image)
    return int(not result.ok)


def _respelled(text: str) -> str:
    for python, terminal in _SPELLINGS.items():
        text = text.replace(python, terminal)
    return text


def _as_json(result: Result) -> dict[str, Any]:
    return {
        "ok": result.ok,
        "output_error": finite(result.output_error),
        "divergences": [asdict(d) | {"error": finite(d.error)} for d in result.divergences],
        "repaired": result.repaired is not None and not result.ok,
        "changes": result.changes,
        "entries": dict(result.mapping.counts()) if result.mapping is not None else {},
        "unexercised": result.unexercised,
        "tested": _respelled(result.tested),
        "notes": [_respelled(note) for note in result.notes],
    }
