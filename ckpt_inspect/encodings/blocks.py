"""Which codes share a scale: from a model's settings if it has them, else from the shapes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..dtypes import Shape
from ..ops.fitting import squeezed
from ..ops.kinds.dequantize import WHOLE_AXIS, block_text, grid_of
from .quantisation import Settings, is_size, weight_settings

USUAL_SIZE = 128
PER_TENSOR, PER_ROW = (WHOLE_AXIS, WHOLE_AXIS), (1, WHOLE_AXIS)


class Blocking(NamedTuple):
    """`block` is None if the scales do not fit. `note` then says why; otherwise it is a doubt."""

    block: Shape | None
    note: str = ""


def stated_blocks(settings: Settings) -> list[Shape]:
    """The blocks of a matrix that the settings name. A model can mix several."""
    blocks = [settings.fields.get("weight_block_size")]
    for weights in weight_settings(settings):
        size = weights.get("group_size")
        by_strategy = {"tensor": PER_TENSOR, "channel": PER_ROW, "group": (1, size)}
        by_strategy["tensor_group"] = (1, size)
        blocks.append(by_strategy.get(str(weights.get("strategy")), weights.get("block_structure")))
    pairs = (tuple(b) for b in blocks if isinstance(b, list | tuple) and len(b) == 2)
    return list(dict.fromkeys(pair for pair in pairs if all(map(is_size, pair))))


class Blocks:
    """`pairs` are the shapes of all codes and scales, since one layer can settle another's."""

    def __init__(self, pairs: Iterable[tuple[Shape, Shape]], stated: Sequence[Shape] = ()) -> None:
        self._stated = stated
        self._sizes: set[int] = set()
        self._axes: set[tuple[int, int]] = set()  # a rank, and the axis that its scales follow
        self._found: dict[tuple[Shape, Shape, bool], Blocking] = {}
        for shape, grid in set(pairs):
            if len(grid) == len(shape):
                self._sizes |= {n // g for n, g in zip(shape, grid, strict=True) if _even(n, g)}
            elif len(axes := _axes_along(shape, grid)) == 1:
                self._axes.add((len(shape), axes[0]))

    def of(self, shape: Shape, grid: Shape, by_rows: bool = False) -> Blocking:
        """`by_rows`: the format is known to give a flat scale to each row."""
        key = shape, grid, by_rows
        if key not in self._found:
            is_stated = self._stated and len(shape) in (2, 3)
            self._found[key] = self._checked(shape, grid) if is_stated else self._inferred(*key)
        return self._found[key]

    def _checked(self, shape: Shape, grid: Shape) -> Blocking:
        blocks = [(1,) * (len(shape) - 2) + block for block in self._stated]
        if PER_TENSOR in self._stated:
            blocks.append((WHOLE_AXIS,) * len(shape))
        fitting = [b for b in blocks if grid_of(shape, b) == grid] or [
            b for b in blocks if len(grid) < len(shape) and _same(grid_of(shape, b), grid)
        ]
        if not fitting:
            wanted = f"{list(grid_of(shape, blocks[0]))}, a scale {block_text(blocks[0])}"
            return Blocking(None, f"the configuration asks for {wanted}")
        if len({_effect(shape, block) for block in fitting}) == 1:
            return Blocking(fitting[0])
        return Blocking(fitting[0], _guess(fitting[0], "Several of the configured blocks fit"))

    def _inferred(self, shape: Shape, grid: Shape, by_rows: bool) -> Blocking:
        if math.prod(grid) == 1:
            return Blocking((WHOLE_AXIS,) * len(shape))
        if len(grid) == len(shape) and 0 not in (*grid, *shape):
            return self._tiling(shape, grid)
        if not (axes := _axes_along(shape, grid)):
            return Blocking(None, "no axis has that length")
        shown = [axis for axis in axes if (len(shape), axis) in self._axes]
        axis = shown[0] if len(shown) == 1 and not by_rows else axes[0]
        block = tuple(1 if a == axis or a < len(grid) - 1 else -1 for a in range(len(shape)))
        if by_rows or len(axes) == 1 or len(shown) == 1:
            return Blocking(block)
        return Blocking(block, _guess(block, "The scales fit more than one axis"))

    def _tiling(self, shape: Shape, grid: Shape) -> Blocking:
        """Blocks divide an axis evenly, or else are a power of two with a short last one."""
        sides = list(zip(shape, grid, strict=True))
        even = tuple(WHOLE_AXIS if g == 1 else 0 if n % g else n // g for n, g in sides)
        binary = tuple(WHOLE_AXIS if g == 1 else _power_of_two(n, g) for n, g in sides)
        if 0 in binary or binary == even:
            return Blocking(None, "no size of block gives that") if 0 in even else Blocking(even)
        known = self._sizes | ({USUAL_SIZE} if 0 in even else set())
        if all(b == e or b in known for b, e in zip(binary, even, strict=True)):
            return Blocking(binary)
        return Blocking(binary, _guess(binary, "No configuration gives the size of a block"))


def _guess(block: Shape, cause: str) -> str:
    return f"{cause}; a scale {block_text(block)} is a guess."


def _same(first: Shape, second: Shape) -> bool:
    return squeezed(first) == squeezed(second)


def _effect(shape: Shape, block: Shape) -> Shape:
    return tuple(n if b == WHOLE_AXIS else min(n, b) for n, b in zip(shape, block, strict=True))


def _even(length: int, count: int) -> bool:
    return count > 1 and length % count == 0 and (length // count).bit_count() == 1


def _power_of_two(length: int, count: int) -> int:
    """The one that cuts an axis into so many blocks, or 0."""
    size = 1 << (-(-length // count) - 1).bit_length()
    return size if -(-length // size) == count else 0


def _axes_along(shape: Shape, grid: Shape) -> list[int]:
    """For scales with fewer axes than their codes: the axes that their last can follow."""
    lead = len(grid) - 1
    if not 0 <= lead < len(shape) or grid[:lead] != shape[:lead]:
        return []
    return [axis for axis in range(lead, len(shape)) if shape[axis] == grid[-1]]
