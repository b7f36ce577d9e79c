"""The files around an http:// or https:// address."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field, replace
from functools import partial
from urllib.parse import SplitResult, quote

from ...storage import ByteSource
from ..folders import confine_name
from . import cache
from .ranged import Probe
from .requesting import StatusError, UnreachableError, shown


@dataclass(frozen=True)
class WebFolder:
    url: SplitResult = field(repr=False)
    progress: bool
    _files: dict[str, ByteSource | None] = field(default_factory=dict, repr=False)

    @property
    def label(self) -> str:
        return shown(self.url.geturl()).rstrip("/")

    def names(self) -> list[str]:
        return []

    def file(self, name: str) -> ByteSource | None:
        if name not in self._files:
            self._files[name] = self._open(self._joined(name).geturl())
        return self._files[name]

    def confine(self, name: str, asker: str) -> None:
        confine_name(name, asker)

    def inside(self, name: str) -> WebFolder:
        return replace(self, url=self._joined(name), _files={})

    def is_link(self, name: str) -> bool:
        return False

    def _joined(self, name: str) -> SplitResult:
        return self.url._replace(path=f"{self.url.path.rstrip('/')}/{quote(name)}")

    def _open(self, url: str) -> ByteSource | None:
        try:
            probe = Probe.of(url, dict)
        except (StatusError, UnreachableError) as error:
            status = getattr(error, "status", 500)
            if status in (404, 410):
                return None
            copy, _ = cache.latest(url)
            if copy is None or status < 500:
                raise
            warnings.warn(f"{shown(url)} is out of reach; using the cached copy.", stacklevel=1)
            return copy
        if copy := cache.current(url, probe.version, probe.size):
            return copy
        download = partial(cache.fetch, url, probe.version, probe.size, self.progress)
        return probe.opened(download)
