"""Megatron's `mp_rank_TT[_PPP][_EEE]` folders: one for each tensor, pipeline and expert rank."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import product
from typing import Any

from ...checkpoint import Checkpoint
from ...errors import CheckpointError
from ...tensor import Tensor
from .. import limits, registry
from ..distributed.megatron_layers import EXPERT, LAYER, Tensors, cut_of_layer, numbered_on
from ..distributed.tensor_ranks import Slices, as_copies, by_name, joined
from ..input_folder import InputFolder
from ..steps import refuse_mixed

_RANK = re.compile(r"mp_rank_([0-9]{2,5})((?:_[0-9]{3,5}){0,2})/")
_FILES = ("model_optim_rng.pt", "model_rng.pt", "model_weights.ckpt")
_MODEL = re.compile(r"(?s)model([0-9]{0,4})\.(.*)")  # a number for each virtual pipeline stage
_PER_RANK = re.compile(r"rng_state|(optimizer|model[0-9]*)\.")
_KINDS = ("tensor", "pipeline", "expert")
Place = tuple[int, ...]  # a rank of each kind


def recognises(folder: InputFolder) -> bool:
    return bool(folder.matching(_RANK))


def piece(folder: InputFolder, name: str, opened: Checkpoint) -> str | None:
    if not _RANK.fullmatch(f"{folder.name}/"):
        return None
    step = folder.parent
    is_cut = max(size or 1 for size in _stated_sizes(opened.metadata)) > 1
    if not is_cut and folder.name == "mp_rank_00" and not (step and step.matching(_RANK)[1:]):
        return None
    return (
        f"{folder.name}/{name} holds one rank's slices and layers of a Megatron model. Open the "
        f"folder {step.label if step else 'above it'}, with every mp_rank folder in it."
    )


def read(folder: InputFolder) -> Checkpoint:
    found = folder.matching(_RANK)
    inside = folder.inside(found[0][0]).names
    name = next((name for name in _FILES if name in inside), _FILES[0])
    first = registry.read(folder.file(found[0][0] + name))
    saved = first.metadata
    sizes, files = _files(folder, found, saved)
    files = {place: f"{rank}/{name}" for place, rank in files.items()}
    if len(files) == 1:
        return folder.checkpoint(first.values(), "Megatron", "torch", saved)
    chunks: dict[Place, dict[int, Tensors]] = {}
    steps = {}
    for place, file in files.items():
        rank = first if not any(place) else registry.read(folder.file(file))
        chunks[place], steps[file] = _chunks(rank), rank.metadata.get("iteration")
    refuse_mixed(folder, steps)
    expert_ranks = saved.get("args.expert_tensor_parallel_size")
    if saved.get("args.num_experts") and expert_ranks not in (None, sizes[0]):
        raise CheckpointError(
            f"{folder.label} cuts its experts among another number of ranks than its other layers. "
            "Save it from Megatron with --ckpt-format torch_dist, and open that."
        )
    ranks = _renumbered(chunks, sizes)
    slices = []
    for stage, experts in product(range(sizes[1]), range(sizes[2])):
        group = {files[p]: ranks[p] for p in product(range(sizes[0]), [stage], [experts])}
        lead = ranks[0, stage, experts]
        for key, tensors in by_name(group, folder).items():
            slices.append(Slices(tensors, list(group), cut_of_layer(key, lead, saved)))
    is_counted = _stated_sizes(saved)[0] is not None
    tensors = _once_each(joined(slices, folder, is_counted), slices, folder.label)
    if _stated_sizes(saved)[1] is None and sizes[1] > 1:
        _require_last_stage(tensors, files[0, sizes[1] - 1, 0], folder)
    metadata = {key: value for key, value in saved.items() if not _PER_RANK.match(key)}
    return folder.checkpoint(tensors, "Megatron ranks", "torch", metadata)


def _stated_sizes(saved: dict[str, Any]) -> list[int | None]:
    sizes = [saved.get(f"args.{kind}_model_parallel_size") for kind in _KINDS]
    sizes[0] = sizes[0] or saved.get("args.model_parallel_size")
    return [size if type(size) is int and size > 0 else None for size in sizes]


def _files(
    folder: InputFolder, found: list[re.Match[str]], saved: dict[str, Any]
) -> tuple[list[int], dict[Place, str]]:
    """The number of ranks of each kind, and the folder that each must have."""
    stated = _stated_sizes(saved)
    # A lone suffix is the expert rank only if the arguments say so.
    is_expert = (stated[2] or 1) > 1 and (stated[1] or 1) == 1
    kinds = {0: [], 1: [2 if is_expert else 1], 2: [1, 2]}[found[0][2].count("_")]
    places = {}
    for match in found:
        numbers = dict(zip(kinds, map(int, match[2].split("_")[1:]), strict=False))
        places[match[0][:-1]] = (int(match[1]), numbers.get(1, 0), numbers.get(2, 0))
    sizes = [size or 1 + max(p[i] for p in places.values()) for i, size in enumerate(stated)]
    limits.SHARDS.check(sizes[0] * sizes[1] * sizes[2], folder.label)
    kinds = sorted({*kinds, *(kind for kind in (1, 2) if sizes[kind] > 1)})
    expected = {
        place: f"mp_rank_{place[0]:02}" + "".join(f"_{place[kind]:03}" for kind in kinds)
        for place in product(*map(range, sizes))
    }
    for name in sorted(places.keys() - set(expected.values())):
        raise CheckpointError(
            f"{name} in {folder.label} is not one of the {len(expected)} ranks that "
            f"{found[0][0][:-1]} belongs to. Check that all files come from one save."
        )
    return sizes, expected


def _chunks(rank: Checkpoint) -> dict[int, Tensors]:
    """The model's tensors in each virtual stage. The optimizer's state is left out."""
    chunks: dict[int, Tensors] = {}
    for name, tensor in rank.items():
        if (match := _MODEL.fullmatch(name)) and "_extra_state" not in name:
            name = f"model.{match[2]}"
            chunks.setdefault(int(match[1] or 0), {})[name] = replace(tensor, name=name)
    return chunks or {0: dict(rank)}


def _renumbered(chunks: dict[Place, dict[int, Tensors]], sizes: list[int]) -> dict[Place, Tensors]:
    """Each rank's tensors, with layers and experts numbered as in the whole model."""
    ranks: dict[Place, Tensors] = {place: {} for place in chunks}
    for tensor, experts in product(range(sizes[0]), range(sizes[2])):
        stages = [(tensor, stage, experts) for stage in range(sizes[1])]
        order = sorted((chunk, place) for place in stages for chunk in chunks[place])
        parts = numbered_on([chunks[place][chunk] for chunk, place in order], LAYER)
        for (_, place), part in zip(order, parts, strict=True):
            ranks[place] |= part
    for tensor, stage in product(range(sizes[0]), range(sizes[1])):
        places = [(tensor, stage, experts) for experts in range(sizes[2])]
        ranks |= zip(places, numbered_on([ranks[p] for p in places], EXPERT), strict=True)
    return ranks


def _once_each(tensors: Iterable[Tensor], slices: list[Slices], label: str) -> list[Tensor]:
    """Expert ranks all hold the other layers, and two stages can hold one tied tensor."""
    copies: dict[str, dict[str, Tensor]] = {}
    for tensor, source in zip(tensors, slices, strict=True):
        copies.setdefault(tensor.name, {})[source.files[0]] = tensor
    return [as_copies(list(held.values()), list(held), label) for held in copies.values()]


def _require_last_stage(tensors: list[Tensor], last: str, folder: InputFolder) -> None:
    """Without the arguments, only the final norm shows that the last stage is there."""
    if not any("final_" in tensor.name for tensor in tensors) and not folder.options.partial:
        raise CheckpointError(
            f"{folder.label} has no final norm, so a pipeline stage after {last} may be missing. "
            "Copy every rank's folder; partial=True takes it as it is."
        )
