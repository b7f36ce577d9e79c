"""Find whole blocks of a series that no entry takes, as when the target is a shallower model."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from functools import cache

from ..dtypes import Shape
from ..naming.families import as_range
from ..tensor import Tensor

_INDEX = re.compile(r"(?<![0-9])[0-9]{1,9}(?=[./])")


def unused_blocks(
    unused: Collection[str], stored: Mapping[str, Tensor], sorted_names: Sequence[str]
) -> list[str]:
    """One sentence for each series. A block counts if another block's like is in use."""
    spare = [stored[name] for name in unused if stored[name].size > 1 and _INDEX.search(name)]
    if not spare:
        return []
    sorted_unused = sorted(unused)

    @cache
    def is_in_use(block: str) -> bool:
        return len(_under(block, sorted_names)) > len(_under(block, sorted_unused))

    @cache
    def has_used_like(texts: tuple[str, ...], shape: Shape) -> bool:
        near = map(sorted_names.__getitem__, _under(texts[0], sorted_names))
        alike = (name for name in near if name.endswith(texts[-1]) and name not in unused)
        return any(stored[n].shape == shape and tuple(_INDEX.split(n)) == texts for n in alike)

    series: dict[str, set[int]] = {}
    for tensor in spare:
        name = tensor.name
        indices = _INDEX.finditer(name)  # of the blocks that hold it, outermost first
        idle = next((index for index in indices if not is_in_use(name[: index.end() + 1])), None)
        if idle and has_used_like(tuple(_INDEX.split(name)), tensor.shape):
            series.setdefault(_INDEX.sub("*", name[: idle.start()]), set()).add(int(idle[0]))
    return [
        f"No target takes anything from the source's {start}{as_range(sorted(numbers))}, "
        "though it takes the other blocks of that series."
        for start, numbers in series.items()
    ]


def _under(start: str, names: Sequence[str]) -> range:
    """The places of the sorted names that start so."""
    return range(bisect_left(names, start), bisect_left(names, start + "\U0010ffff"))
