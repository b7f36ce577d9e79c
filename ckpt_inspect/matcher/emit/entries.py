"""Turn pairs of layers into one entry for each of the target layer's tensors."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from ...checkpoint import Tensor
from ...mapping import Candidate, Entry, Status
from ...ops import Op, Ops
from ...ops.fitting import fits
from ...ops.simplify import agree
from ..layer import Layer, Pair, Rows, Side
from .ambiguities import Ambiguities
from .answers import Ambiguity, Answer, answered
from .layer_ops import source_tensor

ANSWERED = "As you chose"
GUESSED = "A guess."


def entry_for(tensor: Tensor, way: Candidate, why: str, doubt: str = "") -> Entry:
    status: Status = "review" if doubt else "sure"
    return Entry(
        tensor.name, tensor.shape, tensor.dtype, way.sources, way.ops, status, doubt or why
    )


def _by_target(pairs: Sequence[Pair], target: Side) -> dict[Layer, list[Pair]]:
    """Each target layer whose pieces are all paired, with its pairs in the order of the rows."""
    found: dict[Layer, list[Pair]] = {}
    for pair in sorted(pairs, key=lambda pair: pair.target.first_row):
        found.setdefault(pair.target.origin, []).append(pair)
    paired = {pair.target for pair in pairs}
    for layer in target.layers:
        if layer not in paired:
            found.pop(layer.origin, None)
    return {layer: _rejoined(pieces) for layer, pieces in found.items()}


def _rejoined(pairs: list[Pair]) -> list[Pair]:
    """Merge consecutive pieces that cover one source layer in order, so that it is not cut."""
    if len(pairs) == 1:
        return pairs
    result = []
    for source, group in groupby(pairs, lambda pair: pair.source.origin):
        run = list(group)
        rows = [(p.source.rows, p.target.rows) for p in run if p.source.rows and p.target.rows]
        bounds = [
            0,
            *(n for theirs, _ in rows for n in (theirs.start, theirs.stop)),
            source.whole[0],
        ]
        if len(rows) > 1 and bounds[::2] == bounds[1::2]:
            span = replace(run[0].target, rows=Rows(rows[0][1].start, rows[-1][1].stop))
            doubt = next((pair.doubt for pair in run if pair.doubt), "")
            run = [Pair(span, source, run[0].why, doubt)]
        result += run
    return result


class EntryWriter:
    def __init__(
        self, pairs: Sequence[Pair], target: Side, source: Side, settled: Mapping[str, Entry]
    ) -> None:
        self.layers = _by_target(pairs, target)
        self.ambiguities = Ambiguities(target, source)
        self._source = source
        self._chosen: dict[str, str] = {}
        self._written: dict[Hashable, tuple[Ambiguity | None, dict[str, Ops | None]]] = {}
        for pieces in self.layers.values() if settled else ():
            self._learn(pieces, settled)

    def entries(self) -> Iterator[Entry]:
        for pieces in self.layers.values():
            yield from self._entries(pieces)

    def _learn(self, pairs: Sequence[Pair], settled: Mapping[str, Entry]) -> None:
        """Record the layout that a settled entry uses, for all layers with the same ambiguity."""
        tensors = pairs[0].target.tensors
        known = [(param, settled[t.name]) for param, t in tensors.items() if t.name in settled]
        question = self.ambiguities.about(pairs) if known else None
        for param, entry in known:
            if question is None or question.topic in self._chosen or param not in question.params:
                continue
            shapes = tuple(self._source.checkpoint[name].shape for name in entry.sources)
            for label, answer in question.answers.items():
                way = answered(pairs, param, answer)
                if way and way.sources == entry.sources and agree(shapes, way.ops, entry.ops):
                    self._chosen[question.topic] = label
                    break

    def _entries(self, pairs: Sequence[Pair]) -> Iterator[Entry]:
        layer = pairs[0].target.origin
        question, ops_by_param = self._ways(pairs)
        guessed = next((x.doubt for p in pairs for x in (p.target, p.source) if x.doubt), "")
        which = next((pair.doubt for pair in pairs if pair.doubt), "")
        for param, tensor in layer.tensors.items():
            if special := _recurrent_bias(pairs[0], param):
                why = "One side has one bias where the other adds two."
                asked = question.text if question else ""
                gates = tuple(
                    op for op in _gate_ops(question, self._chosen, tensor) if special.sources
                )
                yield entry_for(
                    tensor, Candidate(special.sources, special.ops + gates), why, which or asked
                )
                continue
            ops = ops_by_param[param]
            if ops is None:
                continue
            sources = tuple(t.name for pair in pairs if (t := source_tensor(pair, param)))
            why, doubt = pairs[0].why + _layout_note(pairs, ops), ""
            if question and param in question.params:
                label = self._chosen.get(question.topic)
                if label in question.answers:
                    why = f"{ANSWERED} for a layer like it: {label}."
                else:
                    doubt = question.text
            if param == "weight":
                doubt = doubt or next((p.layout_doubt for p in pairs if p.layout_doubt), "")
            if which or guessed:
                doubt = f"{GUESSED} {which or guessed} {doubt}".strip()
            yield entry_for(tensor, Candidate(sources, ops), why, doubt)

    def _ways(self, pairs: Sequence[Pair]) -> tuple[Ambiguity | None, dict[str, Ops | None]]:
        """The layer's ambiguity, and the ops for each parameter. Cached for its repeats."""
        key = tuple(
            (x.family, x.axes, x.rows, x.block, x.main.shape, len(x.tensors))
            for p in pairs
            for x in (p.target, p.source)
        )
        if key not in self._written or self.ambiguities.is_particular(pairs[0].target):
            question = self.ambiguities.about(pairs)
            ways = {}
            for param in pairs[0].target.tensors:
                answer = Answer()
                if question and param in question.params:
                    answer = _answer(question, self._chosen)
                way = answered(pairs, param, answer)
                ways[param] = way.ops if way else None
            self._written[key] = question, ways
        return self._written[key]


