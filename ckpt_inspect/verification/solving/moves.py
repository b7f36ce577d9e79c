"""The changes that the search tries on layers that each fit, but give a wrong value together."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, combinations, islice, permutations
from typing import NamedTuple

from ...ops import Op
from ...ops.layouts import LAYOUTS, ROTARY, Hints, Permutation
from .choosing import Chooser, is_alike
from .fillings import Part, Selection
from .layers import Layer
from .steps import Choice, Step, claims_of

MOST_PERMUTED = 4  # every order of this many parts is tried; more are swapped two at a time
MOST_ARRANGEMENTS = 24
MOST_FREE = 60


class Move(NamedTuple):
    """Moves of one `topic` are all useless if one is. A `trait` that helped is tried first."""

    edits: dict[Layer, Choice]
    topic: object = None
    trait: object = None


def is_permuting(move: Move) -> bool:
    return any(part.order for choice in move.edits.values() for part in choice.selection.parts)


def can_help_by_chance(move: Move) -> bool:
    """Among many other sources or groupings, some bring a value a little closer."""
    return isinstance(move.trait, tuple) and move.trait != ("groups", 1)


def is_grouped(selection: Selection) -> bool:
    return selection.groups > 1 or any(part.groups > 1 for part in selection.parts)


def selection_of(step: Step) -> Selection:
    assert step.filling is not None
    return step.filling.selection


def taking(step: Step, selection: Selection) -> Choice:
    """The step's choice with another selection. A blind step keeps its arrangement if it can."""
    assert step.choice is not None
    if step.is_blind:
        is_alike = selection.shapes() == selection_of(step).shapes()
        return Choice(selection, step.choice.arrangement if is_alike else None)
    return Choice(selection)


def exchanged(one: Sequence[Step], other: Sequence[Step]) -> dict[Layer, Choice]:
    pairs = (*zip(one, other, strict=True), *zip(other, one, strict=True))
    return {step.layer: taking(step, selection_of(partner)) for step, partner in pairs}


def swaps(steps: Sequence[Step]) -> Iterator[Move]:
    for one, other in combinations(steps[::-1], 2):
        if one.layer.shapes[0] == other.layer.shapes[0]:
            yield Move(exchanged([one], [other]))


def bundle_swaps(bundles: Sequence[Sequence[Step]]) -> Iterator[Move]:
    """Layers that feed one place, as an expert's gate and up do, change places together."""
    for one, other in combinations(bundles, 2):
        if sorted(s.layer.shapes for s in one) != sorted(s.layer.shapes for s in other):
            continue
        for order in islice(permutations(other), 6):
            if all(a.layer.shapes == b.layer.shapes for a, b in zip(one, order, strict=True)):
                yield Move(exchanged(one, order))


def to_free_sources(bundles: Sequence[Sequence[Step]], steps: Sequence[Step]) -> Iterator[Move]:
    """A whole bundle takes layers that no other has, such as those of an expert that was idle."""
    claims = claims_of([step for step in steps if step.uses])
    for bundle in bundles:
        old = list(dict.fromkeys(x for step in bundle for x in selection_of(step).layers))
        rivals = dict.fromkeys(use.layer for use in bundle[0].rivals)
        free = [x for x in rivals if not claims.on(x) and x.computed == old[0].computed]
        for new in islice(permutations(free, len(old)), MOST_FREE):
            if [x.shapes for x in new] == [x.shapes for x in old]:
                others = dict(zip(old, new, strict=True))
                yield Move({s.layer: Choice(selection_of(s).taken_from(others)) for s in bundle})


def other_sources(chooser: Chooser, group: Sequence[Step], steps: Sequence[Step]) -> Iterator[Move]:
    """Give one layer a source that is free, or that a layer of its group has in another form."""
    for step in group[::-1]:
        claims, own = claims_of([s for s in steps if s not in group]), selection_of(step)
        held = [selection_of(s) for s in group if s.layer.shapes[0] == step.layer.shapes[0]]
        for selection in chooser.among(step.layer, step.rivals, claims):
            is_new = selection not in held and set(selection.layers) != set(own.layers)
            if is_new and claims.allow(selection):
                trait = "computed", selection.layers[0].computed
                yield Move({step.layer: Choice(selection)}, trait=trait)


