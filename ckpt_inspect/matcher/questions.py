"""Permutations that no shape shows. Each is asked, with the usual answers ready."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from ..mapping import Candidate
from ..ops import Op, recipes
from ..ops.fitting import fits
from . import layouts, vocabulary
from .layer import Layer, Pair, Side
from .wiring import is_bare_square, wire

AS_IT_IS = "as it is"


@dataclass(frozen=True)
class Answer:
    """`make(rank, axis)` gives an op for the target's outputs (`axis` 0) or its inputs (1)."""

    make: Callable[[int, int], Op] | None = None
    axis: int = 0
    groups: int = 1


@dataclass(frozen=True)
class Question:
    """The first answer is the best guess. Answers of one label mean the same in every layer."""

    topic: str
    text: str
    answers: dict[str, Answer] = field(default_factory=lambda: {AS_IT_IS: Answer()})
    roles: tuple[str, ...] = ("weight", "bias")


def answered(pairs: Sequence[Pair], role: str, answer: Answer) -> Candidate | None:
    wired = wire(pairs, role, answer.groups)
    if wired is None or answer.make is None:
        return wired
    layer = pairs[0].target.origin
    shape = layer.tensors[role].shape
    if role != "weight" and answer.axis == 1:
        return wired
    if role == "weight" and not layouts.is_matrix(layer):
        return None
    axis = layer.axes[answer.axis - 2] if role == "weight" else len(shape) - 1
    op = answer.make(len(shape), axis)
    return Candidate(wired.sources, (*wired.ops, op)) if fits([shape], (op,), shape) else None


