"""Find layers whose shapes agree but whose values may be in another order, and the likely orders.

The orders come from the catalogue in `ops.layouts`. The rules here say when each is in doubt."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ...entries import Candidate, Doubt
from ...ops import TRANSPOSE, Op, Ops, layouts
from ...ops.fitting import fits
from ...ops.layouts import Permutation
from .. import vocabulary
from ..layer import KERNELS, Layer, Pair, Side
from ..parse import canonical
from ..parse.conventions import conventions, stated_head_size
from .layer_ops import is_bare_square, way_between

_KERNEL = ("weight",)
_DOUBTS = {
    "bare": Doubt(
        "orientation",
        "The matrix is square and stands outside any layer, so it may need a transpose.",
    ),
    "deconv": Doubt(
        "orientation",
        "Flax stores a transposed convolution flipped, unless transpose_kernel is set.",
    ),
    "flatten": Doubt(
        "layout", "It follows a flattened feature map, and one side has channels last."
    ),
    "fused": Doubt("layout", "A fused layer can hold q, k and v as three blocks, or head by head."),
    "gated": Doubt(
        "layout",
        "A fused gate and up layer holds them as two halves, in either order, or row by row.",
    ),
    "gates": Doubt("layout", "Frameworks order a recurrent layer's gates differently."),
    "modulation": Doubt(
        "layout", "Its outputs are cut into scales and shifts, which authors order differently."
    ),
    "raw": Doubt("encoding", "One side stores this weight before it is normalised or pruned."),
    "shuffle": Doubt(
        "layout", "It may feed a pixel shuffle, whose channels frameworks order differently."
    ),
    "rotary": Doubt(
        "layout",
        "With rotary positions, the pairs in q and k lie side by side or half a head apart.",
    ),
}
_RESET = (
    "One GRU applies its reset gate before the recurrent product (Keras' reset_after=False), and "
    "the other after it. No weights make them agree: write a cell that resets at the same place."
)
# The catalogue's rows that a rule below offers where they apply. Any other is offered everywhere.
_HAVE_RULES = (
    *(layouts.ROTARY, layouts.PER_HEAD, layouts.SWAPPED_PARTS, layouts.ROW_BY_ROW),
    layouts.GROUPED,
    *(layouts.GATES, layouts.FLATTEN, layouts.PIXEL_SHUFFLE),
)


@dataclass(frozen=True)
class Answer:
    """A permutation of the target's outputs or inputs, or fused parts interleaved in `groups`.

    `then` are further ops on the kernel.
    """

    permutation: Permutation | None = None
    on_inputs: bool = False
    groups: int = 1
    then: Ops = ()


Answers = dict[str, Answer]  # by label, which means the same for every layer
_UNCHANGED = {"as it is": Answer()}


@dataclass(frozen=True)
class Ambiguity:
    """The first answer is the best guess. The user's answer holds for the whole `topic`.

    With `evidence`, the sides' own descriptions show that the first answer is right.
    With `refusal`, none is.
    """

    topic: str
    doubt: Doubt
    answers: Answers
    params: tuple[str, ...]
    evidence: str = ""
    refusal: str = ""


def answered(pairs: Sequence[Pair], param: str, answer: Answer) -> Candidate | None:
    """The sources and ops that an answer gives one parameter, if it can apply."""
    plain = way_between(pairs, param, answer.groups)
    if plain and answer.then:
        return Candidate(plain.sources, plain.ops + answer.then)
    if plain is None or answer.permutation is None or (answer.on_inputs and param != "weight"):
        return plain
    layer = pairs[0].target.origin
    shape, axis = layer.tensors[param].shape, -1
    if param == "weight":
        if layer.kind != "conv" and not canonical.is_matrix(layer):
            return None
        axis = (layer.axes if layer.kind == "conv" else layer.axes[-2:])[answer.on_inputs]
    if not shape or not shape[axis]:
        return None
    op = answer.permutation.op(shape, axis)
    return Candidate(plain.sources, (*plain.ops, op)) if fits([shape], (op,), shape) else None


def interleaved(key_width: int, stated_size: int = 0) -> Answers:
    """For q, k and v that one side keeps apart, and the other fuses head by head."""
    return _UNCHANGED | {
        f"interleaved by head, head size {size}": Answer(groups=key_width // size)
        for size in (stated_size, *layouts.head_sizes(key_width, ()))
        if 0 < size < key_width and key_width % size == 0
    }


def without_rule(layer: Layer) -> Iterator[tuple[str, Answer]]:
    """The permutations that fit a kernel, of those layouts that no rule here looks for."""
    for layout in layouts.LAYOUTS if layer.kind in KERNELS else ():
        if layout not in _HAVE_RULES and (layer.kind == "dense" or layout.in_kernels):
            on_inputs = layout.acts_on == "inputs"
            for way in layout.permutations(layer.shape[on_inputs], None):
                yield way.label, Answer(way, on_inputs)


def _unchanged_or(ways: Iterable[Permutation]) -> Answers:
    return _UNCHANGED | {way.label: Answer(way) for way in ways}


def _ask(
    rule: str,
    answers: Answers = _UNCHANGED,
    scope: object = "",
    params: tuple[str, ...] = ("weight", "bias"),
) -> Ambiguity:
    """One answer holds for all ambiguities of this rule, or for those with the same `scope`."""
    return Ambiguity(f"{rule} {scope}", _DOUBTS[rule], answers, params)


class Ambiguities:
    def __init__(self, target: Side, source: Side) -> None:
        self._sides = (target, source)
        layers = list({x.family: x for side in self._sides for x in side.layers}.values())
        tables = [layer for layer in layers if layer.kind == "table"]
        self._reads_text = any(not table.has(*vocabulary.POSITIONS) for table in tables)
        has_positions = any(layer.has(*vocabulary.POSITIONS, "cross") for layer in layers)
        self._may_rotate = self._reads_text and not has_positions
        self._channels_last = [canonical.stores_channels_last(side) for side in self._sides]
        differ = len(set(self._channels_last)) > 1
        self._flattened = _after_flatten(target) | _after_flatten(source) if differ else {}
        keys = [layer.shape[0] for layer in layers if layer.has("is_k") and layer.kind == "dense"]
        self._key_width = min(keys, default=0)
        self._conventions = [conventions(side) for side in self._sides]
        self._head_size = stated_head_size(self._sides)

    def is_particular(self, layer: Layer) -> bool:
        """Whether its ambiguity depends on its position, and so may differ from its repeats'."""
        return layer in self._flattened

    def about(self, pairs: Sequence[Pair]) -> Ambiguity | None:
        target, source = pairs[0].target.origin, pairs[0].source.origin
        if len(target.shape) < 2:
            return None
        if target.twin and source.twin:
            return self._gates(target if target.has("hh") else target.twin, source)
        if target in self._flattened and source in self._flattened:
            channels = self._flattened[target if self._sides[0].in_run_order else source]
            way = layouts.flatten_order(channels, to_channels_first=self._channels_last[1])
            offered = {"inputs reordered": Answer(way, on_inputs=True)} | _UNCHANGED
            return _ask("flatten", offered, params=_KERNEL)
        if is_bare_square(pairs[0]):
            transposed = Permutation("transposed", lambda *_: TRANSPOSE)
            return _ask("bare", _unchanged_or([transposed]), target.family, _KERNEL)
        if self._may_be_flipped(target, source):
            return _ask("deconv", _flipped(target) | _UNCHANGED, params=_KERNEL)
        is_cut = pairs[0].target.rows is not None or pairs[0].source.rows is not None
        if target.templates[-2:] == source.templates[-2:] and not is_cut:
            return None
        pieces = [layer for pair in pairs for layer in (pair.target, pair.source)]
        attends = any(x.has(*vocabulary.MAKES_QKV) for x in pieces)
        ask = self._about_attention if attends else self._about_others
        return next(ask(pieces, target, source, is_cut), None)

    def _about_attention(
        self, pieces: list[Layer], target: Layer, source: Layer, is_cut: bool
    ) -> Iterator[Ambiguity]:
        outputs, key_width = target.whole[0], self._key_width
        fused = [x.origin for x in pieces if x.rows or x.has("is_qkv", "kv")]
        is_renamed = is_cut or target.own_name != source.own_name
        want, have = self._conventions
        is_stated = None not in (want.pairs_rotary, have.pairs_rotary)
        rotates = want.pairs_rotary != have.pairs_rotary if is_stated else self._may_rotate
        rotates = rotates and any(x.has(*vocabulary.MAKES_QK) for x in pieces)
        if is_renamed and not all(map(self._is_blockwise, fused)):
            ways = [
                *self._offered(layouts.PER_HEAD, outputs),
                *self._offered(layouts.GROUPED, outputs),
            ]
            answers = _unchanged_or(ways)
            asked = _ask("fused", interleaved(key_width, self._head_size) if is_cut else answers)
            if rotates:
                yield replace(
                    asked, doubt=Doubt("layout", f"{asked.doubt.text} {_DOUBTS['rotary'].text}")
                )
            elif is_cut or None in (want.groups_qkv, have.groups_qkv):
                yield asked
            elif want.groups_qkv != have.groups_qkv:
                yield self._stated(
                    asked, "from heads" if want.groups_qkv else "from blocks to heads"
                )
        if rotates:
            is_alone = len(pieces) == 2 and not target.has("is_qkv")
            ways = self._offered(layouts.ROTARY, outputs) if is_alone else []
            asked = _ask("rotary", _unchanged_or(w for w in ways if key_width % w.size == 0))
            way = "rotary halves" if want.pairs_rotary else "rotary pairs"
            yield self._stated(asked, way) if is_stated else asked

    def _offered(self, layout: layouts.Layout, outputs: int) -> list[Permutation]:
        """The usual head sizes, after the one that a description gives."""
        size = self._head_size
        stated = layout.permutations(outputs, [size]) if size else ()
        return [*(way for way in stated if way.size == size), *layout.permutations(outputs, None)]

    def _stated(self, asked: Ambiguity, direction: str) -> Ambiguity:
        """Put first the answers that go in this direction. With the head size, that settles it."""
        ways = {label: way for label, way in asked.answers.items() if label.startswith(direction)}
        label, first = next(iter(ways.items()), ("", Answer()))
        is_shown = first.permutation and first.permutation.size == self._head_size
        want, have = (side.stated_by for side in self._conventions)
        evidence = f"From the layout of {have} to that of {want}: {label}." if is_shown else ""
        return replace(asked, answers=ways | asked.answers, evidence=evidence)

    def _about_others(
        self, pieces: list[Layer], target: Layer, source: Layer, is_cut: bool
    ) -> Iterator[Ambiguity]:
        outputs, inputs = target.shape[:2]
        halves = _unchanged_or(layouts.SWAPPED_PARTS.permutations(2, None))
        is_chunked = target.kind == "dense" and outputs > inputs and outputs % inputs == 0
        if is_chunked and any(x.has("modulation") for x in pieces):
            yield _ask("modulation", halves, target.family)
        gated = [x.origin for x in pieces if x.has("gateup") or _is_gated_piece(x)]
        if gated and not all(map(_has_halves, gated if is_cut else (target, source))):
            rows = _unchanged_or(layouts.ROW_BY_ROW.permutations(outputs, None))
            half = min(x.shape[0] for x in pieces)
            yield _ask("gated", halves | ({"row by row": Answer(groups=half)} if is_cut else rows))
        if (
            is_cut
            and target.has("ih", "hh")
            and any(s.framework in layouts.FRAMEWORK_GATES for s in self._sides)
        ):
            yield _ask("gates")
        if source.has(*vocabulary.RAW_WEIGHT) != target.has(*vocabulary.RAW_WEIGHT):
            yield _ask("raw", params=_KERNEL)
        frameworks = {side.framework for side in self._sides}
        pixels = next((n for n in vocabulary.SHUFFLED_PIXELS if outputs == n * inputs), 0)
        upsamples = any(x.has(*vocabulary.BEFORE_PIXEL_SHUFFLE) for x in pieces)
        if target.kind == "conv" and pixels and upsamples and len(frameworks) > 1:
            yield _ask("shuffle", _unchanged_or(layouts.pixel_orders(pixels)))

    def _may_be_flipped(self, target: Layer, source: Layer) -> bool:
        """Whether it is a transposed convolution that goes to or from Flax."""
        one_flips = sum(side.framework in vocabulary.FLIPS_DECONV for side in self._sides) == 1
        if not one_flips or target.kind != "conv" or max(target.shape[2:]) == 1:
            return False
        words = vocabulary.MAY_UPSAMPLE if target.shape[-1] % 2 == 0 else ("deconv",)
        return target.has(*words) or source.has(*words)

    def _is_blockwise(self, fused: Layer) -> bool:
        if fused.own_name in vocabulary.BLOCKWISE_QKV:
            return True
        is_vision = not self._reads_text and fused.kind == "dense"
        return is_vision and fused.own_name in vocabulary.BLOCKWISE_QKV_IN_VISION

    def _gates(self, hidden: Layer, source: Layer) -> Ambiguity | None:
        count = hidden.shape[0] // hidden.shape[-1] if hidden.main.size else 0
        if count not in layouts.GATE_ORDERS:
            return None
        want, have = (layouts.gates_of(side.framework, count) for side in self._sides)
        if source.is_of_joined_kernel:
            have = vocabulary.JOINED_LSTM_GATES
        if want == have and None not in map(canonical.usual_inputs_first, self._sides):
            return None
        answers: Answers = {}
        for order in (have, want, *layouts.GATE_ORDERS[count]):
            way = layouts.gate_order(order, want)
            answers |= _UNCHANGED if order == want else {way.label: Answer(way)}
        asked = _ask("gates", answers, count)
        resets = set(map(_resets_after, self._sides, (hidden, source))) if count == 3 else ()
        return replace(asked, refusal=_RESET) if resets == {True, False} else asked


