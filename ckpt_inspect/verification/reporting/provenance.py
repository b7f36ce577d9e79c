"""Say which weights a run tested, and which it did not."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...checkpoint import Checkpoint
from ...dtypes import NAMES, is_float, numpy_dtype
from ...errors import CheckpointError
from ...mapping import Mapping
from ...tensor import Tensor
from .notes import some

SAMPLE = 1 << 14  # values read from the start of each tensor of a file


def mapped_weights(replaced: Sequence[str], total: int) -> str:
    """`replaced` are the target's tensors that held other values than the mapping gives them."""
    tested = "Tested: the source's weights, put through the mapping."
    if not replaced:
        return f"{tested} The target's own are the same."
    which = f" ({some(replaced)})" if 2 * len(replaced) < total else ""
    return (
        f"{tested} The target's own differ in {len(replaced):,} of {total:,} tensors{which}, "
        "and were not tested; weights= tests a file or the target as it is."
    )


def stale_source(mapping: Mapping, live: Checkpoint) -> list[str]:
    """A note if the model that ran holds other values than the checkpoint to be converted."""
    stored = mapping.made_for
    if stored is None or stored is live or "://" in stored.label:
        return []
    taken = mapping.stored_sources(name for entry in mapping.entries for name in entry.sources)
    try:
        names = [n for n in taken if n in stored and n in live and _differ(stored[n], live[n])]
    except CheckpointError as error:
        return [f"The source model was not compared with {stored.label}: {error}"]
    if not names:
        return []
    return [
        f"The source model differs from {stored.label}, which the mapping was made for, in "
        f"{some(names)}. The run tested the model's weights, and not those."
    ]


def _differ(stored: Tensor, live: Tensor) -> bool:
    if stored.storage is None or stored.dtype not in NAMES or not is_float(stored.dtype):
        return False
    if stored.shape != live.shape:
        return True
    count, dtype = min(stored.size, SAMPLE), numpy_dtype(live.dtype)
    ours, theirs = (t.read_flat(0, count).astype(dtype).astype(np.float64) for t in (stored, live))
    return not np.array_equal(ours, theirs, equal_nan=True)