class Questions:
    def __init__(self, target: Side, source: Side) -> None:
        self._target, self._source = target, source
        layers = list({x.family: x for side in (target, source) for x in side.layers}.values())
        has_positions = any(x.has("position", "relative", "cross") for x in layers)
        self._reads_text = any(
            x.kind == "table" and not x.has("position", "relative") for x in layers
        )
        self._may_rotate = self._reads_text and not has_positions
        self._channels_last = [layouts.stores_channels_last(side) for side in (target, source)]
        differ = len(set(self._channels_last)) > 1
        self._flattened = {} if not differ else _after_flatten(target) | _after_flatten(source)
        widths = [x.shape[0] for x in layers if x.has("is_k") and x.kind == "dense"]
        self._key_width = min(widths, default=0)

    def is_particular(self, layer: Layer) -> bool:
        """Whether the layer's repeats need not get the same question."""
        return layer in self._flattened

    def about(self, pairs: Sequence[Pair]) -> Question | None:
        target, source = pairs[0].target.origin, pairs[0].source.origin
        if len(target.shape) < 2:
            return None
        if target.has("ih", "hh") and source.has("ih", "hh"):
            return self._gates(target)
        if target in self._flattened and source in self._flattened:
            return self._flatten_order(
                self._flattened[target if self._target.in_run_order else source]
            )
        if is_bare_square(pairs[0]):
            flipped = Answer(lambda rank, axis: recipes.TRANSPOSE)
            text = "The matrix is square and stands outside any layer, so it may need a transpose."
            return Question(
                target.label, text, {AS_IT_IS: Answer(), "transposed": flipped}, ("weight",)
            )
        is_cut = pairs[0].target.rows is not None or pairs[0].source.rows is not None
        if target.templates[-2:] == source.templates[-2:] and not is_cut:
            return None
        return next(self._by_name(pairs, target, source, is_cut), None)

    def _by_name(
        self, pairs: Sequence[Pair], target: Layer, source: Layer, is_cut: bool
    ) -> Iterator[Question]:
        pieces = [layer for pair in pairs for layer in (pair.target, pair.source)]
        attends = any(x.has("is_q", "is_k", "is_v", "is_qkv", "kv") for x in pieces)
        fused = [x.origin for x in pieces if (x.rows and not x.stacked) or x.has("is_qkv", "kv")]
        is_renamed = is_cut or target.own_name != source.own_name
        if attends and is_renamed and not all(map(self._is_blockwise, fused)):
            yield self._fused_order(target, is_cut)
        if self._may_rotate and any(x.has("is_q", "is_k", "is_qkv") for x in pieces):
            yield self._rotary(pairs)
        halves = {
            AS_IT_IS: Answer(),
            "halves swapped": Answer(lambda rank, axis: recipes.reorder(axis, (1, 0))),
        }
        is_chunked = target.shape[0] > target.shape[1] and target.shape[0] % target.shape[1] == 0
        if target.kind == "dense" and is_chunked and any(x.has("modulation") for x in pieces):
            text = "Its outputs are cut into scales and shifts, which authors order differently."
            yield Question(f"halves of {target.family}", text, halves)
        gated = [
            x.origin for x in pieces if (x.rows and x.has("is_gate", "is_up")) or x.has("gateup")
        ]
        names_order = all(x.has("gateup") for x in (gated if is_cut else (target, source)))
        if gated and not attends and not names_order and not all(x.stacked for x in gated):
            yield Question("gate and up", "The names do not say which half is the gate.", halves)
        if source.has("orig", "direction") != target.has("orig", "direction"):
            yield Question(
                "reparametrised",
                "One side stores this weight before it is normalised or pruned.",
                roles=("weight",),
            )
        is_flax = [side.framework == "flax" for side in (self._target, self._source)]
        if (
            target.kind == "conv"
            and is_flax[0] != is_flax[1]
            and any(x.has("deconv") for x in pieces)
        ):
            yield Question(
                "deconv", "Flax stores a transposed convolution flipped.", roles=("weight",)
            )

    def _is_blockwise(self, fused: Layer) -> bool:
        if fused.own_name in vocabulary.BLOCKWISE_QKV:
            return True
        return not self._reads_text and fused.kind == "dense" and fused.own_name in ("qkv", "kv")

    def _fused_order(self, target: Layer, is_cut: bool) -> Question:
        answers = {AS_IT_IS: Answer()}
        width = self._key_width if is_cut else target.whole[0] // 3
        for heads in recipes.head_counts(width):
            size = width // heads
            if is_cut and heads > 1:
                answers[f"interleaved by head, head size {size}"] = Answer(groups=heads)
            for to_blocks in () if is_cut else (True, False):
                way = "from heads to blocks" if to_blocks else "from blocks to heads"
                make = partial(recipes.per_head, heads=heads, to_blocks=to_blocks)
                answers[f"{way}, head size {size}"] = Answer(make)
        text = "A fused layer can hold q, k and v as three blocks, or head by head."
        return Question("fused attention", text, answers)

    def _rotary(self, pairs: Sequence[Pair]) -> Question:
        answers = {AS_IT_IS: Answer()}
        target = pairs[0].target.origin
        is_alone = len(pairs) == 1 and not target.has("is_qkv")
        for heads in recipes.head_counts(target.whole[0]) if is_alone else ():
            size = target.whole[0] // heads
            for to_halves in (True, False) if self._key_width % size == 0 else ():
                way = "pairs to halves" if to_halves else "halves to pairs"
                make = partial(recipes.rotary, heads=heads, to_halves=to_halves)
                answers[f"rotary {way}, head size {size}"] = Answer(make)
        text = (
            "With rotary positions, q and k can hold their pairs side by side or half a head apart."
        )
        return Question("rotary", text, answers)

    def _flatten_order(self, channels: int) -> Question:
        to_first = self._channels_last[1]
        make = partial(recipes.flatten_order, channels=channels, to_channels_first=to_first)
        text = "It follows a flattened feature map, and one side has channels last."
        answers = {"inputs reordered": Answer(make, axis=1), AS_IT_IS: Answer()}
        return Question("flatten", text, answers, ("weight",))

    def _gates(self, target: Layer) -> Question | None:
        sides = (self._target, self._source)
        hidden = next(
            (
                x.shape[1]
                for x in self._target.layers
                if x.has("hh") and x.path[:-1] == target.path[:-1]
            ),
            0,
        )
        count = target.whole[0] // hidden if hidden else 0
        if count not in vocabulary.USUAL_GATES:
            return None
        usual = vocabulary.USUAL_GATES[count]
        want, have = (vocabulary.GATES.get(side.framework, {}).get(count, usual) for side in sides)
        if want == have and all(layouts.usual_inputs_first(side) is not None for side in sides):
            return None
        answers = {}
        for order in dict.fromkeys((have, want, *vocabulary.OTHER_GATES[count])):
            moves = tuple(order.index(gate) for gate in want)
            reorder = Answer(lambda rank, axis, moves=moves: recipes.reorder(axis, moves))  # type: ignore[misc]
            answers[AS_IT_IS if order == want else f"gates from {order} to {want}"] = (
                Answer() if order == want else reorder
            )
        return Question(
            f"{count} gates", "Frameworks order a recurrent layer's gates differently.", answers
        )


def _after_flatten(side: Side) -> dict[Layer, int]:
    """Dense layers whose inputs are several pixels of a convolution's channels, with how many."""
    found: dict[Layer, int] = {}
    made = Counter(layer.shape[0] for layer in side.layers if layer.kind in ("dense", "conv"))
    convs = [_channels(layer) for layer in side.layers if layer.kind == "conv"]
    normed = {layer.shape[0] for layer in side.layers if layer.kind == "vector"} - set(made)
    channels = convs[-1] if convs else 0
    for layer in side.layers:
        if layer.kind == "conv":
            channels = _channels(layer)
        elif layer.kind == "dense" and channels and layer.rows is None:
            outputs, inputs = layer.shape
            is_fed = made[inputs] > (outputs == inputs) and not side.in_run_order
            if inputs > channels and inputs % channels == 0 and not is_fed and inputs not in normed:
                found[layer] = channels
            channels *= not side.in_run_order or layer.has("se")
    return found


def _channels(conv: Layer) -> int:
    """MindSpore can store a depthwise kernel as [1, channels, height, width]."""
    return conv.shape[conv.shape[0] == 1]