def blind_changes(
    chooser: Chooser, step: Step, position: int, fixed: Sequence[Step]
) -> Iterator[Move]:
    """Another arrangement of its source, or any source that is not in the hands of `fixed`."""
    claims, own = claims_of(fixed), step.filling.selection if step.filling else None
    nearby = chooser.nearby(step.layer, position, claims)
    free = [selection for selection in nearby if claims.allow(selection)]
    offered = [s for s in free if is_alike(step.layer, s)] or free or nearby[:MOST_PERMUTED]
    for selection in dict.fromkeys([own, *offered] if own else offered):
        count = MOST_ARRANGEMENTS if selection == own else 1 + step.layer.matrices
        for way in islice(chooser.fitter.options(step.layer, selection), count):
            if Choice(selection, way) != step.choice:
                yield Move({step.layer: Choice(selection, way)})


def refusions(steps: Sequence[Step]) -> Iterator[Move]:
    """Every order and grouping of the parts of a fused layer, on either side."""
    by_source: dict[Layer, list[Step]] = {}
    for step in steps:
        selection = selection_of(step)
        if len(selection.layers) > 1:
            yield from _rejoined(step)
        elif len(selection.parts) == 1 and selection.parts[0].stop:
            by_source.setdefault(selection.layers[0], []).append(step)
    for source, cut in by_source.items():
        yield from _recut(source, cut)


def _rejoined(step: Step) -> Iterator[Move]:
    selection = selection_of(step)
    for groups in divisors(selection.widths):
        for order in orders(len(selection.parts)):
            parts = tuple(selection.parts[index] for index in order)
            if (new := selection._replace(parts=parts, groups=groups)) != selection:
                yield Move(
                    {step.layer: taking(step, new)}, ("join", step.layer), ("groups", groups)
                )


def _recut(source: Layer, steps: list[Step]) -> Iterator[Move]:
    steps = sorted(steps, key=lambda step: selection_of(step).parts[0].start)
    widths = [selection_of(step).widths[0] for step in steps]
    rest = selection_of(steps[0]).width_of(source) - sum(widths)  # for layers that run later
    if rest < 0:
        return
    widths += [rest] * (rest > 0)
    for groups in divisors(widths):
        for order in orders(len(widths)) if len(widths) <= MOST_PERMUTED else [range(len(widths))]:
            edits = {}
            for index, stop in zip(order, accumulate(widths[i] for i in order), strict=True):
                for step in steps[index : index + 1]:
                    old = selection_of(step)
                    part = old.parts[0]._replace(
                        start=stop - widths[index], stop=stop, groups=groups
                    )
                    edits[step.layer] = taking(step, old.with_part(0, part))
            if any(edits[step.layer].selection != selection_of(step) for step in steps):
                yield Move(edits, ("cut", source), ("groups", groups))


def orders(count: int) -> Iterable[Sequence[int]]:
    if count <= MOST_PERMUTED:
        return permutations(range(count))
    pairs = ((0, 0), *combinations(range(count), 2))
    return ([{a: b, b: a}.get(i, i) for i in range(count)] for a, b in pairs)


def divisors(widths: Sequence[int]) -> list[int]:
    """Numbers of groups: one, one for each row, and then the others."""
    common = math.gcd(*widths)
    return list(dict.fromkeys((1, common, *(n for n in range(2, common) if common % n == 0))))


