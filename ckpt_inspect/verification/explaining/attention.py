"""Tell how two attentions differ, by fitting each side's output to the same q, k and v."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, permutations
from typing import NamedTuple

import numpy as np

from ...dtypes import Array, Shape
from ...ops.layouts import head_sizes
from ..comparing.comparison import Comparison, Row
from ..comparing.tolerance import as_floats, is_integer
from ..recording.calls import Call
from ..recording.spill import are_equal
from .attention_model import Operands, Settings, fit

LAYERS_BACK = 5  # q, k and v, and a norm on each of the first two
SIZES_TRIED = 8
Place = tuple[int | slice, ...]
Picker = Callable[[Array], Array]


class Pair(NamedTuple):
    ours: Settings
    theirs: Settings
    width: int

    @property
    def is_paired_otherwise(self) -> bool:
        return {self.ours.rotary, self.theirs.rotary} == {"halves", "pairs"}

    def difference(self, where: str) -> str:
        """A sentence for each setting that differs."""
        return " ".join(f"The {what} {where} {how}." for what, how in self._differences())

    def _differences(self) -> Iterator[tuple[str, str]]:
        ours, theirs = self.ours, self.theirs
        if ours.size != theirs.size:
            counts = self.width // ours.size, self.width // theirs.size
            yield "number of heads", "is {} where the source has {}".format(*counts)
        elif not math.isclose(ours.scale, theirs.scale, rel_tol=5e-3):
            advice = f"multiply the target's scores by {theirs.scale / ours.scale:.4g}"
            scales = f"is {ours.scale:.4g} where the source's is {theirs.scale:.4g}"
            yield "attention scale", f"{scales}; {advice}"
        if ours.is_causal != theirs.is_causal:
            yield "causal mask", f"is {'only in the target' if ours.is_causal else 'missing'}"
        if ours.is_tiled != theirs.is_tiled:
            orders = ["0 0 1 1", "0 1 0 1"][:: -1 if ours.is_tiled else 1]
            how = "repeats the key heads as {} where the source has {}".format(*orders)
            yield "grouping of heads", how
        if bool(ours.rotary) != bool(theirs.rotary):
            lack = f"is missing: the source turns {theirs.rotary} with base {theirs.base:.0f}"
            yield "rotary embedding", "is only in the target" if ours.rotary else lack
        elif ours.rotary and ours.size == theirs.size:
            yield from self._rotary_differences()

    def _rotary_differences(self) -> Iterator[tuple[str, str]]:
        ours, theirs = self.ours, self.theirs
        if ours.rotated != theirs.rotated:
            how = f"turns {ours.rotated} channels of a head where the source turns {theirs.rotated}"
            yield "rotary embedding", how
        elif self.is_paired_otherwise:
            advice = "change it, or permute q and k in the mapping"
            how = f"turns {ours.rotary} where the source turns {theirs.rotary}; {advice}"
            yield "rotary embedding", how
        if min(ours.rotated, theirs.rotated) > 2 and abs(ours.base / theirs.base - 1) > 0.02:
            have, want = (float(f"{settings.base:.3g}") for settings in (ours, theirs))
            yield "rotary base", f"is {have:.0f} where the source's is {want:.0f}; change it"


def fitted(comparison: Comparison, row: Row) -> Pair | None:
    """Both sides' settings, if the row's value is what an attention made of the layers before."""
    value, expected = row.value, row.match.expected
    if value.ndim not in (2, 3) or is_integer(value) or row.error == math.inf or not value.size:
        return None
    width, within = value.shape[-1], min(row.error / 10, max(row.allowed, 2e-4))
    hints = head_hints(comparison, row.point.call)
    for pick in _sequence_pickers(value, comparison.trace.root.first("input")):
        for given in (Operands(*map(pick, way)) for way in _operands(comparison, row, hints)):
            sizes = _head_sizes(given.k.shape[1], hints)
            if ours := fit(given, pick(value), sizes, within):
                sizes.remove(ours.size)
                theirs = fit(given, pick(expected), [ours.size, *sizes], within)
                return Pair(ours, theirs, width) if theirs else None
    return None


def head_hints(comparison: Comparison, call: Call) -> list[int]:
    """The numbers of heads and the head sizes among the attributes of the enclosing modules."""
    return [
        value
        for around in call.lineage()
        for name, value in comparison.trace.modules[around.path].settings.items()
        if "head" in name and type(value) is int and value > 0
    ]


def _head_sizes(width: int, hints: Sequence[int]) -> list[int]:
    return list(dict.fromkeys([*head_sizes(width, hints)[:SIZES_TRIED], width]))


def _sequence_pickers(value: Array, given: Array | None) -> Iterator[Picker]:
    """Ways to take the first sequence: the batch comes first, second, or is flattened."""
    places: list[Place] = [(0,), (slice(None), 0)]
    if value.ndim == 2:
        batch = len(given) if given is not None and given.ndim > 1 and len(given) else 1
        places = [(slice(rows),) for rows in sorted({len(value) // batch, len(value)})]
    return (partial(_picked, value.shape[:-1], place) for place in places if len(value[place]) > 2)


def _picked(lead: Shape, place: Place, array: Array) -> Array:
    array = array if array.ndim == len(lead) + 1 else array.reshape(*lead, -1)
    return as_floats(array[place]).astype(np.float64)


def _operands(comparison: Comparison, row: Row, hints: Sequence[int]) -> Iterator[Sequence[Array]]:
    """Each way to read the last dense layers as q, k and v, after any norms on them."""
    lead, width = row.value.shape[:-1], row.value.shape[-1]
    dense, norms = [], []
    for call in islice(comparison.layers_before(row.point), LAYERS_BACK):
        if (output := call.first("output")) is None or not call.inputs or not output.ndim:
            continue
        if all(len(entry.shape) < 2 for entry in comparison.entries_of(call)):
            norms.append((call.inputs[0], output))
        elif output.size == math.prod(lead) * output.shape[-1]:
            dense.append(output.reshape(*lead, -1))
        elif output.ndim == len(lead) + 1 == 3 and np.equal(output.shape[:2], lead).any():
            dense.append(output)  # the keys or values of another sequence
    ways: list[Sequence[Array]] = list(permutations(dense[:3][::-1], 3))
    for q, both in permutations(dense[:2], 2):
        ways += [(q, *np.split(both, 2, -1))] if both.shape[-1] % 2 == 0 else []
    for q, k, v in chain(_unfused(dense[0], width, hints) if dense else (), ways):
        if q.shape == row.value.shape and k.shape == v.shape and width % k.shape[-1] == 0:
            yield _normed(q, norms), _normed(k, norms), v


def _unfused(fused: Array, width: int, hints: Sequence[int]) -> Iterator[Sequence[Array]]:
    """In three blocks, or for each key head in turn."""
    keys, lead = (fused.shape[-1] - width) // 2, fused.shape[:-1]
    if keys > 0 and width + 2 * keys == fused.shape[-1] and width % keys == 0:
        for groups in sorted(keys // size for size in _head_sizes(keys, hints)):
            cuts = width // groups, (width + keys) // groups
            parts = np.split(fused.reshape(*lead, groups, -1), cuts, -1)
            yield [part.reshape(*lead, -1) for part in parts]


def _normed(array: Array, norms: Sequence[tuple[Array, Array]]) -> Array:
    """The output of the norm that got this array, with the heads first or not."""
    for given, output in norms:
        for axes in ((0, 0), (1, 2)) if given.ndim == 4 else ((0, 0),):
            is_fitting = given.size == array.size == output.size and given.shape == output.shape
            if is_fitting and are_equal(given.swapaxes(*axes).reshape(array.shape), array):
                return output.swapaxes(*axes).reshape(array.shape)
    return array
