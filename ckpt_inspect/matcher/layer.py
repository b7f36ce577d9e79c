"""What the stages pass to each other: layers, sides and pairs of layers."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Literal

from ..checkpoint import Checkpoint
from ..dtypes import Shape
from ..naming.families import split_leaf
from ..naming.parts import Part
from ..ops import Ops
from ..tensor import Tensor
from . import vocabulary, words
from .words import Path

OrientedBy = Literal["bias", "heads", "width", "partner"]
KERNELS = frozenset({"dense", "conv"})


@lru_cache(maxsize=1 << 16)
def _family(*parts: Hashable) -> Hashable:
    """Intern a family's key, so that hashing and comparing it are quick."""
    return frozenset([parts])  # a frozenset remembers its hash


@lru_cache(maxsize=1 << 12)
def _shape_class(shape: Shape) -> Shape:
    return tuple(sorted(n for n in shape if n != 1))


@dataclass(frozen=True)
class Rows:
    """The outputs of a fused or stacked layer that make up one piece of it."""

    start: int
    stop: int


@dataclass(eq=False, slots=True)
class Layer:
    """The tensors of one module, by parameter: weight, bias, mean, variance.

    `kind` is dense, conv, table, vector or other. Transposing the main tensor by `axes` and
    reshaping it gives `whole`, the canonical shape: outputs, then inputs, then the window.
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
    block: int | None = None  # which block it is, of those that its tensors hold along a first axis
    cuts: dict[str, Ops] | None = None  # by parameter, how to take it from the stored tensor
    is_of_joined_kernel: bool = False  # of one kernel for a cell's inputs and its state
    repeats: int = 1  # how many layers it stands for
    twin: Layer | None = field(default=None, repr=False)  # the other kernel of a recurrent cell
    roles: frozenset[str] = frozenset()  # what it does in its block: is_q, is_down, norm_2
    oriented_by: OrientedBy | None = None  # what showed which axis holds a dense layer's outputs
    doubt: str = ""
    # Read from the path. `family` is equal for the same layer of every repeated block.
    templates: Path = field(init=False, repr=False)
    concepts: frozenset[str] = field(init=False, repr=False)
    own_name: str = field(init=False, repr=False)
    own_concepts: frozenset[str] = field(init=False, repr=False)
    numbers: tuple[int, ...] = field(init=False, repr=False)
    indices: tuple[int, ...] = field(init=False, repr=False)
    family: Hashable = field(init=False, repr=False)
    is_renumbered: bool = False
    falls: bool = False  # the file lists it and its equals by falling numbers
    host: Layer | None = field(default=None, repr=False)  # the kernel whose module holds it
    is_of_block: bool = False  # a block's own parameter, such as `blocks.3.gamma`
    in_series: bool = False  # its own number counts through the model, as in `conv2d_57`

    def __post_init__(self) -> None:
        self.read_path()

    def read_path(self) -> None:
        self.templates, self.concepts, self.own_name, self.own_concepts = words.read(self.path)
        self.numbers = sum(map(words.numbers, self.path), ())
        own = len(words.numbers(self.path[-1])) if self.path else 0
        counts_repeats = (self.in_series or self.is_of_block) or (
            own == len(self.numbers) and self.templates[-1:] == ("",)
        )
        self.indices = self.numbers[: len(self.numbers) - (0 if counts_repeats else own)]
        if self.host and not own:
            self.indices = self.numbers[: len(self.numbers) - len(self.host.own_numbers)]
        self.add_roles(())

    def add_roles(self, roles: Iterable[str]) -> None:
        self.roles = self.roles.union(roles)
        self.family = _family(self.templates, self.own_numbers, self.roles)

    @property
    def main(self) -> Tensor:
        return self.tensors.get("weight") or next(iter(self.tensors.values()))

    @property
    def shape(self) -> Shape:
        """The canonical shape of this layer, or of this piece."""
        if self.rows is None:
            return self.whole
        return (self.rows.stop - self.rows.start, *self.whole[1:])

    @property
    def shape_class(self) -> Shape:
        """Equal for all layers that some layout could pair."""
        return _shape_class(self.shape)

    @property
    def is_as_stored(self) -> bool:
        """Whether its tensors have the shapes that they have in the file."""
        return self.block is None and not self.cuts

    @property
    def origin(self) -> Layer:
        """The layer in the file that this one is, or is a piece of."""
        return self.fused_in or self

    @property
    def label(self) -> str:
        module = split_leaf(self.main.name)[0][:-1]
        return module if module and self.leaf in vocabulary.PARAMS else self.main.name

    @property
    def own_numbers(self) -> tuple[int, ...]:
        """The numbers that tell it from others in its block, as the 2 of `h.5.conv2` does."""
        return self.numbers[len(self.indices) :]

    @property
    def first_row(self) -> int:
        """Where this piece starts in the layer that it was cut from."""
        return self.rows.start if self.rows else 0

    def param_of(self, name: str) -> str:
        return next(param for param, tensor in self.tensors.items() if tensor.name == name)

    def has(self, *wanted: str) -> bool:
        """Whether any of these is among its concepts or its roles."""
        return not (self.concepts.isdisjoint(wanted) and self.roles.isdisjoint(wanted))


@dataclass(eq=False)
class Side:
    """The source or the target.

    `in_run_order`: `layers` are in the order of definition or execution, not sorted by name.
    `was_run`: the user gave that order.
    `stacks`: for each stored tensor of a scanned target, the names that stand for its blocks.
    """

    checkpoint: Checkpoint
    parts: dict[str, Part]
    framework: str
    layers: list[Layer]
    in_run_order: bool = False
    was_run: bool = False
    stacks: dict[str, list[str]] = field(default_factory=dict)

    @cached_property
    def averages(self) -> dict[str, str]:
        """The name of each weight's moving average."""
        return {p.owner: name for name, p in self.parts.items() if p.kind == "ema" and p.owner}

    def layers_by_tensor(self) -> dict[str, list[Layer]]:
        """The layer of each tensor, or its pieces if it was cut."""
        found: dict[str, list[Layer]] = {}
        for layer in self.layers:
            for tensor in layer.tensors.values():
                found.setdefault(tensor.name, []).append(layer)
        return found


@dataclass(eq=False)
class Pair:
    """Two layers that correspond. `doubt` is about the pairing itself; empty means sure."""

    target: Layer
    source: Layer
    why: str = ""
    doubt: str = ""
    orientation_doubt: str = ""
