"""Tensors that a mapping computes from the source, and that its entries take like stored ones."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter

from ..dtypes import NAMES
from ..errors import MappingError, nearest
from ..ops import OpError, Ops, describe, result_shape
from ..ops.chain import result_dtype
from ..tensor import Tensor


@dataclass(frozen=True)
class Derived:
    """Its name is no stored tensor's. Its sources are stored tensors or other derived ones."""

    name: str
    sources: tuple[str, ...]
    ops: Ops
    line: int | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.name} = {', '.join(self.sources)}: {describe(self.ops) or 'as it is'}"

    @property
    def place(self) -> str:
        return f"line {self.line}, {self.name}" if self.line else self.name

    def described(self, tensors: Mapping[str, Tensor], *, suggest: bool = False) -> Tensor:
        """Its shape and dtype, without values. Raises an OpError if it cannot be made."""
        for name in self.sources:
            if name not in tensors:
                hint = nearest(name, tensors) if suggest else ""
                raise OpError(f"the source has no {name!r}.{hint}".rstrip("."))
            if tensors[name].dtype not in NAMES:
                raise OpError(f"{name!r} is {tensors[name].dtype}, which cannot be computed on")
        given = [tensors[name] for name in self.sources]
        shape = result_shape([tensor.shape for tensor in given], self.ops)
        return Tensor(self.name, shape, result_dtype([t.dtype for t in given], self.ops))


def with_described(stored: Mapping[str, Tensor], derived: Iterable[Derived]) -> dict[str, Tensor]:
    """The stored tensors, and the shape and dtype of each derived one that can be made."""
    tensors = dict(stored.items())
    for one in derived:
        with suppress(OpError):
            tensors[one.name] = one.described(tensors)
    return tensors


def reached(names: Iterable[str], derived: Mapping[str, Derived]) -> list[str]:
    """These names, and all that they are derived from."""
    found = dict.fromkeys(names)
    waiting = [name for name in found if name in derived] if derived else []
    for name in waiting:
        new = [source for source in derived[name].sources if source not in found]
        found |= dict.fromkeys(new)
        waiting += [source for source in new if source in derived]
    return list(found)


def beside(ours: Mapping[str, Derived], theirs: Iterable[Derived]) -> dict[str, Derived]:
    """Theirs by their old names, each under a new one if ours define its name otherwise."""
    found: dict[str, Derived] = {}
    for one in in_order(list(theirs)).values():
        new, number = replace(one, sources=renamed(one.sources, found)), 1
        while ours.get(new.name, new) != new:
            number += 1
            new = replace(new, name=f"{one.name}:v{number}")
        found[one.name] = new
    return found


def renamed(sources: Iterable[str], derived: Mapping[str, Derived]) -> tuple[str, ...]:
    return tuple(derived[name].name if name in derived else name for name in sources)


def in_order(derived: Sequence[Derived]) -> dict[str, Derived]:
    """By name, each after those that it uses, since a spreadsheet may have sorted them."""
    by_name: dict[str, Derived] = {}
    for one in derived:
        if by_name.setdefault(one.name, one) != one:
            raise MappingError(f"{one.place}: it is derived in two ways. Remove one.")
    places = {name: place for place, name in enumerate(by_name)}
    if all(places.get(s, -1) < places[one.name] for one in derived for s in one.sources):
        return by_name
    try:
        order = TopologicalSorter({one.name: one.sources for one in derived}).static_order()
        return {name: by_name[name] for name in order if name in by_name}
    except CycleError as error:
        raise MappingError(
            f"{by_name[error.args[1][0]].place}: it is derived from itself. "
            "Give it a name that no stored tensor has."
        ) from None
