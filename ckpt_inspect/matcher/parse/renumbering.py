"""Shift block numbers where one side counts from 0 and the other from 1."""

from __future__ import annotations

from collections.abc import Sequence

from .. import words
from ..layer import Layer
from ..words import Path

Series = dict[tuple[Path, str], dict[int, str]]  # parent and stem, to each number's segment


def renumber(sources: Sequence[Layer], targets: Sequence[Layer]) -> None:
    """Give a source series the target's numbers, where the two differ only in their start."""
    ours, theirs = _series(sources), _series(targets)
    forms: dict[str, dict[tuple[int, ...], dict[int, str]]] = {}
    for (_, stem), members in theirs.items():
        forms.setdefault(stem, {})[tuple(sorted(members))] = members
    renamed: dict[Path, str] = {}
    unmoved = set()
    for (parent, stem), members in ours.items():
        numbers, known = tuple(sorted(members)), forms.get(stem, {})
        shifted = [form for form in known if _is_shifted(numbers, form)]
        # Two bare indices are too common to be taken for a shifted series.
        if numbers not in known and len(shifted) == 1 and (stem or len(numbers) > 2):
            for old, new in zip(numbers, shifted[0], strict=True):
                renamed[(*parent, members[old])] = known[shifted[0]][new]
        else:
            unmoved.add((parent, numbers))
    # `conv1..3` and `bn1..3` of one module are both shifted, or neither is.
    for (parent, _), members in ours.items():
        if (parent, tuple(sorted(members))) in unmoved:
            for segment in members.values():
                renamed.pop((*parent, segment), None)
    for layer in sources if renamed else ():
        path = layer.path
        layer.path = tuple(renamed.get(path[: at + 1], s) for at, s in enumerate(path))
        if layer.path != path:
            layer.is_renumbered = True
            layer.read_path()


def _series(layers: Sequence[Layer]) -> Series:
    found: Series = {}
    starts = {layer.path[:end] for layer in layers for end in range(1, len(layer.path) + 1)}
    for start in starts:
        if len(numbers := words.numbers(start[-1])) == 1:
            found.setdefault((start[:-1], words.template(start[-1])), {})[numbers[0]] = start[-1]
    return found


def _is_shifted(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    if len(one) != len(other) or len(one) < 2 or set(one).isdisjoint(other):
        return False
    return len({a - b for a, b in zip(one, other, strict=True)}) == 1
