"""The folder that a layout's reader is given, with the options of `ci.open`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ..checkpoint import Checkpoint
from ..errors import CheckpointError
from ..naming.families import natural_key
from ..storage import LocalFile
from ..tensor import Tensor
from . import limits
from .folders import LocalFolder
from .input_file import Folder, InputFile, Options


@dataclass
class InputFolder:
    """`used` is every local file that was asked for, here or in a folder reached from here."""

    folder: Folder
    options: Options
    used: dict[Path, None] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return self.folder.label

    @property
    def name(self) -> str:
        is_local = isinstance(self.folder, LocalFolder)
        return Path(os.path.abspath(self.label) if is_local else self.label).name  # noqa: PTH100

    @cached_property
    def names(self) -> list[str]:
        """Its files, and its folders with a trailing slash."""
        return self.folder.names()

    def matching(self, pattern: str | re.Pattern[str]) -> list[re.Match[str]]:
        """The names that match in full, with numbers in numeric order."""
        found = filter(None, map(re.compile(pattern).fullmatch, self.names))
        return sorted(found, key=lambda match: natural_key(match[0]))

    def inside(self, name: str) -> InputFolder:
        return InputFolder(self.folder.inside(name.rstrip("/")), self.options, self.used)

    @property
    def parent(self) -> InputFolder | None:
        """None for a remote folder."""
        if not isinstance(self.folder, LocalFolder):
            return None
        path = Path(os.path.abspath(self.folder.path)).parent  # noqa: PTH100 (keeps links)
        return InputFolder(LocalFolder(path), self.options, self.used)

    def file(self, name: str) -> InputFile:
        """Refuses a file that is missing, or outside the folder."""
        self.folder.confine(name, self.label)
        if (source := self.folder.file(name)) is None:
            raise self.lacks(name)
        if isinstance(source, LocalFile):
            self.used[source.path] = None
        return InputFile(source, name, self.folder, self.options)

    def lacks(self, name: str) -> CheckpointError:
        return CheckpointError(
            f"{self.label} needs {name!r}, which is missing. Copy every rank's files into the "
            "folder, or open a step that was saved to the end."
        )

    def checkpoint(
        self,
        tensors: Iterable[Tensor],
        format: str,
        framework: str,
        metadata: Mapping[str, Any] | None = None,
    ) -> Checkpoint:
        tensors = list(tensors)
        for tensor in tensors:
            limits.NAME.check(len(tensor.name.encode()), self.label)
        return Checkpoint(
            tensors,
            label=self.label,
            framework=framework,
            format=format,
            metadata=metadata,
            files=self.used,
        )
