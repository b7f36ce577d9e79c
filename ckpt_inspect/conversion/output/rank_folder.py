"""Stage a set of rank folders, and move it into place."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from ...atomic import sync_folder
from ...errors import CheckpointError
from ...formats.mindspore.rank_files import RANK_FOLDER
from .destination import Destination

STRATEGY_NAME = "strategy.json"


class RankFolder(Destination):
    """The folder that gets rank_0, rank_1, ... Whatever else it holds stays."""

    def __init__(self, path: Path, force: bool) -> None:
        super().__init__(Path(os.path.realpath(path)), force)
        self.given = path
        if self.path.is_dir():  # it may be a mount, or all that the user can write to
            self.staging = self.path / ".ranks.partial"
        self.new, self._old = self.staging / "new", self.staging / "old"
        self._coming = self.staging / "coming.json"

    def replaced(self, inputs: Iterable[Path], copies: Sequence[str]) -> list[Path]:
        """What the new set takes the place of. That needs `force`, and never holds an input."""
        if not self.path.is_dir():
            if os.path.lexists(self.path):
                raise CheckpointError(f"{self.given} is a file, not a folder. Choose another name.")
            return []
        found = [
            path
            for path in sorted(self.path.iterdir())
            if RANK_FOLDER.fullmatch(f"{path.name}/") or path.name in copies
        ]
        own = {Path(os.path.realpath(path)) for path in found}
        for path in inputs if own else ():
            for spelling in (Path(os.path.realpath(path)), path.parent.resolve() / path.name):
                if own.intersection((spelling, *spelling.parents)):
                    raise CheckpointError(
                        f"{path} is an input of this conversion. Choose another output."
                    )
        for path in found:
            if not self.force:
                raise CheckpointError(
                    f"{path} exists already. Pass force=True (--force) to replace it."
                )
            held = list(path.iterdir()) if path.is_dir() else []
            if held[1:] or any(one.suffix not in (".ckpt", ".safetensors") for one in held):
                raise CheckpointError(
                    f"{path} holds more than one checkpoint file, as a training run's folder "
                    "does. Choose another output, or delete it yourself."
                )
        return found

    def publish_set(self, replaced: Sequence[Path]) -> None:
        """A new folder appears in one rename. In an old one, rank_0 leaves first and comes last,
        so that no loader can take a mix of two sets for one."""
        if self.staging.parent != self.path:
            self.new.rename(self.path)
            sync_folder(self.path.parent)
            return
        coming = sorted((path.name for path in self.new.iterdir()), key=_rank_0_last)
        self._coming.write_bytes(json.dumps(coming).encode())
        self._old.mkdir()
        for name in sorted((path.name for path in replaced), key=_rank_0_last, reverse=True):
            (self.path / name).rename(self._old / name)
        for name in coming:
            (self.new / name).rename(self.path / name)
        sync_folder(self.path)

    def _tidy(self) -> None:
        if self._old.is_dir() and (self.new / "rank_0").is_dir():
            self._restore()
        for folder in (self._old, self.new):
            shutil.rmtree(folder, ignore_errors=True)
        super()._tidy()

    def _restore(self) -> None:
        """Undo the moves of a run that failed or was killed among them."""
        for name in json.loads(self._coming.read_bytes()):
            name = Path(name).name
            if not (self.new / name).exists() and (self.path / name).exists():
                (self.path / name).rename(self.new / name)
        for name in sorted((path.name for path in self._old.iterdir()), key=_rank_0_last):
            (self._old / name).rename(self.path / name)


def _rank_0_last(name: str) -> bool:
    return name == "rank_0"