def _answer(question: Ambiguity, chosen: Mapping[str, str]) -> Answer:
    return question.answers.get(
        chosen.get(question.topic, ""), next(iter(question.answers.values()))
    )


def _gate_ops(question: Ambiguity | None, chosen: Mapping[str, str], tensor: Tensor) -> Ops:
    make = _answer(question, chosen).make if question else None
    return (make(len(tensor.shape), len(tensor.shape) - 1),) if make else ()


def _recurrent_bias(pair: Pair, param: str) -> Candidate | None:
    """Keras keeps one bias, or both in one tensor, where others keep one for each kernel."""
    if param != "bias" or not (pair.target.twin and pair.source.twin):
        return None
    wanted = pair.target.tensors[param].shape
    is_hidden = pair.target.has("hh")
    first, second = (
        (pair.source.twin, pair.source) if is_hidden else (pair.source, pair.source.twin)
    )
    biases = [x.tensors["bias"] for x in (first, second) if "bias" in x.tensors]
    way: Ops = ()
    if len(biases) == 2 and "bias" not in pair.target.twin.tensors:
        way = (Op("stack", axis=0) if len(wanted) == 2 else Op("sum"),)
    elif len(biases) == 1 and len(biases[0].shape) == 2 and len(wanted) == 1:
        way = (
            Op("slice", axis=0, start=int(is_hidden), stop=is_hidden + 1),
            Op("reshape", shape=wanted),
        )
    elif len(biases) == 1 and is_hidden:
        return Candidate((), (Op("fill", value=0, shape=wanted),))
    if way and fits([bias.shape for bias in biases], way, wanted):
        return Candidate(tuple(bias.name for bias in biases), way)
    return None


def _layout_note(pairs: Sequence[Pair], ops: Ops) -> str:
    if len(pairs) > 1:
        return f" The target holds {len(pairs)} layers in one."
    if pairs[0].source.rows:
        return " The source holds several layers in one."
    if any(op.name == "transpose" for op in ops):
        return " The two sides store it in different layouts."
    return ""
