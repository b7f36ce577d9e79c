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
from ..views import Box, View, shape_of, whole_box

WHOLE_AXIS = -1
_EXTRAS = ("zeros", "groups", "table")
_EXTRA_SOURCES = Argument(
    f"a list of some of {', '.join(_EXTRAS)}",
    lambda v: isinstance(v, list | tuple) and len(v) == sum(name in v for name in _EXTRAS),
    {"type": "array", "items": {"enum": list(_EXTRAS)}},
)


def block_sizes(shape: Shape, block: Sequence[int]) -> Shape:
    return tuple(max(n, 1) if size == -1 else size for n, size in zip(shape, block, strict=True))


def grid_of(shape: Shape, block: Sequence[int]) -> Shape:
    """The number of blocks along each axis. The last block may be short."""
    return tuple(-(-n // size) for n, size in zip(shape, block_sizes(shape, block), strict=True))


def spread(grid: Array, places: Sequence[Array]) -> Array:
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


def scale_in_place(values: Array, scale: Array, zeros: Any, places: Any, op: Any) -> Array:
    scale = scale.astype(np.float32, copy=False)
    if op.get("scales") == "e8m0":
        scale = np.ldexp(np.float32(1), scale.astype(np.int32) - 127)
    if "zero" in op:
        values -= np.float32(op["zero"])
    if zeros is not None:
        values -= spread(zeros.astype(np.float32), places)
    if op.get("scales") == "divisors":
        values /= spread(scale, places)
    else:
        values *= spread(scale, places)
    return values


def dequantize(arrays: Sequence[Array], op: Any) -> Array:
    codes, scale, *others = arrays
    given = dict(zip(op.get("with", ()), others, strict=True))
    grid, sizes = grid_of(codes.shape, op["block"]), block_sizes(codes.shape, op["block"])
    places = [np.arange(n) // size for n, size in zip(codes.shape, sizes, strict=True)]
    if "groups" in given:
        places[op["axis"]] = given["groups"]
    if (zeros := given.get("zeros")) is not None:
        zeros = zeros.reshape(grid if zeros.size > 1 else ())
    table = table_of(given, op)
    values = np.array(codes if table is None else table[codes], np.float32)
    return scale_in_place(values, scale.reshape(grid), zeros, places, op)


def block_text(block: Sequence[int]) -> str:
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
        return f"dequantize as {codes} {scale or '* scale'}, with a scale {blocks}"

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
    for role in ("scales", "zeros"):
        have = given.get(role, grid)
        is_shared = role == "zeros" and math.prod(have) == 1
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
        for role in self._given.keys() & {"scales", "zeros"}:
            view = self._given[role]
            wanted = self._grid if math.prod(view.shape) > 1 else (1,) * len(shape)
            self._given[role] = view if view.shape == wanted else view.reshaped(wanted)
        super().__init__(list(self._given.values()), shape, "float32", self.read)

    def computer(self, box: Box) -> Any:
        op, given = self._op, self._given
        places = [np.arange(s.start, s.stop) // n for s, n in zip(box, self._sizes, strict=True)]
        if "groups" in given:
            places[op["axis"]] = groups = given["groups"].read((box[op["axis"]],))
            _check_indices(groups, self._grid[op["axis"]], "group")
        blocks, places = _reached(places)
        codes, scale, zeros = given["codes"].read(box), given["scales"].read(blocks), None
        if view := given.get("zeros"):
            zeros = view.read(blocks if view.shape == self._grid else whole_box(view.shape))
        stored = {"table": t.read(whole_box(t.shape))} if (t := given.get("table")) else {}
        if (table := table_of(stored, op)) is not None:
            _check_indices(codes, len(table), "code")

        def compute(tile: Box) -> Array:
            part = tuple(
                slice(side.start - whole.start, side.stop - whole.start)
                for side, whole in zip(tile, box, strict=True)
            )
            values = workspace("dequantized", shape_of(tile), np.float32)
            if table is None:
                widen(codes[(*part, ...)], values)
            else:
                table.take(codes[part], out=values, mode="wrap")
            near, within = _reached([one[side] for one, side in zip(places, part, strict=True)])
            near_zeros = zeros if zeros is None or zeros.size == 1 else zeros[near]
            return scale_in_place(values, scale[(*near, ...)], near_zeros, within, op)

        return compute


def _reached(places: Sequence[Array]) -> tuple[Box, list[Array]]:
    """The box of blocks that these places reach, and the places within it."""
    box = tuple(slice(int(one.min()), int(one.max()) + 1) for one in places)
    return box, [one - side.start for one, side in zip(places, box, strict=True)]
