"""Several checkpoints as one: parts of different models, or the ranks of one."""

from __future__ import annotations

import glob
import os
from collections import abc
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..checkpoint import Checkpoint
from ..errors import CheckpointError, MappingError
from ..formats.placeholders import with_placeholders_marked
from ..inspection.scanning import Patterns, chosen, listed_checkpoints
from ..naming.families import natural_key
from ..naming.patterns import matching
from ..opening import open_argument
from ..ops import OpError
from ..ops.arguments import WHOLE, WHOLES
from ..pieces import concatenated
from ..pieces.joining import joined_like
from ..tensor import Tensor

Split = int | tuple[int, Sequence[int]] | None


def combine(
    *sources: Any,
    include: Sequence[Patterns] | None = None,
    prefixes: Sequence[str] | None = None,
    axes: abc.Mapping[str, Split] | None = None,
    target: Any = None,
) -> Checkpoint:
    """One checkpoint with the tensors of all sources. `"rank_*/net.ckpt"` stands for several.

    `include` and `prefixes` have one item for each source: what to take from it, and what to put
    before its names. A name that several sources hold is joined along the axis that `axes` gives
    for its pattern, or that the shape of `target`'s tensor of that name shows; failing that, its
    copies must be equal. An axis of None takes the first copy, and `(0, [1, 1, 1])` joins the
    three blocks of a fused tensor each on its own.
    """
    parts = [open_argument("sources", thing) for source in sources for thing in _expanded(source)]
    if not parts:
        raise CheckpointError("There is nothing to combine. Name two checkpoints or more.")
    wanted, starts = _each(include, parts, "include"), _each(prefixes, parts, "prefixes")
    if not all(isinstance(prefix, str | None) for prefix in starts):
        raise CheckpointError(f"`prefixes` holds text or None for each source, not {prefixes!r}.")
    if not isinstance(axes or {}, abc.Mapping):
        raise CheckpointError(f"`axes` is a dict of pattern to axis, not {type(axes).__name__}.")
    copies: dict[str, list[Tensor]] = {}
    files: dict[str, list[str]] = {}
    # Several pieces are combined to make a whole. One piece stays a piece.
    if sum(bool(part.incomplete) for part in parts) > 1:
        parts = [with_placeholders_marked(part.marked("")) for part in parts]
    for part, patterns, prefix in zip(parts, wanted, starts, strict=True):
        for tensor in chosen(part, patterns):
            name = (prefix or "") + tensor.name
            copies.setdefault(name, []).append(replace(tensor, name=name))
            files.setdefault(name, []).append(part.label)
    label = " + ".join(Path(part.label).name for part in parts[:3]) + " + …" * (len(parts) > 3)
    splits = _splits(axes or {}, copies, label)
    whole = Checkpoint([]) if target is None else open_argument("target", target)
    tensors, problems = [], []
    for name, pieces in copies.items():
        try:
            if name in splits:
                tensors.append(_joined_by_axes(pieces, files[name], splits[name], len(parts)))
            else:
                tensors.append(joined_like(pieces, files[name], whole.get(name)))
        except OpError as error:
            problems.append(f"{name}: {error}.")
    if problems:
        raise MappingError(
            f"Cannot combine {label}. For ranks, give `axes` or a `target`; for different models, "
            "`include` or `prefixes`:",
            problems,
        )
    frameworks = {part.framework for part in parts}
    return Checkpoint(
        tensors,
        label=label,
        framework=frameworks.pop() if len(frameworks) == 1 else "unknown",
        format="combined",
        metadata={key: value for part in parts[::-1] for key, value in part.metadata.items()},
        files=dict.fromkeys(file for part in parts for file in part.files),
    )


def _expanded(source: Any) -> Iterator[Any]:
    pattern = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    if "*" in pattern and "://" not in pattern and not Path(pattern).exists():
        found = glob.glob(str(Path(pattern).expanduser()))  # noqa: PTH207 (it can be absolute)
        if not found:
            raise CheckpointError(f"No file matches {pattern}.")
        yield from sorted(found, key=natural_key)
    else:
        yield from listed_checkpoints(source)


def _each(given: Sequence[Any] | None, parts: list[Checkpoint], argument: str) -> Sequence[Any]:
    if given is not None and (
        isinstance(given, str) or not isinstance(given, abc.Sized) or len(given) != len(parts)
    ):
        raise CheckpointError(
            f"`{argument}` is a list with one item for each of {len(parts)} sources."
        )
    return given or [None] * len(parts)


def _splits(
    axes: abc.Mapping[str, Split], copies: dict[str, list[Tensor]], label: str
) -> dict[str, Split]:
    """The split of each name. The first pattern that matches it applies."""
    splits: dict[str, Split] = {}
    for pattern, split in axes.items():
        names = matching(copies, pattern)
        if not names:
            raise CheckpointError(f"No tensor of {label} is named like {pattern!r}.")
        splits = dict.fromkeys(names, split) | splits
    return splits


def _joined_by_axes(pieces: list[Tensor], files: list[str], split: Any, ranks: int) -> Tensor:
    if split is None:
        return pieces[0]
    if len(pieces) < ranks:
        raise OpError(f"only {len(pieces)} of the {ranks} ranks hold it")
    axis, shares = split if isinstance(split, tuple | list) and len(split) == 2 else (split, [1])
    if not (WHOLE.accepts(axis) and WHOLES.accepts(shares) and min(shares, default=0) > 0):
        raise OpError(f"{split!r} is neither an axis nor a pair such as (0, [1, 1, 1])")
    return concatenated(pieces, files, axis, shares)
