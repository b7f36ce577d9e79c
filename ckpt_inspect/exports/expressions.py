"""An entry's ops as one NumPy expression."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from ..ops import KINDS, Op, OpError
from . import script_parts
from .borrowing import Function


def literal(value: Any) -> str:
    if isinstance(value, str):
        return json.dumps(value) if value.isascii() and value.isprintable() else ascii(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in value.items()) + "}"
    return repr(value)


def expression(sources: Sequence[str], ops: Sequence[Op], helpers: list[Function]) -> str:
    """`sources` are expressions themselves. The functions that it calls are added to `helpers`."""
    parts = list(sources)
    for op in ops:
        if KINDS[op.name].takes == "each":
            parts = [_step(part, op, helpers) for part in parts]
        else:
            parts = [_joined(parts, op, helpers)]
    if len(parts) != 1:
        raise OpError(f"{len(parts)} sources need a concat, stack or sum")
    return parts[0]


def _joined(parts: list[str], op: Op, helpers: list[Function]) -> str:
    listed = f"[{', '.join(parts)}]"
    if op.name in ("concat", "stack"):
        return f"np.{op.name.replace('concat', 'concatenate')}({listed}, axis={op['axis']})"
    if op.name == "fill":
        return f"np.full({op['shape']}, {op['value']})"
    return _call(listed, op, helpers)


def _step(array: str, op: Op, helpers: list[Function]) -> str:
    match op.name:
        case "transpose":
            return f"{array}.T" if op["axes"] == (1, 0) else f"{array}.transpose({op['axes']})"
        case "reshape":
            return f"{array}.reshape({op['shape']})"
        case "flip":
            return f"np.flip({array}, {op['axes']})"
        case "slice":
            span = ":".join("" if op.get(k) is None else str(op[k]) for k in ("start", "stop"))
            axis = op["axis"]
            index = [":"] * axis + [span] if axis >= 0 else ["...", span] + [":"] * (-axis - 1)
            return f"{array}[{', '.join(index)}]"
        case "cast":
            helpers.append(script_parts.cast)
            return f"cast({array}, {literal(op['dtype'])})"
        case "rearrange":
            helpers.append(script_parts.rearrange)
            return f"rearrange({array}, {literal(op['pattern'])}, {literal(op.get('sizes', {}))})"
    return _call(array, op, helpers)


def _call(operand: str, op: Op, helpers: list[Function]) -> str:
    function = KINDS[op.name].apply
    helpers.append(function)
    arguments = {key: value for key, value in op.items() if key != "op"}
    return f"{function.__name__}({operand}, {literal(arguments)})"
