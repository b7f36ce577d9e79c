"""The source's side of a verification: one run of it, and its weights."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..checkpoint import Checkpoint
from ..dtypes import is_float
from ..errors import CheckpointError, nearest
from ..frameworks import Adapter, is_model_file, to_array
from ..mapping import Mapping
from ..naming.keras_names import renumbered
from ..opening import open as open_checkpoint
from ..opening import open_argument
from ..storage import Computed
from ..tensor import Tensor
from .comparing.alignment import align
from .comparing.reference import reference_for
from .comparing.tolerance import as_floats, precision_of
from .recording.runner import Runner
from .recording.trace import Trace

LEAST_GAP = 1e-7  # float16 rounds smaller values to zero


class Source(NamedTuple):
    """Without a `runner`, rounding is not measured, and the tolerance is stricter."""

    trace: Trace
    weights: Checkpoint
    runner: Runner | None = None

    @staticmethod
    def live(runner: Runner) -> Source:
        return Source(runner.run().finished(), weights_now(runner.adapter), runner)

    @staticmethod
    def is_recorded(model: Any, checkpoint: Any) -> bool:
        """Whether the argument is a trace or its path, and no model to run."""
        is_trace = isinstance(model, Trace | str | os.PathLike) and not is_model_file(model)
        if checkpoint is not None and not is_trace:
            raise CheckpointError("checkpoint goes with a trace. A model has its own weights.")
        return is_trace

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
        names = renumbered(trace.weights, weights) if trace.framework == "keras" else {}
        wanted = {names.get(name, name): weight for name, weight in trace.weights.items()}
        held = {n: w for n, w in wanted.items() if n in weights and weights[n].shape == w.shape}
        for name, weight in wanted.items():
            is_tied = len(weight.owners) > 1 and weight in held.values()
            if name not in held and not is_tied and is_float(weight.dtype):
                raise CheckpointError(
                    f"{weights.label} has no {name} of shape {list(weight.shape)}, which "
                    f"{trace.label} was recorded with.{nearest(name, weights)}"
                )
        for recorded, sample in trace.samples.items():
            name = names.get(recorded, recorded)
            if name in held and _differs(weights[name], sample, held[name].dtype):
                raise CheckpointError(
                    f"{weights.label} holds other values for {name} than {trace.label} was "
                    "recorded with. Give that checkpoint, or record the model with this one."
                )
        own = Trace(trace.calls, trace.modules, held, label=trace.label, framework=trace.framework)
        own.keywords = trace.keywords
        return Source(own, weights)

    def recorded_inputs(self, target: Adapter) -> tuple[Any, ...]:
        """Keyword inputs go by position only if the target has other names for them."""
        arrays, keywords = self.trace.root.inputs, self.trace.keywords
        args = tuple(arrays[: len(arrays) - len(keywords)])
        kwargs = dict(zip(keywords, arrays[len(args) :], strict=False))
        return (*args, kwargs) if kwargs and target.accepts((args, kwargs)) else tuple(arrays)

    def check_against(self, target: Trace) -> None:
        """Refuses a run that proves nothing, or one that the target was not given the inputs of."""
        reference_for(self.trace, target, None)
        if self.runner is None:
            self.check_inputs(target)

    def check_inputs(self, target: Trace) -> None:
        given, wanted = target.root.first("input"), self.trace.root.first("input")
        if given is None or wanted is None:
            return
        tolerance = precision_of([given.dtype.name, wanted.dtype.name]).floor
        if given.size != wanted.size or align(given, wanted, tolerance).error > tolerance:
            raise CheckpointError(
                f"{self.trace.label} was recorded on other inputs. Leave inputs out to use its own."
            )


def _differs(stored: Tensor, sample: Sequence[float], dtype: str) -> bool:
    """By more than the rounding of a cast to either side's dtype."""
    if not is_float(stored.dtype) or not 0 < len(sample) <= stored.size:
        return False
    gap = np.abs(as_floats(stored.read_flat(0, len(sample))) - sample).max()
    rounding = precision_of([stored.dtype, dtype]).rounding
    return not gap <= 2 * rounding * np.abs(sample).max() + LEAST_GAP


def weights_now(adapter: Adapter) -> Checkpoint:
    """A model's present arrays, uncopied. They stay valid when its tensors get other values."""
    tensors = (
        Tensor(name, s.shape, s.dtype, Computed(partial(to_array, adapter.to_array(s.tensor))))
        for name, s in adapter.slots.items()
    )
    now = open_checkpoint(adapter.model).with_tensors(tensors)
    now.label = adapter.label
    return now


def proposal(source: Trace, target: Trace, weights: Checkpoint | None = None) -> Mapping:
    """`weights` are the source's, if at hand: their values and description are evidence."""
    from ..matcher import propose  # with SciPy, which a given mapping does not need

    weights = source.listing() if weights is None else weights
    return propose(weights, target.listing(), order=(source.order, target.order))
