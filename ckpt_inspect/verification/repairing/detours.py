"""Report a repair that a later one took back as the single fault that the two amount to."""

from __future__ import annotations

from dataclasses import replace

from ...mapping import Mapping
from ..explaining.divergence import Divergence
from .alternatives import what_was_wrong


def merge_detours(found: list[Divergence], given: Mapping, final: Mapping) -> list[Divergence]:
    """A repair can make a layer agree with the wrong partner, and a later repair then undoes it.
    Such divergences are replaced by one that describes their net change."""
    detours = [d for d in found if any(given[n].recipe == final[n].recipe for n in d.entries)]
    if not detours:
        return found
    touched = dict.fromkeys(name for divergence in detours for name in divergence.entries)
    layers = {name.rpartition(".")[0] for name in touched}
    told = {name for d in found if d not in detours for name in d.entries}
    changed = [
        name
        for name in final
        if name in touched or (name.rpartition(".")[0] in layers and name not in told)
        if given[name].recipe != final[name].recipe
    ]
    if not changed:
        return [divergence for divergence in found if divergence not in detours] or found
    first = changed[0]
    other = next((name for name in changed if given[name].recipe == final[first].recipe), None)
    cause = (
        f"{first} and {other} are swapped." if other else what_was_wrong(given[first], final[first])
    )
    net = replace(detours[0], cause=cause, entries=tuple(changed))
    return [net if d is detours[0] else d for d in found if d not in detours[1:]]
