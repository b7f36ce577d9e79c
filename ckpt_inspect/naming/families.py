"""Repeated layers: names that differ only in which block they belong to."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from math import prod
from operator import itemgetter

_NUMBER = re.compile(r"([0-9]{1,9})")
_COUNTED = re.compile(r"(?<![A-Za-z0-9])([0-9]{1,9})(?![A-Za-z0-9])")
_RUNS_SHOWN = 5

Family = tuple[str, ...]


def natural_key(name: str) -> list[tuple[str, int]]:
    """Sorts `layer_2` before `layer_10`."""
    pieces = _NUMBER.split(name)
    return list(zip(pieces[::2], [*map(int, pieces[1::2]), -1], strict=True))


def split_leaf(name: str) -> tuple[str, str]:
    """The module with its closing separator, and the last name."""
    cut = max(name.rfind("."), name.rfind("/")) + 1
    return name[:cut], name[cut:]


@lru_cache(maxsize=1 << 18)
def split_indices(name: str) -> tuple[Family, tuple[int, ...]]:
    """The text around a name's block indices, and those indices.

    A number in the layer's own name (`conv2`, `mlp.0`) says which layer of the block it is, so it
    counts as an index only when it stands alone and no block index comes before it.
    """
    dotted = name.replace("/", ".")
    cut = dotted.rfind(".", 0, max(dotted.rfind("."), 0)) + 1
    pieces = _NUMBER.split(name[:cut])
    own = [name[cut:]] if len(pieces) > 1 else _COUNTED.split(name[cut:], maxsplit=1)
    pieces = [*pieces[:-1], pieces[-1] + own[0], *own[1:]]
    return tuple(pieces[::2]), tuple(map(int, pieces[1::2]))


def family_of(name: str) -> Family:
    return split_indices(name)[0]


def families(names: Iterable[str]) -> dict[Family, list[str]]:
    """Names grouped by family, in order of first appearance; each group in index order."""
    groups: dict[Family, list[str]] = {}
    for name in names:
        groups.setdefault(family_of(name), []).append(name)
    return {key: sorted(group, key=lambda n: split_indices(n)[1]) for key, group in groups.items()}


def folded(names: Sequence[str], *, in_order: bool = False) -> str:
    """One label for names of one family: `h.{0..11}.attn.q.weight`.

    With `in_order`, the numbers are given as the names have them, such as `{11..0}`.
    """
    texts = family_of(names[0])
    indices = list(dict.fromkeys(map(itemgetter(1), map(split_indices, names))))
    if len(indices) == 1:
        return names[0]
    columns = [list(dict.fromkeys(map(itemgetter(at), indices))) for at in range(len(texts) - 1)]
    ranges = [as_range(column if in_order else sorted(column)) for column in columns]
    if prod(map(len, columns)) > len(indices):  # not every combination occurs
        for place in range(1, len(columns)):
            ranges[place] = _ragged(indices, place) or ranges[place]
    return "".join(text + numbers for text, numbers in zip(texts, [*ranges, ""], strict=True))


def _ragged(indices: list[tuple[int, ...]], place: int) -> str:
    """The label of an inner index, if its numbers depend on the outer ones."""
    inner: dict[tuple[int, ...], set[int]] = defaultdict(set)
    for each in indices:
        inner[each[:place]].add(each[place])
    every = set().union(*inner.values())
    if all(numbers == every for numbers in inner.values()):
        return ""
    first = min(every)
    if all(max(numbers) - first + 1 == len(numbers) for numbers in inner.values()):
        return f"{{{first}..n}}"
    return f"{{some of {first}..{max(every)}}}"


def as_range(numbers: list[int]) -> str:
    """`{0..11}`, `{1,4,…,34}` for an even stride, `{0,1,3..5}`, or else `{9 of 0..40}`."""
    if len(numbers) == 1:
        return str(numbers[0])
    first, last = numbers[0], numbers[-1]
    steps = {b - a for a, b in pairwise(numbers)}
    if steps in ({1}, {-1}):
        return f"{{{first}..{last}}}"
    if len(steps) == 1 and len(numbers) > 4:
        return f"{{{first},{numbers[1]},…,{last}}}"
    runs = [[first]]
    for before, number in pairwise(numbers):
        if abs(number - before) != 1:
            runs.append([])
        runs[-1].append(number)
    if len(runs) > _RUNS_SHOWN:
        return f"{{{len(numbers)} of {first}..{last}}}"
    shown = (f"{r[0]}..{r[-1]}" if len(r) > 2 else ",".join(map(str, r)) for r in runs)
    return "{" + ",".join(shown) + "}"
