"""The health check: NaN, Inf, constant and duplicate tensors, and failed checksums."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import astuple
from typing import TYPE_CHECKING, Any, NamedTuple

from ..checkpoint import Checkpoint
from ..dtypes import NAMES, is_float
from ..errors import CheckpointError
from ..naming.parts import classify
from ..opening import open_argument
from ..pieces import EqualReplicas, assembly_of, differing_replicas
from ..render.units import plural
from ..storage import Check, RawBytes
from ..tensor import Tensor
from .masks import is_mask
from .scanning import Progress, need_values, reporting, same_bytes
from .statistics import Summary, summarize

if TYPE_CHECKING:
    import pandas as pd

SEVERITIES = ("error", "warning", "note")
FLOAT16_OVERFLOW = 65520.0  # the least value that rounds to infinity
_VARIANCE = re.compile(
    r"(?:^|[./_])(?:var|variance|exp_avg_sq|Adam_1|adam_v)(?:$|:|/\.ATTRIBUTES)|(?:^|\.)moment2\."
)


class Finding(NamedTuple):
    name: str
    severity: str
    problem: str
    detail: str


def health(checkpoint: Any, *, progress: Progress = None) -> pd.DataFrame:
    """What is wrong or odd in a checkpoint, worst first. The frame is empty if nothing is.

    Errors: NaN, Inf, a negative variance, damaged bytes, empty placeholders, replicas that differ.
    Warnings: one rank's piece, a matrix of zeros, values beyond float16, identical tensors.
    Notes: a mask's -inf, tied tensors, constant vectors, unread dtypes.
    """
    import pandas as pd

    return pd.DataFrame(
        findings(open_argument("checkpoint", checkpoint), progress), columns=Finding._fields
    )


def findings(checkpoint: Checkpoint, progress: Progress = None) -> list[Finding]:
    found = list(_pieces(checkpoint))
    verified: set[Check] = set()
    alike: dict[Hashable, list[Tensor]] = {}
    parts = classify(checkpoint)
    for tensor in reporting(need_values(checkpoint).values(), progress):
        if tensor.dtype not in NAMES:
            detail = f"{tensor.dtype} values are not read"
            found.append(Finding(tensor.name, "note", "not checked", detail))
            continue
        found += _damage(tensor, verified)
        try:
            summary = summarize(tensor)
            found += _replicas(tensor)
            found += _odd_values(tensor, summary)
            if summary.min < summary.max:
                # Equal tensors have equal statistics, so only those are read again.
                earlier = alike.setdefault((tensor.shape, tensor.dtype, astuple(summary)), [])
                found += _copies(tensor, earlier, parts[tensor.name].kind)
        except CheckpointError as error:
            found.append(Finding(tensor.name, "error", "unreadable", str(error)))
    return sorted(found, key=lambda finding: SEVERITIES.index(finding.severity))


def severity_counts(severities: Iterable[str]) -> str:
    """`2 errors, 1 note`; empty if there are none."""
    counts = Counter(severities)
    return ", ".join(plural(counts[kind], kind) for kind in SEVERITIES if counts[kind])


def _pieces(checkpoint: Checkpoint) -> Iterator[Finding]:
    said = set()
    for tensor in checkpoint.values():
        if tensor.incomplete and tensor.shape == (0,):
            yield Finding(tensor.name, "error", "empty", tensor.incomplete)
        elif tensor.incomplete and tensor.incomplete not in said:
            said.add(tensor.incomplete)
            yield Finding(tensor.name, "warning", "only a piece", tensor.incomplete)


def _replicas(tensor: Tensor) -> Iterator[Finding]:
    if (assembly := assembly_of(tensor)) and (pairs := differing_replicas(assembly)):
        first, other = pairs[0]
        more = f"; {len(pairs):,} copies differ in all" * (len(pairs) > 1)
        detail = f"the copy in {other} differs from the one in {first}{more}"
        yield Finding(tensor.name, "error", "replicas differ", detail)


def _damage(tensor: Tensor, verified: set[Check]) -> Iterator[Finding]:
    for checksum in set(tensor.checksums) - verified:
        verified.add(checksum)
        if isinstance(checksum, EqualReplicas) and checksum.assembly is assembly_of(tensor):
            continue  # reported under its own name
        try:
            checksum.verify()
        except CheckpointError as error:
            yield Finding(tensor.name, "error", "damaged", str(error))


def _odd_values(tensor: Tensor, summary: Summary) -> Iterator[Finding]:
    name = tensor.name
    for problem, count in (("NaN", summary.nan), ("Inf", summary.inf)):
        share = f"{count:,} of {tensor.size:,} values"
        if count and is_mask(tensor, summary):
            yield Finding(name, "note", "mask", f"{share} are -inf, as in an attention mask")
        elif count:
            yield Finding(name, "error", problem, share)
    if summary.min < 0 and _VARIANCE.search(name):
        yield Finding(name, "error", "negative variance", f"the least is {summary.min:.4g}")
    largest = max(-summary.min, summary.max)
    if is_float(tensor.dtype) and largest >= FLOAT16_OVERFLOW:
        detail = f"it reaches {largest:.4g}, and float16 ends at 65504"
        yield Finding(name, "warning", "overflows float16", detail)
    if tensor.size > 1 and summary.finite == tensor.size and summary.min == summary.max:
        # Biases and norm scales start out constant, and some stay so. Matrices should not.
        is_matrix = is_float(tensor.dtype) and sum(n > 1 for n in tensor.shape) > 1
        problem = "constant" if summary.min else "all zero"
        detail = f"all {tensor.size:,} values are {summary.min + 0:.4g}"
        yield Finding(name, "warning" if is_matrix else "note", problem, detail)


def _copies(tensor: Tensor, earlier: list[Tensor], kind: str) -> Iterator[Finding]:
    for other in earlier:
        if isinstance(tensor.storage, RawBytes) and tensor.storage == other.storage:
            yield Finding(tensor.name, "note", "tied", f"shares its bytes with {other.name}")
            return
        if same_bytes(tensor, other):
            # Copies are normal for masks, and for the EMA of a frozen weight.
            severity = "warning" if kind == "weights" and is_float(tensor.dtype) else "note"
            yield Finding(tensor.name, severity, "identical", f"same values as {other.name}")
            return
    earlier.append(tensor)
