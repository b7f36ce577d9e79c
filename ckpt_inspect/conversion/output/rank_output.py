"""Write MindSpore's rank files for a strategy."""

from __future__ import annotations

import os
import shutil
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...atomic import sync_file, sync_folder
from ...errors import CheckpointError, MappingError, nearest
from ...formats import limits, registry
from ...formats.mindspore.finding import strategy_at
from ...formats.mindspore.layout import MisfitError
from ...formats.mindspore.strategy import Strategy
from ...formats.writer import Contents, Part
from ...tensor import Tensor
from ..report import some_of
from .rank_folder import STRATEGY_NAME, RankFolder
from .scattering import scatter
from .streaming import Advance
from .writing import Output, OutputPlan, Written, files_read

_SUFFIXES = (".ckpt", ".safetensors")


@dataclass(frozen=True)
class RankOutput(Output):
    """`file_name` is the name of each rank's file, if the user chose one."""

    destination: RankFolder
    strategy: Strategy
    file_name: str | None

    @classmethod
    def for_strategy(
        cls, out: Any, strategy: Any, force: bool, crc: bool, unsupported: Mapping[str, Any]
    ) -> RankOutput:
        if not isinstance(out, str | os.PathLike) or "\0" in str(out) or "://" in str(out):
            raise CheckpointError(
                "With a strategy, the output must be a local folder such as out/."
            )
        if not isinstance(strategy, str | os.PathLike):
            raise CheckpointError(f"strategy must be a path, not {type(strategy).__name__}.")
        if given := [name for name, value in unsupported.items() if value is not None]:
            raise CheckpointError(f"Rank files are written without {given[0]}. Leave it out.")
        folder, name = Path(out).expanduser(), None
        if folder.parent.name == "rank_*" and folder.suffix in _SUFFIXES:
            folder, name = folder.parent.parent, folder.name
        elif folder.suffix.lower() in registry.writers() and not folder.is_dir():
            raise CheckpointError(
                f"With a strategy, the output is a folder such as out/, or out/rank_*/net.ckpt, "
                f"not {folder}. To read rank files, give their strategy to ci.open (--strategy)."
            )
        one = Output.from_arguments(name or "rank.ckpt", force, None, crc, None, "")
        found = strategy_at(Path(strategy).expanduser())
        return cls(RankFolder(folder, force), one.writer, None, one.add_crc, None, found, name)

    def check_fit(self, tensors: Sequence[Tensor], excused: Container[str]) -> None:
        """`excused` are names that the user has agreed to leave out."""
        strategy, problems = self.strategy, []
        for tensor in tensors:
            try:
                for _, layout in strategy.holders(tensor.name):
                    layout.check(tensor.shape)
                    if layout.is_cut and strategy.shapes.get(tensor.name) not in (
                        None,
                        tensor.shape,
                    ):
                        stated = list(strategy.shapes[tensor.name])
                        raise MisfitError(f"is {list(tensor.shape)}, not {stated}")
            except MisfitError as error:
                problems.append(f"{tensor.name!r} {error}.")
        names = {tensor.name for tensor in tensors}
        others = [name for name in names if name not in strategy.names][:2000]
        is_foreign = names.isdisjoint(strategy.names)
        wanted = strategy.names if is_foreign else (n for n in strategy.weights if n not in excused)
        for name in (name for name in wanted if name not in names):
            hint = nearest(name, others) if len(problems) < 5 else ""
            problems.append(f"{name!r} is laid out, but nothing is written under that name.{hint}")
        if problems:
            raise MappingError(
                f"The strategy {strategy.label} does not fit the tensors. Map them to the names "
                "and whole shapes of the parallel model; allow_unmapped=True leaves some out:",
                problems,
            )

    def plan(
        self, tensors: list[Tensor], metadata: Mapping[str, Any], framework: str
    ) -> OutputPlan:
        """One group of whole tensors, and each rank's parts. Most ranks share theirs."""
        layouts: list[list[Part]] = []
        for _, stage in sorted(self.strategy.stages.items()):
            own = [t for t in tensors if t.name in stage or t.name not in self.strategy.names]
            limits.check_readable(own, metadata, str(self.destination.given))
            uneven = [layout for layout in stage.values() if layout.row_counts]
            known: dict[object, list[Part]] = {}
            for rank in range(self.strategy.stage_ranks):
                if (key := tuple(layout.tile_of(rank) for layout in uneven)) not in known:
                    slices = [
                        replace(t, shape=layout.place(t.shape, layout.tile_of(rank))[1])
                        if (layout := stage.get(t.name))
                        else t
                        for t in own
                    ]
                    parts = self.writer.lay_out(Contents(slices, metadata, "mindspore"))
                    known[key] = self.add_crc(parts) if self.add_crc else parts
                layouts.append(known[key])
        return OutputPlan([tensors], layouts)

    def write(
        self,
        plan: OutputPlan,
        inputs: Iterable[Path],
        side_files: Sequence[Path],
        client: Any,
        advance: Advance,
    ) -> Written:
        place, strategy, (tensors,) = self.destination, self.strategy, plan.groups
        names = [
            Path(f"rank_{rank}", self.file_name or f"checkpoint_{rank}.ckpt")
            for rank in range(strategy.ranks)
        ]
        copies = [path for path in side_files if path.parent.resolve() != place.path]
        # The set gets its strategy, with the whole shapes that rank files do not hold.
        is_there = any(path.resolve() == place.path / STRATEGY_NAME for path in strategy.files)
        extras = [STRATEGY_NAME] * (not is_there) + [path.name for path in copies]
        with place.claimed():
            protected = {*inputs, *files_read(plan), *strategy.files, *side_files}
            replaced = place.replaced(protected, extras)
            for name in names:
                (place.new / name).parent.mkdir(parents=True)
            paths = [place.new / name for name in names]
            losses = scatter(tensors, strategy, paths, plan.layouts, advance)
            if not is_there:
                text = strategy.to_json({tensor.name: tensor.shape for tensor in tensors})
                (place.new / STRATEGY_NAME).write_bytes(text.encode())
            for path in copies:
                shutil.copyfile(path, place.new / path.name)
            for extra in extras:
                sync_file(place.new / extra)
            for folder in (*(path.parent for path in paths), place.new):
                sync_folder(folder)
            advance(0)
            place.publish_set(replaced)
        notes = [f"Cut for {strategy.ranks:,} ranks by {strategy.label}.", *strategy.caveats]
        if whole := [tensor.name for tensor in tensors if tensor.name not in strategy.names]:
            notes.append(f"Not in the strategy, so whole in every rank: {some_of(whole)}.")
        notes += [f"Copied {', '.join(path.name for path in copies)}."] if copies else []
        files = tuple(place.given / name for name in (*names, *map(Path, extras)))
        return Written(files, losses, notes, folder=place.given)
