"""What a torch state dict holds besides tensors: its modules' versions, and their extra state."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

DOCUMENT = "state dict"  # in a checkpoint's description
EXTRA_STATE = "_extra_state"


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
