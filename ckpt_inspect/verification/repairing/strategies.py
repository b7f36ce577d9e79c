"""The repair strategies, in the order that they are tried: likely and cheap ones first."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from . import computed, interleaving, layouts, sources, transforms
from .alternatives import Alternative, Draft, Suspect
from .suspects import Lineup


class Step(NamedTuple):
    """Strategies take one suspect at a time, or all `together`.

    `when` picks the suspects. With `together`, the step runs on all if it holds for any.
    """

    strategies: Sequence[Callable[[Draft, Suspect], Iterator[Alternative]]]
    together: bool = False
    when: Callable[[Suspect], bool] = lambda suspect: True


def _is_mispaired(suspect: Suspect) -> bool:
    """A layer with a wrong input is to blame only if it is paired with the wrong source layer."""
    return suspect.has_wrong_input and bool(suspect.same_input)


def _is_unfilled(suspect: Suspect) -> bool:
    return not all(entry.is_filled for entry in suspect.entries)


# On all suspects.
FIRST = (
    Step([computed.left_out_parts]),
    Step([sources.other_layers, sources.like_other_blocks], when=_is_mispaired),
    Step([sources.other_layers, sources.like_other_blocks, sources.as_proposed], when=_is_unfilled),
)
# On the nearest suspects, then on the wider circle.
MAIN = (
    Step([sources.unused_sources, layouts.bias_like_weight]),
    Step([layouts.undone, transforms.axis_orders, sources.swaps], together=True),
    Step([computed.as_computed]),
    Step(
        [sources.as_proposed, layouts.output_orders], together=True, when=lambda s: s.is_recurrent
    ),
    Step([sources.fused_parts, sources.other_layers, transforms.offsets]),
    Step([layouts.input_orders], when=lambda s: s.has_right_values),
    Step([layouts.fused_orders, interleaving.interleavings, layouts.head_orders], together=True),
    Step([sources.like_other_blocks, sources.as_proposed]),
    Step([sources.as_proposed, transforms.attention_scales, layouts.output_orders], together=True),
    Step([sources.any_sources]),
)
# On every suspect that ran before the divergence.
LAST = (Step([transforms.axis_orders, sources.other_layers]),)


def alternatives(draft: Draft, lineup: Lineup) -> Iterator[Alternative]:
    rounds = zip((FIRST, MAIN, MAIN, LAST), lineup, strict=True)
    for step, suspects in ((step, suspects) for steps, suspects in rounds for step in steps):
        batches = [suspects] if step.together else [[suspect] for suspect in suspects]
        for batch in (batch for batch in batches if any(map(step.when, batch))):
            for strategy in step.strategies:
                yield from strategy(draft, *batch)
