"""Experts that one side holds as a module each, and the other as a stack for each matrix."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

from ...entries import Derived
from ...naming.families import natural_key
from ...ops import Op
from .choosing import Chooser
from .fillings import Selection
from .layers import Layer, parent_of
from .moves import Move, exchanged
from .source import Source
from .steps import Choice, Step
from .target import Target

Twins = dict[Layer, list[Step]]  # a layer of the first expert, and that layer in each expert


def add_stacks(source: Source, target: Target) -> None:
    """Add the source's experts in the target's form, if it has another."""
    ours = [x for layers in target.bare.values() for x in layers]
    ours += [x for layer in target.observed.values() for x in layer.pieces]
    stacks = [x.shapes[0] for x in ours if _is_stack(x)]
    stored = [layer for layer in source.layers if not layer.computed]
    held = [sorted(layer.shapes[0]) for layer in filter(_is_stack, stored)]
    wanted = {(s[0], s[1] * s[2]) for s in stacks if sorted(s) not in held}
    for path, members in _expert_modules(source, stored) if wanted else ():
        if any((len(members), math.prod(layer.shapes[0])) in wanted for layer in members[0]):
            for alike in zip(*members, strict=True):
                _add_stacked(source, path, alike)
    sizes = {math.prod(x.shapes[0]) for x in target.observed.values() if _is_dense(x)}
    for layer in filter(_is_stack, stored):
        count, rows, columns = layer.shapes[0]
        has_twin = any(sorted(shape) == sorted(layer.shapes[0]) for shape in stacks)
        if not has_twin and sizes & {rows * columns, rows * columns / 2}:
            for index in range(count):
                _add_unstacked(source, layer, index)


def _is_stack(layer: Layer) -> bool:
    shape = layer.shapes[0]
    return not layer.observed and len(layer.shapes) == 1 and len(shape) == 3 and min(shape) > 1


def _is_dense(layer: Layer) -> bool:
    return layer.matrices == 1 and len(layer.shapes[0]) == 2


def _expert_modules(
    source: Source, stored: Sequence[Layer]
) -> Iterator[tuple[str, list[list[Layer]]]]:
    """The module that calls them, and each expert's layers: by name, or else as they ran."""
    held: dict[str, list[Layer]] = {}
    for layer in filter(_is_dense, stored):
        own = parent_of(layer.names[0]) if not layer.observed else layer.path
        for path in (own, parent_of(own)):
            held.setdefault(path, []).append(layer)
    alike: dict[object, list[str]] = {}
    for path, layers in held.items():
        alike.setdefault((parent_of(path), *sorted(x.shapes for x in layers)), []).append(path)
    for paths in (sorted(paths, key=natural_key) for paths in alike.values() if paths[1:]):
        members = [sorted(held[path], key=lambda x: x.names) for path in paths]
        names = {
            tuple(x.names[0].removeprefix(path) for x in layers)
            for path, layers in zip(paths, members, strict=True)
        }
        if len(names) > 1:
            members = [sorted(m, key=lambda x: (x.shapes, source.gap(x, 0))) for m in members]
        caller = parent_of(paths[0])
        while caller not in source.trace.calls_at:
            caller = parent_of(caller)
        yield caller, members


def _add_stacked(source: Source, path: str, alike: Sequence[Layer]) -> None:
    for index, names in enumerate(zip(*(layer.names for layer in alike), strict=True)):
        name = source.derive(Derived(f"{names[0]}:stacked", names, (Op("stack", axis=0),)))
        layer = Layer(path, (name,), (source.tensors[name].shape,), False, computed="stacked")
        layer.stands_for = () if index else tuple(alike)
        source.add(layer, ())
        layer.axes = (1, 2)[: len(layer.shapes[0]) - 1]


def _add_unstacked(source: Source, stack: Layer, index: int) -> None:
    whole, shape = stack.names[0], stack.shapes[0][1:]
    ops = Op("slice", axis=0, start=index, stop=index + 1), Op("reshape", shape=shape)
    name = source.derive(Derived(f"{whole}:{index}", (whole,), ops))
    layer = Layer(stack.path, (name,), (shape,), False, computed="unstacked")
    source.add(layer, ())
    source.stacks.setdefault(stack, []).append(layer)


def twins(blind: Sequence[Step]) -> Twins:
    """Blind layers in modules that are alike, and have one parent. Experts are in name order."""
    held: dict[str, list[Step]] = {}
    for step in (s for s in blind if s.filling and s.layer.observed and _is_dense(s.layer)):
        if step.filling and step.filling.selection.layers[0].computed == "unstacked":
            held.setdefault(parent_of(step.layer.path), []).append(step)
    members = [
        sorted(held[path], key=lambda step: (step.layer.shapes, step.event))
        for path in sorted(held, key=natural_key)
    ]
    if len(members) < 2 or len({tuple(s.layer.shapes for s in m) for m in members}) > 1:
        return {}
    return {alike[0].layer: list(alike) for alike in zip(*members, strict=True)}


def firsts(chooser: Chooser, offered: Sequence[Selection]) -> list[Selection]:
    """Those that take from the first expert of a stack."""
    first = {layers[0] for layers in chooser.source.stacks.values()}
    return [selection for selection in offered if first.issuperset(selection.layers)]


def spread(
    chooser: Chooser, edits: dict[Layer, Choice], alike: Twins
) -> Iterator[dict[Layer, Choice]]:
    """Give every expert what the first gets: from its own place in the stacks, and then shifted."""
    stacks = {layers[0]: layers for layers in chooser.source.stacks.values()}
    taken = [edits[layer].selection for layer in alike if layer in edits]
    count = min((len(stacks[x]) for selection in taken for x in selection.layers), default=1)
    for shift in range(count):
        made = dict(edits)
        for layer in alike.keys() & edits.keys():
            choice = edits[layer]
            for place, step in enumerate(alike[layer]):
                number = parent_of(step.layer.path).rpartition(".")[2]
                index = ((int(number) if number.isdecimal() else place) + shift) % count
                own = {first: stacks[first][index] for first in choice.selection.layers}
                made[step.layer] = choice._replace(selection=choice.selection.taken_from(own))
        yield made


def swaps(blind: Sequence[Step]) -> Iterator[Move]:
    """Two experts change places, in all of their matrices."""
    members = list(zip(*twins(blind).values(), strict=True))
    yield from (Move(exchanged(one, other)) for one, other in combinations(members, 2))
    stacked = [
        s for s in blind if s.filling and s.filling.selection.layers[0].computed == "stacked"
    ]
    counts = {step.layer.shapes[0][0] for step in stacked}
    for a, b in combinations(range(counts.pop()), 2) if len(counts) == 1 else ():
        yield Move({step.layer: _with_swapped(step, a, b) for step in stacked})


def _with_swapped(step: Step, a: int, b: int) -> Choice:
    assert step.filling is not None
    selection, arrangement = step.filling
    ops, order = arrangement.ops[0], list(range(step.layer.shapes[0][0]))
    if ops and ops[-1].name == "reorder":
        ops, order = ops[:-1], list(ops[-1]["order"])
    order[a], order[b] = order[b], order[a]
    ops += (Op("reorder", axis=0, order=order),) * (order != sorted(order))
    return Choice(selection, arrangement._replace(ops=(ops,)))
