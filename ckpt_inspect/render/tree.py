"""A checkpoint's names as a tree in which equal neighbours are folded, and what it is made of."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..dtypes import Shape
from ..naming.families import folded
from ..naming.parts import classify
from ..pieces import cut_of
from ..tensor import Tensor
from .units import count_text, plural, shape_text, size_text

Row = tuple[tuple[str, ...], Shape, str, str]  # what is left of a name, shape, dtype and cut
Rows = tuple[Row, ...]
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


def composition(checkpoint: Mapping[str, Tensor]) -> dict[str, Amount]:
    """Weights, EMA, optimizer state and so on: the weights first, then by size."""
    groups: dict[str, list[Tensor]] = {}
    for name, part in classify(checkpoint).items():
        groups.setdefault(KIND_LABELS.get(part.kind, part.kind), []).append(checkpoint[name])
    amounts = {kind: amount(tensors) for kind, tensors in groups.items()}
    return dict(sorted(amounts.items(), key=lambda item: (item[0] != "weights", -item[1].nbytes)))


def dtype_counts(checkpoint: Mapping[str, Tensor]) -> str:
    counts = Counter(tensor.dtype for tensor in checkpoint.values())
    return ", ".join(f"{count:,} {dtype}" for dtype, count in counts.most_common())


@dataclass(frozen=True)
class Node:
    """A module with children, or a tensor. `amount` covers all the repeats that it stands for."""

    label: str
    amount: Amount
    children: tuple[Node, ...] = ()
    form: tuple[Shape, str] | None = None  # a tensor's shape and dtype
    cut: str = ""

    @property
    def contents(self) -> str:
        count = self.amount.tensors
        if self.form is None:
            return plural(count, "tensor")
        form = f"{shape_text(self.form[0])} {self.form[1]}" + f" ({self.cut})" * bool(self.cut)
        return f"{count:,} of " * (count > 1) + form

    def walk(self, depth: int = 0) -> Iterator[tuple[int, Node]]:
        yield depth, self
        for child in self.children:
            yield from child.walk(depth + 1)


def tree(checkpoint: Mapping[str, Tensor]) -> tuple[Node, ...]:
    rows = tuple((_parts(t.name), t.shape, t.dtype, cut_of(t)) for t in checkpoint.values())
    return _nodes(rows, {})


def _parts(name: str) -> tuple[str, ...]:
    parts = _PART.findall(name) or [""]
    return (*parts[:DEPTH], "".join(parts[DEPTH:])) if len(parts) > DEPTH else tuple(parts)


def _nodes(rows: Rows, built: dict[Rows, tuple[Node, ...]]) -> tuple[Node, ...]:
    """`built` spares making each of a thousand equal experts."""
    if rows in built:
        return built[rows]
    branches: dict[tuple[str, bool], list[Row]] = {}
    for parts, shape, dtype, cut in rows:
        branches.setdefault((parts[0], len(parts) > 1), []).append((parts[1:], shape, dtype, cut))
    alike: dict[tuple[tuple[str, ...], Rows], list[str]] = {}
    for (label, _), below in branches.items():
        alike.setdefault((tuple(_NUMBER.split(label, maxsplit=1)), tuple(below)), []).append(label)
    built[rows] = tuple(_node(labels, below, built) for (_, below), labels in alike.items())
    return built[rows]


def _node(labels: list[str], below: Rows, built: dict[Rows, tuple[Node, ...]]) -> Node:
    parts, shape, dtype, cut = below[0]
    if not parts:
        node = Node("", amount([Tensor("", shape, dtype)]), form=(shape, dtype), cut=cut)
    elif len(children := _nodes(below, built)) == 1:
        node = children[0]
    else:
        node = Node(
            "", Amount(*map(sum, zip(*(c.amount for c in children), strict=True))), children
        )
    # `folded` reads a number as an index only if the name goes on for two more parts.
    label = folded([f"{label}.." for label in labels])[:-2]
    return replace(_times(node, len(labels)), label=label + node.label)


def _times(node: Node, count: int) -> Node:
    if count == 1:
        return node
    total = Amount(*(figure * count for figure in node.amount))
    return replace(node, amount=total, children=tuple(_times(c, count) for c in node.children))
