"""One step as immutable data, and what a kind of step must define."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import CheckpointError


class OpError(CheckpointError):
    """An op is malformed, or does not fit the shape that it is given."""


class Op(Mapping[str, Any]):
    """`Op("slice", axis=0, start=0, stop=8)`. Reads like its JSON object, and equals it."""

    __slots__ = ("_fields", "_hash")

    def __init__(self, op: str, **arguments: Any) -> None:
        self._fields = {"op": op} | {key: _frozen(value) for key, value in arguments.items()}
        self._hash = hash(frozenset(self._fields.items()))

    @property
    def name(self) -> str:
        return str(self._fields["op"])

    def __getitem__(self, key: str) -> Any:
        value = self._fields[key]
        return dict(sorted(value)) if isinstance(value, frozenset) else value

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Op):
            return self._fields == other._fields
        return isinstance(other, Mapping) and self._fields == {
            key: _frozen(value) for key, value in other.items()
        }

    def __reduce__(self) -> tuple[Any, ...]:  # hashes of strings differ between processes
        return _restore, (self.to_json(),)

    def __repr__(self) -> str:
        return repr(self.to_json())

    def to_json(self) -> dict[str, Any]:
        return {k: list(v) if isinstance(v, tuple) else v for k, v in self.items()}


def _restore(fields: dict[str, Any]) -> Op:
    return Op(**fields)


def _frozen(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list | tuple):
        return tuple(_frozen(item) for item in value)
    if isinstance(value, Mapping):
        return frozenset((key, _frozen(item)) for key, item in value.items())
    return value


Ops = tuple[Op, ...]
OpsLike = Iterable[Mapping[str, Any]] | Mapping[str, Any]


@dataclass(frozen=True)
class Argument:
    expected: str
    accepts: Callable[[Any], bool]


def _is_whole(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _is_number(value: Any) -> bool:
    if _is_whole(value):
        return bool(abs(value) < 2**64)
    return isinstance(value, float | np.floating) and math.isfinite(value)


WHOLE = Argument("a whole number", _is_whole)
BOUND = Argument("a whole number or null", lambda v: v is None or _is_whole(v))
NUMBER = Argument("a finite number", _is_number)
TEXT = Argument("text", lambda v: isinstance(v, str))
WHOLES = Argument(
    "a list of whole numbers", lambda v: isinstance(v, list | tuple) and all(map(_is_whole, v))
)
SIZES = Argument(
    "an object of whole numbers",
    lambda v: isinstance(v, Mapping) and all(_is_whole(n) and n > 0 for n in v.values()),
)


@dataclass(frozen=True)
class Kind:
    """A kind of op. `takes` is "each" source, "all" of them (a join) or "none" (a constant).

    `shape` and `apply` get one shape or array for "each", and a list of them otherwise.
    """

    name: str
    shape: Callable[[Any, Op], tuple[int, ...]]
    apply: Callable[[Any, Op], Any]
    describe: Callable[[Op], str]
    required: Mapping[str, Argument] = field(default_factory=dict)
    optional: Mapping[str, Argument] = field(default_factory=dict)
    takes: str = "each"
    changes_values: bool = False


def axis_in(rank: int, axis: int) -> int:
    if not -rank <= axis < rank:
        raise OpError(f"there is no axis {axis} among {rank}")
    return axis % rank
