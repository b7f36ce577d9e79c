"""What a torch state dict holds besides tensors: its modules' versions, and their extra state."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ...tensor import Tensor
from ..tree import Interpret
from . import objects
from .machine import Call

DOCUMENT = "state dict"  # in a checkpoint's description
EXTRA_STATE = "_extra_state"
_MOST_VALUES = 200_000  # in all extra states of a file
# The pickle machine gives every key as text, so one that may have been something else is not kept.
_TEXT_KEY = re.compile(r"(?!(True|False|None)$)[^\W\d].*")


@dataclass(frozen=True)
class TensorNamed:
    name: str


def with_tensors(state: Any, stand_in: Callable[[str], Any]) -> Any:
    """An extra state with each tensor in it replaced, by its name."""
    if isinstance(state, TensorNamed):
        return stand_in(state.name)
    if isinstance(state, dict):
        return {key: with_tensors(part, stand_in) for key, part in state.items()}
    if isinstance(state, list | tuple):
        return type(state)(with_tensors(part, stand_in) for part in state)
    return state


@dataclass
class ModuleStates:
    """Both are keyed by a module's path with a final dot, and so by "" for the model itself."""

    versions: dict[str, int] = field(default_factory=dict)
    extra: dict[str, Any] = field(default_factory=dict)
    _budget: list[int] = field(default_factory=lambda: [_MOST_VALUES], repr=False)

    def noting(self, interpret: Interpret) -> Interpret:
        """The same interpreter, which also notes the state dicts that pass through it."""

        def noted(name: str, node: Any) -> Any:
            if isinstance(node, dict) or (isinstance(node, Call) and node.entries):
                self._note("" if name == "tensor" else f"{name}.", node, interpret)
            return interpret(name, node)

        return noted

    def _note(self, prefix: str, node: Any, interpret: Interpret) -> None:
        versions = objects.attributes(node).get("_metadata") if isinstance(node, Call) else None
        for path, facts in objects.entries(versions).items():
            if type(version := objects.entries(facts).get("version")) is int:
                self.versions[f"{prefix}{path}." if path else prefix] = version
        for key, value in objects.entries(node).items():
            if key.rpartition(".")[2] == EXTRA_STATE:
                with suppress(_NotPlainError, RecursionError):
                    state = _plain(prefix + key, value, interpret, self._budget)
                    self.extra[prefix + key.removesuffix(EXTRA_STATE)] = state


class _NotPlainError(Exception):
    """It could not be written back as it was."""


def _plain(name: str, node: Any, interpret: Interpret, budget: list[int]) -> Any:
    budget[0] -= 1
    if budget[0] < 0:
        raise _NotPlainError
    if node is None or type(node) in (str, int, float, bool):
        return node
    if type(node) in (list, tuple):
        return type(node)(_plain(f"{name}.{i}", x, interpret, budget) for i, x in enumerate(node))
    is_dict = isinstance(node, dict) or getattr(node, "path", "") == "collections.OrderedDict"
    if is_dict and all(map(_TEXT_KEY.fullmatch, items := objects.entries(node))):
        return {key: _plain(f"{name}.{key}", x, interpret, budget) for key, x in items.items()}
    if not objects.is_array(node) and isinstance(interpret(name, node), Tensor):
        return TensorNamed(name)
    raise _NotPlainError
