"""Note the versions and the extra state of modules, while a pickle's records are walked."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

from ...tensor import Tensor
from ..module_states import EXTRA_STATE, ModuleStates, TensorNamed
from ..tree import Interpret
from . import objects
from .machine import Call

_MOST_VALUES = 300_000  # in one file; shared records could otherwise be walked without end
# The pickle machine gives every key as text, so one that may have been something else is not kept.
_TEXT_KEY = re.compile(r"(?!(True|False|None)$)[^\W\d].*")


class _NotPlainError(Exception):
    """It could not be written back as it was."""


class StateDicts:
    """Interprets records as `interpret` does, and fills `states`."""

    def __init__(self, interpret: Interpret) -> None:
        self.states = ModuleStates()
        self._interpret = interpret
        self._left = _MOST_VALUES

    def __call__(self, name: str, node: Any) -> Any:
        if self._left > 0 and (isinstance(node, dict) or (isinstance(node, Call) and node.entries)):
            self._note("" if name == "tensor" else f"{name}.", node)
        return self._interpret(name, node)

    def _note(self, prefix: str, node: Any) -> None:
        versions = objects.attributes(node).get("_metadata") if isinstance(node, Call) else None
        for path, facts in objects.entries(versions).items():
            self._left -= 1
            if type(version := objects.entries(facts).get("version")) is int:
                self.states.versions[f"{prefix}{path}." if path else prefix] = version
        for key, value in objects.entries(node).items():
            if key.rpartition(".")[2] == EXTRA_STATE:
                with suppress(_NotPlainError, RecursionError):
                    state = self._plain(prefix + key, value)
                    self.states.extra[prefix + key.removesuffix(EXTRA_STATE)] = state

    def _plain(self, name: str, node: Any) -> Any:
        self._left -= 1
        if self._left < 0:
            raise _NotPlainError
        if node is None or type(node) in (str, int, float, bool):
            return node
        if type(node) in (list, tuple):
            return type(node)(self._plain(f"{name}.{i}", part) for i, part in enumerate(node))
        is_dict = isinstance(node, dict) or getattr(node, "path", "") == "collections.OrderedDict"
        if is_dict and all(map(_TEXT_KEY.fullmatch, items := objects.entries(node))):
            return {key: self._plain(f"{name}.{key}", part) for key, part in items.items()}
        if not objects.is_array(node) and isinstance(self._interpret(name, node), Tensor):
            return TensorNamed(name)
        raise _NotPlainError