def splits(selection: Selection, read: int) -> Iterator[Selection]:
    """A layer that both sides fuse, as gate and up, or as q, k and v. `read` is the width of q."""
    source, part = selection.layers[0], selection.parts[0]
    width = selection.width_of(source)
    is_whole = len(selection.layers) == 1 and sum(selection.widths) == width
    if not (is_whole and source.matrices == 1 and source.can_be_cut):
        return
    ways = [[read, (width - read) // 2, (width - read) // 2], [width // 2] * 2, [width // 3] * 3]
    fitting = [w for w in ways if min(w) > 0 and sum(w) == width and w[0] == read]
    if 0 < 3 * read < width and width % read == 0:
        fitting.append([width - 2 * read, read, read])  # or it is the width of k
    for widths in dict.fromkeys(map(tuple, fitting)):
        stops = accumulate(widths)
        parts = (Part(part.layer, stop - n, stop) for n, stop in zip(widths, stops, strict=True))
        yield Selection(tuple(parts), selection.axis)


def resplits(step: Step, read: int, *, usual: bool) -> Iterator[Move]:
    """Other groupings and orders of its parts. It is `usual` that q, k and v keep their order."""
    for split in sorted(splits(selection_of(step), read), key=lambda split: len(split.parts)):
        listed = list(orders(len(split.parts)))
        count = 1 if split.parts[2:] else 2
        for order in listed[:count] if usual else listed[count:]:
            for groups in divisors(split.widths):
                for new in regrouped(split, order, groups):
                    edits = {step.layer: taking(step, new)}
                    yield Move(edits, ("split", step.layer), f"{groups} groups")


def regrouped(split: Selection, order: Sequence[int], groups: int) -> Iterator[Selection]:
    """The parts in this order, where the target holds them in groups, or the source does."""
    if math.gcd(*split.widths) % groups == 0:
        parts = tuple(split.parts[index] for index in order)
        grouped = tuple(part._replace(groups=groups) for part in parts)
        ways = split._replace(parts=parts, groups=groups), split._replace(parts=grouped)
        yield from (new for new in dict.fromkeys(ways) if new != split)


def output_orders(step: Step, hints: Hints) -> Iterator[Move]:
    """Each layout of the catalogue, on the outputs of one layer."""
    selection = selection_of(step)
    if len(selection.parts) > 1 or step.layer.matrices != 1:
        return
    is_kernel = sum(n > 1 for n in step.layer.shapes[0]) > 2 or len(step.layer.shapes[0]) > 2
    for layout in LAYOUTS:
        if layout.acts_on == "outputs" and (layout.in_kernels or not is_kernel):
            for way in layout.permutations(selection.widths[0], hints):
                edits = {step.layer: taking(step, _permuted(selection, 0, way))}
                yield Move(edits, ("outputs", step.layer), way.label)


def rotations(
    kernels: Sequence[Step], norms: Sequence[Step], read: int, hints: Hints
) -> Iterator[Move]:
    """A rotary layout on two parts, which would be q and k, and on the norms after them."""
    views = {step: selection_of(step) for step in kernels}
    parts = [(step, index) for step, view in views.items() for index in range(len(view.parts))]
    yield from _rotated(views, combinations(parts, 2), norms, hints)
    for step in (step for step in kernels if views[step].is_plain):  # both sides fuse it alike
        for split in (split for split in splits(selection_of(step), read) if split.parts[2:]):
            for groups in divisors(split.widths):
                grouped = tuple(part._replace(groups=groups) for part in split.parts)
                view = {step: split._replace(parts=grouped, groups=groups)}
                for move in _rotated(view, [((step, 0), (step, 1))], norms, hints):
                    yield move._replace(trait=f"{move.trait}, in {groups} groups")


def _rotated(
    views: dict[Step, Selection],
    pairs: Iterable[tuple[tuple[Step, int], ...]],
    norms: Sequence[Step],
    hints: Hints,
) -> Iterator[Move]:
    for pair in pairs:
        widths = [views[step].widths[index] for step, index in pair]
        if max(widths) % min(widths):
            continue
        for way in ROTARY.permutations(min(widths), hints):
            changed: dict[Step, Selection] = {}
            for step, index in pair:
                changed[step] = _permuted(changed.get(step, views[step]), index, way)
            edits = {step.layer: taking(step, new) for step, new in changed.items()}
            after = [n for n in norms if n.event > pair[0][0].event and n.uses]
            for norm in (n for n in after if selection_of(n).widths[0] in (way.size, *widths)):
                edits[norm.layer] = Choice(_permuted(selection_of(norm), 0, way), None, norm.uses)
            yield Move(edits, None, way.label)


def _permuted(selection: Selection, index: int, way: Permutation) -> Selection:
    order: Op = way.op((selection.widths[index],), 0)
    return selection.with_part(index, selection.parts[index]._replace(order=order))
