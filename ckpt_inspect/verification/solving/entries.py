"""Write the steps of the last walk as a mapping, and fill in the tensors that no step reached."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from ...dtypes import is_float
from ...entries import Derived, Doubt, Entry
from ...frameworks.protocol import Slot
from ...mapping import Mapping
from ...ops.fitting import plain_fits
from ...ops.simplify import agree, simplified
from .choosing import Chooser
from .fillings import Filling, Recipe, recipes
from .layers import Layer
from .steps import Frame, Outcome, Step, claims_of, position_after
from .walk import Walk

FOUND = Doubt("pairing", "It was found by running, and no whole run has confirmed it.")
IDLE = Doubt("pairing", "The run did not use it. It takes a source that no other layer took.")
NO_SOURCE = "No layer of the source has its input, and none that is left fits it."


def mapping_from(
    chooser: Chooser, outcome: Outcome, hint: Mapping | None, doubted: Collection[object]
) -> tuple[Mapping, frozenset[str]]:
    """The mapping, and the tensors whose layers were shown to be right."""
    source, slots = chooser.source, chooser.target.adapter.slots
    used, idle = _without_idle(chooser, outcome)
    made: dict[int, tuple[Recipe | None, Doubt]] = {}
    fillings = [(step.layer, step.filling, FOUND) for step in used if step.filling]
    for layer, filling, doubt in (*_leftovers(chooser, used, idle), *fillings):
        for name, recipe in recipes(layer, filling, is_final=True):
            made[id(slots[name].tensor)] = recipe, doubt
    partners = {layer.path: filling.selection.layers[0].path for layer, filling, _ in fillings}
    entries, derived = [], [*source.derived]
    for name, slot in slots.items():
        entry, named = Entry(name, slot.shape, slot.dtype), hint.get(name) if hint else None
        recipe, doubt = made.get(id(slot.tensor), (None, IDLE))
        if recipe:
            derived += recipe.derived
            entry = _entry(chooser, entry, recipe, named)
            is_named = named and named.status == "sure" and named.recipe == entry.recipe
            entry = replace(entry.proposed("", [doubt]), why=doubt.text)
            entry = entry.judged_like(named) if named and is_named and doubt is IDLE else entry
        else:
            entry = _unreached(chooser, entry, slot, named, partners)
        entries.append(entry)
    mapping = Mapping(
        entries,
        source_tensors=source.weights,
        derived=_each_once([*(hint.derived.values() if hint else ()), *derived]),
        source_framework=source.weights.framework,
        target_framework=chooser.target.adapter.name,
    )
    wrong = {step.layer for step in used if not _is_shown(step) or step.layer in doubted}
    shown = (name for step in used if step.layer not in wrong for name in step.layer.names)
    return mapping, frozenset(shown)


def _is_shown(step: Step) -> bool:
    """One kernel or norm, with an input that is not zero, uses all of its tensors."""
    is_simple = step.layer.matrices <= 1 and len(step.layer.shapes) <= 4
    return is_simple and not step.differs and any(use.input.any() for use in step.uses)


def _each_once(derived: list[Derived]) -> list[Derived]:
    return list({one.name: one for one in derived}.values())


def _entry(chooser: Chooser, entry: Entry, recipe: Recipe, named: Entry | None) -> Entry:
    """Ops that the hint writes another way, to the same effect, stay as they are written."""
    sources, ops = recipe.sources, recipe.ops
    for constant in (d for d in chooser.source.derived if not d.sources and (d.name,) == sources):
        return replace(entry, sources=(), ops=(*constant.ops, *ops))
    if not recipe.derived and sources:
        shapes = tuple(chooser.source.tensors[name].shape for name in sources)
        ops = simplified(shapes[0], ops) if len(shapes) == 1 else ops
        if named and named.sources == sources and agree(shapes, named.ops, ops):
            ops = named.ops
    return replace(entry, sources=sources, ops=ops)


def _without_idle(chooser: Chooser, outcome: Outcome) -> tuple[list[Step], set[Layer]]:
    """The steps that count. A layer that shares its source, and that nothing depends on, only
    took it because no value could say otherwise."""
    ran = {name for step in outcome.steps if step.layer.observed for name in step.layer.names}
    steps = [s for s in outcome.steps if s.layer.observed or ran.isdisjoint(s.layer.names)]
    claims, idle = claims_of(list({step.layer: step for step in steps}.values())), set()
    root = Frame("", None, 0, chooser.target.inputs)
    for step in steps if outcome.has_passed else ():
        is_shared = step.filling and claims.count(step.filling.selection) > 1
        if is_shared and Walk(chooser, root, outcome.steps, shaken=[step.layer]).run().has_passed:
            idle.add(step.layer)
    return [step for step in steps if step.layer not in idle], idle


def _leftovers(
    chooser: Chooser, steps: list[Step], idle: set[Layer]
) -> Iterator[tuple[Layer, Filling, Doubt]]:
    target, claims = chooser.target, claims_of(steps)
    reached = {name for step in steps for name in step.layer.names}
    bare = (layer for layers in target.bare.values() for layer in layers)
    for layer in dict.fromkeys((*target.observed.values(), *bare, *idle)):
        if reached.isdisjoint(layer.names):
            around = layer.path.rpartition(".")[0].rpartition(".")[0]
            position = position_after([s for s in steps if s.layer.path.startswith(around)])
            offered = filter(claims.allow, chooser.nearby(layer, position, claims))
            if (choice := chooser.blind(layer, list(offered))) and choice.arrangement:
                claims.add(choice.selection)
                reached.update(layer.names)
                yield layer, Filling(choice.selection, choice.arrangement), IDLE


def _unreached(
    chooser: Chooser, entry: Entry, slot: Slot, named: Entry | None, partners: dict[str, str]
) -> Entry:
    """Counters, masks and tables that a model computes for itself, or a layer without a source."""
    if not is_float(slot.dtype):
        paths = {partners.get(owner) for owner in slot.owners}
        for name, weight in chooser.source.trace.weights.items():
            ways = plain_fits([weight.shape], entry.shape) if paths & set(weight.owners) else []
            if ways and not is_float(weight.dtype) and name in chooser.source.weights:
                found = replace(entry, sources=(name,), ops=ways[0])
                return found.proposed("It is the counter or index of the same layer.")
    if named and named.status in ("sure", "confirmed") and not is_float(slot.dtype):
        return named
    if not slot.is_trainable or not entry.size:
        return entry.kept("rule", "It is not trained, and the run took the model's own values.")
    return named if named and named.status == "keep" else replace(entry, why=NO_SOURCE)
