"""Turn the steps of a repair into entries and divergences."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from ...mapping import Entry, Mapping
from ..explaining.divergence import Divergence
from ..explaining.explanation import Explanation
from ..recording.calls import Point
from ..recording.trace import Trace
from .alternatives import Alternative


def edits_of(
    steps: Sequence[Alternative],
    mapping: Mapping,
    trace: Trace,
    point: Point,
    tied: Callable[[str], list[str]],
) -> list[Entry]:
    """The repaired entries, with their later siblings and their tied names."""
    edits = {e.target: _repaired(e, step.cause) for step in steps for e in step.entries}
    edits = {e.target: e for e in _carried(edits.values(), mapping, trace, point)} | edits
    for entry in list(edits.values()):
        for name in filter(mapping.__contains__, tied(entry.target)):
            edits[name] = replace(entry, target=name)
    return list(edits.values())


def _carried(edits: Iterable[Entry], mapping: Mapping, trace: Trace, point: Point) -> list[Entry]:
    """The same edits for later blocks that are filled just as this one was."""
    carried = []
    for new in edits:
        was = {entry.target: entry.recipe for entry in mapping.repeated(mapping[new.target])}
        for entry in mapping.repeated(new):
            now, calls = mapping[entry.target], trace.calls_using(entry.target)
            is_later = trace.positions[Point(calls[0], "input")] > trace.positions[point]
            if is_later and was.get(entry.target) == now.recipe:
                carried.append(_repaired(entry, f"like {new.target}."))
    return carried


def _repaired(entry: Entry, cause: str) -> Entry:
    """It stays in review until a whole run passes with it."""
    return replace(entry.confirmed("repair", cause), status="review")


def divergences_of(steps: Sequence[Alternative], explanation: Explanation) -> list[Divergence]:
    """Each is placed at the module that holds the first of its tensors to run."""
    trace = explanation.ours
    found: list[tuple[int, int, Divergence]] = []
    order = {name: index for index, name in enumerate(trace.order)}
    for step in steps:
        names = sorted((entry.target for entry in step.entries), key=order.__getitem__)
        owners, here = trace.weights[names[0]].owners, explanation.call.path
        is_layer = explanation.comparison.is_layer(trace.calls_using(names[0])[0])
        divergence = replace(
            explanation.divergence(step.cause, fault="mapping"),
            target=here if here in owners else owners[0],
            arose="in the layer" if is_layer else "between layers",
            entries=tuple(names),
        )
        found.append((order[names[0]], len(found), divergence))
    return [divergence for _, _, divergence in sorted(found)]
