"""The source of our own functions, so that a script runs the very code that `convert` does."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

Function = Callable[..., Any]


def borrowed(functions: Iterable[Function]) -> tuple[list[str], list[str]]:
    """The imports and definitions that the functions need, without type annotations."""
    imports: set[str] = set()
    definitions: dict[Function, str] = {}
    waiting = list(functions)
    for function in waiting:
        if function in definitions:
            continue
        definitions[function] = source = _without_annotations(inspect.getsource(function))
        names = (n.id for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Name))
        for name in sorted(set(names) & set(function.__globals__)):
            value = function.__globals__[name]
            if inspect.isfunction(value):
                waiting.append(value)
            elif isinstance(value, ModuleType):
                alias = "" if name == value.__name__ else f" as {name}"
                imports.add(f"import {value.__name__}{alias}")
            else:
                imports.add(f"from {value.__module__.partition('._')[0]} import {name}")
    ordered = sorted(imports, key=lambda line: ("numpy" in line, line.startswith("from"), line))
    return ordered, list(definitions.values())


def _without_annotations(source: str) -> str:
    """The signature is written anew; the body keeps its comments and layout."""
    node = ast.parse(source).body[0]
    assert isinstance(node, ast.FunctionDef)
    for argument in (*node.args.args, *node.args.kwonlyargs):
        argument.annotation = None
    body = "\n".join(source.splitlines()[node.body[0].lineno - 1 :])
    body = re.sub(r"(?m)^( +\w+): [\w\[\]]+ = ", r"\1 = ", body)
    return f"def {node.name}({ast.unparse(node.args)}):\n{body}"
