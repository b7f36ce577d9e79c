"""Rank the other ways to fill a target: other layouts, other sources, resizing and fills."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from ...entries import Candidate, Entry
from ...mapping.questions import Choice
from ...ops import TRANSPOSE, Op, Ops, resizes
from ...ops.fitting import fits
from ...tensor import Tensor
from .. import settings, vocabulary
from ..assign import similarity
from ..layer import Layer, Pair, Side
from .ambiguities import Ambiguities, answered, interleaved, without_rule
from .choices import choice_for
from .layer_ops import way_between
from .unpaired import overlap


class CandidateFinder:
    def __init__(
        self,
        target: Side,
        source: Side,
        pairs: Mapping[Layer, Sequence[Pair]],
        ambiguities: Ambiguities,
        by_names: Mapping[str, Entry],
        tensors: Mapping[str, Tensor],
        encoded: Container[str],
    ) -> None:
        """`tensors` are all stored and derived sources. `encoded` targets are stored in parts."""
        self._tensors, self._encoded = tensors, encoded
        self._target, self._source = target, source
        self._pairs, self._ambiguities, self._by_names = pairs, ambiguities, by_names

    @cached_property
    def _layers(self) -> tuple[dict[str, list[Layer]], dict[str, list[Layer]]]:
        ours = self._target.layers_by_tensor()
        return {
            n: x for n, x in ours.items() if n not in self._encoded
        }, self._source.layers_by_tensor()

    @cached_property
    def _taken(self) -> dict[Layer, Layer]:
        return {pair.source: pair.target for pairs in self._pairs.values() for pair in pairs}

    def candidates(self, entry: Entry) -> list[Candidate]:
        known = ((entry, 1.0), (self._by_names[entry.target], settings.BY_NAMES))
        found = [Candidate(e.sources, e.ops, e.why, score) for e, score in known if e.is_filled]
        if entry.target in self._layers[0]:
            layer = self._layers[0][entry.target][0].origin
            param = layer.param_of(entry.target)
            found += self._variants(layer, param, entry)
            others = sorted(self._others(layer, param), key=lambda way: -way.score)
            found += others[: settings.OTHER_SOURCES]
            if not entry.is_filled:
                found += self._made_to_fit(layer, param, entry)
        source = self._tensors
        best: dict[object, Candidate] = {}
        for way in sorted(found, key=lambda candidate: -candidate.score):
            if all(n in source for n in way.sources) and fits(
                [source[n].shape for n in way.sources], way.ops, entry.shape
            ):
                best.setdefault(way.recipe, way)
        return list(best.values())

    def ops_for(self, entry: Entry, sources: tuple[str, ...]) -> Ops | None:
        ours, theirs = self._layers
        if entry.target not in ours or not all(name in theirs for name in sources):
            return None
        pieces = sorted(ours[entry.target], key=lambda x: x.first_row)
        param = pieces[0].param_of(entry.target)
        if len(pieces) != len(sources):
            return None
        pairs = []
        for piece, name in zip(pieces, sources, strict=True):
            fitting = [other for other in theirs[name] if similarity.fit_of(piece, other)]
            if not fitting:
                return None
            pairs.append(Pair(piece, max(fitting, key=lambda other: overlap(piece, other))))
        way = way_between(pairs, param)
        return way.ops if way and way.sources == sources else None

    def choice(self, entry: Entry) -> Choice | None:
        """The first of the entry's doubts that has a list of answers."""
        layers = self._layers[0].get(entry.target)
        pairs = self._pairs.get(layers[0].origin, ()) if layers else ()
        return choice_for(entry, pairs, self._ambiguities, self._source.averages)

    def _variants(self, layer: Layer, param: str, entry: Entry) -> Iterator[Candidate]:
        """The same sources in another layout, and their moving average."""
        pairs = self._pairs.get(layer, ())
        ambiguity = self._ambiguities.about(pairs) if pairs else None
        if pairs and ambiguity and param in ambiguity.params:
            for place, (label, answer) in enumerate(ambiguity.answers.items()):
                if way := answered(pairs, param, answer):
                    score = settings.LAYOUT - settings.LAYOUT_STEP * place
                    yield replace(way, why=f"The same source, {label}.", score=score)
        cut = [x for pair in pairs for x in (pair.target, pair.source) if x.rows]
        if pairs and cut and not cut[0].stacked:
            for label, answer in interleaved(min(x.shape[0] for x in cut)).items():
                if cut[0].has(*vocabulary.QKV) and (way := answered(pairs, param, answer)):
                    yield replace(
                        way, why=f"The same source, {label}.", score=settings.UNLIKELY_LAYOUT
                    )
        for label, answer in without_rule(layer) if pairs else ():
            if way := answered(pairs, param, answer):
                yield replace(way, why=f"The same source, {label}.", score=settings.ANY_LAYOUT)
        if entry.sources and len(entry.shape) == 2 and entry.shape[0] == entry.shape[1]:
            is_transposed = entry.ops[-1:] == (TRANSPOSE,)
            ops = entry.ops[:-1] if is_transposed else (*entry.ops, TRANSPOSE)
            why = f"The same source, {'not ' * is_transposed}transposed."
            is_doubted = any(pair.orientation_doubt for pair in pairs)
            score = settings.DOUBTED_TRANSPOSE if is_doubted else settings.TRANSPOSE
            yield Candidate(entry.sources, ops, why, score)
        averages = self._source.averages
        if entry.sources and all(name in averages for name in entry.sources):
            names = tuple(averages[name] for name in entry.sources)
            yield Candidate(names, entry.ops, "Its moving average.", settings.MOVING_AVERAGE)

    def _others(self, layer: Layer, param: str) -> Iterator[Candidate]:
        pairs = list(self._pairs.get(layer, ()))
        if len(pairs) > 1:
            *first, one, last = pairs
            swapped = [*first, Pair(one.target, last.source), Pair(last.target, one.source)]
            if len(pairs) <= settings.MOST_SWAPPED_PARTS and (way := way_between(swapped, param)):
                why = "The last two parts the other way round."
                yield replace(way, why=why, score=settings.SWAPPED_PARTS)
            return
        fitting = [
            x
            for x in self._source.layers
            if x.shape_class == layer.shape_class and similarity.fit_of(layer, x)
        ]
        partner = pairs[0].source if pairs else layer
        fitting.sort(key=lambda other: -overlap(layer, other) - _nearness(partner, other))
        for other in fitting[: settings.OTHER_SOURCES_TRIED]:
            if way := way_between([Pair(layer, other)], param):
                likely = (overlap(layer, other) + _nearness(partner, other)) / 2
                taker = self._taken.get(other)
                use = (
                    f"it now fills {taker.label}" if taker and taker is not layer else "it is free"
                )
                is_alike = overlap(layer, other) > settings.ALIKE_OVERLAP
                names = "the names are alike" if is_alike else "the names differ"
                free = settings.OTHER_SOURCE_TAKEN if taker else settings.OTHER_SOURCE_FREE
                score = settings.OTHER_SOURCE * similarity.fit_of(layer, other)
                score *= settings.OTHER_SOURCE_NAME * likely + free
                yield replace(
                    way, why=f"The shape fits, {names}, and {use}.", score=round(score, 3)
                )

    def _made_to_fit(self, layer: Layer, param: str, entry: Entry) -> Iterator[Candidate]:
        if (
            layer in self._pairs
            and param in vocabulary.NEUTRAL_VALUES
            and (param != "weight" or layer.kind == "vector")
        ):
            fill = Op("fill", value=vocabulary.NEUTRAL_VALUES[param], shape=entry.shape)
            why = "The value at which it changes nothing."
            yield Candidate((), (fill,), why, settings.NEUTRAL_FILL)
            return
        spare = [
            x
            for x in self._source.layers
            if x not in self._taken
            and param in x.tensors
            and x.kind == layer.kind
            and x.rows is None
        ]
        spare = [x for x in spare[: settings.MOST_RESIZABLE] if len(x.shape) == len(layer.shape)]
        spare.sort(key=lambda x: -overlap(layer, x) - settings.RESIZED_AXIS * _equal_axes(layer, x))
        for place, other in enumerate(spare[: settings.RESIZED_SOURCES]):
            score = settings.RESIZED + settings.RESIZED_NAME * overlap(layer, other) ** 2
            score -= settings.RESIZED_STEP * place
            tensor, turn = (
                other.tensors[param],
                _transpose(other, layer) if param == "weight" else (),
            )
            have = tuple(tensor.shape[a] for a in turn[0]["axes"]) if turn else tensor.shape
            for recipe in resizes(have, entry.shape):
                why = f"{other.label} has another size: {recipe.label}. This changes the values."
                yield Candidate((tensor.name,), (*turn, *recipe.ops), why, score)


def _equal_axes(one: Layer, other: Layer) -> int:
    return sum(a == b for a, b in zip(one.shape, other.shape, strict=True))


def _transpose(source: Layer, target: Layer) -> Ops:
    if source.axes == target.axes or len(source.axes) != len(target.axes):
        return ()
    return (
        Op("transpose", axes=[source.axes[target.axes.index(a)] for a in range(len(target.axes))]),
    )


def _nearness(one: Layer, other: Layer) -> float:
    """The share of the first path that is a prefix of the second."""
    shared = next(
        (i for i, (a, b) in enumerate(zip(one.path, other.path, strict=False)) if a != b),
        len(one.path),
    )
    return shared / max(len(one.path), 1)
