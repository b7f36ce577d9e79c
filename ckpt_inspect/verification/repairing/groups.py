"""Tensors that must be permuted together, such as a weight and its bias."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...dtypes import Shape
from ...mapping import Entry
from ...ops import Ops, first_slice
from ...ops.fitting import shape_after
from ...ops.layouts import Permutation
from .alternatives import Draft, Suspect, filled, sublayer


def unpermuted(entry: Entry) -> Ops:
    return tuple(op for op in entry.ops if op.permuted_axis is None)


class Group(NamedTuple):
    """Entries of one layer, and the axis to permute."""

    entries: tuple[Entry, ...]
    axis: int

    @property
    def weight(self) -> Entry:
        return max(self.entries, key=lambda entry: (len(entry.shape), entry.size))

    @property
    def rank(self) -> int:
        return len(self.weight.shape)

    @property
    def length(self) -> int:
        return self.weight.shape[self.axis]

    def permuted(self, way: Permutation) -> list[Entry]:
        """Each tensor that has the axis gets the permutation, in place of any other."""
        return [
            filled(entry, entry.sources, (*unpermuted(entry), way.op(entry.shape, self.axis)))
            for entry in self.entries
            if entry.shape[self.axis] == self.length
        ]

    def subgroups(self) -> list[Group]:
        """Those that could share a mistake: all, one direction of an RNN, one rank, each alone."""
        keys: list[Callable[[Entry], object]] = [
            lambda entry: None,
            sublayer,
            lambda entry: entry.shape[self.axis],
            lambda entry: len(entry.shape),
            lambda entry: (len(entry.shape), sublayer(entry)),
            lambda entry: entry.target,
        ]
        found = (
            tuple(entry for entry in self.entries if key(entry) == key(one))
            for key in keys
            for one in self.entries
        )
        return [Group(entries, self.axis) for entries in dict.fromkeys(found)]


class Slices(NamedTuple):
    """The entries of a layer that takes a slice of a fused source, which is what is permuted."""

    draft: Draft
    group: Group

    @property
    def length(self) -> int:
        _, shape, axis = self._cut(self.group.weight)
        return shape[axis] if shape else 0

    def permuted(self, way: Permutation) -> list[Entry]:
        edits = []
        for entry in self.group.entries:
            (at, shape, axis), ops = self._cut(entry), unpermuted(entry)
            if shape and shape[axis] == self.length:
                permuted = (*ops[:at], way.op(shape, axis), *ops[at:])
                edits.append(filled(entry, entry.sources, permuted))
        return edits

    def _cut(self, entry: Entry) -> tuple[int, Shape, int]:
        """The slice's place in the ops, the shape that it cuts (empty if none does), its axis."""
        ops = unpermuted(entry)
        if (at := first_slice(ops)) == len(ops):
            return at, (), 0
        return at, shape_after(self.draft.shapes(entry), ops[:at]), ops[at]["axis"]


def output_groups(layers: Sequence[Suspect]) -> list[Group]:
    """For each layer, one group for each axis that its outputs can lie along."""
    return [
        Group(entries, axis)
        for layer in layers
        if (entries := tuple(entry for entry in layer.entries if entry.sources and entry.shape))
        for axis in layer.output_axes
    ]
