"""Select tensors and read their values in bounded pieces, with progress."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..checkpoint import Checkpoint
from ..computing import recipe_of
from ..computing.casting import Losses
from ..computing.views import view_of
from ..dtypes import Array, numpy_dtype
from ..errors import CheckpointError
from ..frameworks import is_model
from ..naming.patterns import matching
from ..storage import Computed
from ..tensor import Tensor

PIECE = 1 << 16  # elements; as float64 they stay in the processor's cache
READ = 16 * PIECE
PANEL_BYTES = 64 << 20  # each panel of a transposed tensor costs a pass over its source

Progress = Callable[[int, int], object] | None
Patterns = str | Sequence[str] | None


def pieces(tensor: Tensor) -> Iterator[Array]:
    """The flattened values in pieces. Tensors of equal size get the same piece boundaries."""
    for chunk in _panels(tensor) if _is_made_in_panels(tensor) else tensor.chunks(READ):
        for start in range(0, chunk.size, PIECE):
            yield chunk[start : start + PIECE]


def _is_made_in_panels(tensor: Tensor) -> bool:
    return tensor.nbytes > PANEL_BYTES and recipe_of(tensor) is not None


def _panels(tensor: Tensor) -> Iterator[Array]:
    """Apply a large tensor's ops one panel at a time, so that it is never in memory whole."""
    view, dtype = view_of(tensor, Losses()), numpy_dtype(tensor.dtype)
    step = PANEL_BYTES // dtype.itemsize
    for start in range(0, tensor.size, step):
        panel = np.empty(min(step, tensor.size - start), dtype)
        view.fill_flat(start, panel)
        yield panel


def widened(values: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def as_real(values: Array) -> Array:
    """As float64; complex values by their magnitude."""
    wide = widened(values)
    return np.abs(wide) if wide.dtype.kind == "c" else wide


def sum_of_products(a: Array, b: Array) -> float:
    # Not np.dot, whose BLAS threads cost more than they save on pieces this small.
    return float(np.einsum("i,i->", a.view(np.float64), b.view(np.float64)))


def cached(tensor: Tensor) -> Tensor:
    """The tensor with its values kept in memory, if each pass would decode them again."""
    if not isinstance(tensor.storage, Computed) or _is_made_in_panels(tensor):
        return tensor
    values = tensor.read()
    return replace(tensor, storage=Computed(lambda: values))


def same_bytes(a: Tensor, b: Tensor) -> bool:
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    pairs = zip(pieces(a), pieces(b), strict=True)
    return all(x.tobytes() == y.tobytes() for x, y in pairs)


def chosen(checkpoint: Checkpoint, include: Patterns) -> list[Tensor]:
    """The tensors that names or patterns select, in file order."""
    if include is None:
        return list(checkpoint.values())
    names: set[str] = set()
    is_list = isinstance(include, Iterable) and not isinstance(include, str)
    for pattern in include if is_list else [include]:
        if not isinstance(pattern, str):
            raise CheckpointError(f"include takes names or patterns, not {type(pattern).__name__}.")
        found = [pattern] if pattern in checkpoint else matching(checkpoint, pattern)
        names.update(found or [checkpoint[pattern].name])
    return [tensor for tensor in checkpoint.values() if tensor.name in names]


def listed_checkpoints(thing: Any) -> list[Any]:
    """The items of a list of checkpoints. What `ci.open` reads as one checkpoint stays whole."""
    is_one = isinstance(thing, str | bytes | Mapping) or is_model(thing)  # iterable, all of them
    if is_one or not isinstance(thing, Iterable):
        return [thing]
    items = list(thing)
    return [items] if any(map(_is_tensor, items)) else items


def _is_tensor(item: Any) -> bool:
    """An array, a (name, array) pair or one of MindSpore's {"name", "data"} rows."""
    if isinstance(item, dict):
        return item.keys() == {"name", "data"}
    return hasattr(item[-1] if isinstance(item, tuple) and len(item) == 2 else item, "shape")


def need_values(checkpoint: Checkpoint) -> Checkpoint:
    if checkpoint and all(tensor.storage is None for tensor in checkpoint.values()):
        raise CheckpointError(
            f"{checkpoint.label} is a listing, which holds no values. Open the checkpoint itself."
        )
    return checkpoint


def reporting(tensors: Iterable[Tensor], progress: Progress) -> Iterator[Tensor]:
    """The tensors, telling `progress` the bytes done and the total after each."""
    if progress and not callable(progress):
        raise CheckpointError(
            f"progress takes a function of the bytes done and the total, not {progress!r}."
        )
    tensors = list(tensors)
    done, total = 0, sum(tensor.nbytes for tensor in tensors)
    for tensor in tensors:
        yield tensor
        done += tensor.nbytes
        if progress:
            progress(done, total)
