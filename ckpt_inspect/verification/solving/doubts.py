"""Which layers a fault in the code leaves in doubt, though each gives a source layer's output."""

from __future__ import annotations

from collections.abc import Sequence

from .moves import selection_of
from .search import groups_of, last_kernels
from .steps import Step
from .trials import Trials


def unresolved(steps: Sequence[Step], trials: Trials | None) -> set[object]:
    """Layers that had rivals are told apart only where they meet, and that may be at the fault.

    Then every layer after them may be in the wrong branch. Without `trials`, no fault is ahead.
    """
    doubted: set[object] = set()
    if trials is not None:
        for kernel in last_kernels(steps):
            if not trials.is_checked(kernel):  # its outputs may be in another order
                doubted |= {step.layer for step in steps if step.event >= kernel.event}
    for group in sorted(groups_of(steps), key=lambda group: group[0].event):
        layers = {step.layer for step in group}
        is_fused = any(not selection_of(step).is_plain for step in group)
        if len({layer.shapes[0] for layer in layers}) == len(layers) and not is_fused:
            continue
        if trials is None:
            is_resolved = len(layers) <= 3  # among more, such as experts, some may not matter
        else:
            first = trials.first_reader(group[0])
            is_resolved = all(
                trials.first_reader(s) == first and trials.is_checked(s) for s in group
            )
        if not is_resolved or _meet_behind_a_bridge(group, steps):
            return doubted | {step.layer for step in steps if step.event >= group[0].event}
    return doubted


def _meet_behind_a_bridge(group: Sequence[Step], steps: Sequence[Step]) -> bool:
    """A module with a bridged layer returns the source's output, whatever its layers made.

    So they are told apart only by a layer that is called before that module returns.
    """
    if not any(step.is_bridged for step in group):
        return False
    after = next((step for step in steps if step.event > group[-1].event), None)
    if after is None or after.is_bridged or not after.uses:
        return True
    still_open = {frame.event for frame in after.frame.lineage()}
    return any(step.frame.event not in still_open for step in group)