def _flipped(kernel: Layer) -> Answers:
    """Flax also has the two channel axes the other way round, which a square shape hides."""
    outputs, inputs, *window = kernel.axes
    swapped = [{outputs: inputs, inputs: outputs}.get(a, a) for a in range(len(kernel.axes))]
    swap = (Op("transpose", axes=swapped),) * (kernel.shape[0] == kernel.shape[1])
    return {"flipped": Answer(then=(*swap, Op("flip", axes=sorted(window))))}


def _has_halves(fused: Layer) -> bool:
    """Stacked experts with a bias alternate their rows under the same name."""
    is_named = fused.has("gateup") and fused.own_name in vocabulary.BLOCKWISE_GATE_UP
    return is_named and not (fused.stacked and "bias" in fused.tensors)


def _resets_after(side: Side, kernel: Layer) -> bool | None:
    """Keras shows it by a second row in the bias."""
    biases = [x.tensors["bias"] for x in (kernel, kernel.twin) if x and "bias" in x.tensors]
    if side.framework in ("keras", "tensorflow") and len(biases) == 1:
        return len(biases[0].shape) == 2
    return side.framework in vocabulary.RESETS_AFTER or None


def _is_gated_piece(layer: Layer) -> bool:
    """Whether it is the gate or the up half of a fused layer, and not just one of its experts."""
    is_half = layer.shape[0] * (layer.stacked or 1) < layer.whole[0]
    return is_half and layer.has("is_gate", "is_up")


def _after_flatten(side: Side) -> dict[Layer, int]:
    """Dense layers that read a flattened feature map, with its number of channels."""
    found: dict[Layer, int] = {}
    made = Counter(layer.shape[0] for layer in side.layers if layer.kind in KERNELS)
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
