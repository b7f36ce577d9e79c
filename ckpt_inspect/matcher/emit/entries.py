"""Turn pairs of layers into one entry for each of the target layer's tensors."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from ...entries import Candidate, Decider, Doubt, Entry
from ...ops import Op, Ops, Transpose
from ...ops.fitting import fits
from ...ops.simplify import agree
from ...tensor import Tensor
from ..layer import Layer, Pair, Rows, Side
from .ambiguities import Ambiguities, Ambiguity, Answer, answered
from .layer_ops import source_tensor

_FORGET_BIAS = Doubt(
    "encoding", "TensorFlow 1's cell adds forget_bias, usually 1, which this bias now holds."
)
_BOTH_BIASES = "The source holds a cell's two biases in one tensor. Derive each half, and add them."


def entry_for(
    tensor: Tensor, way: Candidate, evidence: str, *doubts: Doubt, by: Decider = "matcher"
) -> Entry:
    """`sure`, or `review` if there are doubts. A doubt without text is none."""
    entry = Entry(tensor.name, tensor.shape, tensor.dtype, way.sources, way.ops)
    return entry.proposed(evidence, [doubt for doubt in doubts if doubt.text], by)


def with_warning(entry: Entry, doubt: Doubt) -> Entry:
    """`review`, with this doubt in front of its former evidence or doubts."""
    if entry.status != "review":
        doubt = doubt._replace(text=f"{doubt.text} {entry.why}")
    return entry.doubted(doubt, first=True)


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
        ambiguity = self.ambiguities.about(pairs) if known else None
        for param, entry in known:
            if (
                ambiguity is None
                or ambiguity.topic in self._chosen
                or param not in ambiguity.params
            ):
                continue
            if not all(name in self._source.checkpoint for name in entry.sources):
                continue
            shapes = tuple(self._source.checkpoint[name].shape for name in entry.sources)
            for label, answer in ambiguity.answers.items():
                way = answered(pairs, param, answer)
                if way and way.sources == entry.sources and agree(shapes, way.ops, entry.ops):
                    self._chosen[ambiguity.topic] = label
                    break

    def _entries(self, pairs: Sequence[Pair]) -> Iterator[Entry]:
        layer = pairs[0].target.origin
        ambiguity, ops_by_param = self._ways(pairs)
        guessed = next((x.doubt for p in pairs for x in (p.target, p.source) if x.doubt), "")
        which = next((pair.doubt for pair in pairs if pair.doubt), "")
        pairing = Doubt("pairing", which or guessed)
        for param, tensor in layer.tensors.items():
            if ambiguity and ambiguity.refusal:
                yield Entry(tensor.name, tensor.shape, tensor.dtype, why=ambiguity.refusal)
                continue
            if param == "bias" and _lacks_room_for_cut_bias(pairs[0]):
                yield Entry(tensor.name, tensor.shape, tensor.dtype, why=_BOTH_BIASES)
                continue
            if special := _recurrent_bias(pairs[0], param):
                gates = _gate_ops(ambiguity, self._chosen, tensor) if special.sources else ()
                way = Candidate(special.sources, special.ops + gates)
                why = "One side has one bias where the other adds two."
                doubts = [ambiguity.doubt] if ambiguity else []
                doubts += [_FORGET_BIAS] if pairs[0].source.is_of_joined_kernel else []
                yield entry_for(tensor, way, why, pairing, *doubts)
                continue
            ops = ops_by_param[param]
            if ops is None:
                continue
            sources = tuple(t.name for pair in pairs if (t := source_tensor(pair, param)))
            why = pairs[0].why + _layout_note(pairs, ops)
            by: Decider = "matcher"
            turned = (pair.orientation_doubt for pair in pairs if param == "weight")
            doubt = Doubt("orientation", next(filter(None, turned), ""))
            if ambiguity and param in ambiguity.params:
                label = self._chosen.get(ambiguity.topic)
                if label in ambiguity.answers:
                    why, by = f"As you chose for a layer like it: {label}.", "answer"
                elif ambiguity.evidence:
                    why += f" {ambiguity.evidence}"
                else:
                    doubt = ambiguity.doubt
            yield entry_for(tensor, Candidate(sources, ops), why, pairing, doubt, by=by)

    def _ways(self, pairs: Sequence[Pair]) -> tuple[Ambiguity | None, dict[str, Ops | None]]:
        """The layer's ambiguity, and the ops for each parameter. Cached for its repeats."""
        key = tuple(
            (x.family, x.axes, x.rows, x.block, str(x.cuts), x.main.shape, len(x.tensors))
            for p in pairs
            for x in (p.target, p.source)
        )
        if key not in self._written or self.ambiguities.is_particular(pairs[0].target):
            ambiguity = self.ambiguities.about(pairs)
            ways = {}
            for param in pairs[0].target.tensors:
                answer = Answer()
                if ambiguity and param in ambiguity.params:
                    answer = _answer(ambiguity, self._chosen)
                way = answered(pairs, param, answer)
                ways[param] = way.ops if way else None
            self._written[key] = ambiguity, ways
        return self._written[key]


def _answer(ambiguity: Ambiguity, chosen: Mapping[str, str]) -> Answer:
    return ambiguity.answers.get(
        chosen.get(ambiguity.topic, ""), next(iter(ambiguity.answers.values()))
    )


def _gate_ops(ambiguity: Ambiguity | None, chosen: Mapping[str, str], tensor: Tensor) -> Ops:
    way = _answer(ambiguity, chosen).permutation if ambiguity else None
    return (way.op(tensor.shape, -1),) if way else ()


def _lacks_room_for_cut_bias(pair: Pair) -> bool:
    twin = pair.target.twin
    return bool(twin and "bias" not in twin.tensors and "bias" in (pair.source.cuts or {}))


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
    elif len(biases) == 1 and is_hidden and pair.source.is_of_joined_kernel:
        gates = (4, wanted[0] // 4)
        ones = (Op("fill", value=1, shape=(1, gates[1])), Op("resize", shape=gates, fill="zeros"))
        placed = (Op("reorder", axis=0, order=(1, 0, 2, 3)), Op("reshape", shape=wanted))
        return Candidate((), ones + placed)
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
    if any(isinstance(op, Transpose) for op in ops):
        return " The two sides store it in different layouts."
    return ""
