"""The read-only part of a mapping, which is all that its files and its display need."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any

from ..errors import MappingError, UnknownNameError, nearest
from ..tensor import Tensor
from .derived import Derived, in_order, reached, with_described
from .entry import Entry
from .reasons import STATUSES, Status
from .unused_blocks import unused_blocks
from .usage import Usage


class Contents(Mapping[str, Entry]):
    def __init__(
        self,
        entries: Iterable[Entry],
        *,
        source_tensors: Mapping[str, Tensor] | None = None,
        derived: Iterable[Derived] = (),
        reasons: Mapping[str, str] | None = None,
        source_framework: str = "unknown",
        target_framework: str = "unknown",
        source_adapter: str = "",
        loading_advice: tuple[str, ...] = (),
    ) -> None:
        by_target: dict[str, Entry] = {}
        for entry in entries:
            if by_target.setdefault(entry.target, entry) is not entry:
                raise MappingError(f"{entry.target!r} has two entries. Remove one.")
        # An edit copies only the tuple. All edits share the rest.
        self._entries = tuple(by_target.values())
        self._places = {target: place for place, target in enumerate(by_target)}
        described = (Tensor(t.name, t.shape, t.dtype) for t in (source_tensors or {}).values())
        self._derived = in_order(list(derived))
        self._sources = with_described(
            {tensor.name: tensor for tensor in described}, self._derived.values()
        )
        self._usage = Usage(self._sources, self._derived)
        self._reasons = dict(reasons or {})
        self.source_framework = source_framework
        self.target_framework = target_framework
        # The bare base has the same names and shapes, so only this tells the two apart.
        self.source_adapter: str = source_adapter or getattr(source_tensors, "adapter", "")
        self.loading_advice = loading_advice  # from a live target, for the report. Not saved.

    def __getitem__(self, target: str) -> Entry:
        try:
            return self._entries[self._places[target]]
        except KeyError:
            hint = nearest(str(target), self._places)
            raise UnknownNameError(f"The mapping has no target {target!r}.{hint}") from None

    def __contains__(self, target: object) -> bool:
        return target in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, target: str, default: Any = None) -> Any:
        return self[target] if target in self._places else default

    def entries_of(self, targets: Iterable[str]) -> list[Entry]:
        """As `self[target]` for each, but fast enough for a row that folds thousands."""
        return list(map(self._entries.__getitem__, map(self._places.__getitem__, targets)))

    @property
    def entries(self) -> tuple[Entry, ...]:
        return self._entries

    @property
    def source_tensors(self) -> Mapping[str, Tensor]:
        """The shapes and dtypes of what entries can take, stored or derived, as far as known."""
        return MappingProxyType(self._sources)

    @property
    def stored_tensors(self) -> dict[str, Tensor]:
        return dict(self._usage.stored)

    @property
    def derived(self) -> dict[str, Derived]:
        """The derived tensors that entries need, each after those that it uses."""
        used = self._used() if self._derived else ()
        return {name: one for name, one in self._derived.items() if name in used}

    @property
    def all_derived(self) -> Mapping[str, Derived]:
        """Also those that no entry takes now. They can be chosen, but are not saved."""
        return MappingProxyType(self._derived)

    def derivation(self, names: Iterable[str]) -> list[Derived]:
        """The steps that compute these sources, the last first. Stored sources need none."""
        return [self._derived[n] for n in reached(names, self._derived) if n in self._derived]

    def stored_sources(self, names: Iterable[str]) -> list[str]:
        """The stored tensors that these sources are, or are derived from."""
        return [name for name in reached(names, self._derived) if name not in self._derived]

    def _used(self) -> Collection[str]:
        return self._usage.used(self._entries)

    def is_used(self, source: str) -> bool:
        return source in self._used()

    @property
    def unused(self) -> dict[str, str]:
        """Each stored tensor that no entry takes, with the reason."""
        return {
            name: self._reasons.get(name) or "no target takes it"
            for name in self._usage.unused(self._entries)
        }

    @property
    def reasons(self) -> Mapping[str, str]:
        """Why a source is not needed, for those that have a reason, whether unused now or not."""
        return MappingProxyType(self._reasons)

    @property
    def warnings(self) -> list[str]:
        """What no entry shows, and every summary says first."""
        return unused_blocks(self.unused, self._usage.stored, self._usage.sorted_names)

    def counts(self) -> dict[Status, int]:
        found = Counter(entry.status for entry in self._entries)
        return {status: found[status] for status in STATUSES}
