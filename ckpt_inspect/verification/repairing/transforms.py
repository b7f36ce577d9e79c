"""Strategies that keep a tensor's source, and change its axes or its values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations, permutations

from ...mapping import Entry
from ...ops import Flip, Op, OpError, Ops, Transpose, describe, result_shape
from ...ops.fitting import plain_fits
from ...ops.layouts import head_sizes
from .alternatives import Alternative, Draft, Suspect, filled, names
from .groups import output_groups


def _with_transpose(ops: Ops, axes: Sequence[int]) -> Ops:
    """The ops and then a transpose. It is merged with one that ends them, so that two cancel."""
    if ops and isinstance(ops[-1], Transpose):
        ops, axes = ops[:-1], [ops[-1]["axes"][axis] % len(axes) for axis in axes]
    return ops if list(axes) == sorted(axes) else (*ops, Op("transpose", axes=axes))


def axis_orders(draft: Draft, *layers: Suspect) -> Iterator[Alternative]:
    """Transpose or flip one tensor, or drop an op. Then transpose several square matrices at
    once, since no value may be recorded between them."""
    entries = [entry for layer in layers for entry in layer.entries if entry.sources]
    for entry in entries:
        for cause, ops in _other_ops(draft, entry):
            yield Alternative(f"{entry.target} {cause}.", (filled(entry, entry.sources, ops),))
    squares = [
        filled(entry, entry.sources, _with_transpose(entry.ops, (1, 0)))
        for entry in entries
        if len(entry.shape) == 2 and len(set(entry.shape)) == 1
    ]
    for count in range(2, len(squares) + 1) if len(squares) <= 4 else [len(squares)]:
        for chosen in combinations(squares, count):
            yield Alternative(f"{names(chosen)} are transposed.", chosen)


def _other_ops(draft: Draft, entry: Entry) -> Iterator[tuple[str, Ops]]:
    ops, rank = entry.ops, len(entry.shape)
    for axes in list(permutations(range(rank)))[1:] if rank <= 5 else ():
        keeps_shape = tuple(entry.shape[axis] for axis in axes) == entry.shape
        if keeps_shape and all(entry.shape[a] > 1 for i, a in enumerate(axes) if a != i):
            yield "is transposed, which its shape cannot show", _with_transpose(ops, axes)
    for count in range(len(ops)):
        try:
            have = result_shape(draft.shapes(entry), ops[:count])
        except OpError:
            continue
        for rest in plain_fits([have], entry.shape):
            if any(isinstance(op, Transpose) for op in rest):
                wrong = describe(ops[count:])
                yield f"must be transposed, not made by: {wrong}", (*ops[:count], *rest)
            elif not rest and len(ops) - count > 1:
                yield f"has ops that do not belong: {describe(ops[count:])}", ops[:count]
    if rank > 2:
        for axes in (tuple(range(2, rank)), tuple(range(rank - 2))):
            if not any(isinstance(op, Flip) for op in ops):
                yield "has its kernel flipped", (*ops, Op("flip", axes=axes))
    for index, op in enumerate(ops):
        if op.permuted_axis is None and not isinstance(op, Transpose):
            what = "has its kernel flipped by" if isinstance(op, Flip) else "has"
            yield (
                f"{what} an op that does not belong: {describe([op])}",
                (*ops[:index], *ops[index + 1 :]),
            )


def offsets(draft: Draft, layer: Suspect) -> Iterator[Alternative]:
    """Biases that are summed or counted twice, and norms that store their scale less one."""
    vectors = [entry for entry in layer.entries if len(entry.shape) == 1]
    for entry in vectors[::-1] if len(vectors) > 1 else ():
        zeros = filled(entry, (), [Op("fill", value=0, shape=entry.shape)])
        if not entry.is_filled:
            yield Alternative(f"{entry.target} is unloaded: it must be zero.", (zeros,))
        elif any(e is not entry and set(e.sources) & set(entry.sources) for e in vectors):
            yield Alternative(f"{entry.target} counts a bias twice: it must be zero.", (zeros,))
    for entry in (entry for entry in vectors if len(entry.sources) == 1):
        for name in draft.unused_near(layer):
            summed = filled(entry, (*entry.sources, name), (Op("sum"), *entry.ops))
            yield Alternative(f"{entry.target} has a missing bias: add {name}.", (summed,))
        for offset in (1, -1) if len(vectors) == len(layer.entries) else ():
            shifted = filled(entry, entry.sources, (*entry.ops, Op("scale", offset=offset)))
            cause = f"{entry.target} needs an offset of {offset}: one norm adds 1 to its scale."
            yield Alternative(cause, (shifted,))


def attention_scales(draft: Draft, *layers: Suspect) -> Iterator[Alternative]:
    """If scaling q or k helps, the attention scores have the wrong scale: a fault in the code."""
    dense = [group for group in output_groups(layers) if group.rank == 2]
    width = max((group.length for group in dense), default=0)
    for group in dense[:2] if len(dense) > 2 else ():
        for size in head_sizes(width, draft.hints.heads):
            for factor in (size**-0.5, size**0.5, (width / size) ** 0.5, (size / width) ** 0.5):
                scale = Op("scale", factor=factor)
                yield Alternative(
                    f"The attention scale differs: multiply the target's scores by {factor:.4g}.",
                    tuple(filled(e, e.sources, (*e.ops, scale)) for e in group.entries),
                    is_code=True,
                )
