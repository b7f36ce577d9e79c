"""The op that merges a LoRA adapter: a tensor plus the product of two thin matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...dtypes import Array, Shape
from ...workspace import workspace
from ..arguments import NUMBER, Argument
from ..fitting import squeezed
from ..op import OpError
from ..tiles import Tiled
from ..views import Box, View, whole_box
from .arithmetic import FloatJoin, floats, tile_reader

_FLAG = Argument("true or false", lambda value: isinstance(value, bool), {"type": "boolean"})


def plus_product(base: Any, left: Any, right: Any, allocate: Any = None) -> Any:
    """base + left @ right, in blocks of one small size.

    BLAS starts no threads for such a block, and sums each value in the same order wherever it lies.
    """
    (rows, rank), columns = left.shape, right.shape[1]
    high, wide = 16, 16 * max(1, min(16, 1024 // max(rank, 1)))
    down, across = -(-rows // high), -(-columns // wide)
    left = np.pad(left, ((0, -rows % high), (0, 0))) if rows % high else left
    left = np.ascontiguousarray(left).reshape(down, 1, high, rank)
    right = np.pad(right, ((0, 0), (0, -columns % wide))) if columns % wide else right
    right = np.ascontiguousarray(right).reshape(rank, across, wide)
    product = (allocate or np.empty)((down, high, across, wide), left.dtype)
    np.matmul(left, right.swapaxes(0, 1), out=product.swapaxes(1, 2))
    product = product.reshape(down * high, across * wide)[:rows, :columns].reshape(base.shape)
    return np.add(product, base, out=product)


def factors(up: Any, down: Any, scale: float, transposed: bool) -> tuple[Any, Any]:
    up = up.reshape(up.shape[:2]) * up.dtype.type(scale)
    down = down.reshape(len(down), math.prod(down.shape[1:]))
    return (down.T, up.T) if transposed else (up, down)


class AddProduct(FloatJoin):
    """W + scale * up @ down. A kernel's axes after the first count as one."""

    name = "add_product"
    optional = {"scale": NUMBER, "transposed": _FLAG}
    roles = ("the weight", "up (B)", "down (A)")

    def check(self, *shapes: Shape) -> None:
        weight, up, down = shapes
        if min(map(len, shapes)) < 2 or math.prod(up[2:]) != 1 or up[1] != down[0]:
            raise OpError("up must be [outputs, rank] and down [rank, inputs]")
        made = (*down[1:], up[0]) if self.get("transposed") else (up[0], *down[1:])
        if self.get("transposed") and {len(weight), len(up), len(down)} != {2}:
            raise OpError("only the product of two matrices can be transposed")
        if made[:2] != weight[:2] or squeezed(made[2:]) != squeezed(weight[2:]):
            raise OpError(f"the product is {list(made)}")

    def apply(self, arrays: Sequence[Array]) -> Array:
        weight, up, down = floats(arrays)
        scale, transposed = self.get("scale", 1), self.get("transposed", False)
        return plus_product(weight, *factors(up, down, scale, transposed))

    def describe(self) -> str:
        product = "the transposed product" if self.get("transposed") else "the product"
        return f"add {self.get('scale', 1):g} times {product}"

    def view(self, views: Sequence[View]) -> View:
        weight, up, down = views
        if not self.get("transposed") and down.shape[1:] != weight.shape[1:]:
            down = down.reshaped((down.shape[0], *weight.shape[1:]))

        dtype = self.result_dtype([view.dtype for view in views])
        scale, transposed = self.get("scale", 1), self.get("transposed", False)
        read_weight = tile_reader(weight, dtype)

        def compute(box: Box) -> Array:
            outputs, *inputs = box[::-1] if transposed else box
            ups = up.read((outputs, *whole_box(up.shape[1:]))).astype(dtype, copy=False)
            downs = down.read((slice(0, up.shape[1]), *inputs)).astype(dtype, copy=False)
            left, right = factors(ups, downs, scale, transposed)
            return plus_product(read_weight(box), left, right, partial(workspace, "product"))

        return Tiled([weight, up, down], weight.shape, dtype, compute)
