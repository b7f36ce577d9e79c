"""Edits that reach several entries: what each would change, and what it passes over."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from ..entries import Contents, Entry
from ..errors import MappingError
from ..naming.families import family_of
from ..naming.patterns import Pattern
from ..ops import Ops

_NAMED = 3
_RENAMED = "Renamed by hand from "


@dataclass
class Reach:
    """`spared` are the entries that the edit has for targets that were decided otherwise.

    `skipped` gives the reason for each target that it cannot be applied to.
    """

    entries: list[Entry] = field(default_factory=list)
    spared: list[Entry] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)

    def overwriting(self) -> Reach:
        return Reach([*self.entries, *self.spared], [], self.skipped)

    def warn(self, stacklevel: int) -> None:
        if left_out := self.left_out():
            advice = " Pass overwrite=True to replace decisions." * bool(self.spared)
            warnings.warn(" ".join(left_out) + advice, stacklevel=stacklevel)

    def left_out(self) -> list[str]:
        """One sentence for each reason."""
        decided = {entry.target: "confirmed or kept already" for entry in self.spared}
        names: dict[str, list[str]] = {}
        for name, reason in (self.skipped | decided).items():
            names.setdefault(reason, []).append(name)
        return [f"Skipped {_some(some)}: {reason}." for reason, some in names.items()]


def to_siblings(before: Entry, siblings: Iterable[Entry], made: Iterable[Entry]) -> Reach:
    """Sort what was `made` for the siblings of the entry that was `before` the edit.

    A sibling's decision is replaced only if it is the one that the edit corrects.
    """
    reach, by_target = Reach(), {entry.target: entry for entry in made}
    corrects = by_target.get(before.target, before).recipe != before.recipe
    for old in siblings:
        new = by_target.get(old.target)
        if new is None:
            reach.skipped[old.target] = "the edit does not fit there"
        elif not old.is_settled or old.target == before.target:
            reach.entries.append(new)
        elif old.recipe != new.recipe:
            (reach.entries if corrects and _is_alike(old, before) else reach.spared).append(new)
    return reach


def _is_alike(one: Entry, other: Entry) -> bool:
    """Ops hold sizes, so they are compared in full only for one shape."""
    forms = [
        (
            e.status,
            e.ops if one.shape == other.shape else [op.name for op in e.ops],
            *map(family_of, e.sources),
        )
        for e in (one, other)
    ]
    return forms[0] == forms[1]


def by_pattern(
    mapping: Contents,
    source_pattern: str,
    target_pattern: str,
    ops_for: Callable[[Entry, tuple[str, ...]], Ops],
) -> Reach:
    """A later pattern may correct an earlier one, but no other decision."""
    old, new = Pattern(source_pattern), Pattern(target_pattern)
    matches: dict[str, list[str]] = {}
    for name in mapping.source_tensors:
        if (target := old.rewrite(name, new)) and target in mapping:
            matches.setdefault(target, []).append(name)
    if not matches:
        raise MappingError(f"No source {source_pattern!r} has a target {target_pattern!r}.")
    # `w` stands for `w:dequantized` where the mapping computes that: the codes are no weight.
    computed = {name.rpartition(":")[0]: name for name in mapping.derived}
    reach, problems = Reach(), []
    for target, names in matches.items():
        entry, source = mapping[target], names[0]
        while source in computed and (source,) != entry.sources:
            source = computed[source]
        if len(names) > 1:
            reach.skipped[target] = "several sources match"
            problems.append(f"{target}: several sources match: {_some(names)}.")
            continue
        if entry.status == "confirmed" and entry.sources == (source,):
            continue
        try:
            made = replace(entry, sources=(source,), ops=ops_for(entry, (source,)))
        except MappingError as error:
            reach.skipped[target] = "the source has another size"
            problems.append(str(error))
            continue
        is_decided = entry.is_settled and not entry.why.startswith(_RENAMED)
        made = made.confirmed("user", f"{_RENAMED}{source_pattern}.")
        (reach.spared if is_decided else reach.entries).append(made)
    if len(problems) == len(matches) and not all(mapping[name].is_settled for name in matches):
        raise MappingError(f"{source_pattern!r} fills no target:", problems)
    return reach


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more
