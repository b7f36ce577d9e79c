"""What a comparison comes to: the first fault, the table, and what it could not show."""

from __future__ import annotations

from dataclasses import replace
from itertools import chain

import numpy as np

from ..dtypes import is_float
from ..errors import CheckpointError
from ..mapping import Mapping
from . import settings
from .alternatives import what_was_wrong
from .closeness import is_whole, numbers, precision_of
from .comparison import Comparison, Row
from .divergence import Divergence
from .explaining import Explanation
from .proving import in_batch_mode
from .reference import Reference
from .result import Compared
from .trace import Trace

NAMES_SHOWN = 4


def reference_for(source: Trace, target: Trace, mapping: Mapping | None) -> Reference:
    """Its tolerances are those of the coarsest type that either side computes or stores in."""
    if any(np.isnan(numbers(array)).any() for array in source.root.outputs.values()):
        raise CheckpointError(
            f"{source.label} returns NaN on these inputs, so it proves nothing about a port. "
            "Give other inputs, or look at its weights with ci.health."
        )
    for trace in (source, target):
        first = trace.root.first("input")
        values = [a for call in trace.calls for a in call.outputs.values()]
        if not any(a.size for a in (values if first is None else [first])):
            raise CheckpointError(
                f"{trace.label} was given an empty input, which proves nothing about a port. "
                "Give a batch with at least one example."
            )
    entries = mapping.entries if mapping else ()
    dtypes = chain(
        (a.dtype.name for t in (source, target) for c in t.calls for a in c.outputs.values()),
        (w.dtype for w in target.weights.values() if len(w.shape) > 1),
        (op["dtype"] for entry in entries for op in entry.ops if op.name == "cast"),
    )
    tensors = dict.fromkeys(chain(source.weights, *(entry.sources for entry in entries)))
    return Reference(source, tensors, precision_of(dtypes))


def has_constant_inputs(trace: Trace) -> bool:
    """A constant beside the main input, such as a mask of ones or a zero state, is normal."""
    inputs = [array for array in trace.root.inputs if array.size]
    constant = [bool((array == array.flat[0]).all()) for array in inputs]
    if not inputs:
        return False
    return all(constant) or (constant[0] and inputs[0].size > 1 and not is_whole(inputs[0]))


def first_fault(comparison: Comparison) -> tuple[Row | None, Divergence | None]:
    """The first row at fault, with its cause if the cause is what gave it away."""
    first, precision = comparison.first, comparison.reference.precision
    # An error that could pass for rounding counts if its cause shows: an epsilon, a GELU.
    for row in comparison.rows:
        if row is first:
            break
        if not row.agrees or row.error <= 1.5 * precision.rounding:
            continue
        given, found, jumps = (
            comparison.input_row(row),
            None,
            row.error > 4 * max(row.before, precision.rounding),
        )
        if given and row.error > 1.5 * given.error:
            found = Explanation(comparison, row).epsilon(from_values=jumps)
        elif jumps and not given:
            explanation = Explanation(comparison, row)
            found = explanation.activation() or explanation.weightless(only=settings.EPSILON)
        if found:
            return row, found
    return first, None


def netted(found: list[Divergence], given: Mapping, final: Mapping) -> list[Divergence]:
    """A repair can make a layer agree with the wrong partner, which a later one takes back.
    Such a detour is told as the one fault that it comes to."""

    def made(mapping: Mapping, name: str) -> object:
        return mapping[name].sources, mapping[name].ops

    detours = [d for d in found if any(made(given, n) == made(final, n) for n in d.entries)]
    if not detours:
        return found
    touched = dict.fromkeys(name for divergence in detours for name in divergence.entries)
    layers = {name.rpartition(".")[0] for name in touched}
    told = {name for d in found if d not in detours for name in d.entries}
    changed = [
        name
        for name in final
        if name in touched or (name.rpartition(".")[0] in layers and name not in told)
        if made(given, name) != made(final, name)
    ]
    if not changed:
        return [divergence for divergence in found if divergence not in detours] or found
    first = changed[0]
    other = next((name for name in changed if made(given, name) == made(final, first)), None)
    cause = (
        f"{first} and {other} are swapped." if other else what_was_wrong(given[first], final[first])
    )
    net = replace(detours[0], cause=cause, entries=tuple(changed))
    return [net if d is detours[0] else d for d in found if d not in detours[1:]]


def compared(comparison: Comparison) -> list[Compared]:
    def verdict(row: Row) -> str:
        return "agrees" if row.agrees else "cancels out" if row.absorbed else "differs"

    return [
        Compared(
            row.point.call.path,
            f"{row.point.side} {row.place}".strip(),
            row.match.partner.call.path,
            row.value.shape,
            row.error,
            row.allowed,
            verdict(row),
            row.match.layout,
        )
        for row in comparison.all_rows()
    ]


def notes_on(comparison: Comparison, fault: Divergence | None) -> list[str]:
    """For a port that passes, what the run leaves open."""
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
            if entry.status == "unmapped" and is_float(entry.dtype)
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
            and settings.difference(
                trace.modules[row.point.call.path],
                theirs[row.match.partner.call.path],
                only=settings.EPSILON,
            )
        ],
    }
    for text, names in lists.items():
        more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
        notes += [f"{text}: {', '.join(names[:NAMES_SHOWN])}{more}."] if names else []
    return notes
