"""What a framework must offer for its live models to be read, filled and run."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from ..dtypes import Array

Undo = Callable[[], None]


class Slot(NamedTuple):
    """A tensor of a model, and the paths of the modules that hold it: several, if it is tied."""

    tensor: Any
    owners: tuple[str, ...]


class Framework(Protocol):
    """One file of this package. Its modules take forward hooks the way torch's do."""

    NAME: str
    FORWARD: str

    def is_model(self, thing: object) -> bool: ...

    def is_tensor(self, thing: object) -> bool: ...

    def has_values(self, tensor: Any) -> bool: ...

    def is_trainable(self, tensor: Any) -> bool: ...

    def to_array(self, tensor: Any) -> Array:
        """The values, without a copy where that is possible."""

    def to_tensor(self, array: Array, model: Any) -> Any:
        """A copy of the values, on the model's device."""

    def modules(self, model: Any) -> dict[str, Any]:
        """Each module once, by attribute path. The model's own path is empty."""

    def slots(self, model: Any) -> dict[str, Slot]:
        """The tensors, under the names that the framework saves them with."""

    def replace(self, tensor: Any, array: Array, *, borrow: bool = False) -> Undo:
        """Give a tensor new values of its own shape and dtype. The old memory is not written.

        With `borrow`, the tensor may use the array's memory instead of a copy.
        """

    def running(self) -> AbstractContextManager[None]:
        """Eager execution without gradients; modes and random state are put back afterwards."""
