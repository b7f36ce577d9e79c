"""Describe a difference by its shape and by where in the array it lies."""

from __future__ import annotations

import numpy as np

from ...dtypes import Array
from ..comparing.alignment import SHUFFLED, align
from ..comparing.comparison import Row
from ..comparing.tolerance import is_integer, unmasked

EXACTLY = 1e-4  # for sorted values, which would agree by chance at half precision's tolerance


def usual_cause(row: Row, where: str) -> str | None:
    """The cause, if the symptom has one usual cause: a wrong shape, border or causal mask."""
    value, expected = row.value, row.match.expected
    if value.size != expected.size:
        shapes = f"{list(value.shape)} where the source has {list(expected.shape)}"
        hint = "; look at padding, stride and pool rounding" if value.ndim > 3 else ""
        return f"The shape {where} becomes {shapes}{hint}."
    return {
        "inside": f"The padding {where} differs: only the border is off.",
        "last": f"The causal mask {where} differs: only the last position is right.",
    }.get(_agreeing_part(value, expected, row.allowed) or "")


def observed(row: Row, given: Row | None) -> str:
    """The symptom, with no cause claimed. `given` is the row of the layer's input, if any."""
    value, expected = row.value, row.match.expected
    text = f"the values are off by {row.error:.2g} of their scale"
    if is_integer(value) and is_integer(expected) and value.shape == expected.shape:
        text = f"{np.count_nonzero(value != expected):,} of {value.size:,} integers differ"
    elif not np.isfinite(unmasked(value, expected)[0]).all():
        text = "NaN or infinity appears"
    elif align(value, expected, EXACTLY, shuffled=True).error <= EXACTLY < row.error:
        text = "the right values come in another order"
    elif _agreeing_part(value, expected, row.allowed) == "first":
        text += ", except at the first position, so look at positions and attention"
    if given is None:
        return text
    order = " in another order" if given.match.layout == SHUFFLED else ""
    return f"the input is right{order}, but {text}"


def _agreeing_part(found: Array, expected: Array, within: float) -> str | None:
    """`inside`, `first` or `last`, if that part of a map or a sequence agrees."""
    if found.ndim < 3 or found.shape != expected.shape:
        return None
    found, expected = unmasked(found, expected)
    wrong = ~(np.abs(found - expected) <= within * np.abs(expected).max())
    maps = [(2, 3), (1, 2)] if found.ndim == 4 else []
    for rows, columns in maps:
        plane = wrong.any(tuple({0, 1, 2, 3} - {rows, columns}))
        if min(plane.shape) > 2 and not plane[len(plane) // 2, plane.shape[1] // 2]:
            return "inside" if plane[0, 0] or plane[-1, -1] else None
    steps = wrong.any((0, 2)) if found.ndim == 3 else np.ones(1, bool)
    if len(steps) > 2 and steps[1:-1].all() and steps[0] != steps[-1]:
        return "last" if steps[0] else "first"
    return None
