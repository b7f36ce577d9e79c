"""Check, size, describe and run a chain of ops. Those before the join act on every source."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..dtypes import Array, Shape, dtype_name
from ..errors import nearest
from .layout import LAYOUT_KINDS
from .op import Op, OpError, Ops, OpsLike
from .values import VALUE_KINDS

KINDS = {kind.name: kind for kind in (*LAYOUT_KINDS, *VALUE_KINDS)}


def parse_ops(ops: OpsLike) -> Ops:
    """Ops from their JSON objects (or from a single one), with names and arguments checked."""
    if isinstance(ops, Mapping):
        ops = [ops]
    if not isinstance(ops, list | tuple):
        raise OpError('ops must be a list such as [{"op": "transpose", "axes": [1, 0]}]')
    return tuple(_parse_op(op) for op in ops)


def _parse_op(written: Any) -> Op:
    if not isinstance(written, Mapping):
        raise OpError(f'{written!r} is not an op such as {{"op": "transpose", "axes": [1, 0]}}')
    fields = {str(key).strip().lower(): value for key, value in written.items()}
    name = str(fields.pop("op", "")).strip().lower()
    if name not in KINDS:
        raise OpError(f"{name!r} is not an op.{nearest(name, KINDS)} Known: {', '.join(KINDS)}")
    kind = KINDS[name]
    known = {**kind.required, **kind.optional}
    if name == "cast" and "dtype" in fields:
        fields["dtype"] = dtype_name(fields["dtype"])
    for key, value in fields.items():
        if key not in known:
            raise OpError(f"{name} takes {', '.join(known) or 'nothing'}, not {key!r}")
        if not known[key].accepts(value):
            raise OpError(f"{name}: {key} must be {known[key].expected}, not {value!r}")
    if missing := [key for key in kind.required if key not in fields]:
        raise OpError(f"{name} needs {' and '.join(missing)}")
    return Op(name, **{key: fields[key] for key in known if key in fields})


def is_join(op: Op) -> bool:
    return KINDS[op.name].takes == "all"


def result_shape(shapes: Sequence[Shape], ops: Sequence[Op]) -> Shape:
    """The shape that the ops give, or an OpError naming the op that does not fit."""
    current = list(shapes)
    for op in ops:
        kind = KINDS[op.name]
        if (kind.takes == "none") == bool(current):
            raise OpError(f"{op.name} {'takes no' if current else 'needs a'} source")
        try:
            if kind.takes == "each":
                current = [kind.shape(shape, op) for shape in current]
            else:
                current = [kind.shape(current, op)]
        except OpError as error:
            given = ", ".join(str(list(shape)) for shape in current[:4])
            raise OpError(f"{kind.describe(op)} does not fit {given}: {error}") from None
    if len(current) != 1:
        raise OpError(
            f"{len(current)} sources need a concat, stack or sum" if current else "no source is set"
        )
    return current[0]


def evaluate(arrays: Sequence[Array], ops: Sequence[Op]) -> Array:
    """Run the ops. The result can be a view of a source, in any memory order."""
    result_shape([array.shape for array in arrays], ops)
    current = list(arrays)
    for op in ops:
        kind = KINDS[op.name]
        if kind.takes == "each":
            current = [kind.apply(array, op) for array in current]
        else:
            current = [kind.apply(current, op)]
    return current[0]


def describe(ops: Sequence[Op]) -> str:
    return ", then ".join(KINDS[op.name].describe(op) for op in ops)
