"""MindSpore's rank_0, rank_1, ... folders, joined as their strategy says."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ...checkpoint import Checkpoint
from ...errors import CheckpointError
from .. import shards
from ..input_folder import InputFolder
from ..mindspore import evidence
from ..mindspore.finding import strategy_for
from ..mindspore.joining import Held, Ranks, misfit
from ..mindspore.rank_files import RANK_FOLDER, RankFiles, checkpoint_names
from ..mindspore.strategy import Strategy

_MOST_PROBED, _MOST_PROBED_ENCRYPTED = 1024, 16  # a read decrypts a block of up to 64 MB


def recognises(folder: InputFolder) -> bool:
    return any(checkpoint_names(folder.inside(m[0])) for m in folder.matching(RANK_FOLDER))


def read(folder: InputFolder) -> Checkpoint:
    files = RankFiles(folder)
    return _read_step(files, files.series()[-1], strategy_for(folder))


def steps(folder: InputFolder) -> dict[str, Callable[[], Checkpoint]]:
    files, strategy = RankFiles(folder), strategy_for(folder)
    return {step: partial(_read_step, files, step, strategy) for step in files.series()}


def step(folder: InputFolder, name: str) -> Checkpoint | None:
    files = RankFiles(folder)
    name = name.removesuffix(".ckpt").removesuffix(".safetensors")
    return _read_step(files, name, strategy_for(folder)) if name in files.steps else None


def _read_step(files: RankFiles, step: str, strategy: Strategy | None) -> Checkpoint:
    run, count = files.run, max(files.folders) + 1
    if strategy is None:
        files.refuse_gaps(step, count)
    elif count > strategy.ranks:
        cause = f"it is for {strategy.ranks:,} ranks, and there is a rank_{count - 1}"
        raise misfit(strategy, run.label, cause)
    else:
        count = strategy.ranks
        files.refuse_gaps(step, count, f" of the {count:,} ranks in {strategy.label}")
    held: dict[str, list[Held]] = {}
    labels: dict[int, str] = {}
    metadata: dict[str, Any] = {}
    paths = list(strategy.files if strategy else ())
    for rank in range(count):
        for name in files.steps[step][rank]:
            part = _read_file(files.folders[rank], name)
            labels.setdefault(rank, part.label)
            metadata = part.metadata | metadata
            paths += part.files
            for tensor in part.values():
                held.setdefault(tensor.name, []).append(Held(rank, tensor, part.label))
    most = _MOST_PROBED if run.options.key is None else _MOST_PROBED_ENCRYPTED
    ranks = Ranks(run.label, held, list(labels.values()), most, run.options.like)
    tensors = ranks.joined(strategy) if strategy else ranks.replicated() if count > 1 else None
    if tensors is None:
        raise _needs_strategy(run, count)
    for about_one_file in ("crc_num", "remove_redundancy"):
        metadata.pop(about_one_file, None)
    checkpoint = run.checkpoint(tensors, "mindspore ranks", "mindspore", metadata)
    checkpoint.files = (*paths, *checkpoint.files)
    checkpoint.step = step if len(files.steps) > 1 else None
    return checkpoint


def _read_file(rank: InputFolder, name: str) -> Checkpoint:
    return shards.read_shard(rank.folder, name, rank.options, rank.label)


def _needs_strategy(run: InputFolder, count: int) -> CheckpointError:
    what, otherwise = (
        (f"{count:,} ranks that are not copies of one model", "or join them with ci.combine")
        if count > 1
        else ("only rank_0", "or open rank_0 itself if the job ran on one device")
    )
    return CheckpointError(
        f"{run.label} holds {what}, and no MindSpore strategy lies in or beside it. "
        f"Give the strategy with strategy= (--strategy), {otherwise}."
    )


def piece(folder: InputFolder, name: str, opened: Checkpoint) -> str | None:
    match = RANK_FOLDER.fullmatch(f"{folder.name}/")
    if not match or folder.options.partial or not name.endswith((".ckpt", ".safetensors")):
        return None
    if (run := folder.parent) is None or _is_whole(run, int(match[1]), name, opened):
        return None
    return (
        f"{opened.label} is one rank's share of a parallel MindSpore checkpoint, so its tensors "
        f"may be slices. Open {run.label}, which joins the ranks by their strategy."
    )


def _is_whole(run: InputFolder, rank: int, name: str, opened: Checkpoint) -> bool:
    """True of a job on one device, of plain data parallelism, and of integrated_save."""
    try:
        strategy = strategy_for(run)
        ranks = {int(match[1]) for match in run.matching(RANK_FOLDER)}
        if strategy is None and len(ranks) == 1:
            return rank == 0
        if strategy is not None:
            if len(strategy.stages) > 1 or not all(n in opened for n in strategy.weights):
                return False
            cut = [n for n, layout in strategy.stages[0].items() if layout.is_cut and n in opened]
            if all(strategy.shapes.get(n) == opened[n].shape for n in cut):
                return True
            if len(ranks) < strategy.ranks:
                return False
        # Between them, these differ from this rank along each axis of a device matrix.
        others = {rank ^ (1 << bit) for bit in range(max(ranks).bit_length())} | {0, max(ranks)}
        return all(
            _is_copy(run.inside(f"rank_{other}"), rank, other, name, opened)
            for other in sorted(others & ranks - {rank})
        )
    except CheckpointError:
        return False


def _is_copy(folder: InputFolder, rank: int, other: int, name: str, opened: Checkpoint) -> bool:
    names = checkpoint_names(folder)
    guesses = (
        name,
        name.replace(f"rank_{rank}", f"rank_{other}"),
        name.replace(f"{rank}.", f"{other}."),
        name.replace(f"{rank}-", f"{other}-"),
    )
    if (found := next((guess for guess in guesses if guess in names), None)) is None:
        return False
    copy = _read_file(folder, found)
    if set(copy) != set(opened):
        return False
    tensors = list(filter(evidence.is_comparable, opened.values()))
    most = _MOST_PROBED if folder.options.key is None else _MOST_PROBED_ENCRYPTED
    votes = set()
    for tensor in evidence.spread(tensors, most):
        votes.add(evidence.are_copies([tensor, copy[tensor.name]]))
        if False in votes:
            return False
    return True in votes
