"""The usual answers to ambiguities about a permutation, and the ops that an answer gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from ...mapping import Candidate
from ...ops import Op, recipes
from ...ops.fitting import fits
from .. import vocabulary
from ..layer import Pair
from ..parse import canonical
from .layer_ops import way_between

AS_IT_IS = "as it is"


@dataclass(frozen=True)
class Answer:
    """`make(rank, axis)` gives an op for the target's outputs (`axis` 0) or its inputs (1)."""

    make: Callable[[int, int], Op] | None = None
    axis: int = 0
    groups: int = 1


@dataclass(frozen=True)
class Ambiguity:
    """The first answer is the best guess. Answers of one label mean the same in every layer."""

    topic: str
    text: str
    answers: dict[str, Answer]
    params: tuple[str, ...]


def answered(pairs: Sequence[Pair], param: str, answer: Answer) -> Candidate | None:
    plain = way_between(pairs, param, answer.groups)
    if plain is None or answer.make is None:
        return plain
    layer = pairs[0].target.origin
    shape = layer.tensors[param].shape
    if param != "weight" and answer.axis == 1:
        return plain
    axes = layer.axes[-2:] if canonical.is_matrix(layer) else layer.axes
    if param == "weight" and layer.kind != "conv" and not canonical.is_matrix(layer):
        return None
    axis = axes[answer.axis] if param == "weight" else len(shape) - 1
    op = answer.make(len(shape), axis)
    return Candidate(plain.sources, (*plain.ops, op)) if fits([shape], (op,), shape) else None


def _blocks(order: Sequence[int]) -> Answer:
    return Answer(lambda rank, axis: recipes.reorder(axis, order))


UNCHANGED = {AS_IT_IS: Answer()}
HALVES = UNCHANGED | {"halves swapped": _blocks((1, 0))}
EITHER_WAY_ROUND = UNCHANGED | {"transposed": Answer(lambda rank, axis: recipes.TRANSPOSE)}


def interleaved(key_width: int) -> dict[str, Answer]:
    """For q, k and v that one side keeps apart."""
    counts = (heads for heads in recipes.head_counts(key_width) if heads > 1)
    return UNCHANGED | {
        f"interleaved by head, head size {key_width // heads}": Answer(groups=heads)
        for heads in counts
    }


def regrouped(outputs: int) -> dict[str, Answer]:
    """For q, k and v that both sides fuse."""
    ways = {"from heads to blocks": True, "from blocks to heads": False}
    return UNCHANGED | {
        f"{way}, head size {outputs // heads // 3}": Answer(
            partial(recipes.per_head, heads=heads, to_blocks=to_blocks)
        )
        for heads in recipes.head_counts(outputs, 3)
        for way, to_blocks in ways.items()
    }


def rotations(outputs: int, key_width: int) -> dict[str, Answer]:
    ways = {"pairs to halves": True, "halves to pairs": False}
    return UNCHANGED | {
        f"rotary {way}, head size {outputs // heads}": Answer(
            partial(recipes.rotary, heads=heads, to_halves=to_halves)
        )
        for heads in recipes.head_counts(outputs)
        if key_width % (outputs // heads) == 0
        for way, to_halves in ways.items()
    }


def flatten_orders(channels: int, to_channels_first: bool) -> dict[str, Answer]:
    make = partial(recipes.flatten_order, channels=channels, to_channels_first=to_channels_first)
    return {"inputs reordered": Answer(make, axis=1)} | UNCHANGED


def pixel_orders(pixels: int) -> dict[str, Answer]:
    orders = ("channels pixels", "pixels channels")
    return UNCHANGED | {
        f"from ({old}) to ({new})": Answer(
            partial(recipes.regroup, before=old, after=new, pixels=pixels)
        )
        for old, new in (orders, orders[::-1])
    }


def gate_orders(have: str, want: str) -> dict[str, Answer]:
    found: dict[str, Answer] = {}
    for order in (have, want, *vocabulary.OTHER_GATES[len(want)]):
        moved = {f"gates from {order} to {want}": _blocks([order.index(gate) for gate in want])}
        found |= UNCHANGED if order == want else moved
    return found
