"""The read-only part of a mapping, which is all that its files and its display need."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any

from ..errors import MappingError, UnknownNameError, nearest
from ..tensor import Tensor
from .entry import Entry
from .reasons import STATUSES, Status


class Contents(Mapping[str, Entry]):
    def __init__(
        self,
        entries: Iterable[Entry],
        *,
        source_tensors: Mapping[str, Tensor] | None = None,
        reasons: Mapping[str, str] | None = None,
        source_framework: str = "unknown",
        target_framework: str = "unknown",
    ) -> None:
        self._entries: dict[str, Entry] = {}
        for entry in entries:
            if self._entries.setdefault(entry.target, entry) is not entry:
                raise MappingError(f"{entry.target!r} has two entries. Remove one.")
        described = (Tensor(t.name, t.shape, t.dtype) for t in (source_tensors or {}).values())
        self._sources = {tensor.name: tensor for tensor in described}
        self._reasons = dict(reasons or {})
        self.source_framework = source_framework
        self.target_framework = target_framework

    def __getitem__(self, target: str) -> Entry:
        if target not in self._entries:
            hint = nearest(str(target), self._entries)
            raise UnknownNameError(f"The mapping has no target {target!r}.{hint}")
        return self._entries[target]

    def __contains__(self, target: object) -> bool:
        return target in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, target: str, default: Any = None) -> Any:
        return self._entries.get(target, default)

    @property
    def entries(self) -> tuple[Entry, ...]:
        return tuple(self._entries.values())

    @property
    def source_tensors(self) -> Mapping[str, Tensor]:
        """The source as far as the mapping knows it: shapes and dtypes, no values."""
        return MappingProxyType(self._sources)

    @property
    def unused(self) -> dict[str, str]:
        """Each source tensor that no entry takes, with the reason."""
        used = {name for entry in self._entries.values() for name in entry.sources}
        return {
            name: self._reasons.get(name) or "no target takes it"
            for name in self._sources
            if name not in used
        }

    def counts(self) -> dict[Status, int]:
        found = Counter(entry.status for entry in self._entries.values())
        return {status: found[status] for status in STATUSES}
