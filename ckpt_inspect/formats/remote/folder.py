"""What all remote folders share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from ...storage import ByteSource
from ..folders import confine_name
from .failures import RefusedError


@dataclass(frozen=True, kw_only=True)
class RemoteFolder(ABC):
    """A file that is refused counts as absent: stores answer so for a missing name, and for the
    neighbours of a signed address. `refusals` keeps the answers by address, for the error if the
    file turns out to be needed.
    """

    label: str
    progress: bool
    refusals: dict[str, str] = field(default_factory=dict, repr=False)
    _files: dict[str, ByteSource | None] = field(default_factory=dict, init=False, repr=False)

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def inside(self, name: str) -> RemoteFolder: ...

    @abstractmethod
    def _open(self, name: str) -> ByteSource | None: ...

    def file(self, name: str) -> ByteSource | None:
        if name not in self._files:
            try:
                self._files[name] = self._open(name)
            except RefusedError as error:
                self._files[name] = None
                if error.status not in (404, 410):
                    self.refusals[f"{self.label}/{name}"] = str(error)
        return self._files[name]

    def confine(self, name: str, asker: str) -> None:
        confine_name(name, asker)

    def is_link(self, name: str) -> bool:
        return False
