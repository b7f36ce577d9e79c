"""Flatten nested dicts and lists into tensors and plain values, each under a dotted name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..tensor import Tensor
from . import limits

_PLAIN = (str, int, float, bool, type(None))
_VISITS_PER_TENSOR = 3  # itself, a container and a plain value, which are not held against a file
_LONG_SEQUENCE = 64

# Given a node and its name: a Tensor, a plain value, a mapping, a sequence or an Opaque.
Interpret = Callable[[str, Any], Any]


@dataclass(frozen=True)
class Opaque:
    """An object of a class that we do not know. Only the tensors inside it are kept."""

    description: str | None
    parts: Mapping[str, Any] = field(default_factory=dict)


def flatten(root: Any, interpret: Interpret, label: str) -> tuple[list[Tensor], dict[str, Any]]:
    walk = _Walk(interpret, label)
    walk.visit("", root, keep_plain=True)
    return walk.tensors, walk.metadata


class _Walk:
    def __init__(self, interpret: Interpret, label: str) -> None:
        self.tensors: list[Tensor] = []
        self.metadata: dict[str, Any] = {}
        self._interpret = interpret
        self._label = label
        self._ancestors: set[int] = set()
        self._seen: dict[int, Any] = {}  # holds each node, so that its id is not reused
        self._without_tensors: set[int] = set()
        self._repeats = 0
        self._visits = 0
        self._name_characters = 0

    def visit(self, name: str, node: Any, keep_plain: bool) -> None:
        self._visits += 1
        self._name_characters += len(name)
        limits.VALUES.check(self._visits, self._label)
        limits.HEADER.check(self._name_characters, self._label)
        if id(node) in self._ancestors or (not keep_plain and id(node) in self._without_tensors):
            return
        value = node if type(node) in _PLAIN else self._interpret(name or "tensor", node)
        if type(value) not in _PLAIN and value:
            self._repeats += id(node) in self._seen
            self._seen[id(node)] = node
            limits.REPEATS.check(self._repeats, self._label)
        if isinstance(value, Tensor):
            self.tensors.append(value)
            self._visits -= _VISITS_PER_TENSOR
            limits.TENSORS.check(len(self.tensors), self._label)
        elif isinstance(value, Opaque):
            if not self._enter(name, node, value.parts.items(), False) and value.description:
                self.visit(name, f"<{value.description}>", keep_plain)
        elif isinstance(value, Mapping):
            self._enter(name, node, value.items(), keep_plain)
        elif isinstance(value, list | tuple) and not self._is_long_and_plain(value):
            self._enter(name, node, enumerate(value), keep_plain)
        elif keep_plain:
            self.metadata[name or "value"] = list(value) if isinstance(value, tuple) else value

    def _enter(self, name: str, node: Any, parts: Iterable[tuple[Any, Any]], plain: bool) -> bool:
        """Visit the parts, and say whether they held a tensor."""
        self._ancestors.add(id(node))
        limits.NESTING.check(len(self._ancestors), self._label)
        before = len(self.tensors)
        for key, part in parts:
            self.visit(f"{name}.{key}" if name and key != "" else f"{name}{key}", part, plain)
        self._ancestors.remove(id(node))
        if len(self.tensors) == before and id(node) in self._seen:
            self._without_tensors.add(id(node))
        return len(self.tensors) > before

    def _is_long_and_plain(self, items: list[Any] | tuple[Any, ...]) -> bool:
        self._visits += len(items) // 16  # a scan is that much cheaper than a visit
        return len(items) > _LONG_SEQUENCE and all(type(item) in _PLAIN for item in items)
