"""Work on a box in tiles that fit the processor's cache."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..dtypes import Array, Shape, numpy_dtype
from ..errors import CheckpointError
from ..workspace import workspace
from .op import OpError
from .views import Box, Steps, View, along, shape_of, with_side

TILE_BYTES = 2 << 20  # cast and transposed at once
_CACHE_BYTES = 32 << 10


class Tiled(View):
    """Values computed from several inputs: `compute` makes a tile, from their `read` methods."""

    name = "a computed tensor"  # for an error in its inputs' values

    def __init__(
        self, inputs: Sequence[View], shape: Shape, dtype: str, compute: Callable[[Box], Array]
    ) -> None:
        self.inputs = [view.for_any_box() for view in inputs]
        self.shape, self.dtype, self._compute = shape, dtype, compute

    def fill(self, box: Box, out: Array, steps: Steps = ()) -> None:
        try:
            compute = self.computer(box)
            for tile, part in tiles(box, out, numpy_dtype(self.dtype).itemsize):
                place(compute(tile), part, steps)
        except OpError as error:
            raise CheckpointError(f"{self.name}: {error}.") from None

    def computer(self, box: Box) -> Callable[[Box], Array]:
        """What makes the tiles of this box. A subclass can read here what they share."""
        return self._compute


def first_long_axis(box: Box) -> int:
    return next(axis for axis, n in enumerate(shape_of(box)) if n > 1)


def tiles(box: Box, out: Array, itemsize: int) -> Iterator[tuple[Box, Array]]:
    """Split a box and its output into tiles of TILE_BYTES, along the source's slowest axes."""
    if out.size * itemsize <= TILE_BYTES or out.size == 1:
        yield box, out
        return
    axis = first_long_axis(box)
    first, rows = box[axis].start, out.shape[axis]
    step = max(1, TILE_BYTES // (out.size // rows * itemsize))
    for i in range(0, rows, step):
        tile = with_side(box, axis, first + i, first + min(i + step, rows))
        yield from tiles(tile, along(out, axis, i, i + step), itemsize)


def place(values: Array, out: Array, steps: Steps) -> None:
    for step in steps:
        values = step(values)
    # As plain integers, the types of ml_dtypes take NumPy's fast loops too.
    bits = np.dtype(f"u{out.itemsize}") if out.itemsize <= 8 else out.dtype
    values = values.astype(out.dtype, copy=False).view(bits)
    out.view(bits)[...] = _staggered(values, out) if out.nbytes > _CACHE_BYTES else values


def _staggered(values: Array, out: Array) -> Array:
    """The values with a gap after each row, if they are about to be read down the columns.

    Rows whose length is a multiple of 256 bytes compete for the same few cache lines.
    """
    axis = min(range(out.ndim), key=lambda a: (out.shape[a] == 1, abs(out.strides[a])))
    row = math.prod(values.shape[axis + 1 :])
    if row * values.itemsize % 256:
        return values
    padded = workspace("padded", (values.size // row, row + 64 // values.itemsize), values.dtype)
    staggered = padded[:, :row].reshape(values.shape)
    staggered[...] = values
    return staggered
