"""Build a tensor's lazy view. If an op cannot stream, the view computes the whole tensor."""

from __future__ import annotations

from functools import partial
from math import prod
from typing import Any

import numpy as np

from ..dtypes import Array
from ..errors import CheckpointError
from ..ops import Op
from ..ops.chain import result_dtype, run
from ..ops.tiles import Tiled
from ..ops.views import NeedsWholeError, Stepped, View
from ..storage import Computed, RawBytes
from ..tensor import Tensor
from .casting import Losses
from .recipe import Recipe, recipe_of
from .source_views import InMemory, Scratch, Stored


def view_of(tensor: Tensor, losses: Losses, scratch: Scratch | None = None) -> View:
    if isinstance(tensor.storage, RawBytes):
        return Stored(tensor.shape, tensor.dtype, tensor.storage.read_into, scratch)
    if recipe := recipe_of(tensor):
        try:
            return _streamed(recipe, losses, scratch)
        except NeedsWholeError:
            pass
    return InMemory(tensor.shape, tensor.dtype, partial(_whole, tensor, losses))


def _whole(tensor: Tensor, losses: Losses) -> Array:
    if recipe := recipe_of(tensor):
        try:
            return recipe.whole([_whole(source, losses) for source in recipe.sources], losses)
        except MemoryError as error:
            raise CheckpointError(
                f"{tensor.name}: its ops need the whole tensor, which does not fit in memory. "
                "Check the shape in its entry, or use a larger machine."
            ) from error
    if not isinstance(tensor.storage, Computed):
        return tensor.read_flat(0, tensor.size).reshape(tensor.shape)
    values = np.asarray(tensor.storage.load())  # `read` would copy a strided one
    if values.shape != tensor.shape:
        raise CheckpointError(f"{tensor.name!r} changed after it was opened. Open it again.")
    return values


def _streamed(recipe: Recipe, losses: Losses, scratch: Scratch | None) -> View:
    if not all(source.size for source in recipe.sources):
        raise NeedsWholeError

    def step(op: Op, given: Any) -> View:
        if op.is_elementwise:
            return Stepped(given, recipe.step(op, losses), result_dtype([given.dtype], [op]))
        view = op.view(given)
        if not prod(view.shape):
            raise NeedsWholeError
        if isinstance(view, Tiled):
            view.name = recipe.name
        return view

    view = run([view_of(source, losses, scratch) for source in recipe.sources], recipe.ops, step)
    return view if view.dtype == recipe.dtype else Stepped(view, recipe.cast(losses), recipe.dtype)
