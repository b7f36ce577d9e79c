"""Turn a tensor's recipe into a view, where its ops allow one."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod
from types import SimpleNamespace

import numpy as np

from ..checkpoint import Tensor
from ..dtypes import Array, Shape, numpy_dtype
from ..errors import CheckpointError
from ..ops import Op, result_shape
from ..ops.layout import slice_range
from ..storage import Computed, RawBytes
from .casting import Losses
from .leaves import Held, Scratch, Stored
from .recipe import Recipe, recipe_of
from .views import Flipped, Joined, Reshaped, Sliced, Stepped, Transposed, View, merged_axes


class _NeedsWholeError(Exception):
    """This op cannot be done piece by piece."""


def view_of(tensor: Tensor, losses: Losses, scratch: Scratch | None = None) -> View:
    if isinstance(tensor.storage, RawBytes):
        return Stored(tensor.shape, numpy_dtype(tensor.dtype), tensor.storage.read_into, scratch)
    if recipe := recipe_of(tensor):
        try:
            return _streamed(recipe, losses, scratch)
        except _NeedsWholeError:
            pass
    return Held(tensor.shape, partial(_whole, tensor, losses))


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
    dtypes = {source.dtype for source in recipe.sources}
    if len(dtypes) != 1 or not all(source.size for source in recipe.sources):
        raise _NeedsWholeError
    views = [view_of(source, losses, scratch) for source in recipe.sources]
    changed = False  # whether the dtype may differ from the sources' by now
    for op in recipe.ops:
        if op.name == "cast":
            views = [Stepped(view, recipe.cast(losses, op)) for view in views]
        elif op.name == "scale":
            views = [Stepped(view, recipe.checked(losses, op)) for view in views]
        elif op.name == "resize" and op.get("fill") != "mean" and not changed:
            zero = np.zeros((), numpy_dtype(recipe.sources[0].dtype))
            views = [_resized(view, op, zero) for view in views]
        elif op.name == "concat":
            views = [_joined(views, op["axis"])]
        elif op.name == "stack":
            axis, shape = op["axis"] % (len(views[0].shape) + 1), views[0].shape
            views = [
                _joined([_reshaped(v, (*shape[:axis], 1, *shape[axis:])) for v in views], axis)
            ]
        else:
            views = [_moved(view, op) for view in views]
        changed = changed or op.name in ("cast", "scale")
    if dtypes == {recipe.dtype} and not changed:
        return views[0]
    return Stepped(views[0], recipe.cast(losses))


def _moved(view: View, op: Op) -> View:
    if op.name == "reshape":
        return _reshaped(view, result_shape([view.shape], [op]))
    if op.name == "transpose":
        return _transposed(view, op["axes"])
    if op.name == "slice":
        return _sliced(view, *slice_range(view.shape, op))
    if op.name == "flip":
        for axis in op["axes"]:
            view = Flipped(_for_any_box(view), axis)
        return view
    if op.name == "reorder":
        axis = op["axis"] % len(view.shape)
        n = view.shape[axis] // len(op["order"])
        return _joined([_sliced(view, axis, i * n, i * n + n) for i in op["order"]], axis)
    if op.name == "rearrange":
        from einops.array_api import rearrange

        return rearrange(_Traced(view), op["pattern"], **op.get("sizes", {})).view
    raise _NeedsWholeError


def _resized(view: View, op: Op, zero: Array) -> View:
    for axis, wanted in enumerate(op["shape"]):
        length = view.shape[axis]
        if wanted > length and op.get("fill") == "tile":
            view = _joined([view] * -(-wanted // length), axis)
        elif wanted > length:
            extra = (*view.shape[:axis], wanted - length, *view.shape[axis + 1 :])
            view = _joined([view, Held(extra, partial(np.broadcast_to, zero, extra))], axis)
        if wanted < view.shape[axis]:
            view = _sliced(view, axis, 0, wanted)
    return view


def _for_any_box(view: View) -> View:
    if view.runs_only:
        raise _NeedsWholeError
    return view


def _reshaped(view: View, shape: Shape) -> View:
    if not prod(shape):
        raise _NeedsWholeError
    if isinstance(view, Stored):
        return view.part(0, shape)
    if isinstance(view, Transposed) and (groups := merged_axes(shape, view.shape)):
        # Axes are split, which can as well be done before the transpose.
        labels = [(a, i) for a, g in zip(view.axes, groups, strict=True) for i in range(len(g))]
        before = sorted(range(len(shape)), key=labels.__getitem__)
        inner = _reshaped(view.inner, tuple(shape[axis] for axis in before))
        if not inner.runs_only:
            return Transposed(inner, [before.index(axis) for axis in range(len(shape))])
    return Reshaped(view, shape)


def _transposed(view: View, axes: Sequence[int]) -> View:
    return Transposed(_for_any_box(view), axes)


def _sliced(view: View, axis: int, start: int, stop: int) -> View:
    if axis == 0 and isinstance(view, Stored):
        return view.part(start * prod(view.shape[1:]), (stop - start, *view.shape[1:]))
    return Sliced(_for_any_box(view) if axis else view, axis, start, stop)


def _joined(views: Sequence[View], axis: int) -> View:
    return Joined([_for_any_box(view) if axis else view for view in views], axis)


class _Traced:
    """Passes for an array, so that einops spells a pattern out as reshapes and a transpose."""

    def __init__(self, view: View) -> None:
        self.view, self.shape, self.ndim = view, view.shape, len(view.shape)

    def __array_namespace__(self) -> SimpleNamespace:
        return SimpleNamespace(
            reshape=lambda x, shape: _Traced(_reshaped(x.view, tuple(shape))),
            permute_dims=lambda x, axes: _Traced(_transposed(x.view, axes)),
        )
