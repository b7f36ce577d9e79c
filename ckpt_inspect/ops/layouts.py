"""The catalogue of layouts: the orders within one axis in which implementations differ.

No shape shows such a difference. The proposal, value matching, repair and the editor's menus all
take their candidates from `LAYOUTS`, so a new row there reaches each of them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice, permutations, product
from typing import Literal, NamedTuple

import numpy as np

from ..dtypes import Array, Shape
from .kinds.permutations import regroup
from .op import Op, OpError, Ops

HEAD_SIZES = (64, 128, 32, 16, 80, 96, 256, 8, 48, 4)  # the commonest first
# By the number of gates: every known order, the usual one first; then who departs from it.
GATE_ORDERS = {4: ("ifgo", "igfo", "iofg", "ifog"), 3: ("rzn", "zrn")}
FRAMEWORK_GATES = {"keras": {3: "zrn"}, "tensorflow": {3: "zrn"}, "onnx": {4: "iofg", 3: "zrn"}}
_KEY_HEADS = (8, 4, 2)
_MOST_QUERIES_PER_KEY = 16
_WIDEST_FEATURE_MAP = 14
_FEATURE_MAPS_OFFERED = 4
_MOST_BLOCKS = 256  # in a reorder that people can still read

# None asks for the usual sizes only. A sequence asks for every size that fits, and names numbers
# to try first, such as the head counts among a model's attributes.
Hints = Sequence[int] | None


class Permutation(NamedTuple):
    """One change of order. Its label means the same on axes of any length, so q and k share it."""

    label: str
    make: Callable[[int, int, int], Op]  # from a tensor's rank, an axis and that axis's length
    size: int = 0  # of a head, if it works head by head

    def op(self, shape: Shape, axis: int) -> Op:
        return self.make(len(shape), axis % len(shape), shape[axis])


class Layout(NamedTuple):
    name: str
    menu: str
    permutations: Callable[[int, Hints], Iterable[Permutation]]  # that fit an axis of this length
    acts_on: Literal["outputs", "inputs"] = "outputs"
    is_fused: bool = False  # it permutes a fused tensor: before a split, and after a join
    is_paired: bool = False  # two layers change together, as q and k do
    in_kernels: bool = False  # convolutions have it too, and not only matrices and vectors


def head_sizes(length: int, hints: Hints = None) -> list[int]:
    """Head sizes that divide an axis, the likeliest first."""
    sizes: Iterable[int] = HEAD_SIZES
    if hints is not None:
        counted = (length // n for n in hints if n and length % n == 0)
        sizes = (*counted, *hints, *HEAD_SIZES, *range(2, max(HEAD_SIZES)))
    fitting = (n for n in sizes if 2 <= n <= min(length, max(HEAD_SIZES)) and length % n == 0)
    return list(dict.fromkeys(fitting))


def gates_of(framework: str, count: int) -> str:
    return FRAMEWORK_GATES.get(framework, {}).get(count, GATE_ORDERS[count][0])


def gate_order(have: str, want: str) -> Permutation:
    return _blocks(f"gates from {have} to {want}", [have.index(gate) for gate in want])


def flatten_order(channels: int, *, to_channels_first: bool) -> Permutation:
    """For the inputs of a dense layer that follows a flattened feature map."""
    orders = ("pixels channels", "channels pixels")
    label = f"{channels} channels, to channels {'first' if to_channels_first else 'last'}"
    return _regrouped(label, *(orders if to_channels_first else orders[::-1]), channels=channels)


def pixel_orders(pixels: int) -> Iterator[Permutation]:
    """For the outputs of a convolution that feeds a pixel shuffle."""
    for old, new in permutations(("channels pixels", "pixels channels")):
        yield _regrouped(f"from ({old}) to ({new}), {pixels} pixels", old, new, pixels=pixels)


def _blocks(label: str, order: Sequence[int]) -> Permutation:
    return Permutation(label, lambda rank, axis, length: Op("reorder", axis=axis, order=order))


def _regrouped(label: str, before: str, after: str, **sizes: int) -> Permutation:
    return Permutation(label, lambda rank, axis, _: regroup(rank, axis, before, after, **sizes))


def _by_head(
    label: str, size: int, width: int, before: str, after: str, **sizes: int
) -> Permutation:
    """`width` is the length that one head takes up."""

    def make(rank: int, axis: int, length: int) -> Op:
        return regroup(rank, axis, before, after, heads=length // width, **sizes)

    return Permutation(f"{label}, head size {size}", make, size)


def _rotary(length: int, hints: Hints) -> Iterator[Permutation]:
    """The two channels that rotate together are neighbours, or lie half a head apart."""
    pairs, halves = "heads d two", "heads two d"
    for size in head_sizes(length, hints):
        if size % 2 == 0 and size > 2:
            yield _by_head("rotary pairs to halves", size, size, pairs, halves, two=2)
            yield _by_head("rotary halves to pairs", size, size, halves, pairs, two=2)


def _per_head(length: int, hints: Hints) -> Iterator[Permutation]:
    """A fused layer holds q, k and v (or k and v) for each head in turn, or in blocks."""
    heads, blocks = "heads parts d", "parts heads d"
    for parts in (3,) if hints is None else (3, 2):
        of = "" if parts == 3 else f" of {parts} parts"
        for size in head_sizes(length // parts, hints) if length % parts == 0 else ():
            if size * parts < length:
                for way, orders in (
                    ("from heads to blocks", (heads, blocks)),
                    ("from blocks to heads", (blocks, heads)),
                ):
                    yield _by_head(way + of, size, size * parts, *orders, parts=parts)


def _by_group(length: int, hints: Hints) -> Iterator[Permutation]:
    """With grouped queries, a fused layer holds each key head's q, k and v in turn, or blocks."""
    sizes = [n for n in head_sizes(length, hints) if hints is not None or n in HEAD_SIZES[:4]]
    for size, groups in product(sizes, _KEY_HEADS if hints is None else range(2, 33)):
        width, rest = divmod(length // size, groups)
        if not rest and 2 <= width - 2 <= _MOST_QUERIES_PER_KEY:
            q, k, v = np.split(np.arange(groups * width).reshape(groups, width), [-2, -1], 1)
            order = np.concatenate([q, k, v], None)
            for way, moved in (("groups to blocks", order), ("blocks to groups", order.argsort())):
                label = f"from {way}, {groups} key heads, head size {size}"
                yield _blocks(label, moved.tolist())._replace(size=size)


def _row_by_row(length: int, hints: Hints) -> Iterator[Permutation]:
    """A fused gate and up projection alternates their rows, or holds them as two blocks."""
    if length % 2 == 0 and length > 2:
        yield _regrouped("from alternating rows to halves", "rows two", "two rows", two=2)
        yield _regrouped("from halves to alternating rows", "two rows", "rows two", two=2)


def _swapped_parts(length: int, hints: Hints) -> Iterator[Permutation]:
    for label, order in (("halves swapped", (1, 0)), ("last two thirds swapped", (0, 2, 1))):
        if length % len(order) == 0:
            yield _blocks(label, order)


def _gate_orders(length: int, hints: Hints) -> Iterator[Permutation]:
    for count in (count for count in sorted(GATE_ORDERS) if length % count == 0):
        orders = GATE_ORDERS[count]
        if hints is not None:
            orders = (*orders, *map("".join, permutations(orders[0])))
        found: dict[Op, Permutation] = {}
        for have, want in permutations(dict.fromkeys(orders), 2):
            way = gate_order(have, want)
            found.setdefault(way.op((length,), 0), way)
        yield from found.values()


def _channel_orders(length: int, hints: Hints) -> Iterator[Permutation]:
    for label, order in (("input halves swapped", (1, 0)), ("RGB and BGR", (2, 1, 0))):
        if length % len(order) == 0:
            yield _blocks(label, order)


def _flatten_orders(length: int, hints: Hints) -> Iterator[Permutation]:
    sides = (side for side in range(_WIDEST_FEATURE_MAP, 1, -1) if length % side**2 == 0)
    counts = [length // side**2 for side in islice(sides, _FEATURE_MAPS_OFFERED)]
    if hints is not None:
        counts = [*hints, *counts, *range(2, length // 2 + 1)]
    for channels in dict.fromkeys(n for n in counts if 1 < n < length and length % n == 0):
        yield from (flatten_order(channels, to_channels_first=first) for first in (True, False))


def _pixel_shuffles(length: int, hints: Hints) -> Iterator[Permutation]:
    for pixels in (4, 9) if hints is None else (4, 9, 16):
        if length % pixels == 0 and length > pixels:
            yield from pixel_orders(pixels)


ROTARY = Layout("rotary permutation", "Rotary", _rotary, is_paired=True)
PER_HEAD = Layout("per-head permutation", "Per head", _per_head, is_fused=True)
GROUPED = Layout("grouping by key head", "Per head", _by_group, is_fused=True)
ROW_BY_ROW = Layout("alternation of rows", "Gate order", _row_by_row, is_fused=True)
SWAPPED_PARTS = Layout("order of fused parts", "Gate order", _swapped_parts, is_paired=True)
GATES = Layout("gate order", "Gate order", _gate_orders)
FLATTEN = Layout("flatten order", "Flatten order", _flatten_orders, "inputs")
PIXEL_SHUFFLE = Layout("pixel shuffle order", "Channel order", _pixel_shuffles, in_kernels=True)
LAYOUTS = [
    ROTARY,
    PER_HEAD,
    GROUPED,
    ROW_BY_ROW,
    SWAPPED_PARTS,
    GATES,
    Layout("input channel order", "Channel order", _channel_orders, "inputs", in_kernels=True),
    FLATTEN,
    PIXEL_SHUFFLE,
]


@lru_cache(maxsize=256)
def layout_of(op: Op, shape: Shape) -> Layout | None:
    """The layout that an op changes on a tensor of this shape, however the op is written."""
    if (axis := op.permuted_axis) is None or not math.prod(shape):
        return None
    places, own = np.arange(shape[axis]), op.on_axis(1, 0)
    try:
        own.result_shape(places.shape)
    except OpError:
        return None
    offered = [
        (layout, way.op(places.shape, 0))
        for hints in (None, ())
        for layout in LAYOUTS
        for way in layout.permutations(len(places), hints)
    ]
    moved = own.apply(places)
    written_alike = (layout for layout, other in offered if other == own)
    equal = (layout for layout, other in offered if np.array_equal(other.apply(places), moved))
    return next(written_alike, None) or next(equal, None)


def op_for_order(order: Array) -> Op | None:
    """The op that puts a vector in this order: the catalogue's, or else one that moves blocks."""
    return _op_for_order(tuple(order.tolist()))


@lru_cache(maxsize=256)
def _op_for_order(order: tuple[int, ...]) -> Op | None:
    places, wanted = np.arange(len(order)), np.array(order)
    size = math.gcd(len(order), *(np.flatnonzero(np.diff(wanted) != 1) + 1))
    blocks = Op("reorder", axis=0, order=(wanted[::size] // size).tolist())
    if len(order) // size <= 4:
        return blocks
    ways = (way for layout in LAYOUTS for way in layout.permutations(len(order), ()))
    ops = (way.op(places.shape, 0) for way in ways)
    known = next((op for op in ops if np.array_equal(op.apply(places), wanted)), None)
    return known or (blocks if size > 1 and len(order) // size <= _MOST_BLOCKS else None)


def grouped_slice(shape: Shape, axis: int, start: int, stop: int, groups: int) -> Ops:
    """One part of a fused tensor that holds a share of each part for each group in turn.

    With one group, the parts are blocks. With a group for each key head, it is Megatron's qkv.
    """
    if groups == 1:
        return (Op("slice", axis=axis, start=start, stop=stop),)
    before, after = shape[:axis], shape[axis + 1 :]
    return (
        Op("reshape", shape=(*before, groups, -1, *after)),
        Op("slice", axis=axis + 1, start=start // groups, stop=stop // groups),
        Op("reshape", shape=(*before, stop - start, *after)),
    )


def grouped_concat(shapes: Sequence[Shape], axis: int, groups: int) -> Ops:
    """The join that `grouped_slice` undoes."""
    if groups == 1 or len(shapes) == 1:
        return (Op("concat", axis=axis),) * (len(shapes) > 1)
    before, after = shapes[0][:axis], shapes[0][axis + 1 :]
    return (
        Op("reshape", shape=(*before, groups, -1, *after)),
        Op("concat", axis=axis + 1),
        Op("reshape", shape=(*before, sum(shape[axis] for shape in shapes), *after)),
    )
