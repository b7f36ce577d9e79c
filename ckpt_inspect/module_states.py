"""What a torch state dict holds besides tensors: its modules' versions, and their extra state."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

DOCUMENT = "state dict"  # in a checkpoint's description: the fields of a `ModuleStates`
EXTRA_STATE = "_extra_state"


class NotPlainError(Exception):
    """A value could not be written back as it was."""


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
    """All are keyed by a module's path with a final dot, and so by "" for the model itself.

    `versions` has each module's part of `_metadata`. `paths` names the modules that have an extra
    state, and `extra` holds those states that can be written back.
    """

    versions: dict[str, Any] = field(default_factory=dict)
    extra: dict[str, Any] = field(default_factory=dict)
    paths: list[str] = field(default_factory=list)

    def note(
        self,
        prefix: str,
        state: Mapping[Any, Any],
        versions: Mapping[str, Any],
        plain: Callable[[str, Any], Any] | None = None,
    ) -> None:
        """Add a state dict and its `_metadata`. `plain` copies a value that is no live object."""
        plain = plain or _plain
        for path, facts in versions.items():
            with suppress(NotPlainError, RecursionError):
                if isinstance(facts := plain("", facts), dict) and not tensors_in(facts):
                    self.versions[f"{prefix}{path}." if path else prefix] = facts
        for key, value in state.items():
            if isinstance(key, str) and key.rpartition(".")[2] == EXTRA_STATE:
                self.paths.append(path := prefix + key.removesuffix(EXTRA_STATE))
                with suppress(NotPlainError, RecursionError):
                    self.extra[path] = plain(prefix + key, value)


def tensors_in(state: Any) -> set[str]:
    with_tensors(state, (names := set[str]()).add)
    return names


def _plain(name: str, value: Any) -> Any:
    if value is None or type(value) in (str, int, float, bool):
        return value
    if type(value) in (list, tuple):
        return type(value)(_plain(f"{name}.{i}", part) for i, part in enumerate(value))
    if type(value) in (dict, OrderedDict) and all(type(key) is str for key in value):
        return {key: _plain(f"{name}.{key}", part) for key, part in value.items()}
    if type(value).__module__.partition(".")[0] == "torch" and hasattr(value, "shape"):
        return TensorNamed(name)
    raise NotPlainError
