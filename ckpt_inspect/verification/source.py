"""The source's side of a verification: one run of it, and its weights."""

from __future__ import annotations

import os
from functools import partial
from typing import Any, NamedTuple

from ..checkpoint import Checkpoint
from ..dtypes import is_float
from ..errors import CheckpointError, nearest
from ..frameworks import Adapter, to_array
from ..mapping import Mapping
from ..opening import open as open_checkpoint
from ..opening import open_argument
from ..storage import Computed
from ..tensor import Tensor
from .comparing.reference import reference_for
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

    @staticmethod
    def recorded(trace: Trace | str | os.PathLike[str], checkpoint: Any) -> Source:
        """The checkpoint must hold the trace's tensors, under the model's own names."""
        if checkpoint is None:
            raise CheckpointError(
                "A source that is a path or a trace needs checkpoint=, its weights. "
                "ci.record(model, inputs).save(path) makes a trace."
            )
        trace = trace if isinstance(trace, Trace) else Trace.load(trace)
        weights = open_argument("checkpoint", checkpoint)
        if not trace.weights:
            raise CheckpointError(f"{trace.label} lists no weights. Record it with ci.record.")
        if not weights.has_values:
            raise CheckpointError(f"{weights.label} is a listing, which holds no values.")
        held = {
            n: w for n, w in trace.weights.items() if n in weights and weights[n].shape == w.shape
        }
        for name, weight in trace.weights.items():
            is_tied = len(weight.owners) > 1 and weight in held.values()
            if name not in held and not is_tied and is_float(weight.dtype):
                raise CheckpointError(
                    f"{weights.label} has no {name} of shape {list(weight.shape)}, which "
                    f"{trace.label} was recorded with.{nearest(name, weights)}"
                )
        own = Trace(trace.calls, trace.modules, held, label=trace.label, framework=trace.framework)
        return Source(own, weights)

    def check_against(self, target: Trace) -> None:
        """Refuses a run that proves nothing, or one that the target was not given the inputs of."""
        reference = reference_for(self.trace, target, None)
        given, wanted = target.root.first("input"), self.trace.root.first("input")
        if self.runner or given is None or wanted is None:
            return
        if given.size != wanted.size or not reference.find(given, reference.precision.floor):
            raise CheckpointError(
                f"{self.trace.label} was recorded on other inputs. Leave inputs out to use its own."
            )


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
