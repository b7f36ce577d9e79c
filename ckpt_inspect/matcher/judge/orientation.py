"""Decide whether each dense kernel is [in, out] or [out, in]. A square shape does not show it."""

from __future__ import annotations

from collections.abc import Sequence

from ..layer import Layer, Pair, Side
from ..parse import canonical
from ..parse.canonical import has_inputs_first, is_matrix, orient

_STRENGTH: dict[str | None, int] = {"width": 1, "bias": 2}
_UNCLEAR = "The matrix is square, and {} stores dense layers in {}, so it may need a transpose."
_AS_ITS_SIBLING = (
    "These matrices are square. They are transposed, as the other stack of experts is."
)


def settle_orientations(
    pairs: Sequence[Pair], target: Side, source: Side, transposed: dict[Layer, bool]
) -> None:
    """`transposed` says, for each target layer that the user confirmed, whether its ops do so."""
    dense = [pair for pair in pairs if is_matrix(pair.target) and is_matrix(pair.source)]
    oblong = [pair for pair in dense if not (_is_square(pair.target) or _is_square(pair.source))]
    for pair in oblong:
        _reconcile(pair)
    flips = {_is_transposed(pair) for pair in oblong}
    stack_flips = {_is_transposed(p) for p in oblong if p.target.stacked and p.source.stacked}
    known = [
        _KnownOrientations(side, name)
        for side, name in ((target, "the target"), (source, "the source"))
    ]
    squares = [pair for pair in pairs if _is_square(pair.target) or _is_square(pair.source)]
    for pair in squares:
        if pair.target in transposed and is_matrix(pair.source):
            doubts = [w.settle(x) for w, x in zip(known, (pair.target, pair.source), strict=True)]
            side = int(bool(doubts[1]) and not doubts[0])
            layer = (pair.target, pair.source)[side]
            if _is_square(layer):
                known[side].pin(
                    layer, has_inputs_first(layer) ^ _is_transposed(pair) ^ transposed[pair.target]
                )
    for pair in squares:
        doubts = [w.settle(x) for w, x in zip(known, (pair.target, pair.source), strict=True)]
        is_twin = pair.target.templates[-2:] == pair.source.templates[-2:]
        if pair.target.stacked and pair.source.stacked and len(stack_flips) == 1:
            if pair.target not in transposed:
                orient(pair.target, has_inputs_first(pair.source) ^ min(stack_flips))
                pair.orientation_doubt = _AS_ITS_SIBLING * min(stack_flips)
        elif all(doubts) and is_twin and flips <= {False} and target.framework == source.framework:
            orient(pair.target, has_inputs_first(pair.source))
        elif any(doubts):
            pair.orientation_doubt = doubts[0] or doubts[1]


def _is_square(layer: Layer) -> bool:
    return is_matrix(layer) and layer.main.shape[-1] == layer.main.shape[-2] > 1


def _is_transposed(pair: Pair) -> bool:
    return has_inputs_first(pair.target) != has_inputs_first(pair.source)


def _reconcile(pair: Pair) -> None:
    """The layer with the weaker evidence takes its orientation from its partner."""
    weak, strong = sorted(
        (pair.target, pair.source),
        key=lambda x: (x.rows is not None, _STRENGTH.get(x.oriented_by, 0)),
    )
    if weak.rows is None and weak.shape != strong.shape:
        orient(weak, not has_inputs_first(weak), "partner")
    weak.oriented_by = weak.oriented_by or "partner"
    strong.oriented_by = strong.oriented_by or "partner"


class _KnownOrientations:
    """The dense layers of one side whose orientation is known."""

    def __init__(self, side: Side, name: str) -> None:
        self._name = name
        self._usual = canonical.usual_inputs_first(side)
        oriented = (x for x in side.layers if is_matrix(x) and x.oriented_by and not _is_square(x))
        named = (x for x in oriented if canonical.inputs_first_by_name(x) is None and not x.stacked)
        # An output layer shares the embedding's layout more often than its neighbours'.
        self._layers = list(
            {
                (x.family, x.axes): x.origin
                for x in named
                if x.indices or not x.has("is_head", "outward")
            }.values()
        )
        self._pinned: dict[str, bool] = {}

    def pin(self, layer: Layer, inputs_first: bool) -> None:
        self._pinned[layer.own_name] = inputs_first
        if self._usual is None and not self._layers:
            self._usual = inputs_first

    def settle(self, layer: Layer) -> str:
        """Orient a square layer, and return the doubt that is left."""
        if not _is_square(layer):
            return ""
        inputs_first, doubt = self._guess(layer)
        orient(layer, inputs_first)
        return doubt

    def _guess(self, layer: Layer) -> tuple[bool, str]:
        fixed = self._pinned.get(layer.own_name, canonical.inputs_first_by_name(layer))
        if fixed is not None:
            return fixed, ""
        seen = {has_inputs_first(other) for other in self._layers}
        if self._usual is not None and seen <= {self._usual}:
            return self._usual, ""
        if self._usual is None and len(seen) == 1:
            return seen.pop(), ""
        if not seen:
            return False, _UNCLEAR.format(self._name, "a way that nothing shows")
        doubt = _UNCLEAR.format(self._name, "more than its framework's usual way")
        beside = {
            has_inputs_first(x) for x in self._layers if x.templates[:-1] == layer.templates[:-1]
        }
        alike = {has_inputs_first(x) for x in self._layers if x.own_name == layer.own_name}
        in_blocks = {
            has_inputs_first(x) for x in self._layers if bool(x.indices) == bool(layer.indices)
        }
        if len(beside) == 1:
            return min(beside), "" if beside == in_blocks and alike <= beside else doubt
        if len(alike) == 1:
            return alike.pop(), doubt
        if len(in_blocks) == 1 and "dense" not in layer.own_concepts:
            return in_blocks.pop(), doubt
        return bool(self._usual), doubt
