"""The ops editor's text form, one op to a line: `slice(axis=0, start=0, stop=768)`."""

from __future__ import annotations

import ast
from typing import Any

from ...errors import CheckpointError
from ...ops import KINDS, Op, OpError, Ops, parse_ops
from ...text import parse_json


def write_ops(ops: Ops) -> str:
    return "\n".join(map(_written, ops))


def _written(op: Op) -> str:
    arguments = (f"{key}={value!r}" for key, value in op.to_json().items() if key != "op")
    return f"{op.name}({', '.join(arguments)})"


def read_ops(text: str) -> Ops:
    """Parse the text form, or the JSON of a mapping file. Nothing is executed."""
    if text.lstrip().startswith(("[", "{")):
        return parse_ops(parse_json(text, "The ops"))
    ops: list[Op] = []
    for number, line in enumerate(text.splitlines(), 1):
        try:
            ops += parse_ops(_fields(line.strip())) if line.strip() else ()
        except CheckpointError as error:
            raise OpError(f"Line {number}: {error}") from None
    return tuple(ops)


def _fields(line: str) -> dict[str, Any]:
    try:
        match ast.parse(line, mode="eval").body:
            case ast.Name(id=name):
                return {"op": name}
            case ast.Call(func=ast.Name(id=name), args=values, keywords=keywords):
                kind = KINDS.get(name.lower())
                keys = [*kind.required, *kind.optional] if kind else []
                fields = dict(zip(keys, values, strict=False))
                fields |= {str(keyword.arg): keyword.value for keyword in keywords}
                if kind is None or len(fields) == len(values) + len(keywords):
                    return {"op": name} | {key: _value(node) for key, node in fields.items()}
                raise OpError(f"{name} takes {', '.join(keys) or 'nothing'}, each once")
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    raise OpError("write one step, such as transpose(axes=[1, 0])")


def _value(node: ast.expr) -> Any:
    return node.id if isinstance(node, ast.Name) else ast.literal_eval(node)
