"""List every way to fill the few layers that a wrong value depends on.

The search keeps what helps, so a gain by chance can lead it astray. This list does not depend on
what was kept, and serves where that search has failed.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import islice, product

from . import experts, moves
from .choosing import Chooser, is_alike
from .fillings import Claims, Selection
from .layers import Layer
from .moves import Move
from .steps import Choice, Step, claims_of, each_layer_once, position_after
from .trials import Trials

MOST_SUSPECTS = 9
MOST_WAYS = 1400  # of one style; more are not worth starting on

Offers = dict[Layer, list[Selection]]


def assignments(trials: Trials) -> Iterator[Move]:
    steps = each_layer_once(trials.steps)
    readers = {step: trials.first_reader(step) for step in steps if step.choice or not step.uses}
    read = [step for step, reader in readers.items() if reader and not reader.is_early]
    checked = [step for step, reader in readers.items() if reader and reader.is_early]
    yield from _assignments(trials, read, checked)
    # A bare tensor can fit an earlier value with the wrong source, if what follows it is wrong too.
    frames = {step.frame.event for step in read if not step.uses}
    beside = [step for step in checked if step.is_blind and step.frame.event in frames]
    if beside:
        inside = [s for s in checked if s.uses and s.event > min(b.event for b in beside)]
        fixed = [step for step in checked if step not in beside and step not in inside]
        yield from _assignments(trials, [s for s in (*beside, *read) if not s.uses], fixed)


def _assignments(trials: Trials, suspects: list[Step], fixed: list[Step]) -> Iterator[Move]:
    chooser, claims = trials.chooser, claims_of(fixed)
    twins = experts.twins([step for step in suspects if not step.uses])
    suspects = [s for s in suspects if s.layer in twins or not any(s in t for t in twins.values())]
    offers = {step.layer: _offered(trials, step, suspects, claims) for step in suspects}
    offers |= {layer: experts.firsts(chooser, offers[layer]) for layer in twins}
    suspects = [step for step in suspects if offers[step.layer]]
    if _ways([offers[step.layer] for step in suspects]) is None:  # small tensors matter less
        suspects = [step for step in suspects if _size(step) >= max(map(_size, suspects)) / 8]
    if not suspects:
        return
    # A layer that loses its source must not take that of one which is known to be right.
    anchors = {step.anchor for step in suspects} - {None}
    pinned = {s.layer: s.choice for s in fixed if s.anchor in anchors and s.choice}
    sizes = {n for found in offers.values() for s in found for n in _group_counts(trials, s)}
    for groups in sorted(sizes | {1}, key=lambda n: (n > 1, n < max(sizes, default=1), n)):
        styled = [
            [new for old in offers[step.layer] for new in _in_groups(trials, old, groups)]
            for step in suspects
        ]
        for is_turned, way in product((False, True), _ways(styled) or ()):
            if groups == 1 or any(map(moves.is_grouped, way)):
                edits = _edits(chooser, suspects, way, is_turned)
                for spread in experts.spread(chooser, edits, twins) if edits else ():
                    yield Move(pinned | spread, None, ("groups", groups))


def _offered(trials: Trials, step: Step, suspects: list[Step], claims: Claims) -> list[Selection]:
    chooser = trials.chooser
    if step.uses:
        found = chooser.among(step.layer, step.rivals, claims)
        found = [selection for selection in found if claims.allow(selection)]
        own = moves.selection_of(step)
        kind = [s for s in found if s.layers[0].computed == own.layers[0].computed]
        return [own] if any(part.order for part in own.parts) else kind or [own]
    nearby = chooser.nearby(step.layer, position_after(trials.steps), claims)
    free = [selection for selection in nearby if claims.allow(selection)]
    paths = {moves.selection_of(s).layers[0].path for s in suspects if s.is_blind}
    paths |= {selection.layers[0].path for selection in free[:1]}
    near = [s for n, s in enumerate(free) if s.layers[0].path in paths or n < len(suspects)]
    return [selection for selection in near if is_alike(step.layer, selection)] or near


def _group_counts(trials: Trials, selection: Selection) -> list[int]:
    if selection.is_plain:
        splits = moves.splits(selection, trials.channels)
        return [n for split in splits for n in moves.divisors(split.widths)]
    whole = selection.width_of(selection.layers[0])
    return moves.divisors([*selection.widths, whole, *(part.start for part in selection.parts)])


def _in_groups(trials: Trials, selection: Selection, groups: int) -> Iterator[Selection]:
    """The selection with its parts in each order, where the fused side has this many groups."""
    if selection.is_plain:
        yield selection
        for split in moves.splits(selection, trials.channels):
            for order in moves.orders(len(split.parts)):
                yield from moves.regrouped(split, order, groups)
    elif groups in _group_counts(trials, selection):
        if len(selection.parts) == 1:
            yield selection.with_part(0, selection.parts[0]._replace(groups=groups))
        for order in moves.orders(len(selection.parts)) if selection.parts[1:] else ():
            yield selection._replace(parts=tuple(selection.parts[i] for i in order), groups=groups)


def _size(step: Step) -> int:
    return math.prod(step.layer.shapes[0])


def _ways(offers: Sequence[Sequence[Selection]]) -> list[list[Selection]] | None:
    """None if there are too many."""
    if len(offers) > MOST_SUSPECTS:
        return None
    ways = list(islice(_disjoint(sorted(offers, key=len), []), MOST_WAYS + 1))
    places = sorted(range(len(offers)), key=lambda index: len(offers[index]))
    in_order = ([way[places.index(index)] for index in range(len(offers))] for way in ways)
    return list(in_order) if len(ways) <= MOST_WAYS else None


def _disjoint(
    offers: Sequence[Sequence[Selection]], taken: list[Selection]
) -> Iterator[list[Selection]]:
    """One selection of each list, no two of which overlap."""
    if not offers:
        yield taken
    else:
        claims = Claims()
        for selection in taken:
            claims.add(selection)
        for selection in filter(claims.allow, offers[0]):
            yield from _disjoint(offers[1:], [*taken, selection])


def _edits(
    chooser: Chooser, steps: Sequence[Step], way: Sequence[Selection], is_turned: bool
) -> dict[Layer, Choice]:
    """With `is_turned`, every blind square matrix is turned. Empty if there is none."""
    edits, has_turned = {}, False
    for step, selection in zip(steps, way, strict=True):
        edits[step.layer] = Choice(selection)
        if not step.uses:
            options = list(islice(chooser.fitter.options(step.layer, selection), 2))
            turns = is_turned and len(options) == 2 and step.layer.matrices == 1
            if not options:
                return {}
            edits[step.layer], has_turned = Choice(selection, options[turns]), has_turned or turns
    return edits if has_turned == is_turned else {}
