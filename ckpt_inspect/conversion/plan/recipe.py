"""Apply a mapping to a source, giving lazy tensors under the target's names."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ...checkpoint import Checkpoint
from ...dtypes import NAMES, Array, is_float, is_integer
from ...errors import CheckpointError, MappingError, nearest
from ...mapping import Entry, Mapping
from ...ops import Cast, Op, Ops, Reshape
from ...ops.chain import run
from ...storage import Computed, RawBytes
from ...tensor import Tensor
from ..kernels import casting
from ..kernels.casting import Loss, Losses, needs_cast_op

DEQUANTIZE_HINT = "If it is quantised, open it with dequantize=True (--dequantize)."


@dataclass(frozen=True)
class Recipe:
    """A tensor's sources, ops and dtype. A call computes all of it; `views.view_of` streams it."""

    name: str
    sources: tuple[Tensor, ...]
    ops: Ops
    dtype: str
    allow_overflow: bool = False

    def __call__(self) -> Array:
        return self.whole([source.read() for source in self.sources], Losses())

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
            result = np.asarray(op.apply(given))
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


def mapped(
    source: Checkpoint,
    mapping: Mapping,
    target: Checkpoint | None = None,
    *,
    allow_overflow: bool = False,
) -> Checkpoint:
    """The target's tensors, with ops and casts applied as they are read.

    An entry without a source is left out, unless it is `keep` and `target` holds its value.
    """
    mapping.check(source)
    return applied(source, mapping, target, allow_overflow)


def applied(
    source: Checkpoint, mapping: Mapping, target: Checkpoint | None, allow_overflow: bool
) -> Checkpoint:
    """`mapped`, for a mapping that has been checked against the source."""
    tensors, problems = [], []
    for entry in mapping.entries:
        if entry.is_filled:
            sources = tuple(source[name] for name in entry.sources)
        elif entry.status == "keep" and (kept := _own_value(entry, target)):
            sources, entry = (kept,), replace(entry, ops=())
        else:
            continue
        if problem := _problem(entry, sources):
            problems.append(f"{entry.target}: {problem}")
        else:
            tensors.append(_tensor(entry, sources, allow_overflow))
    if problems:
        raise MappingError(f"The mapping cannot be applied to {source.label}:", problems)
    framework = mapping.target_framework
    return Checkpoint(
        tensors,
        label=f"{source.label}, mapped",
        framework=target.framework if target and framework == "unknown" else framework,
        metadata=source.metadata,
        files=(*source.files, *(target.files if target is not None else ())),
    )


def _own_value(entry: Entry, target: Checkpoint | None) -> Tensor | None:
    kept = target.get(entry.target) if target is not None else None
    return kept if kept is not None and kept.storage is not None else None


def _problem(entry: Entry, sources: tuple[Tensor, ...]) -> str | None:
    if not entry.is_filled and sources[0].shape != entry.shape:
        return f"it is kept as {list(entry.shape)}, but the target has {list(sources[0].shape)}."
    if len(sources) == 1 and not entry.ops and sources[0].dtype == entry.dtype:
        return None
    for tensor in sources:
        if tensor.dtype not in NAMES:
            return f"{tensor.name!r} is {tensor.dtype}. {DEQUANTIZE_HINT}"
    if entry.dtype not in NAMES:
        return f"{entry.dtype!r} is not a dtype that can be made.{nearest(entry.dtype, NAMES)}"
    asked = [op["dtype"] for op in entry.ops if isinstance(op, Cast)]
    for have in asked[-1:] or [tensor.dtype for tensor in sources]:
        drops_imaginary = have.startswith("complex") and not entry.dtype.startswith("complex")
        if drops_imaginary or (is_float(have) and is_integer(entry.dtype)):
            return needs_cast_op(have, entry.dtype)
    return None


def _tensor(entry: Entry, sources: tuple[Tensor, ...], allow_overflow: bool) -> Tensor:
    shape = tuple(map(int, entry.shape))
    if len(sources) == 1 and sources[0].dtype == entry.dtype:
        (only,) = sources
        same_bytes = isinstance(only.storage, RawBytes) and all(
            isinstance(op, Reshape) for op in entry.ops
        )
        if same_bytes or not entry.ops:
            return Tensor(entry.target, shape, entry.dtype, only.storage, only.checksums)
    recipe = Recipe(entry.target, sources, entry.ops, entry.dtype, allow_overflow)
    has_values = all(tensor.storage is not None for tensor in sources)
    checksums = tuple(checksum for tensor in sources for checksum in tensor.checksums)
    storage = Computed(recipe) if has_values else None
    return Tensor(entry.target, shape, entry.dtype, storage, checksums)
