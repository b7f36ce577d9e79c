"""The source's side of a verification: one run of it, and its weights."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from ..checkpoint import Checkpoint
from ..frameworks import Adapter, to_array
from ..mapping import Mapping
from ..opening import open as open_checkpoint
from ..storage import Computed
from ..tensor import Tensor
from .recording.runner import Runner
from .recording.trace import Trace


class Source(NamedTuple):
    """Without a `runner`, rounding is not measured, and the tolerance is stricter."""

    trace: Trace
    weights: Checkpoint
    runner: Runner | None = None

    @staticmethod
    def live(runner: Runner) -> Source:
        return Source(runner.run().finished(), weights_now(runner.adapter), runner)


def weights_now(adapter: Adapter) -> Checkpoint:
    """A model's present arrays, uncopied. They stay valid when its tensors get other values."""
    tensors = (
        Tensor(name, s.shape, s.dtype, Computed(partial(to_array, adapter.to_array(s.tensor))))
        for name, s in adapter.slots.items()
    )
    return Checkpoint(
        tensors,
        label=adapter.label,
        framework=adapter.name,
        format="live",
        description=open_checkpoint(adapter.model).description,
    )


def proposal(source: Trace, target: Trace, weights: Checkpoint | None = None) -> Mapping:
    """`weights` are the source's, if at hand: their values and description are evidence."""
    from ..matcher import propose  # with SciPy, which a given mapping does not need

    weights = source.listing() if weights is None else weights
    return propose(weights, target.listing(), order=(source.order, target.order))
