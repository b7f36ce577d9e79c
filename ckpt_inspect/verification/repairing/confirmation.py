"""Confirm the entries that a passing run has shown to be right, and no others."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ...dtypes import is_float
from ...mapping import Entry, Mapping
from ...naming.families import family_of
from ..comparing.comparison import Comparison
from ..recording.trace import Trace

EXTRA_RUNS = 8  # the most calls of `is_used`


def in_batch_mode(trace: Trace) -> list[str]:
    """The norms that ran on the statistics of the batch, and so did not read their own."""
    return [
        path or "the model"
        for path, module in trace.modules.items()
        if path in trace.calls_at and module.is_training
        if module.settings.get("track_running_stats", "batchnorm" in module.kind.lower())
    ]


def proven(
    mapping: Mapping,
    comparison: Comparison,
    is_used: Callable[[str], bool],
    is_trainable: Callable[[str], bool],
) -> Mapping:
    """The mapping with the tensors of each layer that ran and agreed set to `confirmed`.

    A tensor outside any layer, such as a mask token, may never be read. If it is in review,
    `is_used` tests it, once for all its siblings. In train mode, a tensor that is not trained may
    be a running statistic, which the run did not read, so it is not confirmed.
    """
    trace = comparison.trace
    ends = [row for row in comparison.rows if row.point.side == "output"]
    agreed = {row.point.call.path for row in ends if row.agrees} - comparison.containers
    agreed -= {row.point.call.path for row in comparison.rows if not row.agrees}
    tested: dict[tuple[str, ...], bool] = {}

    def is_proven(entry: Entry) -> bool:
        if not entry.is_filled or entry.status == "confirmed" or not is_float(entry.dtype):
            return False
        users = trace.users(entry.target)
        if not is_trainable(entry.target) and any(trace.modules[p].is_training for p in users):
            return False
        if agreed.intersection(users):
            return True
        if entry.status != "review":
            return False
        if (family := family_of(entry.target)) not in tested and len(tested) < EXTRA_RUNS:
            tested[family] = is_used(entry.target)
        siblings_ran = all(
            bool(trace.users(n)[0]) == bool(users[0]) for n in mapping.siblings(entry.target)
        )
        return tested.get(family, False) and siblings_ran

    def confirmed(entry: Entry) -> Entry:
        is_repaired = entry.decided_by == "repair"  # then it keeps the cause as its reason
        return replace(entry, status="confirmed") if is_repaired else entry.confirmed("run")

    return mapping.with_entries(map(confirmed, filter(is_proven, mapping.entries)))
