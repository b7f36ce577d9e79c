"""The rows of a table of tensors: repeated layers folded, searched, and set out as a tree."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from ...naming.families import Family, families, family_of, folded

# The dots of a range such as {0..11} do not start a new module.
_AFTER_SEPARATOR = re.compile(r"(?<=[./])(?![0-9n.,]*\})")
Split = Callable[[list[str]], list[list[str]]]


@dataclass(eq=False)
class Row:
    """One tensor, several alike, or a module. `odd` marks those that differ from most siblings."""

    names: Sequence[str]
    odd: bool = False
    module: str | None = None
    depth: int = 0
    prefix: str = ""
    groups: Sequence[Row] = ()
    _placed: Row | None = field(default=None, init=False)
    folds: bool = field(init=False)
    id: str = field(init=False)

    def __post_init__(self) -> None:
        self.folds = self.module is not None or len(self.names) > 1
        kind = "+" if self.folds else "="
        self.id = kind + self.names[0] if self.module is None else f"/{self.module}"

    @cached_property
    def label(self) -> str:
        return folded(self.names) if self.module is None else self.module

    def placed(self, depth: int, prefix: str) -> Row:
        """This row at a depth in the tree. The object is reused, since it keys the cell cache."""
        if self._placed is None or (self._placed.depth, self._placed.prefix) != (depth, prefix):
            self._placed = Row(self.names, self.odd, None, depth, prefix)
        return self._placed


Placed = tuple[list[str], Row]


def name_parts(label: str) -> list[str]:
    """Each part with the separator after it. Beyond 24 levels, the rest is one part."""
    return _AFTER_SEPARATOR.split(label, maxsplit=24)


def split_by(key: Callable[[str], Hashable]) -> Split:
    def split(names: list[str]) -> list[list[str]]:
        groups: dict[Hashable, list[str]] = {}
        for name in names:
            groups.setdefault(key(name), []).append(name)
        return list(groups.values())

    return split


class Outline:
    """`split` divides a tensor's repeats into groups that look alike, each one folded row."""

    def __init__(
        self,
        names: Iterable[str],
        split: Split,
        comparable: Callable[[str, str], bool] = lambda usual, other: True,
    ) -> None:
        self._families = families(names)
        self._split, self._comparable = split, comparable
        self._groups = {key: self._grouped(group) for key, group in self._families.items()}
        self._members: dict[str, Row] = {}  # of unfolded rows, which can have thousands
        self.toggled: set[str] = set()

    def refresh(self, changed: Collection[str]) -> None:
        for name in changed:
            self._members.pop(name, None)
        for key in set(map(family_of, changed)):
            self._groups[key] = self._grouped(self._families[key])

    def groups(self) -> Iterator[Row]:
        return (row for rows in self._groups.values() for row in rows)

    def siblings(self, name: str) -> list[str]:
        return self._families[family_of(name)]

    def is_open(self, row: Row) -> bool:
        """Modules start open and repeated layers folded."""
        return (row.id in self.toggled) != (row.module is not None)

    def rows(
        self,
        *,
        where: Callable[[Row], bool] | None = None,
        among: Collection[str] | None = None,
        tree: bool = False,
        heading: Callable[[str], str] | None = None,
    ) -> list[Row]:
        """Rows for the groups that pass `where`, restricted to the names in `among`."""
        groups = list(self.groups() if where is None else filter(where, self.groups()))
        if among is not None:
            groups = [row for group in groups for row in _narrowed(group, among)]
        if heading is not None:
            return list(self._nested([([heading(g.names[0])], g) for g in groups], 0, 0, "", False))
        if tree:
            paths = [(self._paths[family_of(g.names[0])], g) for g in groups]
            return list(self._nested(paths, 0, 0, "", True))
        if not self.toggled:
            return groups
        return [row for group in groups for row in self._unfolded(group)]

    def _grouped(self, names: list[str]) -> list[Row]:
        if len(names) == 1:
            return [Row(names)]
        groups = self._split(names)
        usual = max(groups, key=len)
        has_majority = len(usual) > len(names) / 2
        return [
            Row(group, has_majority and group is not usual and self._comparable(usual[0], group[0]))
            for group in groups
        ]

    @cached_property
    def _paths(self) -> dict[Family, list[str]]:
        return {key: name_parts(folded(names))[:-1] for key, names in self._families.items()}

    def _unfolded(self, group: Row) -> Iterator[Row]:
        yield group
        if group.folds and group.id in self.toggled:
            members, depth = self._members, group.depth + 1
            for name in group.names:
                if (row := members.get(name)) is None or row.depth != depth:
                    row = members[name] = Row((name,), depth=depth)
                yield row

    def _nested(
        self, items: list[Placed], level: int, depth: int, prefix: str, shorten: bool
    ) -> Iterator[Row]:
        """The rows for groups whose paths agree before `level`."""
        branches: dict[str | Row, list[Placed]] = {}
        for item in items:
            path, group = item
            branches.setdefault(path[level] if level < len(path) else group, []).append(item)
        for step, below in branches.items():
            path, group = below[0]
            if isinstance(step, Row) or (shorten and len(below) == 1):
                yield from self._unfolded(group.placed(depth, prefix))
                continue
            end = level + 1
            while end < len(path) and all(p[end : end + 1] == [path[end]] for p, _ in below):
                end += 1
            groups = [group for _, group in below]
            names = list(chain.from_iterable(group.names for group in groups))
            label = "".join(path[:end])
            module = Row(names, False, label, depth, prefix, groups)
            yield module
            if self.is_open(module):
                yield from self._nested(below, end, depth + 1, label if shorten else "", shorten)


def _narrowed(group: Row, among: Collection[str]) -> Iterator[Row]:
    names = [name for name in group.names if name in among]
    if names:
        yield group if len(names) == len(group.names) else Row(names, group.odd)


def searcher(query: str) -> Callable[[str], bool]:
    """Every word must occur, in any letter case; `*` stands for any text."""
    words = [word.split("*") for word in query.casefold().split()]

    def matches(text: str) -> bool:
        text = text.casefold()
        for pieces in words:
            position = 0
            for piece in pieces:
                position = text.find(piece, position)
                if position < 0:
                    return False
                position += len(piece)
        return True

    return matches
