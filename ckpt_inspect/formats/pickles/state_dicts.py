"""Note the versions and the extra state of modules, while a pickle's records are walked."""

from __future__ import annotations

import re
from typing import Any

from ...module_states import ModuleStates, NotPlainError, TensorNamed
from ...tensor import Tensor
from ..tree import Interpret
from . import objects
from .machine import Call

_MOST_VALUES = 300_000  # in one file; shared records could otherwise be walked without end
# The pickle machine gives every key as text, so one that may have been something else is not kept.
_TEXT_KEY = re.compile(r"(?!(True|False|None)$)[^\W\d].*")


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
        self.states.note(prefix, objects.entries(node), objects.entries(versions), self._plain)

    def _plain(self, name: str, node: Any) -> Any:
        self._left -= 1
        if self._left < 0:
            raise NotPlainError
        if node is None or type(node) in (str, int, float, bool):
            return node
        if type(node) in (list, tuple):
            return type(node)(self._plain(f"{name}.{i}", part) for i, part in enumerate(node))
        is_dict = isinstance(node, dict) or getattr(node, "path", "") == "collections.OrderedDict"
        if is_dict and all(map(_TEXT_KEY.fullmatch, items := objects.entries(node))):
            return {key: self._plain(f"{name}.{key}", part) for key, part in items.items()}
        if not objects.is_array(node) and isinstance(self._interpret(name, node), Tensor):
            return TensorNamed(name)
        raise NotPlainError
