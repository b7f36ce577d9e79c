"""Get past a stop that is no matter of which layer is which."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...dtypes import Array
from ...ops import Op
from ...ops.layouts import FLATTEN, layout_of, op_for_order
from .distance import channel_order, distance
from .steps import Choice, claims_of, position_after
from .trials import Trials

ALIKE = 0.7  # the largest distance between a value and a faulty version of it
NEAREST = 4  # source layers that are tried on an input that is not theirs


def by_output(trials: Trials, *, is_last_resort: bool) -> Choice | None:
    """A layer can give the source's output from another input: one that is padded already, or
    has its channels in another order.

    Equal branches in the wrong order look like that too, so only a flattened feature map is
    accepted before the search has failed.
    """
    chooser, stop = trials.chooser, trials.stop
    if stop.layer is None or stop.is_inside:
        return None
    layer, value = stop.layer, stop.values[""]
    claims = claims_of([step for step in trials.steps if step.uses])
    for goal in trials.goals[:NEAREST]:
        orders: list[Op | None] = list(_input_orders(trials, value, goal.input))
        if not is_last_resort:
            orders = [op for op in orders if op and layout_of(op, value.shape[-1:]) is FLATTEN]
        if is_last_resort or goal.input.size != value.size:
            orders.append(None)
        given = {use.layer: use for use in chooser.source.given(goal.input)} if orders else {}
        for selection in chooser.among(layer, given.values(), claims)[:NEAREST]:
            uses = tuple(given[source] for source in selection.layers)
            for order in orders:
                choice = Choice(selection, None, uses, order)
                if order and not layer.matrices:  # a norm passes the order on
                    part = selection.parts[0]._replace(order=order)
                    choice = Choice(selection.with_part(0, part), None, uses)
                fit = chooser.fitter.fit(
                    layer, choice.selection, uses, stop.arguments, input_order=choice.input_order
                )
                if fit and not fit.error:
                    return choice
    return None


def _input_orders(trials: Trials, value: Array, expected: Array) -> Iterator[Op]:
    source = trials.chooser.source
    if value.size != expected.size or value.ndim != expected.ndim or not value.ndim:
        return
    if not source.agree(np.sort(value, None), np.sort(expected, None)):
        return
    for axis in dict.fromkeys((value.ndim - 1, min(1, value.ndim - 1))):
        for turned in (
            expected,
            np.moveaxis(expected, -1, axis),
            np.moveaxis(expected, 1 % value.ndim, axis),
        ):
            if turned.shape != value.shape:
                continue
            ways = FLATTEN.permutations(value.shape[axis], ()) if value.ndim == 2 else ()
            ops = [way.op((value.shape[axis],), 0) for way in ways]
            if (order := channel_order(value, turned, axis)) is not None:
                ops += filter(None, [op_for_order(order)])
            for op in ops:
                if source.agree(value, op.on_axis(value.ndim, axis).apply(turned)):
                    yield op
                    return


def go_past(trials: Trials) -> None:
    """The code differs here. From now on, the source's nearest value stands in for this one."""
    chooser, stop = trials.chooser, trials.stop
    assert stop.layer is not None
    if stop.is_inside:
        chooser.faulty_kinds.add(chooser.kind(stop.layer))
        chooser.stand_ins[stop.layer] = None
        return
    gaps = [distance(stop.values[""], goal.input) for goal in trials.goals]
    claims = claims_of([step for step in trials.steps if step.uses])
    offered = chooser.nearby(stop.layer, position_after(trials.steps), claims)[:1]
    bare = [s for s in offered if claims.allow(s) and not s.layers[0].observed]
    if min(gaps, default=1) > ALIKE and (choice := chooser.blind(stop.layer, bare)):
        chooser.plan[stop.layer] = choice
        return
    # A value that resembles none is taken for the next in the source's run that has its size.
    ranked = sorted(range(len(gaps)), key=lambda i: (gaps[i] == np.inf, min(gaps[i], ALIKE)))
    chooser.stand_ins[stop.layer] = trials.goals[ranked[0]] if ranked else None
