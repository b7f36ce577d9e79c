"""The base class of all ops. A subclass in `kinds/` is the whole definition of one op."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from ..dtypes import Array, Shape, numpy_dtype
from ..errors import CheckpointError, nearest
from .arguments import Argument
from .views import NeedsWholeError, View

KINDS: dict[str, type[Op]] = {}


class OpError(CheckpointError):
    """An op is malformed, or does not fit the shape that it is given."""


class Draft(NamedTuple):
    """What the ops editor holds: the sources' shapes, the ops so far and the target's shape."""

    shapes: Sequence[Shape]
    ops: Ops
    want: Shape


class Choice(NamedTuple):
    """A whole chain of ops, with its label in a menu."""

    label: str
    ops: Ops


class Op(Mapping[str, Any]):
    """`Op("slice", axis=0, start=0, stop=8)`: immutable, and equal to its JSON object.

    A subclass sets `name` and its arguments, and defines `apply`; the rest has defaults. `takes`
    says what it acts on: "each" source, "all" of them (a join) or "none" (a constant). The methods
    get one shape, dtype, array, view or expression for "each", and a list of them otherwise.
    """

    name: ClassVar[str]
    required: ClassVar[Mapping[str, Argument]] = {}
    optional: ClassVar[Mapping[str, Argument]] = {}
    takes: ClassVar[Literal["each", "all", "none"]] = "each"
    changes_values: ClassVar[bool] = False
    version: ClassVar[int] = 1  # of the first mapping format that has it
    is_elementwise: ClassVar[bool] = False  # then it is streamed without a `view`
    menu: ClassVar[str] = ""  # the editor's menu that lists its `choices`
    script_helpers: ClassVar[tuple[Callable[..., Any], ...]] = ()  # what `expression` calls

    def result_shape(self, shape: Any) -> Shape:
        """Raises an OpError that says why, if the op does not fit."""
        return tuple(shape)

    def result_dtype(self, dtype: Any) -> str:
        """What `apply` gives. Override it for an op that takes codes, or that keeps their dtype."""
        arrays = [np.zeros(0, numpy_dtype(n)) for n in ([dtype] if self.takes == "each" else dtype)]
        return np.result_type(*(map(widened, arrays) if self.changes_values else arrays)).name

    def apply(self, array: Any) -> Array:
        """The values. Unless there is an `expression`, exported scripts get a copy of this method,
        so it may use `self` only to read arguments."""
        raise NotImplementedError

    def describe(self) -> str:
        return " ".join([self.name, *(f"{key}={value}" for key, value in self.arguments.items())])

    def view(self, view: Any) -> View:
        """The result as a lazy view, so that `convert` streams it."""
        raise NeedsWholeError

    def expression(self, operand: Any) -> str | None:
        """NumPy source text for an exported script, if there is a shorter one than `apply`."""
        return None

    def inverse(self, shape: Shape) -> Ops:
        """The ops that turn the result back into the input, which had this shape."""
        raise OpError(f"{self.describe()} loses values")

    def extraction(self, shapes: Sequence[Shape], index: int) -> Ops:
        """For a join: the ops that take one input back out of the result."""
        raise OpError(f"{self.describe()} gives one tensor, from which its inputs do not follow")

    def refitted(self, old: Shape, new: Shape, want: Shape | None) -> Op | None:
        """The same op for an input of another shape. The last op of a chain gets `want`."""
        return self

    def shortened(self, shape: Shape, rest: Ops) -> Ops | None:
        """A simpler chain for this op and those after it, if there is one."""
        return None

    def overflows(self, arrays: Sequence[Array], result: Array) -> int:
        """How many values left the range of their dtype in this op."""
        if not (self.changes_values and arrays) or np.isfinite(result).all():
            return 0
        outside = ~np.isfinite(result)
        for array in arrays:  # what came in as infinity or NaN did not overflow here
            finite = np.isfinite(array)
            outside &= finite if array.shape == result.shape else finite.all()
        return int(np.count_nonzero(outside))

    @property
    def permuted_axis(self) -> int | None:
        """The axis within which it reorders values, if that is all that it does."""
        return None

    def on_axis(self, rank: int, axis: int) -> Op:
        """For an op with a `permuted_axis`: the same permutation for another tensor."""
        raise OpError(f"{self.describe()} is no permutation of one axis")

    @classmethod
    def choices(cls, draft: Draft) -> Iterable[Choice]:
        """Ready chains for the ops editor. Those that do not fit are left out later."""
        return ()

    # An op as data

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            KINDS[cls.name] = cls

    def __new__(cls, op: str, **arguments: Any) -> Op:
        return super().__new__(kind_named(op))

    def __init__(self, op: str, **arguments: Any) -> None:
        self._fields = {"op": op} | {key: _frozen(value) for key, value in arguments.items()}
        self._hash = hash(frozenset(self._fields.items()))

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

    @property
    def arguments(self) -> dict[str, Any]:
        return {key: value for key, value in self.items() if key != "op"}

    def to_json(self) -> dict[str, Any]:
        return {k: list(v) if isinstance(v, tuple) else v for k, v in self.items()}


Ops = tuple[Op, ...]
OpsLike = Iterable[Mapping[str, Any]] | Mapping[str, Any]


def kind_named(name: str) -> type[Op]:
    if name not in KINDS:
        raise OpError(f"{name!r} is not an op.{nearest(name, KINDS)} Known: {', '.join(KINDS)}")
    return KINDS[name]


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


def axis_in(rank: int, axis: int) -> int:
    if not -rank <= axis < rank:
        raise OpError(f"there is no axis {axis} among {rank}")
    return axis % rank


def inverse_order(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def widened(array: Array) -> Array:
    """Ops compute in at least float32, and do not round back."""
    if array.dtype.kind in "iub":
        return array.astype(np.float64)
    return array if array.itemsize >= 4 else array.astype(np.float32)


def literal(value: Any) -> str:
    """A value as Python source text, in ASCII."""
    if isinstance(value, str):
        return json.dumps(value) if value.isascii() and value.isprintable() else ascii(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in value.items()) + "}"
    return repr(value)
