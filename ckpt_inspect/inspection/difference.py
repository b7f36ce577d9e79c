"""Compare two checkpoints tensor by tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ..checkpoint import Checkpoint
from ..conversion import mapped
from ..errors import CheckpointError
from ..mapping import Entry, Mapping, MappingLike, as_mapping
from ..matcher import propose
from ..opening import open_argument
from ..ops import describe
from ..tensor import Tensor
from .change import Change
from .distance import distance
from .scanning import Progress, cached, reporting, same_bytes

if TYPE_CHECKING:
    from .frames import Diff

NO_VALUES = "a listing has no values"
EXPLAINED_BYTES = 32 << 20  # larger tensors are not read whole to explain a difference


def diff(a: Any, b: Any, mapping: MappingLike | None = None, *, progress: Progress = None) -> Diff:
    """A frame with one row for each tensor of either checkpoint; it has `summary()` and `plot()`.

    `status` is same, changed, retyped (equal values in another dtype), reshaped, missing (only in
    `a`), added (only in `b`) or not compared. With a mapping, or the path of one, `a` is put
    through it first, and rows have the target's names. What is then equal only through an entry
    that is open, or that was itself chosen by these values, is unconfirmed.
    """
    from .frames import Diff

    rows = changes(open_argument("a", a), open_argument("b", b), mapping, progress)
    return Diff(rows, columns=Change._fields)


def changes(
    a: Checkpoint, b: Checkpoint, mapping: MappingLike | None, progress: Progress
) -> list[Change]:
    if mapping is None:
        rows = _compared(a, b, progress)
    else:
        mapping = as_mapping(mapping).with_names_of(a)
        rows = _compared(mapped(a, mapping), b, progress)
        by_names = cache(lambda: propose(a, b, values=False))
        rows = [_qualified(row, mapping[row.name], by_names) for row in rows]
    filled = {row.name for row in rows}
    note = "" if mapping is None else "the mapping gives it no values"
    for tensor in b.values():
        if tensor.name not in filled:
            rows.append(
                Change(tensor.name, "added", None, tensor.shape, None, tensor.dtype, note=note)
            )
    return rows


def metadata_changes(a: Checkpoint, b: Checkpoint) -> Iterator[tuple[str, str, str]]:
    """Key, old and new value as text, for each plain value that differs."""
    for key in a.metadata | b.metadata:
        old, new = (repr(c.metadata[key]) if key in c.metadata else "absent" for c in (a, b))
        if old != new:
            yield key, old, new


def _compared(a: Checkpoint, b: Checkpoint, progress: Progress) -> list[Change]:
    return [_compare(tensor, b.get(tensor.name)) for tensor in reporting(a.values(), progress)]


def _qualified(row: Change, entry: Entry, by_names: Callable[[], Mapping]) -> Change:
    """Equality through a guess proves nothing, and an entry made from the values cannot fail."""
    if row.status not in ("same", "retyped") or row.note == NO_VALUES:
        return row
    if entry.status == "review":
        doubt = f"is open. {entry.why}".strip()
    elif entry.decided_by == "values":
        named = by_names().get(entry.target)
        if named and named.decision == entry.decision:
            return row
        doubt = "followed the values: the names alone do not settle it."
    else:
        return row
    made = ", ".join(filter(None, (*entry.sources, describe(entry.ops))))
    return row._replace(status="unconfirmed", note=f"Equal as {made}, but that entry {doubt}")


def _compare(a: Tensor, b: Tensor | None) -> Change:
    if b is None:
        return Change(a.name, "missing", shape_a=a.shape, dtype_a=a.dtype)
    status = "not compared" if a.shape == b.shape else "reshaped"
    row = Change(a.name, status, a.shape, b.shape, a.dtype, b.dtype)
    if a.storage is None or b.storage is None:
        retyped = a.shape == b.shape and a.dtype != b.dtype
        return row._replace(status="retyped" if retyped else status, note=NO_VALUES)
    try:
        if a.shape != b.shape:
            return row._replace(note=_explained(a, b))
        return _measured(row, cached(a), cached(b))
    except CheckpointError as error:
        return row._replace(note=str(error))


def _measured(row: Change, a: Tensor, b: Tensor) -> Change:
    found = None if same_bytes(a, b) else distance(a, b)
    if found is None or not found.differing:
        status = "same" if a.dtype == b.dtype else "retyped"
        return row._replace(status=status, differing=0, max_abs=0.0, relative=0.0, cosine=1.0)
    note = ""
    if math.isinf(found.max_abs):
        note = f"NaN or Inf: {found.nonfinite_a:,} in a, {found.nonfinite_b:,} in b"
    elif a.dtype != b.dtype or math.isclose(found.a, found.b, rel_tol=1e-9):
        note = _explained(a, b)
    return row._replace(
        status="changed",
        differing=found.differing,
        max_abs=found.max_abs,
        relative=found.relative,
        cosine=found.cosine,
        note=note,
    )


@np.errstate(all="ignore")
def _explained(a: Tensor, b: Tensor) -> str:
    """How `b` derives from `a`: reshaped, transposed, reordered, rounded or cropped. Else ""."""
    if max(a.nbytes, b.nbytes) > EXPLAINED_BYTES or "complex" in a.dtype + b.dtype:
        return ""
    x, y = a.read(), b.read()
    if x.dtype != y.dtype:
        narrow = min(y.dtype, x.dtype, key=lambda dtype: dtype.itemsize)
        x, y = (v.astype(np.float32).astype(narrow) if v.dtype != narrow else v for v in (x, y))
    if x.size == y.size:
        if np.array_equal(x.reshape(-1), y.reshape(-1)):
            rounded = f"equal once rounded to {x.dtype}"
            return rounded if a.shape == b.shape else "the same values in the same order"
        if np.array_equal(x.T, y):
            return "b is the transpose of a"
        x, y = (np.sort(values.astype(np.float32), axis=None) for values in (x, y))
        if np.array_equal(x, y):
            return "the same values in another order"
    elif x.ndim == y.ndim and x.size and y.size:
        shared = tuple(slice(min(sizes)) for sizes in zip(x.shape, y.shape, strict=True))
        if np.array_equal(x[shared], y[shared]):
            return "equal where they overlap"
    return ""
