"""What every repair strategy takes (a draft mapping and suspects) and yields (alternatives)."""

from __future__ import annotations

import re
from collections import abc
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ...dtypes import Shape
from ...mapping import Entry, Mapping
from ...ops import Op, Slice, Transpose, describe
from ...ops.fitting import fits
from ...tensor import Tensor


class Alternative(NamedTuple):
    """New entries to try. `cause` says what was wrong if they turn out to be right.

    With `is_code`, they only imitate a change that belongs in the model's code.
    """

    cause: str
    entries: tuple[Entry, ...]
    is_code: bool = False


def names(entries: Sequence[Entry]) -> str:
    shown = [entry.target for entry in entries]
    if len(shown) > 3:
        return f"{shown[0]}, {shown[1]} and {len(shown) - 2} more"
    return " and ".join([", ".join(shown[:-1]), shown[-1]] if shown[1:] else shown)


def filled(entry: Entry, sources: Sequence[str], ops: Sequence[Op]) -> Entry:
    return replace(entry, sources=tuple(sources), ops=tuple(ops), status="review")


def sublayer(entry: Entry) -> str:
    """Which layer and direction of a stacked RNN a tensor belongs to, if any."""
    return re.findall(r"_l\d+(?:_reverse)?$|$", entry.target)[0]


class Suspect(NamedTuple):
    """A layer of the target that may be behind a divergence, and what the traces show of it."""

    entries: Sequence[Entry]
    output_axes: Sequence[int]  # of its weight: 0, or -1 for x @ W, or both if that is unknown
    same_input: Sequence[Sequence[str]]  # the tensors of each source module that got its input
    nearby: Sequence[str]  # those tensors, and the other tensors of its partners
    is_recurrent: bool
    has_wrong_input: bool  # the divergence is at its input
    has_right_values: bool  # it is the divergent layer, and its input is right up to order


class Sizes(NamedTuple):
    """Sizes that the target mentions near the divergence, which are tried first."""

    heads: Sequence[int]  # numbers of heads, or head sizes
    channels: Sequence[int]  # of the layers before


class Draft:
    """The mapping under repair, with the lookups that strategies share."""

    def __init__(self, mapping: Mapping, hints: Sizes, proposal: Mapping | None) -> None:
        self.mapping, self.hints, self.proposal = mapping, hints, proposal
        self.sources: abc.Mapping[str, Tensor] = mapping.source_tensors
        self.unused = mapping.unused
        self.holders: dict[object, list[Entry]] = {}
        for entry in mapping.entries:
            if entry.sources:
                self.holders.setdefault(origin(entry), []).append(entry)

    def shapes(self, entry: Entry) -> list[Shape]:
        return [self.sources[name].shape for name in entry.sources]

    def unused_near(self, layer: Suspect) -> list[str]:
        return [name for name in layer.nearby if name in self.unused]

    def fits_shapes(self, alternative: Alternative) -> bool:
        return all(fits(self.shapes(e), e.ops, e.shape) for e in alternative.entries)


def what_was_wrong(old: Entry, new: Entry) -> str:
    right = " and ".join(new.sources) or describe(new.ops)
    if not old.is_filled:
        return f"{old.target} is unloaded: it has no source, and must take {right}."
    if old.sources == new.sources:
        turns = [[op for op in entry.ops if isinstance(op, Transpose)] for entry in (old, new)]
        what = "is transposed" if turns[0] != turns[1] else "is permuted"
        return f"{old.target} {what}: its ops must be: {describe(new.ops) or 'none'}."
    return f"{old.target} has the wrong source: it must take {right}."


def origin(entry: Entry) -> object:
    """Which source values an entry takes, whatever their layout."""
    return frozenset(entry.sources), tuple(op for op in entry.ops if isinstance(op, Slice))
