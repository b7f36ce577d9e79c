"""Undo ops that act on one tensor."""

from __future__ import annotations

from collections.abc import Sequence

from ..dtypes import Shape
from .chain import describe, result_shape
from .op import Op, OpError, Ops


def undone(shape: Shape, ops: Sequence[Op]) -> Ops:
    """The ops that give back a tensor of `shape`. A cast needs none: the entry's dtype does it."""
    inverse: list[Op] = []
    for op in ops:
        inverse[:0] = _undo(shape, op)
        shape = result_shape([shape], [op])
    return tuple(inverse)


def _undo(shape: Shape, op: Op) -> list[Op]:
    if op.name == "cast":
        return []
    if op.name == "flip":
        return [op]
    if op.name == "reshape":
        return [Op("reshape", shape=shape)]
    if op.name == "transpose":
        return [Op("transpose", axes=_back([axis % len(shape) for axis in op["axes"]]))]
    if op.name == "reorder":
        return [Op("reorder", axis=op["axis"], order=_back(op["order"]))]
    if op.name == "rearrange":
        return [_undo_rearrange(shape, op)]
    if op.name == "scale" and op.get("factor", 1):
        factor = op.get("factor", 1)
        return [Op("scale", factor=1 / factor, offset=-op.get("offset", 0) / factor)]
    raise OpError(f"{describe([op])} loses values")


def _back(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _undo_rearrange(shape: Shape, op: Op) -> Op:
    """The way back needs the size of each axis that the way there merged."""
    from einops.parsing import ParsedExpression

    before, after = (side.strip() for side in op["pattern"].split("->"))
    groups = ParsedExpression(before).composition
    sizes = dict(op.get("sizes", {}))
    dots = next((i for i, group in enumerate(groups) if isinstance(group, str)), len(groups))
    for index, group in enumerate(groups):
        if index != dots:
            length = shape[index if index < dots else index - len(groups)]
            for name in group:
                length //= sizes.get(name, 1)
            sizes |= {name: length for name in group if name not in sizes}
    merged = [g for g in ParsedExpression(after).composition if not isinstance(g, str) and g[1:]]
    needed = {name: sizes[name] for group in merged for name in group if name in sizes}
    given = op.get("sizes", {})
    if all(sum(name not in given for name in group) <= 1 for group in merged):
        needed = given
    return Op("rearrange", pattern=f"{after} -> {before}", sizes=needed)
