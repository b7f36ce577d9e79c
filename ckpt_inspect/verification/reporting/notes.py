"""The notes of a result: what the run could not show."""

from __future__ import annotations

from collections import abc
from collections.abc import Sequence

from ...dtypes import is_float
from ...naming.families import families, folded
from ..comparing.comparison import Comparison
from ..comparing.tolerance import is_integer
from ..explaining import hyperparameters
from ..explaining.divergence import Divergence
from ..recording.trace import Trace

NAMES_SHOWN = 4


def has_constant_inputs(trace: Trace) -> bool:
    """Whether the main input is constant. A constant mask or state beside it does not count."""
    inputs = [array for array in trace.root.inputs if array.size]
    constant = [bool((array == array.flat[0]).all()) for array in inputs]
    if not inputs:
        return False
    return all(constant) or (constant[0] and inputs[0].size > 1 and not is_integer(inputs[0]))


def in_batch_mode(trace: Trace) -> list[str]:
    """The norms that ran on the statistics of the batch, and so did not read their own."""
    return [
        path or "the model"
        for path, module in trace.modules.items()
        if path in trace.calls_at and module.is_training
        if module.settings.get("track_running_stats", "batchnorm" in module.kind.lower())
    ]


def notes_on(
    comparison: Comparison, fault: Divergence | None, in_file: abc.Container[str] = ()
) -> list[str]:
    """Notes on the inputs and outputs and, if there is no fault, on what went unchecked.

    `in_file` are the tensors that took their values from a file, whatever the mapping says.
    """
    notes = list(comparison.notes)
    if has_constant_inputs(comparison.reference.trace):
        notes.append(
            "The inputs are constant, which hides many faults, so the run confirms nothing. "
            "Give random or real ones."
        )
    if fault:
        return notes
    entries, trace = comparison.entries or {}, comparison.trace
    theirs = comparison.reference.trace.modules
    lists = {
        "These tensors have no source, so the run used the model's own values": [
            name
            for name, entry in entries.items()
            if entry.status == "unmapped" and is_float(entry.dtype) and name not in in_file
            if len(trace.users(name)) == 1  # a tied one has its values under another name
        ],
        "These ran in train mode, which leaves their running statistics unchecked": in_batch_mode(
            trace
        ),
        "These differ from the source's, but the difference cancels out": [
            f"the {row.point.side} of {row.point.call.path}"
            for row in comparison.rows
            if row.absorbed
        ],
        "These have another epsilon than the source's, though these inputs do not show it": [
            row.point.call.path
            for row in comparison.rows
            if row.point.side == "output"
            and hyperparameters.difference(
                trace.modules[row.point.call.path],
                theirs[row.match.partner.call.path],
                only=hyperparameters.EPSILON,
            )
        ],
    }
    return notes + [f"{text}: {some(names)}." for text, names in lists.items() if names]


def unexercised_notes(unexercised: abc.Mapping[str, str]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for name, why in unexercised.items():
        by_reason.setdefault(why, []).append(name)
    return [f"Not confirmed, since {why}: {some(names)}." for why, names in by_reason.items()]


def some(names: Sequence[str]) -> str:
    """The first few, with siblings folded."""
    groups = list(families(dict.fromkeys(names)).values())
    if len(names) <= NAMES_SHOWN:
        return ", ".join(names)
    rest = sum(map(len, groups[NAMES_SHOWN:]))
    return ", ".join(map(folded, groups[:NAMES_SHOWN])) + (f" and {rest:,} more" if rest else "")
