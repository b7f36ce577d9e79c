"""Both sides of a mapping cut into few enough blocks to draw, and the links between those."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, groupby
from typing import NamedTuple

from ..entries import Contents, Entry
from ..naming.families import natural_key
from ..naming.parts import classify
from .tree import KIND_LABELS

FEW_TENSORS = 12  # so few are drawn one by one
ROOMY = 24  # blocks are opened while they stay so few
MOST = 100  # beyond it, neighbours are merged
MERGED = 48
_STEP = re.compile(r"[^0-9]*[0-9][^./]*[./]|.*[./]|.*", re.DOTALL)  # to the next numbered module
_NUMBER = re.compile(r"([0-9]+)")
Groups = dict[str, list[str]]


class Block(NamedTuple):
    label: str
    names: Sequence[str]


class Blocks:
    """The cut is made once, so the picture keeps still while the mapping is edited."""

    def __init__(self, mapping: Contents) -> None:
        self.targets = _merged(_in_order(_grouped(list(mapping))))
        self._target_at = _places(self.targets)
        takers: dict[str, int] = {}
        for entry in mapping.entries:
            for name in _stored(mapping, entry):
                takers.setdefault(name, self._target_at[entry.target])
        aside = _set_aside(mapping, takers)
        hidden = set(chain.from_iterable(aside.values()))
        names = [name for name in mapping.stored_tensors | takers if name not in hidden]
        self.sources = _merged(_in_order(_facing(_grouped(names), takers)))
        self.sources += [Block(*group) for group in aside.items()]
        self._source_at = _places(self.sources)

    @property
    def keys(self) -> list[str]:
        """How a click names each block."""
        sides = {"s": self.sources, "t": self.targets}
        return [f"{side}{index}" for side, blocks in sides.items() for index in range(len(blocks))]

    def keys_of(self, mapping: Contents, entries: Sequence[Entry]) -> list[str]:
        sources = {f"s{self._source_at[name]}" for e in entries for name in _stored(mapping, e)}
        return sorted(sources | {f"t{self._target_at[entry.target]}" for entry in entries})

    def links(self, mapping: Contents) -> dict[tuple[int, int], list[str]]:
        """For a source's and a target's block, the targets that take from the one in the other."""
        found: dict[tuple[int, int], list[str]] = {}
        for entry in mapping.entries:
            target = self._target_at[entry.target]
            for source in {self._source_at[name] for name in _stored(mapping, entry)}:
                found.setdefault((source, target), []).append(entry.target)
        return found


def _stored(mapping: Contents, entry: Entry) -> Sequence[str]:
    return mapping.stored_sources(entry.sources) if mapping.all_derived else entry.sources


def _places(blocks: Iterable[Block]) -> dict[str, int]:
    return {name: index for index, block in enumerate(blocks) for name in block.names}


def _set_aside(mapping: Contents, takers: dict[str, int]) -> Groups:
    """Optimizer state and the like that nothing takes: one block for each kind."""
    stored = mapping.stored_tensors
    aside: Groups = {}
    for name, part in classify(stored).items() if stored.keys() - takers.keys() else ():
        if part.kind != "weights" and name not in takers:
            aside.setdefault(f"({KIND_LABELS[part.kind]})", []).append(name)
    return aside


def _grouped(names: list[str]) -> Groups:
    if len(names) <= FEW_TENSORS:
        return {name: [name] for name in names}
    groups = _cut("", names)
    while len(groups) < ROOMY:
        finer = {k: v for group in groups.items() for k, v in _opened(*group).items()}
        if len(finer) > ROOMY or finer.keys() == groups.keys():
            break
        groups = finer
    return groups


def _cut(prefix: str, names: list[str]) -> Groups:
    """By the next numbered module, else by layer. A number without siblings is part of a name."""
    groups: Groups = {}
    for name in names:
        step = _STEP.match(name, len(prefix))
        groups.setdefault(name[: step.end()] if step else name, []).append(name)
    siblings = Counter(map(_pattern, groups))
    cut: Groups = {}
    for key, group in groups.items():
        is_lone = siblings[_pattern(key)] == 1 and len(group) > FEW_TENSORS and key != prefix
        cut |= _opened(key, group) if is_lone and len(key) < 200 else {key: group}
    return cut


def _opened(key: str, names: list[str]) -> Groups:
    """A layer is not opened."""
    has_modules = any("." in name[len(key) :] or "/" in name[len(key) :] for name in names)
    return _cut(key, names) if has_modules else {key: names}


def _pattern(key: str) -> tuple[str, ...]:
    return tuple(_NUMBER.split(key)[::2])


def _facing(groups: Groups, takers: dict[str, int]) -> Groups:
    """Each source opposite the targets that take it; an unused one follows its sibling, if any."""
    heights, height = {}, -1.0
    of_siblings: dict[object, float] = {}
    for key, names in _in_order(groups).items():
        taken = [takers[name] for name in names if name in takers]
        height = sum(taken) / len(taken) if taken else of_siblings.get(_pattern(key), height)
        heights[key] = of_siblings[_pattern(key)] = height
    return {key: groups[key] for key in sorted(heights, key=heights.__getitem__)}


def _in_order(groups: Groups) -> Groups:
    """Siblings in the order of their numbers, on their own places. So a swap shows as a cross."""
    siblings: dict[object, list[str]] = {}
    for key in sorted(groups, key=natural_key, reverse=True):
        siblings.setdefault(_pattern(key), []).append(key)
    keys = [siblings[_pattern(key)].pop() for key in groups]
    return {key: groups[key] for key in keys}


def _merged(groups: Groups) -> list[Block]:
    runs, size = [list(groups)], 1
    if len(groups) > MOST:
        alike = [list(run) for _, run in groupby(groups, _pattern)]
        runs = alike if len(alike) < MERGED // 2 else runs
        size = -(-len(groups) // (MERGED - len(runs)))
    parts = (run[start : start + size] for run in runs for start in range(0, len(run), size))
    return [Block(_label(keys), [name for key in keys for name in groups[key]]) for keys in parts]


def _label(keys: list[str]) -> str:
    first, last = keys[0].rstrip("./") or keys[0], keys[-1].rstrip("./") or keys[-1]
    if len(keys) == 1:
        return first
    one, other = _NUMBER.split(first), _NUMBER.split(last)
    differing = [i for i, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1]]
    if len(set(map(_pattern, keys))) == len(differing) == 1:
        (at,) = differing
        if one[at].isdigit() and other[at] == str(int(one[at]) + len(keys) - 1):
            return "".join([*one[:at], f"{{{one[at]}..{other[at]}}}", *one[at + 1 :]])
    return f"{first} … {last}"
