"""What the stages pass to each other: layers, and the side that they belong to."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property

from ..checkpoint import Checkpoint, Tensor
from ..dtypes import Shape
from ..naming.parts import Part
from . import words
from .words import Path


@dataclass(frozen=True)
class Rows:
    """The outputs of a fused or stacked layer that make up one piece of it."""

    start: int
    stop: int


@dataclass(eq=False)
class Layer:
    """Tensors that work together, by role: weight, bias, mean, variance.

    `kind` is dense, conv, table, vector or other. Transposing the main tensor by `axes` and
    reshaping it gives `whole`, the common form: outputs first, then inputs, then the kernel.
    """

    path: Path
    tensors: dict[str, Tensor]
    position: float
    leaf: str = ""
    kind: str = "other"
    axes: tuple[int, ...] = ()
    whole: Shape = ()
    rows: Rows | None = None
    fused_in: Layer | None = None
    stacked: int = 0  # how many experts it holds along a first axis
    repeats: int = 1  # how many layers it stands for
    twin: Layer | None = field(default=None, repr=False)  # the other kernel of a recurrent cell
    purposes: set[str] = field(default_factory=set)
    oriented_by: str = ""  # what showed which axis holds a dense layer's outputs, if anything
    doubt: str = ""

    @property
    def main(self) -> Tensor:
        return self.tensors.get("weight") or next(iter(self.tensors.values()))

    @property
    def shape(self) -> Shape:
        """The common form of this layer, or of this piece."""
        if self.rows is None:
            return self.whole
        return (self.rows.stop - self.rows.start, *self.whole[1:])

    @property
    def shape_class(self) -> Shape:
        """Equal for all layers that some layout could pair."""
        return tuple(sorted(n for n in self.shape if n != 1))

    @property
    def origin(self) -> Layer:
        """The layer in the file that this one is, or is a piece of."""
        return self.fused_in or self

    @property
    def label(self) -> str:
        return ".".join(self.origin.path) or self.main.name

    @cached_property
    def templates(self) -> Path:
        return tuple(map(words.template, self.path))

    @cached_property
    def numbers(self) -> tuple[int, ...]:
        return tuple(n for segment in self.path for n in words.numbers(segment))

    @cached_property
    def own_numbers(self) -> tuple[int, ...]:
        """The numbers that tell it from others in its block, as the 2 of `h.5.conv2` does."""
        own = words.numbers(self.path[-1]) if self.path else ()
        counts_repeats = len(own) == len(self.numbers) and self.templates[-1:] == ("",)
        return () if counts_repeats else own

    @property
    def indices(self) -> tuple[int, ...]:
        return self.numbers[: len(self.numbers) - len(self.own_numbers)]

    @cached_property
    def family(self) -> Hashable:
        """Equal for the same layer of every repeated block. Read it once purposes are named."""
        return self.templates, self.own_numbers, frozenset(self.purposes)

    @cached_property
    def concepts(self) -> frozenset[str]:
        return frozenset(c for segment in self.path for c in words.concepts(segment))

    @cached_property
    def own_name(self) -> str:
        """The last segment that has a word in it, without its numbers."""
        return next((template for template in reversed(self.templates) if template), "")

    @cached_property
    def own_concepts(self) -> frozenset[str]:
        named = (found for segment in reversed(self.path) if (found := words.concepts(segment)))
        return frozenset(next(named, ()))

    def has(self, *wanted: str) -> bool:
        return not (self.concepts.isdisjoint(wanted) and self.purposes.isdisjoint(wanted))


@dataclass(eq=False)
class Side:
    """The source or the target. `in_run_order` says that the order of `layers` is the author's."""

    checkpoint: Checkpoint
    parts: dict[str, Part]
    framework: str
    layers: list[Layer]
    in_run_order: bool = False
    was_run: bool = False


@dataclass(eq=False)
class Pair:
    """Two layers that correspond. A doubt says why a person should look."""

    target: Layer
    source: Layer
    why: str = ""
    doubt: str = ""
    layout_doubt: str = ""
