"""Folders on disk, and the rule that a file may only point to files inside its own."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from ..errors import CheckpointError, unreadable
from ..storage import LocalFile


def confine_name(name: str, asker: str) -> None:
    path = PureWindowsPath(name)  # knows both kinds of slash, and drives
    if path.anchor or ".." in path.parts or not path.parts or "\0" in name:
        raise _outside(name, asker)


def _outside(name: str, asker: str) -> CheckpointError:
    return CheckpointError(
        f"{asker} points to {name!r}, which is outside its folder, so it was not read. "
        "If you trust that file, copy it into the folder and refer to it by its name alone."
    )


@dataclass(frozen=True)
class LocalFolder:
    path: Path

    @property
    def label(self) -> str:
        return str(self.path)

    def names(self) -> list[str]:
        try:
            with os.scandir(self.path) as entries:
                return sorted(entry.name + "/" * entry.is_dir() for entry in entries)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise unreadable(self.path, error) from error

    def file(self, name: str) -> LocalFile | None:
        # Unlike Path.is_file, this never raises. A pipe is no file: reading one could hang.
        is_file = os.path.isfile(self.path / name)  # noqa: PTH113
        return LocalFile.at(self.path / name) if is_file else None

    def confine(self, name: str, asker: str) -> None:
        confine_name(name, asker)
        folder, target = (Path(os.path.realpath(path)) for path in (self.path, self.path / name))
        if not target.is_relative_to(folder) and not _is_hub_blob(target, folder):
            raise _outside(name, asker)

    def inside(self, name: str) -> LocalFolder:
        return LocalFolder(self.path / name)

    def is_link(self, name: str) -> bool:
        return (self.path / name).is_symlink()


def _is_hub_blob(target: Path, folder: Path) -> bool:
    """The Hugging Face cache links <repo>/snapshots/<revision>/<name> to a file among its blobs."""
    repositories = [parent.parent for parent in folder.parents if parent.name == "snapshots"]
    return any(
        target.is_relative_to(store / "blobs")
        for repository in repositories
        for store in (repository, repository.parent)
    )
