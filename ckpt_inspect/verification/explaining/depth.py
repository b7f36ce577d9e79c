"""Recognise layers that only one of the two models has, as when one has a block more."""

from __future__ import annotations

from collections.abc import Sequence

from ...dtypes import is_float
from ...mapping import Mapping
from ..comparing.comparison import Comparison, Row
from ..recording.calls import Call, Point
from ..recording.trace import Trace
from .divergence import named


def surplus_layers(comparison: Comparison, row: Row, mapping: Mapping) -> str | None:
    """The cause, if the value would agree but for layers that the mapping leaves out."""
    if row.point.side == "output" and row.point.call.parent is not None:
        return None
    end = named(row.point.call.path) if row.point.call.parent else "the output"
    if calls := _only_in_source(comparison, row, mapping):
        what = _outermost(calls, row.match.partner.call)
        return f"The source runs {what} before {end}, and the target has no such layers; add them."
    if calls := _only_in_target(comparison, row, mapping):
        what = _outermost(calls, row.point.call)
        return f"The target runs {what} before {end}, and the source has no such layers; drop them."
    return None


def _only_in_source(comparison: Comparison, row: Row, mapping: Mapping) -> list[Call]:
    reference, unused = comparison.reference, mapping.unused
    found = reference.find(row.value, row.allowed)
    if found is None or any(e.status == "unmapped" and len(e.shape) > 1 for e in mapping.entries):
        return []
    calls = _between(reference.trace, found.partner, row.match.partner, reference.held)
    return calls if all(n in unused for call in calls for n in reference.held[call.path]) else []


def _only_in_target(comparison: Comparison, row: Row, mapping: Mapping) -> list[Call]:
    spare = {mapping.source_tensors[n].size for n in mapping.unused}
    calls: list[Call] = []
    for call in comparison.layers_before(row.point):
        floats = [e for e in comparison.entries_of(call) if is_float(e.dtype)]
        if call is row.point.call or any(e.is_filled or e.size in spare for e in floats):
            break
        calls.insert(0, call)
    if not calls or (given := calls[0].first("input")) is None:
        return []
    ends = [row.match.partner.call]
    match = comparison.reference.match(given, ends, row.match.partner.side, row.allowed)
    return calls if match and match.error <= row.allowed else []


def _between(trace: Trace, start: Point, end: Point, held: dict[str, list[str]]) -> list[Call]:
    points = trace.points[trace.positions[start] : trace.positions[end]]
    return [call for call, side in points if side == "input" and call.path in held and call.parent]


def _outermost(calls: Sequence[Call], after: Call) -> str:
    """The names of the largest modules that hold these calls, and not the one after them."""
    around = set(after.lineage())
    tops = ([c for c in call.lineage() if c not in around][-1:] or [call] for call in calls)
    blocks = [_block_of(call, top[0]) for call, top in zip(calls, tops, strict=True)]
    names = list(dict.fromkeys(blocks))
    return ", ".join(names) if len(names) <= 4 else f"{names[0]} to {names[-1]}"


def _block_of(call: Call, top: Call) -> str:
    """Inside a container of numbered blocks, the block and not the container."""
    rest = call.path.removeprefix(top.path).split(".")[1:2]
    return ".".join([top.path, *rest]) if rest and rest[0].isdigit() else top.path
