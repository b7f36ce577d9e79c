"""A checkpoint's names as a tree in which equal neighbours are folded, and what it is made of."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..checkpoint import Checkpoint, Tensor
from ..naming.families import folded
from ..naming.parts import classify
from .units import count_text, plural, shape_text, size_text

DEPTH = 24  # deeper names stay whole below this level
_PART = re.compile(r"[^./]*(?:/\.ATTRIBUTES/VARIABLE_VALUE$|[./])|[^./]+")
_NUMBER = re.compile(r"[0-9]{1,9}")
KIND_LABELS = {
    "ema": "EMA",
    "optimizer": "optimizer state",
    "counter": "counters",
    "mask": "masks",
    "adapter": "adapters",
    "training": "training state",
}


class Amount(NamedTuple):
    tensors: int
    values: int
    nbytes: int

    def __str__(self) -> str:
        values = f"{count_text(self.values)} value{'s' * (self.values != 1)}"
        return f"{plural(self.tensors, 'tensor')}, {values}, {size_text(self.nbytes)}"


def amount(tensors: Iterable[Tensor]) -> Amount:
    sizes = [(tensor.size, tensor.nbytes) for tensor in tensors]
    return Amount(len(sizes), sum(size for size, _ in sizes), sum(nbytes for _, nbytes in sizes))


def composition(checkpoint: Checkpoint) -> dict[str, Amount]:
    """Weights, EMA, optimizer state and so on: the weights first, then by size."""
    groups: dict[str, list[Tensor]] = {}
    for name, part in classify(checkpoint).items():
        groups.setdefault(KIND_LABELS.get(part.kind, part.kind), []).append(checkpoint[name])
    amounts = {kind: amount(tensors) for kind, tensors in groups.items()}
    return dict(sorted(amounts.items(), key=lambda item: (item[0] != "weights", -item[1].nbytes)))


def dtype_counts(checkpoint: Checkpoint) -> str:
    counts = Counter(tensor.dtype for tensor in checkpoint.values())
    return ", ".join(f"{count:,} {dtype}" for dtype, count in counts.most_common())


@dataclass(frozen=True)
class Node:
    """A module with children, or a tensor. `amount` covers all the repeats that it stands for."""

    label: str
    amount: Amount
    children: tuple[Node, ...] = ()
    form: tuple[tuple[int, ...], str] | None = None  # a tensor's shape and dtype

    @property
    def contents(self) -> str:
        count = self.amount.tensors
        if self.form is None:
            return plural(count, "tensor")
        return f"{count:,} of " * (count > 1) + f"{shape_text(self.form[0])} {self.form[1]}"

    def walk(self, depth: int = 0) -> Iterator[tuple[int, Node]]:
        yield depth, self
        for child in self.children:
            yield from child.walk(depth + 1)


def tree(checkpoint: Checkpoint) -> tuple[Node, ...]:
    return _nodes([(_parts(tensor.name), tensor) for tensor in checkpoint.values()], 0)


def _parts(name: str) -> list[str]:
    parts = _PART.findall(name)
    return [*parts[:DEPTH], "".join(parts[DEPTH:])] if len(parts) > DEPTH else parts or [""]


def _nodes(named: list[tuple[list[str], Tensor]], depth: int) -> tuple[Node, ...]:
    branches: dict[tuple[str, bool], list[tuple[list[str], Tensor]]] = {}
    for parts, tensor in named:
        branches.setdefault((parts[depth], len(parts) == depth + 1), []).append((parts, tensor))
    alike: dict[object, list[Node]] = {}
    for (label, is_leaf), members in branches.items():
        tensor = members[0][1]
        node = Node(
            label,
            amount(tensor for _, tensor in members),
            () if is_leaf else _nodes(members, depth + 1),
            (tensor.shape, tensor.dtype) if is_leaf else None,
        )
        around = tuple(_NUMBER.split(label, maxsplit=1))
        alike.setdefault((around, node.children, node.form), []).append(node)
    return tuple(map(_merged, alike.values()))


def _merged(repeats: list[Node]) -> Node:
    node = repeats[0]
    # `folded` reads a number as an index only if the name goes on for two more parts.
    label = folded([f"{repeat.label}.." for repeat in repeats])[:-2]
    if len(node.children) == 1:
        node = node.children[0]
        label += node.label
    return replace(_times(node, len(repeats)), label=label)


def _times(node: Node, count: int) -> Node:
    if count == 1:
        return node
    total = Amount(*(figure * count for figure in node.amount))
    return replace(node, amount=total, children=tuple(_times(c, count) for c in node.children))
