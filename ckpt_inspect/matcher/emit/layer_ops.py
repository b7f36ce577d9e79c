"""Write the ops that carry a tensor from a source layer's layout to a target layer's."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...dtypes import Shape
from ...entries import Candidate
from ...ops import TRANSPOSE, Op, Ops, Reshape, result_shape
from ...ops.chain import inverse
from ...ops.fitting import fits, plain_fits
from ...ops.simplify import simplified
from ...tensor import Tensor
from ..layer import KERNELS, Layer, Pair


def source_tensor(pair: Pair, param: str) -> Tensor | None:
    if len(pair.target.tensors) == len(pair.source.tensors) == 1:
        return pair.source.main
    return pair.source.tensors.get(param)


def way_between(pairs: Sequence[Pair], param: str, groups: int = 1) -> Candidate | None:
    """The sources and ops for one parameter of a target layer, whose pieces are `pairs`.

    With `groups`, the fused side interleaves its parts in that many groups, such as heads.
    """
    way = _way_in_block(pairs, param, groups)
    cuts = {(pair.source.cuts or {}).get(param, ()) for pair in pairs}
    if way and any(cuts):
        return Candidate(way.sources, cuts.pop() + way.ops) if len(cuts) == 1 else None
    blocks = {pair.source.block for pair in pairs}
    if way is None or len(blocks) > 1:
        return None
    if (block := blocks.pop()) is None:
        return way
    shapes = {tensor.shape for pair in pairs if (tensor := source_tensor(pair, param))}
    if len(shapes) > 1:
        return None
    taken = (Op("slice", axis=0, start=block, stop=block + 1), Op("reshape", shape=shapes.pop()))
    return Candidate(way.sources, taken + way.ops)


def _way_in_block(pairs: Sequence[Pair], param: str, groups: int) -> Candidate | None:
    target = pairs[0].target.origin
    wanted = target.tensors[param]
    tensors = [tensor for pair in pairs if (tensor := source_tensor(pair, param))]
    if len(tensors) < len(pairs):
        return None
    names, shapes = tuple(t.name for t in tensors), [t.shape for t in tensors]
    is_whole = pairs[0].target.rows is None and pairs[0].source.rows is None
    is_kernel = wanted is target.main and target.kind != "vector"
    if is_whole and not (is_kernel and target.kind in KERNELS and pairs[0].source.kind in KERNELS):
        ops = _plain(pairs[0], shapes[0], wanted.shape)
        return None if ops is None else Candidate(names, ops)
    if not is_kernel and (
        wanted.size != target.whole[0]
        or any(t.size != pair.source.whole[0] for t, pair in zip(tensors, pairs, strict=True))
    ):
        return None
    if is_kernel:
        leading = [_kernel_piece(pair, groups) for pair in pairs]
        closing = from_canonical(target)
    else:
        leading = [(Op("reshape", shape=(-1,)), *_rows(pair.source, (), groups)) for pair in pairs]
        closing = (Op("reshape", shape=wanted.shape),)
    if len(pairs) == 1:
        ops = simplified(shapes[0], leading[0] + closing)
    else:
        ops = _joined(shapes, leading, closing, target, groups)
    return Candidate(names, ops) if ops is not None and fits(shapes, ops, wanted.shape) else None


def from_canonical(layer: Layer) -> Ops:
    """From a layer's canonical shape to the way its main tensor is stored."""
    forth = (Op("transpose", axes=layer.axes), Op("reshape", shape=layer.whole))
    return inverse(layer.main.shape, forth)


def _plain(pair: Pair, have: Shape, want: Shape) -> Ops | None:
    if is_bare_square(pair) and len(have) == 2:
        dense = pair.target if pair.target.kind == "dense" else pair.source
        return (TRANSPOSE,) if dense.axes == (0, 1) else ()
    if have == want:
        return ()
    ways = plain_fits([have], want)
    if not ways and math.prod(have) == math.prod(want):
        return (Op("reshape", shape=want),)
    return ways[0] if ways else None


def is_bare_square(pair: Pair) -> bool:
    """A square dense kernel paired with a bare matrix, which is applied as `x @ matrix`."""
    shape = pair.target.main.shape
    is_square = len(shape) == 2 and shape[0] == shape[1] > 1
    return is_square and {pair.target.kind, pair.source.kind} == {"dense", "other"}


def _kernel_piece(pair: Pair, groups: int) -> Ops:
    source, want = pair.source, pair.target.shape
    ops: Ops = (Op("transpose", axes=source.axes),)
    if source.stacked and source.rows:
        per_expert = source.whole[0] // source.stacked
        expert, start = divmod(source.rows.start, per_expert)
        ops += (
            Op("slice", axis=0, start=expert, stop=expert + 1),
            Op("slice", axis=1, start=start, stop=start + source.shape[0]),
        )
    else:
        ops += (Op("reshape", shape=source.whole), *_rows(source, source.whole[1:], groups))
    ops += (Op("reshape", shape=source.shape),)
    if source.shape[:2] != want[:2] and source.shape[:2] == want[1::-1]:
        ops += (Op("transpose", axes=(1, 0, *range(2, len(source.shape)))),)
    return (*ops, Op("reshape", shape=want))


def _rows(source: Layer, rest: Shape, groups: int) -> Ops:
    if source.rows is None:
        return ()
    start, stop = source.rows.start // groups, source.rows.stop // groups
    if groups == 1:
        return (Op("slice", axis=0, start=start, stop=stop),)
    grouped = Op("reshape", shape=(groups, source.whole[0] // groups, *rest))
    return grouped, Op("slice", axis=1, start=start, stop=stop)


def _joined(
    shapes: list[Shape], leading: list[Ops], closing: Ops, target: Layer, groups: int
) -> Ops | None:
    """Concatenate or stack the pieces. None unless all need the same ops before the join."""
    shortened = [simplified(shape, ops) for shape, ops in zip(shapes, leading, strict=True)]
    if len(set(shortened)) > 1:  # parts of unequal size differ in their first axis alone
        shortened = [
            tuple(op.open_along(0) if isinstance(op, Reshape) else op for op in ops)
            for ops in shortened
        ]
    if len(set(shortened)) > 1:
        return None
    ops = shortened[0]
    if groups > 1:
        rest = result_shape(shapes[:1], ops)[1:]
        ops += (Op("reshape", shape=(groups, -1, *rest)), Op("concat", axis=1))
    elif target.stacked == len(shapes):
        ops += (Op("stack", axis=0),)
    else:
        ops += (Op("concat", axis=0),)
    ops += simplified(result_shape(shapes, ops), closing)
    return (Op("concat", axis=1),) if ops == (TRANSPOSE, Op("concat", axis=0), TRANSPOSE) else ops
