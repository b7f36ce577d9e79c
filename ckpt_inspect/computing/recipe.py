"""A lazy tensor that is computed from others by a chain of ops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..dtypes import Array, Shape
from ..entries import Derived
from ..errors import CheckpointError
from ..ops import Cast, Op, OpError, Ops
from ..ops.chain import run
from ..storage import Computed
from ..tensor import Tensor
from . import casting
from .casting import Loss, Losses


@dataclass(frozen=True)
class Recipe:
    """A tensor's sources, ops and dtype. A call computes all of it; `views.view_of` streams it."""

    name: str
    sources: tuple[Tensor, ...]
    ops: Ops
    dtype: str
    allow_overflow: bool = False
    only_rounds: bool = False  # to the dtype of a file, which a wider target need not go through

    def __call__(self) -> Array:
        return self.whole([source.read() for source in self.sources], Losses())

    def tensor(self, shape: Shape) -> Tensor:
        has_values = all(tensor.storage is not None for tensor in self.sources)
        checksums = tuple(checksum for tensor in self.sources for checksum in tensor.checksums)
        incomplete = next((tensor.incomplete for tensor in self.sources if tensor.incomplete), "")
        storage = Computed(self) if has_values else None
        return Tensor(self.name, shape, self.dtype, storage, checksums, incomplete)

    def whole(self, arrays: list[Array], losses: Losses) -> Array:
        result = run(arrays, self.ops, lambda op, given: self.step(op, losses)(given))
        return self.cast(losses)(result)

    def step(self, op: Op, losses: Losses) -> Callable[[Any], Array]:
        """The op as a function that refuses overflow, and counts what a cast loses."""
        if isinstance(op, Cast):
            return casting.Cast(self.name, op["dtype"], True, self.allow_overflow, losses)
        return partial(self._checked, op, losses)

    def cast(self, losses: Losses) -> casting.Cast:
        """The last step, to the entry's dtype."""
        return casting.Cast(self.name, self.dtype, False, self.allow_overflow, losses)

    def _checked(self, op: Op, losses: Losses, given: Any) -> Array:
        with np.errstate(all="ignore"):
            try:
                result = np.asarray(op.apply(given))
            except OpError as error:
                raise OpError(f"{self.name}: {error}.") from None
            count = op.overflows([given] if op.takes == "each" else given, result)
        if count and not self.allow_overflow:
            raise CheckpointError(
                f"{self.name}: the op '{op.describe()}' overflows {result.dtype}. Put a cast "
                "to a wider dtype before it, or pass allow_overflow=True (--allow-overflow)."
            )
        losses.add(self.name, Loss(count, overflowed=count))
        return result


def recipe_of(tensor: Tensor) -> Recipe | None:
    storage = tensor.storage
    return storage.load if isinstance(storage, Computed) and type(storage.load) is Recipe else None


def origins(tensor: Tensor) -> Iterator[Tensor]:
    """The stored tensors that this one is made from."""
    if recipe := recipe_of(tensor):
        for source in recipe.sources:
            yield from origins(source)
    else:
        yield tensor


def derived_tensor(derived: Derived, tensors: Mapping[str, Tensor]) -> Tensor:
    """Raises an OpError if it cannot be made from these tensors."""
    described = derived.described(tensors)
    sources = tuple(tensors[name] for name in derived.sources)
    return Recipe(derived.name, sources, derived.ops, described.dtype).tensor(described.shape)


def stored_as(tensor: Tensor, name: str, dtype: str) -> Tensor:
    """A computed tensor in the dtype of the stored one whose place it takes."""
    if tensor.dtype == dtype:
        return tensor
    return Recipe(name, (tensor,), (), dtype, only_rounds=True).tensor(tensor.shape)


def unrounded(sources: tuple[Tensor, ...], dtype: str) -> tuple[Tensor, ...]:
    """The sources of a tensor of this dtype, without any rounding that it can do without."""
    recipes = [recipe_of(source) for source in sources]
    exact = [r.sources[0] if r and r.only_rounds and r.dtype != dtype else None for r in recipes]
    if not any(exact):
        return sources
    wide = next(filter(None, exact)).dtype  # a join streams only sources of one dtype
    return tuple(
        better or (stored_as(source, source.name, wide) if source.dtype != "float64" else source)
        for better, source in zip(exact, sources, strict=True)
    )


def with_derived(stored: Mapping[str, Tensor], derived: Iterable[Derived]) -> Mapping[str, Tensor]:
    """Everything that a mapping's entries can take, with values."""
    if not (derived := list(derived)):
        return stored
    tensors = dict(stored.items())
    for one in derived:
        tensors[one.name] = derived_tensor(one, tensors)
    return tensors
