"""Repeated layers: names that differ only in which block they belong to."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

_NUMBER = re.compile(r"([0-9]{1,9})")
_COUNTED = re.compile(r"(?<![A-Za-z0-9])([0-9]{1,9})(?![A-Za-z0-9])")

Family = tuple[str, ...]


def natural_key(name: str) -> list[tuple[str, int]]:
    """Sorts `layer_2` before `layer_10`."""
    pieces = _NUMBER.split(name)
    return list(zip(pieces[::2], [*map(int, pieces[1::2]), -1], strict=True))


def split_leaf(name: str) -> tuple[str, str]:
    """The module with its closing separator, and the last name."""
    cut = max(name.rfind("."), name.rfind("/")) + 1
    return name[:cut], name[cut:]


@lru_cache(maxsize=1 << 17)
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


def folded(names: Sequence[str]) -> str:
    """One label for names of one family: `h.{0..11}.attn.q.weight`."""
    if len(set(names)) == 1:
        return names[0]
    texts = family_of(names[0])
    columns = zip(*(split_indices(name)[1] for name in names), strict=True)
    ranges = [as_range(sorted(set(column))) for column in columns]
    return "".join(text + numbers for text, numbers in zip(texts, [*ranges, ""], strict=True))


def as_range(numbers: list[int]) -> str:
    if len(numbers) == 1:
        return str(numbers[0])
    if numbers[-1] - numbers[0] + 1 == len(numbers):
        return f"{{{numbers[0]}..{numbers[-1]}}}"
    shown = numbers if len(numbers) <= 4 else [*numbers[:2], "…", numbers[-1]]
    return "{" + ",".join(map(str, shown)) + "}"
