"""Parse, size, run, invert and describe a chain of ops. Those before a join act on every source."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from ..dtypes import Array, Shape
from .op import Op, OpError, Ops, OpsLike, kind_named

T = TypeVar("T")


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
    kind = kind_named(name)
    known = {**kind.required, **kind.optional}
    for key, given in fields.items():
        if key not in known:
            raise OpError(f"{name} takes {', '.join(known) or 'nothing'}, not {key!r}")
        fields[key] = value = known[key].normalised(given)
        if not known[key].accepts(value):
            raise OpError(f"{name}: {key} must be {known[key].expected}, not {value!r}")
    if missing := [key for key in kind.required if key not in fields]:
        raise OpError(f"{name} needs {' and '.join(missing)}")
    return Op(name, **{key: fields[key] for key in known if key in fields})


def is_join(op: Op) -> bool:
    return op.takes == "all"


def run(inputs: Sequence[T], ops: Sequence[Op], step: Callable[[Op, Any], T]) -> T:
    """Pass shapes, arrays, views or source texts through the chain."""
    current = list(inputs)
    for op in ops:
        if (op.takes == "none") == bool(current):
            raise OpError(f"{op.name} {'takes no' if current else 'needs a'} source")
        current = [step(op, one) for one in current] if op.takes == "each" else [step(op, current)]
    if len(current) != 1:
        raise OpError(
            f"{len(current)} sources need a concat, stack or sum" if current else "no source is set"
        )
    return current[0]


def result_shape(shapes: Sequence[Shape], ops: Sequence[Op]) -> Shape:
    """The shape that the ops give, or an OpError naming the op that does not fit."""
    return run(shapes, ops, _shape_step)


def _shape_step(op: Op, given: Any) -> Shape:
    try:
        return op.result_shape(given)
    except OpError as error:
        shapes = ", ".join(str(list(s)) for s in ([given] if op.takes == "each" else given[:4]))
        raise OpError(f"{op.describe()} does not fit {shapes}: {error}") from None


def result_dtype(dtypes: Sequence[str], ops: Sequence[Op]) -> str:
    return run(dtypes, ops, _dtype_step)


@lru_cache(maxsize=4096)
def _dtype_of(op: Op, given: str | tuple[str, ...]) -> str:
    try:
        return op.result_dtype(given)
    except TypeError:  # NumPy knows no type that holds both
        raise OpError(f"{op.describe()} cannot mix {' and '.join(given)}; cast them") from None


def _dtype_step(op: Op, given: Any) -> str:
    return _dtype_of(op, given if op.takes == "each" else tuple(given))


def evaluate(arrays: Sequence[Array], ops: Sequence[Op]) -> Array:
    """Run the ops. The result can be a view of a source, in any memory order."""
    result_shape([array.shape for array in arrays], ops)
    return run(arrays, ops, lambda op, given: op.apply(given))


def inverse(shape: Shape, ops: Sequence[Op]) -> Ops:
    """For ops on one source: those that give back a tensor of `shape`."""
    undoing: Ops = ()
    for op in ops:
        undoing = op.inverse(shape) + undoing
        shape = op.result_shape(shape)
    return undoing


def describe(ops: Sequence[Op]) -> str:
    return ", then ".join(op.describe() for op in ops)
