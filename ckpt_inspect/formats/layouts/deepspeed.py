"""One step of DeepSpeed's ZeRO, stages 1 to 3. It gives the weights that `zero_to_fp32` gives."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from ...checkpoint import Checkpoint
from ...computing import Recipe
from ...dtypes import is_float
from ...errors import CheckpointError
from ...storage import damaged
from ...tensor import Tensor
from .. import limits, registry
from ..distributed.zero_files import ModelFile, OptimizerFile
from ..distributed.zero_partitions import Buffer, Run, from_group, from_shares
from ..input_folder import InputFolder
from ..placeholders import marked_if_empty
from ..steps import refuse_mixed

_OPTIMIZER = re.compile(
    r"((?:bf16_)?zero_pp_rank_)([0-9]{1,9})(_?mp_rank_[0-9]+_?optim_states\.pt)"
)
_STAGE_3_MODEL = re.compile(r"zero_pp_rank_([0-9]{1,9})_mp_rank_[0-9]+_model_states\.pt")
_MODEL_PARALLEL = re.compile(
    r".*mp_rank_0*[1-9][0-9]*_?(model|optim)_states\.pt"
    r"|(layer_[0-9]+[-_]|expert_[0-9]+_mp_rank_).*model_[0-9_a-z-]*states\.pt"
)
_MODEL = "mp_rank_00_model_states.pt"
_COMBINE = "Join the ranks' *_model_states.pt with ci.combine."
_MOST_COMPARED = 64  # model files that are parsed only to compare their steps


def recognises(folder: InputFolder) -> bool:
    return any(map(folder.matching, (_OPTIMIZER, _STAGE_3_MODEL, _MODEL_PARALLEL)))


def piece(folder: InputFolder, name: str, opened: Checkpoint) -> str | None:
    if not name.endswith("states.pt"):
        return None
    if folder.matching(_MODEL_PARALLEL) and ("mp_rank_" in name or name.startswith("layer_")):
        return f"{name} holds one part of a model that DeepSpeed cut among ranks. {_COMBINE}"
    if _OPTIMIZER.fullmatch(name):
        return (
            f"{name} holds one rank's flat share of a DeepSpeed ZeRO checkpoint. "
            f"Open the folder {folder.label}."
        )
    if _STAGE_3_MODEL.fullmatch(name):
        return (
            f"{name} holds the empty placeholders of DeepSpeed ZeRO-3, not the weights. "
            f"Open the folder {folder.label}."
        )
    return None


def read(folder: InputFolder) -> Checkpoint:
    if cut := folder.matching(_MODEL_PARALLEL):
        raise CheckpointError(
            f"{folder.label} is a DeepSpeed checkpoint with tensor, pipeline or expert parallelism "
            f"({cut[0][0]}), whose files do not say how the model was cut. {_COMBINE}"
        )
    ranks = _optimizer_files(folder)
    first = ranks[0]
    names = [f"zero_pp_rank_{rank}_{_MODEL}" for rank in range(len(ranks))]
    files = [folder.file(name) for name in (names if first.is_stage_3 else [_MODEL])]
    model = ModelFile(files[0])
    frozen = [model.frozen]
    steps = {model.name: model.fields.get("global_steps")}
    for file in files[1 : None if model.frozen_shapes else _MOST_COMPARED]:
        with registry.parsing(file.label):
            other = ModelFile(file)
            frozen.append(other.frozen)
            steps[other.name] = other.fields.get("global_steps")
    refuse_mixed(folder, steps)
    module = model.module
    tensors = {
        name: _widened(module[name])
        for name in model.fields.get("buffer_names") or ()
        if name in module
    }
    tensors |= {t.name: t for t in _frozen(model, frozen, names if first.is_stage_3 else None)}
    tensors |= {t.name: t for t in _trained(model, ranks, folder.label)}
    for alias, name in model.tied.items():
        if name in tensors:
            tensors[alias] = replace(tensors[name], name=alias)
    # Stage 1 and older releases do not list frozen parameters, so only the module has them.
    rest = {n: marked_if_empty(t) for n, t in module.items() if is_float(t.dtype)}
    in_order = dict.fromkeys(name for name in module if name in tensors or name in rest)
    found = rest | tensors
    whole = [found[name] for name in in_order | dict.fromkeys(tensors)]
    return folder.checkpoint(whole, f"DeepSpeed ZeRO-{first.stage}", "torch", model.metadata)


def _optimizer_files(folder: InputFolder) -> list[OptimizerFile]:
    found = folder.matching(_OPTIMIZER)
    if not found:
        raise folder.lacks("zero_pp_rank_0_mp_rank_00_optim_states.pt")
    start, _, end = found[0].groups()

    def rank_file(rank: int) -> OptimizerFile:
        file = folder.file(f"{start}{rank}{end}")
        with registry.parsing(file.label):
            return OptimizerFile(file)

    first = rank_file(0)
    count = max(first.partition_counts)
    limits.SHARDS.check(count, first.label)
    ranks = [first, *map(rank_file, range(1, count))]
    names = {rank.name for rank in ranks}
    strangers = [match[0] for match in found if match[0] not in names]
    for rank in ranks:
        is_alike = (rank.stage, len(rank.buffers)) == (first.stage, len(first.buffers))
        strangers += [rank.name] * (rank.partition_counts != {count} or not is_alike)
    if strangers:
        raise CheckpointError(
            f"{strangers[0]} in {folder.label} is not one of {count} ranks that all hold the same "
            "groups. It is left from another save, or the model has expert parallelism."
        )
    refuse_mixed(folder, {rank.name: rank.step for rank in ranks})
    return ranks


def _trained(model: ModelFile, ranks: list[OptimizerFile], label: str) -> Iterator[Tensor]:
    first = ranks[0]
    groups = model.groups or first.groups  # the oldest releases list them with the optimizer
    if not groups:
        raise damaged(model.label, "it does not list the model's parameters")
    if first.is_stage_3:
        shapes = {name: shape for group in groups for name, shape in group.items()}
        yield from from_shares(shapes, [Run(rank.buffers) for rank in ranks], label)
        return
    if len(groups) != len(first.buffers):
        raise CheckpointError(
            f"{model.label} lists {len(groups)} groups of parameters, but {first.name} holds "
            f"{len(first.buffers)}. Check that all files come from one save."
        )
    for index, shapes in enumerate(groups):
        run = Run([rank.buffers[index] for rank in ranks])
        yield from from_group(shapes, first.paddings(index, len(shapes)), run, label)


def _frozen(
    model: ModelFile, fragments: list[dict[str, Tensor]], files: list[str] | None
) -> Iterator[Tensor]:
    """`files` is None below stage 3, where the model's file holds each of them whole."""
    for name, shape in model.frozen_shapes.items():
        if files is None:
            yield fragments[0][name]
        else:
            held = zip(fragments, files, strict=True)
            runs = [Run([Buffer(tensors[name], file)]) for tensors, file in held]
            yield from from_shares({name: shape}, runs, model.label)


def _widened(buffer: Tensor) -> Tensor:
    if not is_float(buffer.dtype) or buffer.dtype == "float32":
        return buffer
    return Recipe(buffer.name, (buffer,), (), "float32", True).tensor(buffer.shape)
