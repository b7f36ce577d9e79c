"""Source modules that are one layer, though they keep the parts of its weight in inner modules."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ...description import Description
from ...encodings import decode
from ..recording.trace import Trace


def wrapped_modules(trace: Trace, taken: Iterable[str]) -> dict[str, str]:
    """For each module inside a wrapper, such as a LoRA layer's `base_layer`, the wrapper's path.

    `taken` are the tensors that the target takes as they are. If they lie in several modules of
    one wrapper, the target has those modules too, and they are compared one by one.
    """
    mirrored = {path for name in taken if name in trace.weights for path in trace.users(name)}
    found: dict[str, str] = {}
    for wrapper in dict.fromkeys(_wrappers(trace)):
        inside = {path for path in _paths_inside(trace, wrapper) if path != wrapper}
        if len(inside & mirrored) < 2:
            found |= dict.fromkeys(inside, wrapper)
    return found


def _wrappers(trace: Trace) -> Iterator[str]:
    """For each encoded weight, the innermost module that holds all of its parts."""
    decoding = decode(trace.listing(), Description())
    for encoded in (*(steps[-1] for steps in decoding.steps.values()), *decoding.refused):
        parts = (*encoded.parts.values(), *encoded.unneeded)
        lineages = [[call.path for call in trace.calls_using(p)[0].lineage()] for p in parts]
        yield next(path for path in lineages[0] if all(path in other for other in lineages))


def _paths_inside(trace: Trace, wrapper: str) -> Iterator[str]:
    calls = list(trace.calls_at[wrapper]) if wrapper else []
    for call in calls:
        calls += call.children
        yield call.path
