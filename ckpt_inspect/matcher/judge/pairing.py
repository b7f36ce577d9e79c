"""Run the assignment and judge its pairs. A very large model is first reduced to one block."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from itertools import combinations
from statistics import mean

from .. import settings, words
from ..assign.assignment import Assignment, assign
from ..assign.ordering import put_in_order
from ..assign.pins import Pins, pin_evidence
from ..layer import Layer, Pair, Side
from ..words import Path
from .certainty import judge

_BY_ORDER = "Among very many layers of this shape, only the order speaks for this one."
_UNEVEN = "The two sides repeat this layer a different number of times."


def pair_layers(target: Side, source: Side, pins: Pins) -> list[Pair]:
    if not target.layers or not source.layers:
        return []
    if max(len(target.layers), len(source.layers)) > settings.MOST_LAYERS:
        return _pair_many(target, source, pins)
    put_in_order(source, target)
    found = assign(target, source, pin_evidence(target.layers, source.layers, pins))
    if _turn_reversed_series(found):
        found = assign(target, source, pin_evidence(target.layers, source.layers, pins))
    return judge(found)


def _turn_reversed_series(found: Assignment) -> bool:
    """Reverse each source series whose blocks were paired mostly in falling order.

    Blocks of unique shapes reveal the reversal, and the blocks of equal shape then follow them.
    """
    layers = found.source.layers
    landed: dict[tuple[Path, str], dict[tuple[int, ...], list[int]]] = {}
    for row, column in zip(found.rows, found.columns, strict=True):
        path = layers[column].path
        for depth, segment in enumerate(path[:-1]):
            if words.numbers(segment):
                series = landed.setdefault((path[:depth], words.template(segment)), {})
                series.setdefault(words.numbers(segment), []).append(int(row))
    turned = False
    for (start, stem), series in landed.items():
        places = [mean(series[number]) for number in sorted(series)]
        falls = [one > other for one, other in combinations(places, 2)]
        if len(places) > 2 and sum(falls) > settings.REVERSED_SHARE * len(falls):
            depth = len(start)
            slots = [
                i
                for i, x in enumerate(layers)
                if x.path[:depth] == start and x.templates[depth : depth + 1] == (stem,)
            ]
            members = sorted(
                (layers[i] for i in slots), key=lambda x: [-n for n in words.numbers(x.path[depth])]
            )
            turned |= members != [layers[i] for i in slots]
            for slot, layer in zip(slots, members, strict=True):
                layers[slot] = layer
    return turned


def _pair_many(target: Side, source: Side, pins: Pins) -> list[Pair]:
    """Pair one representative of each repeated layer, then its repeats by their indices."""
    pairs = [Pair(ours, theirs, "It follows your correction.") for ours, theirs in pins.given]
    done = {layer for pair in pins.given for layer in pair}
    groups = [
        _groups(side.layers, lambda x: (x.family, x.shape, x.kind)) for side in (target, source)
    ]
    if max(map(len, groups)) <= settings.MOST_LAYERS:
        firsts = [
            {replace(members[0], repeats=len(members)): members for members in side.values()}
            for side in groups
        ]
        small = [
            replace(side, layers=list(first))
            for side, first in zip((target, source), firsts, strict=True)
        ]
        first_of = {m: first for side in firsts for first, members in side.items() for m in members}
        given = list(dict.fromkeys((first_of[a], first_of[b]) for a, b in pins.given))
        for pair in pair_layers(small[0], small[1], Pins(given)):
            pairs += _repeated(pair, firsts[0][pair.target], firsts[1][pair.source], done)
        if len(pairs) == len(pins.given):
            return pairs
    else:
        for key, why, doubt in (
            (lambda x: (x.path, x.shape), "The layer has the same name on both sides.", ""),
            (lambda x: (x.shape, x.kind), "", _BY_ORDER),
        ):
            ours, theirs = (
                _groups([x for x in side.layers if x not in done], key) for side in (target, source)
            )
            for form, members in ours.items():
                for one, other in zip(members, theirs.get(form, ()), strict=False):
                    pairs.append(Pair(one, other, why, doubt))
                    done |= {one, other}
        return pairs
    rest = [
        replace(side, layers=[x for x in side.layers if x not in done]) for side in (target, source)
    ]
    return pairs + [
        replace(pair, doubt=pair.doubt or _UNEVEN)
        for pair in pair_layers(rest[0], rest[1], Pins([]))
    ]


def _groups(layers: list[Layer], key: Callable[[Layer], Hashable]) -> dict[Hashable, list[Layer]]:
    groups: dict[Hashable, list[Layer]] = {}
    for layer in layers:
        groups.setdefault(key(layer), []).append(layer)
    return {form: sorted(members, key=lambda x: x.numbers) for form, members in groups.items()}


def _repeated(
    example: Pair, targets: list[Layer], sources: list[Layer], done: set[Layer]
) -> list[Pair]:
    doubt, partners = example.doubt, list(zip(targets, sources, strict=False))
    if len(targets) != len(sources):
        by_index = {layer.indices: layer for layer in sources}
        same = [(x, by_index[x.indices]) for x in targets if x.indices in by_index]
        if len(same) == len(partners):
            partners = same
        else:
            doubt = doubt or _UNEVEN
    pairs = [Pair(a, b, example.why, doubt) for a, b in partners if a not in done and b not in done]
    done.update(layer for pair in pairs for layer in (pair.target, pair.source))
    return pairs
