"""Copy our own functions into a script, so that it runs the same code as `convert`."""

from __future__ import annotations

import ast
import inspect
import re
import textwrap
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
        definitions[function] = source = _standalone(function)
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
    assert len(set(map(name_in_script, definitions))) == len(definitions), "names must be unique"
    ordered = sorted(imports, key=lambda line: ("numpy" in line, line.startswith("from"), line))
    return ordered, list(definitions.values())


def name_in_script(function: Function) -> str:
    """`Scale.apply` becomes `scale_op`."""
    owner = function.__qualname__.rpartition(".")[0]
    return f"{owner.lower()}_op" if owner else function.__name__


def _standalone(function: Function) -> str:
    """Without annotations. In an op's method, `self` becomes a last parameter, `op`."""
    source = re.sub(r"\bself\b", "op", textwrap.dedent(inspect.getsource(function)))
    node = ast.parse(source).body[0]
    assert isinstance(node, ast.FunctionDef)
    for argument in (*node.args.args, *node.args.kwonlyargs):
        argument.annotation = None
    node.args.args.sort(key=lambda argument: argument.arg == "op")
    body = "\n".join(source.splitlines()[node.body[0].lineno - 1 :])
    body = re.sub(r"(?m)^( +\w+): [\w\[\]]+ = ", r"\1 = ", body)
    return f"def {name_in_script(function)}({ast.unparse(node.args)}):\n{body}"
