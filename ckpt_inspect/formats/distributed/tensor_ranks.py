"""Join the files of tensor-parallel ranks, which hold slices but do not say of what.

The target's tensor of the same name shows the axis, as in `ci.combine`. Where it has none, the
framework's own way of cutting that layer applies.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ...checkpoint import Checkpoint
from ...dtypes import Shape
from ...errors import CheckpointError
from ...ops import OpError
from ...pieces import EqualReplicas, Piece, assembled, assembly_of, concatenated
from ...pieces.joining import FUSED, are_copies, joined_like
from ...tensor import Tensor
from ..input_folder import InputFolder

_PROBLEMS_SHOWN = 8


class Cut(NamedTuple):
    """`axis` is None for copies. `shares` are the blocks in each rank's slice of a fused layer."""

    axis: int | None
    shares: tuple[int, ...] = (1,)
    is_padded: bool = False  # the whole may be longer than a target's


COPIES = Cut(None)


class Slices(NamedTuple):
    """One tensor on every rank. `cut` is None if the framework's way is not known."""

    tensors: Sequence[Tensor]
    files: Sequence[str]
    cut: Cut | None


def by_name(ranks: dict[str, dict[str, Tensor]], folder: InputFolder) -> dict[str, list[Tensor]]:
    """Each tensor on every rank. `ranks` is the tensors of each file."""
    first_file, first = next(iter(ranks.items()))
    for file, tensors in ranks.items():
        for name in sorted(first.keys() ^ tensors.keys()):
            has, lacks = (first_file, file) if name in first else (file, first_file)
            raise CheckpointError(
                f"{lacks} in {folder.label} lacks {name!r}, which {has} holds. "
                "Check that all files come from one save."
            )
    return {name: [tensors[name] for tensors in ranks.values()] for name in first}


def joined(all_slices: Sequence[Slices], folder: InputFolder, is_counted: bool) -> list[Tensor]:
    """`is_counted`: the files themselves have shown that no rank is missing."""
    target = folder.options.like or Checkpoint([])
    shapes = {tuple(sorted(tensor.shape)) for tensor in target.values()}
    tensors, problems = [], []
    for slices in all_slices:
        name = slices.tensors[0].name
        whole = target.get(name) or target.get(name.removeprefix("model."))
        try:
            tensors.append(_joined(slices, whole, shapes, is_counted))
        except OpError as error:
            problems.append(f"\n  {name}: {error}.")
    if problems:
        more = len(problems) - _PROBLEMS_SHOWN
        raise CheckpointError(
            f"Cannot join the ranks in {folder.label}. Open it with like=TARGET, or give "
            "ci.combine the files and their `axes`:"
            + "".join(problems[:_PROBLEMS_SHOWN])
            + f"\n  and {more:,} more" * (more > 0)
        )
    if not is_counted:
        _require_witness(all_slices, tensors, shapes, folder)
    return tensors


def as_copies(tensors: Sequence[Tensor], files: Sequence[str], label: str) -> Tensor:
    """The first, which can be read only if the others equal it."""
    first = tensors[0]
    for tensor, file in zip(tensors, files, strict=True):
        if tensor.shape != first.shape:
            raise CheckpointError(
                f"{first.name!r} is {list(first.shape)} in {files[0]}, but {list(tensor.shape)} "
                f"in {file}. Check that all files come from one save."
            )
    if len(tensors) == 1:
        return first
    corner = (0,) * len(first.shape)
    pieces = [Piece(tensor, corner, file) for tensor, file in zip(tensors, files, strict=True)]
    whole = assembled(first.name, first.shape, pieces, label)
    if (assembly := assembly_of(whole)) is None:
        return whole
    return replace(whole, checksums=(*whole.checksums, EqualReplicas(assembly)))


def _joined(slices: Slices, whole: Tensor | None, shapes: set[Shape], is_counted: bool) -> Tensor:
    tensors, files, cut = slices
    first = tensors[0]
    if len(tensors) == 1:
        return first
    if cut is None:
        if whole is None and not are_copies(tensors):
            whole = _only_fit(tensors, files, shapes)
        found = joined_like(tensors, files, whole)
        return as_copies(tensors, files, "the ranks") if found is first else found
    if cut.axis is None:
        usual = as_copies(tensors, files, "the ranks")
    else:
        usual = concatenated(tensors, files, cut.axis, cut.shares)
    if whole is None or sorted(whole.shape) == sorted(usual.shape):
        return usual
    try:
        return joined_like(tensors, files, whole)
    except OpError:
        if is_counted or cut.is_padded:  # the target is what differs, and a proposal will say so
            return usual
        raise


def _only_fit(tensors: Sequence[Tensor], files: Sequence[str], shapes: set[Shape]) -> Tensor | None:
    """The whole, if only one axis gives a shape that the target has under any name."""
    options = []
    for axis in range(len(tensors[0].shape)):
        with suppress(OpError):
            options.append(concatenated(tensors, files, axis))
    fits = [option for option in options if tuple(sorted(option.shape)) in shapes]
    # A vector that differs may be a copy that has drifted, and a fused layer has its own order.
    is_plain = len(tensors[0].shape) > 1 and not FUSED.search(tensors[0].name)
    return fits[0] if len(fits) == 1 and is_plain else None


def _require_witness(
    all_slices: Sequence[Slices], tensors: list[Tensor], shapes: set[Shape], folder: InputFolder
) -> None:
    """A lost last rank leaves no trace in the others, so the target must have the joined shapes."""
    cut = [
        tuple(sorted(tensor.shape))
        for tensor, slices in zip(tensors, all_slices, strict=True)
        if tensor.shape != slices.tensors[0].shape
    ]
    if 2 * sum(shape in shapes for shape in cut) < len(cut) and not folder.options.partial:
        advice = "The target's shapes do not fit" if shapes else "Open it with like=TARGET"
        raise CheckpointError(
            f"{folder.label} does not say how many ranks saved it, so a rank after "
            f"{all_slices[0].files[-1]} may be missing. {advice}; partial=True takes it as it is."
        )
