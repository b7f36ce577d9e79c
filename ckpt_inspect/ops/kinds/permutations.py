"""Ops that reorder values within axes: rearrange and reorder. `layouts` lists their usual uses."""

from __future__ import annotations

import math
import re
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...dtypes import Array, Shape
from ..arguments import SIZES, TEXT, WHOLE, WHOLES
from ..op import Op, OpError, Ops, axis_in, inverse_order, literal
from ..views import Joined, View


def rearrange(array: Any, pattern: str, sizes: dict[str, int]) -> Any:
    """What einops does, as a reshape, a transpose and a reshape."""
    count = array.ndim - len(re.findall(r"\(.*?\)|[^\s()]+", pattern.split("->")[0])) + 1
    pattern = pattern.replace("...", " ".join(f"_{axis}" for axis in range(count)))
    before, after = (
        [re.findall(r"\b(?!1\b)\w+", group) for group in re.findall(r"\(.*?\)|[^\s()]+", side)]
        for side in pattern.split("->")
    )
    sizes = dict(sizes)
    for group, length in zip(before, array.shape, strict=True):
        given = math.prod(sizes.get(name, 1) for name in group)
        sizes |= {name: length // given for name in group if name not in sizes}
    names = [name for group in before for name in group]
    array = array.reshape([sizes[name] for name in names])
    array = array.transpose([names.index(name) for group in after for name in group])
    return array.reshape([math.prod(sizes[name] for name in group) for group in after])


class Rearrange(Op):
    name = "rearrange"
    required = {"pattern": TEXT}
    optional = {"sizes": SIZES}
    script_helpers = (rearrange,)  # scripts do without einops

    def result_shape(self, shape: Shape) -> Shape:
        return _rearranged_shape(self, shape)

    def apply(self, array: Array) -> Array:
        import einops

        return einops.rearrange(array, self["pattern"], **self._sizes)

    def describe(self) -> str:
        sizes = "".join(f", {name}={size}" for name, size in self._sizes.items())
        return f"rearrange {self['pattern']}{sizes}"

    def view(self, view: View) -> View:
        from einops import array_api

        return array_api.rearrange(_Traced(view), self["pattern"], **self._sizes).view

    def expression(self, operand: str) -> str:
        return f"rearrange({operand}, {literal(self['pattern'])}, {literal(self._sizes)})"

    def inverse(self, shape: Shape) -> Ops:
        """The reversed pattern needs the size of each axis that this one merges."""
        from einops.parsing import ParsedExpression

        before, after = (side.strip() for side in self["pattern"].split("->"))
        groups = ParsedExpression(before).composition
        given, sizes = self._sizes, self._sizes
        dots = next((i for i, group in enumerate(groups) if isinstance(group, str)), len(groups))
        for index, group in enumerate(groups):
            if index != dots:
                length = shape[index if index < dots else index - len(groups)]
                for name in group:
                    length //= sizes.get(name, 1)
                sizes |= {name: length for name in group if name not in sizes}
        made = ParsedExpression(after).composition
        merged = [group for group in made if not isinstance(group, str) and group[1:]]
        needed = {name: sizes[name] for group in merged for name in group if name in sizes}
        if all(sum(name not in given for name in group) <= 1 for group in merged):
            needed = given
        return (Op("rearrange", pattern=f"{after} -> {before}", sizes=needed),)

    def refitted(self, old: Shape, new: Shape, want: Shape | None) -> Op | None:
        return None if "heads" in self._sizes else self  # a shape does not show its head count

    @property
    def permuted_axis(self) -> int | None:
        before, after = self._axes
        changed = [i for i, (a, b) in enumerate(zip(before, after, strict=False)) if a != b]
        if len(before) != len(after) or len(changed) != 1:
            return None
        return changed[0] - (len(before) if "..." in before[: changed[0]] else 0)

    def on_axis(self, rank: int, axis: int) -> Op:
        if (own := self.permuted_axis) is None:
            return super().on_axis(rank, axis)
        before, after = (side[own].strip("()") for side in self._axes)
        sizes = {name: size for name, size in self._sizes.items() if name in before.split()}
        return regroup(rank, axis, before, after, **sizes)

    @property
    def _sizes(self) -> dict[str, int]:
        return dict(self.get("sizes", {}))

    @property
    def _axes(self) -> tuple[list[str], list[str]]:
        """Each side of the pattern, with one item for each axis."""
        before, _, after = self["pattern"].partition("->")
        return re.findall(r"\(.*?\)|[^\s()]+", before), re.findall(r"\(.*?\)|[^\s()]+", after)


def regroup(rank: int, axis: int, before: str, after: str, **sizes: int) -> Op:
    """Permute within one axis: `regroup(2, 0, "h d two", "h two d", h=8, two=2)`."""
    left, right = (
        " ".join(f"({group})" if i == axis % rank else f"a{i}" for i in range(rank))
        for group in (before, after)
    )
    return Op("rearrange", pattern=f"{left} -> {right}", sizes=sizes)


@lru_cache(maxsize=4096)
def _rearranged_shape(op: Op, shape: Shape) -> Shape:
    import einops

    try:  # an array without strides is never copied, whatever its size
        return tuple(op.apply(np.broadcast_to(np.int8(0), shape)).shape)
    except (einops.EinopsError, ValueError, TypeError, ZeroDivisionError) as error:
        raise OpError(str(error).strip().splitlines()[-1].strip().rstrip(".")) from error


class _Traced:
    """A view with the array API, on which einops runs a pattern as reshapes and a transpose."""

    def __init__(self, view: View) -> None:
        self.view, self.shape, self.ndim = view, view.shape, len(view.shape)

    def __array_namespace__(self) -> SimpleNamespace:
        return SimpleNamespace(
            reshape=lambda x, shape: _Traced(x.view.reshaped(tuple(shape))),
            permute_dims=lambda x, axes: _Traced(x.view.transposed(axes)),
        )


class Reorder(Op):
    name = "reorder"
    required = {"axis": WHOLE, "order": WHOLES}

    def result_shape(self, shape: Shape) -> Shape:
        axis, order = axis_in(len(shape), self["axis"]), self["order"]
        if not order or sorted(order) != list(range(len(order))):
            raise OpError("order must name each block once, counting from 0")
        if shape[axis] % len(order):
            raise OpError(f"axis {axis} cannot be cut into {len(order)} equal blocks")
        return shape

    def apply(self, array: Array) -> Array:
        blocks = np.split(array, len(self["order"]), self["axis"])
        return np.concatenate([blocks[index] for index in self["order"]], self["axis"])

    def describe(self) -> str:
        return f"reorder blocks of axis {self['axis']} to {list(self['order'])}"

    def view(self, view: View) -> View:
        axis = self["axis"] % len(view.shape)
        size = view.shape[axis] // len(self["order"])
        return Joined([view.sliced(axis, i * size, i * size + size) for i in self["order"]], axis)

    def inverse(self, shape: Shape) -> Ops:
        return (Op("reorder", axis=self["axis"], order=inverse_order(self["order"])),)

    @property
    def permuted_axis(self) -> int:
        return int(self["axis"])

    def on_axis(self, rank: int, axis: int) -> Op:
        return Op("reorder", axis=axis, order=self["order"])
