"""The files in rank_0, rank_1, ..., grouped by the step that they belong to."""

from __future__ import annotations

import re
from collections.abc import Callable

from ...errors import CheckpointError
from ...naming.families import natural_key
from ..input_folder import InputFolder
from .finding import is_named_strategy
from .strategy import RANKS, is_strategy

RANK_FOLDER = re.compile(r"rank_(0|[1-9][0-9]{0,8})/")
_FILE = re.compile(r"([^.].*?)(_part[0-9]+)?\.(ckpt|safetensors)")
# ModelCheckpoint writes PREFIX-EPOCH_STEP. A restarted job adds _1, _2, ... to the prefix.
_NUMBERED = re.compile(r"(.*?)(?:_([0-9]+))?-([0-9]+)_([0-9]+)(?:_breakpoint)?")
# The ways in which a file's name can hold its rank.
_WITHOUT_RANK: tuple[Callable[[str, int], str], ...] = (
    lambda stem, rank: stem,
    lambda stem, rank: re.sub(rf"_?rank_?0*{rank}(?![0-9])", "", stem, count=1),
    lambda stem, rank: (
        stem if _NUMBERED.fullmatch(stem) else stem.removesuffix(str(rank)).rstrip("_-")
    ),
    lambda stem, rank: re.sub(rf"_?{rank}(?=(_[0-9]+)?-[0-9]+_[0-9]+)", "", stem, count=1),
)


def checkpoint_names(rank: InputFolder) -> list[str]:
    names = filter(_FILE.fullmatch, rank.names)
    return [n for n in names if not (is_named_strategy(n) and is_strategy(rank.file(n)))]


class RankFiles:
    """`steps` has, oldest first, the files of each rank that saved that step."""

    def __init__(self, run: InputFolder) -> None:
        self.run = run
        found = run.matching(RANK_FOLDER)
        self.folders = {int(match[1]): run.inside(match[0]) for match in found}
        RANKS.check(max(self.folders, default=0), run.label)
        files = [
            (rank, match)
            for rank, folder in self.folders.items()
            for name in checkpoint_names(folder)
            if (match := _FILE.fullmatch(name))
        ]
        step_of = min(_WITHOUT_RANK, key=lambda way: len({way(m[1], rank) for rank, m in files}))
        steps: dict[str, dict[int, dict[str, str]]] = {}
        for rank, match in files:  # of one file in both formats, safetensors comes last and stays
            step = step_of(match[1], rank) or "checkpoint"
            steps.setdefault(step, {}).setdefault(rank, {})[match[2]] = match[0]
        self.steps = {
            step: {rank: list(parts.values()) for rank, parts in steps[step].items()}
            for step in sorted(steps, key=_age)
        }

    def series(self) -> list[str]:
        """The steps of the training, without other files such as best.ckpt."""
        numbered = [step for step in self.steps if _NUMBERED.fullmatch(step)]
        steps = numbered or list(self.steps)
        prefixes = {m[1] if (m := _NUMBERED.fullmatch(s)) else re.sub(r"\d+", "", s) for s in steps}
        if len(prefixes) > 1:
            self.refuse_gaps(steps[-1], len(self.folders))
            raise CheckpointError(
                f"{self.run.label} holds several checkpoints ({', '.join(steps[:8])}). "
                f"Name one, as in {self.run.label}/{steps[-1]}."
            )
        return steps

    def refuse_gaps(self, step: str, ranks: int, why: str = "") -> None:
        """Each of the first `ranks` ranks must have saved this step."""
        files = self.steps[step]
        lacking = next((rank for rank in range(ranks) if rank not in files), None)
        if lacking is None:
            return
        if lacking not in self.folders:
            raise CheckpointError(
                f"{self.run.label} lacks rank_{lacking}{why}. "
                "Copy the folders of all ranks, from every machine, into it."
            )
        other, names = next(iter(files.items()))
        own = checkpoint_names(self.folders[lacking])
        instead = f"/{own[-1]} is of another" if own else " has no checkpoint"
        finished = [s for s, saved in self.steps.items() if len(saved) >= ranks]
        advice = f", or open {self.run.label}/{finished[-1]}" if finished else ""
        raise CheckpointError(
            f"The ranks of {self.run.label} are not at one step: there is rank_{other}/{names[0]}, "
            f"but rank_{lacking}{instead}. Copy the missing file{advice}."
        )


def _age(step: str) -> tuple[object, ...]:
    match = _NUMBERED.fullmatch(step)
    return [int(n or 0) for n in match.group(2, 3, 4)] if match else [], natural_key(step)
