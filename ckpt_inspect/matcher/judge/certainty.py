"""Decide which pairs are sure.

The assignment's score is not used for this: it includes evidence from other pairs, which may be
wrong too. A pair is sure when it has support of its own and each rival of the same shape is ruled
out: by the names, by the numbering, by an order that both sides keep, or by pairs that are sure."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

import numpy as np

from ...dtypes import Array
from .. import settings, vocabulary
from ..assign.assignment import Assignment
from ..assign.similarity import codes
from ..layer import Layer, Pair
from .disagreements import disagreements
from .rivals import Rivals


def judge(found: Assignment) -> list[Pair]:
    if not len(found.rows):
        return []
    rivals = Rivals(found)
    given = found.chosen(found.pinned.given)
    doubts = [_norm_order_doubt(found, index) for index in range(len(found.rows))]
    for index in _out_of_order(found):
        doubts[index] = "Its repeats pair up out of order, so their numbers may be shifted."
    for index, doubt in disagreements(found):
        doubts[index] = doubts[index] or doubt
    supported = _supported(found, rivals) & [not doubt for doubt in doubts]
    kinds = [codes(layer.family for layer in side)[0] for side in (found.targets, found.sources)]
    sure = np.zeros(len(found.rows), bool)
    while not np.array_equal(sure, now := sure | given | (supported & ~rivals.remain())):
        sure = now
        rivals.swaps[:, sure] = False
        for index in np.flatnonzero(~sure & rivals.remain()):
            _rule_out_by_neighbours(found, rivals, index, sure)
            _rule_out_by_precedent(rivals, kinds, index, sure)
    shifted = sure & ~given & _may_be_shifted(found, sure)
    sure &= ~shifted
    for index in np.flatnonzero(shifted):
        doubts[index] = "One of its repeats is in doubt, so all of them may be off by one."
    return [
        Pair(
            target,
            source,
            _why(found, rivals, index),
            "" if sure[index] else doubts[index] or _doubt(found, rivals, index),
        )
        for index, (target, source) in enumerate(zip(found.targets, found.sources, strict=True))
    ]


def _supported(found: Assignment, rivals: Rivals) -> Array:
    """The pairs with evidence besides their shape: names, position, or no layer left over."""
    named = found.chosen(found.names.similarity) >= settings.NAME_SUPPORT
    placed = rivals.steps.has_neighbour | (found.chosen(found.context) >= settings.CONTEXT_SUPPORT)
    nothing_else = not any(len(spare.layers) for spare in rivals.spares)
    least_fit = np.where(named, settings.FIT_SUPPORT_WITH_NAME, settings.FIT_SUPPORT)
    plain = ~found.chosen(found.names.conflict) & (found.chosen(found.fit) >= least_fit)
    # If the target has new convolutions, its head may serve another task: position is no support.
    empty = (found.target.layers[index] for index in rivals.spares[0].layers)
    if any(x.kind == "conv" and not x.has(*vocabulary.TASK_BOUND) for x in empty):
        placed &= [bool(layer.indices) or layer.kind != "dense" for layer in found.targets]
    pairs = list(zip(found.targets, found.sources, strict=True))
    plain &= [one.has("aux") == other.has("aux") for one, other in pairs]
    plain &= named | [not _are_different_heads(*pair) for pair in pairs]
    is_twin = found.chosen(found.same_path & ~found.names.conflict)
    is_told = is_twin | found.chosen(found.pinned.kinds)
    return ((named | placed | nothing_else) & plain & ~rivals.steps.has_wrong_kernel) | is_told


def _are_different_heads(one: Layer, other: Layer) -> bool:
    """Two heads that each have a word of their own, such as `boxes` and `angles`."""
    usual = vocabulary.KNOWN | vocabulary.GENERIC
    is_alone = one.kind == "dense" and not one.indices and not other.indices
    return is_alone and bool(one.own_concepts - usual) and bool(other.own_concepts - usual)


def _out_of_order(found: Assignment) -> Iterator[int]:
    """Pairs in a series of like-named layers whose numbers neither rise nor fall together."""
    series: dict[Hashable, list[tuple[tuple[int, ...], tuple[int, ...], int]]] = {}
    for index, (one, other) in enumerate(zip(found.targets, found.sources, strict=True)):
        if one.own_name == other.own_name:
            for fixed in ((one.family, other.family), (one.indices, other.indices)):
                key = (one.templates, other.templates, one.shape, fixed)
                series.setdefault(key, []).append((one.numbers, other.numbers, index))
    is_twin = found.chosen(found.same_path)
    for members in series.values():
        theirs = [numbers for _, numbers, _ in sorted(members)]
        indices = [index for *_, index in members]
        if is_twin[indices].any() and theirs not in (sorted(theirs), sorted(theirs, reverse=True)):
            yield from indices


def _may_be_shifted(found: Assignment, sure: Array) -> Array:
    """Pairs that rest on order alone, while one of their repeats is in doubt."""
    repeats = found.repeats
    is_held = found.chosen(repeats.same_place | repeats.same_index | found.same_path)
    is_held |= found.chosen(found.context) >= settings.CONTEXT_SUPPORT
    is_held |= found.chosen(found.pinned.places)
    in_doubt = np.zeros(len(sure), bool)
    for side in (found.targets, found.sources):
        (groups,) = codes((layer.family, layer.shape) for layer in side)
        in_doubt |= np.isin(groups, groups[~sure])
    return in_doubt & ~is_held


def _norm_order_doubt(found: Assignment, index: int) -> str:
    """Doubt a post-norm block whose partner defines `norm1` first, as a pre-norm block would.

    An implementation that serves both kinds may run `norm2` after the attention.
    """
    pair = (found.targets[index], found.sources[index])
    if pair[0].has("numbered_norm") == pair[1].has("numbered_norm"):
        return ""
    if found.chosen(found.pinned.kinds)[index]:
        return ""
    first = int(pair[1].has("numbered_norm"))
    numbered, named = pair[first], pair[1 - first]
    sides = (found.target, found.source)

    def block(layer: Layer, side: int) -> list[Layer]:
        return [other for other in sides[side].layers if _in_one_block(other, layer)]

    runs_after = any(x.has("norm_1") and x.has(*vocabulary.AFTER) for x in block(named, 1 - first))
    inside = [
        x for x in block(numbered, first) if x.path[: len(numbered.path) - 1] == numbered.path[:-1]
    ]
    if runs_after and min(inside, key=lambda x: x.position).has("numbered_norm"):
        return (
            "One side numbers its norms, and the numbers need not be the order in which they run."
        )
    return ""


def _in_one_block(one: Layer, other: Layer) -> bool:
    return one.indices == other.indices and one.path[0] == other.path[0]


def _rule_out_by_neighbours(found: Assignment, rivals: Rivals, index: int, sure: Array) -> None:
    """Drop rivals that lie farther than this pair from a nearby sure pair, in the module tree."""
    ends = (found.rows, found.columns)
    depths = [places.depth for places in rivals.places]
    closeness = sum(depths[side][ends[side][index], ends[side]] for side in (0, 1))
    for anchor in np.argsort(-np.where(sure, closeness, -1), kind="stable")[: settings.ANCHORS]:
        if not sure[anchor]:
            break
        to_anchor = [depths[side][ends[side][anchor]] for side in (0, 1)]
        own = [to_anchor[side][ends[side][index]] for side in (0, 1)]
        farther = [to_anchor[side] < own[side] for side in (0, 1)]
        rivals.swaps[index] &= ~(farther[0][found.rows] & farther[1][found.columns])
        for side, spare in enumerate(rivals.spares):
            if own[1 - side] > 0:
                spare.open[index] &= ~farther[side][spare.layers]
    kernel = rivals.steps.normalises[index]
    if kernel >= 0 and sure[kernel]:
        rivals.clear(index)


def _rule_out_by_precedent(rivals: Rivals, kinds: list[Array], index: int, sure: Array) -> None:
    """Drop rivals of other kinds, if all sure pairs of these two kinds pair them together."""
    same = [kind == kind[index] for kind in kinds]
    if (sure & same[0] & same[1]).any() and not (sure & (same[0] != same[1])).any():
        rivals.swaps[index] &= same[0] | same[1]


def _why(found: Assignment, rivals: Rivals, index: int) -> str:
    cell = (found.rows[index], found.columns[index])
    if found.pinned.kinds[cell]:
        return "It follows what you settled."
    if found.same_path[cell] and found.sources[index].is_renumbered:
        return "The layer has the same name and size, and one side starts counting later."
    if found.same_path[cell]:
        return "The layer has the same name and size on both sides."
    alone = np.count_nonzero(found.fit[cell[0]]) == 1
    reasons = ["No other layer has this shape" if alone else "The shape fits"]
    if found.names.similarity[cell] >= settings.NAME_SUPPORT:
        reasons.append("the names mean the same")
    if found.repeats.same_place[cell] and found.targets[index].indices:
        reasons.append("it has the same place among its repeats")
    elif rivals.steps.has_neighbour[index]:
        reasons.append("it comes at the same point in the order")
    if found.context[cell] >= settings.CONTEXT_SUPPORT:
        reasons.append("its neighbours match")
    *start, end = reasons
    return f"{', '.join(start)} and {end}." if start else f"{end}."


def _doubt(found: Assignment, rivals: Rivals, index: int) -> str:
    empty, free = (spare.layers[spare.open[index]] for spare in rivals.spares)
    columns = np.concatenate([found.columns[rivals.swaps[index]], free])
    if len(columns):
        rival = found.source.layers[columns[np.argmax(found.scores[found.rows[index], columns])]]
        if rival.origin is found.sources[index].origin:
            return f"The names do not say which part of {rival.label} this is."
        return f"{rival.label} fits too, and neither names nor order rule it out."
    if len(empty):
        return f"Its source fits the empty {found.target.layers[empty[0]].label} just as well."
    if found.chosen(found.names.conflict)[index]:
        return "The shape fits, but the names mean different things."
    return "The shape fits, but little else speaks for it."
