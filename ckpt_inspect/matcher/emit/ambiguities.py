"""Find the layers where a permutation could hide behind equal shapes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from .. import vocabulary
from ..layer import Layer, Pair, Side
from ..parse import canonical
from . import answers
from .answers import Ambiguity
from .layer_ops import is_bare_square

_KERNEL = ("weight",)
_TEXTS = {
    "bare": "The matrix is square and stands outside any layer, so it may need a transpose.",
    "deconv": "Flax stores a transposed convolution flipped.",
    "flatten": "It follows a flattened feature map, and one side has channels last.",
    "fused": "A fused layer can hold q, k and v as three blocks, or head by head.",
    "gated": "The names do not say which half is the gate.",
    "gates": "Frameworks order a recurrent layer's gates differently.",
    "modulation": "Its outputs are cut into scales and shifts, which authors order differently.",
    "raw": "One side stores this weight before it is normalised or pruned.",
    "shuffle": "It may feed a pixel shuffle, whose channels frameworks order differently.",
    "rotary": "With rotary positions, the pairs in q and k lie side by side or half a head apart.",
}


def _ask(
    kind: str,
    offered: dict[str, answers.Answer] = answers.UNCHANGED,
    scope: object = "",
    params: tuple[str, ...] = ("weight", "bias"),
) -> Ambiguity:
    """One answer settles all ambiguities of a kind, or of a kind within `scope`."""
    return Ambiguity(f"{kind} {scope}", _TEXTS[kind], offered, params)


class Ambiguities:
    def __init__(self, target: Side, source: Side) -> None:
        self._sides = (target, source)
        layers = list({x.family: x for side in self._sides for x in side.layers}.values())
        tables = [layer for layer in layers if layer.kind == "table"]
        self._reads_text = any(not table.has("position", "relative") for table in tables)
        has_positions = any(layer.has("position", "relative", "cross") for layer in layers)
        self._may_rotate = self._reads_text and not has_positions
        self._channels_last = [canonical.stores_channels_last(side) for side in self._sides]
        differ = len(set(self._channels_last)) > 1
        self._flattened = _after_flatten(target) | _after_flatten(source) if differ else {}
        keys = [layer.shape[0] for layer in layers if layer.has("is_k") and layer.kind == "dense"]
        self._key_width = min(keys, default=0)

    def is_particular(self, layer: Layer) -> bool:
        """Whether the layer's repeats need not get the same question."""
        return layer in self._flattened

    def about(self, pairs: Sequence[Pair]) -> Ambiguity | None:
        target, source = pairs[0].target.origin, pairs[0].source.origin
        if len(target.shape) < 2:
            return None
        if target.twin and source.twin:
            return self._gates(target if target.has("hh") else target.twin)
        if target in self._flattened and source in self._flattened:
            channels = self._flattened[target if self._sides[0].in_run_order else source]
            offered = answers.flatten_orders(channels, self._channels_last[1])
            return _ask("flatten", offered, params=_KERNEL)
        if is_bare_square(pairs[0]):
            return _ask("bare", answers.EITHER_WAY_ROUND, target.family, _KERNEL)
        is_cut = pairs[0].target.rows is not None or pairs[0].source.rows is not None
        if target.templates[-2:] == source.templates[-2:] and not is_cut:
            return None
        pieces = [layer for pair in pairs for layer in (pair.target, pair.source)]
        attends = any(x.has("is_q", "is_k", "is_v", "is_qkv", "kv") for x in pieces)
        ask = self._about_attention if attends else self._about_others
        return next(ask(pieces, target, source, is_cut), None)

    def _about_attention(
        self, pieces: list[Layer], target: Layer, source: Layer, is_cut: bool
    ) -> Iterator[Ambiguity]:
        outputs, key_width = target.whole[0], self._key_width
        fused = [x.origin for x in pieces if x.rows or x.has("is_qkv", "kv")]
        is_renamed = is_cut or target.own_name != source.own_name
        rotates = self._may_rotate and any(x.has("is_q", "is_k", "is_qkv") for x in pieces)
        if is_renamed and not all(map(self._is_blockwise, fused)):
            offered = answers.interleaved(key_width) if is_cut else answers.regrouped(outputs)
            asked = _ask("fused", offered)
            yield replace(asked, text=f"{asked.text} {_TEXTS['rotary']}") if rotates else asked
        if rotates:
            is_alone = len(pieces) == 2 and not target.has("is_qkv")
            yield _ask(
                "rotary", answers.rotations(outputs, key_width) if is_alone else answers.UNCHANGED
            )

    def _about_others(
        self, pieces: list[Layer], target: Layer, source: Layer, is_cut: bool
    ) -> Iterator[Ambiguity]:
        outputs, inputs = target.shape[:2]
        is_chunked = target.kind == "dense" and outputs > inputs and outputs % inputs == 0
        if is_chunked and any(x.has("modulation") for x in pieces):
            yield _ask("modulation", answers.HALVES, target.family)
        gated = [x.origin for x in pieces if x.has("gateup") or _is_gated_piece(x)]
        if gated and not all(x.has("gateup") for x in (gated if is_cut else (target, source))):
            yield _ask("gated", answers.HALVES)
        if (
            is_cut
            and target.has("ih", "hh")
            and any(s.framework in vocabulary.GATES for s in self._sides)
        ):
            yield _ask("gates")
        if source.has("orig", "direction") != target.has("orig", "direction"):
            yield _ask("raw", params=_KERNEL)
        frameworks = {side.framework for side in self._sides}
        factor = outputs // inputs if outputs in (4 * inputs, 9 * inputs) else 0
        upsamples = target.kind == "conv" and any(x.has("upsample", "upscale") for x in pieces)
        if factor and upsamples and len(frameworks) > 1:
            yield _ask("shuffle", answers.pixel_orders(factor))
        from_or_to_flax = sum(side.framework == "flax" for side in self._sides) == 1
        if from_or_to_flax and target.kind == "conv" and any(x.has("deconv") for x in pieces):
            yield _ask("deconv", params=_KERNEL)

    def _is_blockwise(self, fused: Layer) -> bool:
        if fused.own_name in vocabulary.BLOCKWISE_QKV:
            return True
        return not self._reads_text and fused.kind == "dense" and fused.own_name in ("qkv", "kv")

    def _gates(self, hidden: Layer) -> Ambiguity | None:
        count = hidden.shape[0] // hidden.shape[-1] if hidden.main.size else 0
        if count not in vocabulary.USUAL_GATES:
            return None
        usual = vocabulary.USUAL_GATES[count]
        want, have = (vocabulary.GATES.get(s.framework, {}).get(count, usual) for s in self._sides)
        if want == have and None not in map(canonical.usual_inputs_first, self._sides):
            return None
        return _ask("gates", answers.gate_orders(have, want), count)


def _is_gated_piece(layer: Layer) -> bool:
    """Cut from a fused layer, which is more than being one expert of a stack."""
    is_half = layer.shape[0] * (layer.stacked or 1) < layer.whole[0]
    return is_half and layer.has("is_gate", "is_up")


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
