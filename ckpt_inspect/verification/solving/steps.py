"""What a walk through the target leaves behind: a step for each layer, and where it stopped."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...dtypes import Array
from ...frameworks import Arguments
from ...ops import Op
from .fillings import Arrangement, Claims, Filling, Selection
from .layers import Layer
from .source import Use


@dataclass(eq=False)
class Frame:
    """One call of a module that calls layers. `event` counts the calls that began before it."""

    path: str
    parent: Frame | None
    event: int
    arguments: Arguments = field(repr=False)

    def lineage(self) -> Iterator[Frame]:
        frame: Frame | None = self
        while frame is not None:
            yield frame
            frame = frame.parent


class Choice(NamedTuple):
    """What a layer is told to take. Without an arrangement, the one that fits is looked for.

    With `uses`, the layer's input is not the source's, so only its output is checked.
    """

    selection: Selection
    arrangement: Arrangement | None = None
    uses: tuple[Use, ...] = ()
    input_order: Op | None = None

    @property
    def is_blind(self) -> bool:
        return self.arrangement is not None and not self.uses


Edits = Mapping[Layer, Choice]


@dataclass(eq=False)
class Step:
    """One layer in one call. Without `uses` it is blind: only later values can show it wrong.

    Steps with one `anchor` had one input. `output` is the source's, which the run goes on with.
    """

    layer: Layer
    choice: Choice | None
    filling: Filling | None
    frame: Frame
    event: int
    uses: tuple[Use, ...] = ()
    anchor: object = None
    rivals: Sequence[Use] = field(default=(), repr=False)  # the calls that had its input
    output: Array | None = field(default=None, repr=False)
    differs: bool = False  # no weights give the source's output
    is_bridged: bool = False  # its input is not the source's, so the source's stands in
    is_guess: bool = False  # this walk chose it from several
    goes_on_with: Array | None = field(default=None, repr=False)  # `output`, once it has fitted

    def again(self, frame: Frame) -> Step:
        """The same step in another walk."""
        twin = object.__new__(Step)
        vars(twin).update(vars(self), frame=frame, is_guess=False)
        return twin

    @property
    def is_blind(self) -> bool:
        return self.filling is not None and not self.uses


@dataclass
class Stop:
    """A value that the source does not have: a layer's input, or the outputs if `layer` is None.

    `frame` is the call that it appears in, or the call that returned it if `is_returned`.
    """

    event: int
    frame: Frame
    layer: Layer | None
    values: Mapping[str, Array] = field(repr=False)
    arguments: Arguments = field(default=((), {}), repr=False)
    is_returned: bool = False
    is_inside: bool = False  # the input is the source's, but no weights give its output


class Outcome(NamedTuple):
    """If the walk did not stop, `returned` is the first array that its module returned."""

    steps: list[Step]
    stop: Stop | None
    returned: Array | None = None
    has_passed: bool = False


def each_layer_once(steps: Sequence[Step]) -> list[Step]:
    """A module that did run is not also a bare layer of its parent."""
    by_names: dict[object, Step] = {}
    for step in steps:
        known = by_names.get(step.layer.names)
        if known is None or (step.layer.observed and known.layer is not step.layer):
            by_names[step.layer.names] = step
    return sorted(by_names.values(), key=lambda step: step.event)


def claims_of(steps: Sequence[Step]) -> Claims:
    claims = Claims()
    for step in steps:
        if step.filling:
            claims.add(step.filling.selection)
    return claims


def position_after(steps: Sequence[Step]) -> int:
    """How far the source's run had come."""
    return next((max(use.end for use in step.uses) for step in steps[::-1] if step.uses), 0)
