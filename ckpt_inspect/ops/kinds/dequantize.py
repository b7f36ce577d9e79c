"""The op that turns codes into weights: (code - zero) * scale, with a scale for each block."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ...dtypes import Array, Shape, is_integer
from ...workspace import workspace
from ..arguments import NUMBER, WHOLE, WHOLES, Argument, one_of
from ..fitting import squeezed
from ..float8 import widen
from ..op import Op, OpError, axis_in, literal
from ..tiles import Tiled
from ..views import Box, View, shape_of, whole_box, with_side

WHOLE_AXIS = -1
EXTRAS = ("zeros", "groups", "table", "offsets")
_FOR_EACH_BLOCK = ("scales", "zeros", "offsets")
_EXTRA_SOURCES = Argument(
    f"a list of some of {', '.join(EXTRAS)}",
    lambda v: isinstance(v, list | tuple) and len(v) == sum(name in v for name in EXTRAS),
    {"type": "array", "items": {"enum": list(EXTRAS)}},
)


def block_sizes(shape: Shape, block: Sequence[int]) -> Shape:
    return tuple(max(n, 1) if size == -1 else size for n, size in zip(shape, block, strict=True))


def grid_of(shape: Shape, block: Sequence[int]) -> Shape:
    """The number of blocks along each axis. The last block may be short."""
    return tuple(-(-n // size) for n, size in zip(shape, block_sizes(shape, block), strict=True))


def per_code(grid: Array, places: Sequence[Array]) -> Array:
    """From a value for each block, an array that broadcasts to the codes."""
    for axis in reversed(range(grid.ndim)):
        if grid.shape[axis] > 1:
            grid = grid.take(places[axis], axis)
    return grid


def table_of(given: dict[str, Any], op: Any) -> Any:
    """The value of each code, if the codes are not numbers themselves."""
    if op.get("codes") == "e2m1":
        sizes = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)
        return np.concatenate([sizes, -sizes])
    return given["table"].astype(np.float32) if "table" in given else None


def scale_in_place(values: Array, grids: dict[str, Array], places: Any, op: Any) -> Array:
    """`grids` are the scales, and any zeros and offsets."""
    grids = {role: grid.astype(np.float32, copy=False) for role, grid in grids.items()}
    scale = grids["scales"]
    if op.get("scales") == "e8m0":
        scale = np.ldexp(np.float32(1), scale.astype(np.int32) - 127)
    if "zero" in op:
        values -= np.float32(op["zero"])
    if "zeros" in grids:
        values -= per_code(grids["zeros"], places)
    if op.get("scales") == "divisors":
        values /= per_code(scale, places)
    else:
        values *= per_code(scale, places)
    if "offsets" in grids:
        values += per_code(grids["offsets"], places)
    return values


def dequantize(arrays: Sequence[Array], op: Any) -> Array:
    codes = arrays[0]
    given = dict(zip(("scales", *op.get("with", ())), arrays[1:], strict=True))
    grid, sizes = grid_of(codes.shape, op["block"]), block_sizes(codes.shape, op["block"])
    places = [np.arange(n) // size for n, size in zip(codes.shape, sizes, strict=True)]
    if "groups" in given:
        places[op["axis"]] = given["groups"]
    roles = given.keys() - {"groups", "table"}
    grids = {role: given[role].reshape(() if given[role].size == 1 else grid) for role in roles}
    table = table_of(given, op)
    values = np.array(codes if table is None else table[codes], np.float32)
    return scale_in_place(values, grids, places, op)


@lru_cache(maxsize=256)
def block_text(block: Shape) -> str:
    """Such as "for each row", to follow "a scale"."""
    cut = [axis for axis, size in enumerate(block) if size != WHOLE_AXIS]
    if not cut:
        return "for the tensor"
    if len(cut) == 1 and block[cut[0]] == 1:
        is_matrix = len(block) == 2
        return f"for each {('row', 'column')[cut[0]]}" if is_matrix else f"along axis {cut[0]}"
    if len(cut) == len(block) and set(block[:-1]) <= {1}:
        return f"for each group of {block[-1]}"
    return "for each block of " + " x ".join("all" if n == WHOLE_AXIS else str(n) for n in block)


class Dequantize(Op):
    """The sources are the codes, the scales, and then those that `with` names."""

    name = "dequantize"
    required = {"block": WHOLES}
    optional = {
        "with": _EXTRA_SOURCES,
        "axis": WHOLE,
        "zero": NUMBER,
        "codes": one_of("e2m1"),
        "scales": one_of("e8m0", "divisors"),
    }
    takes = "all"
    changes_values = True
    version = 2
    script_helpers = (dequantize,)

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return _checked_shape(self, tuple(shapes))

    def result_dtype(self, dtypes: Sequence[str]) -> str:
        given = self.by_role(dtypes)
        indices = {"groups"} | ({"codes"} if "table" in given or "codes" in self else set())
        for role, dtype in given.items():
            is_index = is_integer(dtype) and dtype not in ("bool", "int4", "uint4")
            if dtype.startswith("complex") or (role in indices and not is_index):
                raise OpError(f"dequantize cannot take {dtype} {role}")
        return "float32"

    def by_role(self, sources: Sequence[Any]) -> dict[str, Any]:
        roles = ("codes", "scales", *self.get("with", ()))
        if len(sources) != len(roles):
            raise OpError(f"dequantize takes {len(roles)} sources: {', '.join(roles)}")
        return dict(zip(roles, sources, strict=True))

    def apply(self, arrays: Sequence[Array]) -> Array:
        given = self.by_role(arrays)
        if "groups" in given:
            count = grid_of(arrays[0].shape, self["block"])[self["axis"]]
            _check_indices(given["groups"], count, "group")
        if (table := table_of(given, self)) is not None:
            _check_indices(arrays[0], len(table), "code")
        return dequantize(arrays, self)

    def describe(self) -> str:
        extras = self.get("with", ())
        codes = "table[codes]" if "table" in extras else f"{self.get('codes', '')} codes".strip()
        zeros = [f"{self['zero']:g}"] if "zero" in self else []
        if zeros := zeros + ["zero"] * ("zeros" in extras):
            codes = f"({' - '.join([codes, *zeros])})"
        scale = {"e8m0": "* 2^(scale - 127)", "divisors": "/ scale"}.get(self.get("scales", ""))
        blocks = "for each indexed group" if "groups" in extras else block_text(self["block"])
        offset = " + offset" * ("offsets" in extras)
        return f"dequantize as {codes} {scale or '* scale'}{offset}, with a scale {blocks}"

    def view(self, views: Sequence[View]) -> View:
        return _Dequantized(self, views)

    def expression(self, operands: Sequence[str]) -> str:
        return f"dequantize([{', '.join(operands)}], {literal(self.arguments)})"


@lru_cache(maxsize=1024)
def _checked_shape(op: Dequantize, shapes: tuple[Shape, ...]) -> Shape:
    given, shape, block = op.by_role(shapes), shapes[0], op["block"]
    if len(block) != len(shape) or any(size < 1 and size != WHOLE_AXIS for size in block):
        raise OpError(f"block needs {len(shape)} sizes, each positive or -1 for a whole axis")
    grid = grid_of(shape, block)
    for role in _FOR_EACH_BLOCK:
        have = given.get(role, grid)
        is_shared = role != "scales" and math.prod(have) == 1
        if not is_shared and squeezed(have) != squeezed(grid) and have != (math.prod(grid),):
            raise OpError(f"the {role} must be {list(grid)}, not {list(have)}")
    if ("groups" in given) != ("axis" in op):
        raise OpError("groups and their axis go together")
    if "groups" in given and given["groups"] != (n := shape[axis_in(len(shape), op["axis"])],):
        raise OpError(f"the groups must be [{n}], not {list(given['groups'])}")
    if "table" in given and (len(given["table"]) != 1 or "codes" in op):
        raise OpError("the codes take one table, which has one axis")
    return shape


def _check_indices(indices: Array, count: int, what: str) -> None:
    for index in (indices.min(), indices.max()) if indices.size else ():
        if not 0 <= index < count:
            raise OpError(f"dequantize met {what} {index}, but there are only 0 to {count - 1}")


class _Dequantized(Tiled):
    """It reads a box's codes and scales once, and then works on them tile by tile."""

    def __init__(self, op: Dequantize, views: Sequence[View]) -> None:
        self._op, self._given, shape = op.to_json(), op.by_role(views), views[0].shape
        self._grid, self._sizes = grid_of(shape, op["block"]), block_sizes(shape, op["block"])
        super().__init__(views, shape, "float32", self.read)

    def computer(self, box: Box) -> Any:
        op, given, groups = self._op, self._given, None
        blocks = self._blocks(box)
        if "groups" in given:
            axis = op["axis"] % len(box)
            groups = given["groups"].read((box[axis],))
            _check_indices(groups, self._grid[axis], "group")
            blocks = with_side(blocks, axis, int(groups.min()), int(groups.max()) + 1)
        codes = given["codes"].read(box)
        grids = {role: self._read(given[role], blocks) for role in _FOR_EACH_BLOCK if role in given}
        stored = {"table": t.read(whole_box(t.shape))} if (t := given.get("table")) else {}
        if (table := table_of(stored, op)) is not None:
            _check_indices(codes, len(table), "code")

        def compute(tile: Box) -> Array:
            part, values = _within(tile, box), workspace("dequantized", shape_of(tile), np.float32)
            if table is None:
                widen(codes[(*part, ...)], values)
            else:
                table.take(codes[part], out=values, mode="wrap")
            near = self._blocks(tile)
            places = [
                np.arange(side.start, side.stop) // size - first.start
                for side, size, first in zip(tile, self._sizes, near, strict=True)
            ]
            if groups is not None:
                own = groups[part[axis]]
                near = with_side(near, axis, int(own.min()), int(own.max()) + 1)
                places[axis] = own - near[axis].start
            near = _within(near, blocks)
            nearby = {role: grid[near] if grid.ndim else grid for role, grid in grids.items()}
            return scale_in_place(values, nearby, places, op)

        return compute

    def _blocks(self, box: Box) -> Box:
        sides = zip(box, self._sizes, strict=True)
        return tuple(slice(side.start // size, -(-side.stop // size)) for side, size in sides)

    def _read(self, view: View, blocks: Box) -> Array:
        if math.prod(view.shape) == 1:
            return view.read(whole_box(view.shape)).reshape(())
        view = view if view.shape == self._grid else view.reshaped(self._grid)
        if not view.runs_only:
            return view.read(blocks)
        return view.read((blocks[0], *whole_box(self._grid[1:])))[(slice(None), *blocks[1:])]


def _within(inner: Box, outer: Box) -> Box:
    sides = zip(inner, outer, strict=True)
    return tuple(slice(side.start - whole.start, side.stop - whole.start) for side, whole in sides)
