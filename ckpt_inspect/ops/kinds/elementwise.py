"""Ops that set each value on its own: cast, scale and fill."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...dtypes import Array, Shape, numpy_dtype
from ..arguments import DTYPE, NUMBER, WHOLES
from ..op import Choice, Draft, Op, OpError, Ops, literal, widened


def cast(array: Any, dtype: str) -> Any:
    """To bfloat16 or float8, the values are rounded but stay float32."""
    if dtype == "bfloat16":
        bits = np.asarray(array, np.float32).view(np.uint32).astype(np.uint64).reshape(-1)
        bits = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16 << 16  # to nearest, ties to even
        rounded = bits.astype(np.uint32).view(np.float32).reshape(array.shape)
        return np.where(np.isnan(array), np.float32("nan"), rounded)
    if dtype.startswith("float8"):
        import torch

        return torch.tensor(np.array(array, np.float32)).to(getattr(torch, dtype)).float().numpy()
    with np.errstate(all="ignore"):
        return array.astype(dtype, copy=False)


class Cast(Op):
    name = "cast"
    required = {"dtype": DTYPE}
    changes_values = is_elementwise = True
    menu = "Cast"
    script_helpers = (cast,)  # scripts do without ml_dtypes

    def result_dtype(self, dtype: str) -> str:
        return str(self["dtype"])

    def apply(self, array: Array) -> Array:
        with np.errstate(all="ignore"):
            return array.astype(numpy_dtype(self["dtype"]), copy=False)

    def describe(self) -> str:
        return f"cast to {self['dtype']}"

    def expression(self, operand: str) -> str:
        return f"cast({operand}, {literal(self['dtype'])})"

    def inverse(self, shape: Shape) -> Ops:
        return ()  # the entry's dtype casts back

    @classmethod
    def choices(cls, draft: Draft) -> Iterator[Choice]:
        for dtype in ("float32", "float16", "bfloat16", "int32", "int64"):
            yield Choice(dtype, (*draft.ops, Op("cast", dtype=dtype)))


class Scale(Op):
    name = "scale"
    optional = {"factor": NUMBER, "offset": NUMBER}
    changes_values = is_elementwise = True
    menu = "Scale"

    def apply(self, array: Array) -> Array:
        wide = widened(array)
        number = wide.dtype.type
        return np.asarray(wide * number(self.get("factor", 1)) + number(self.get("offset", 0)))

    def describe(self) -> str:
        return f"times {self.get('factor', 1):g} plus {self.get('offset', 0):g}"

    def inverse(self, shape: Shape) -> Ops:
        if not (factor := self.get("factor", 1)):
            return super().inverse(shape)
        return (Op("scale", factor=1 / factor, offset=-self.get("offset", 0) / factor),)

    @classmethod
    def choices(cls, draft: Draft) -> Iterator[Choice]:
        for label, factor, offset in (
            ("plus 1", 1, 1),
            ("minus 1", 1, -1),
            ("negate", -1, 0),
            ("halve", 0.5, 0),
            ("double", 2, 0),
        ):
            yield Choice(label, (*draft.ops, Op("scale", factor=factor, offset=offset)))


class Fill(Op):
    name = "fill"
    required = {"value": NUMBER, "shape": WHOLES}
    takes = "none"
    changes_values = True
    menu = "Fill"

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        if any(n < 0 for n in self["shape"]):
            raise OpError("a size cannot be negative")
        return tuple(self["shape"])

    def result_dtype(self, dtypes: Sequence[str]) -> str:
        return self.apply(()).dtype.name

    def apply(self, arrays: Sequence[Array]) -> Array:
        return np.broadcast_to(np.asarray(self["value"]), self["shape"])

    def describe(self) -> str:
        return f"fill with {self['value']:g}"

    def expression(self, operands: Sequence[str]) -> str:
        return f"np.full({self['shape']}, {self['value']})"

    @classmethod
    def choices(cls, draft: Draft) -> Iterator[Choice]:
        for value in (0, 1):
            yield Choice(f"no source, all {value}", (Op("fill", value=value, shape=draft.want),))
