"""Find whole blocks of a series that no entry takes, as when the target is a shallower model."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping

from ..naming.families import as_range
from ..tensor import Tensor

_INDEX = re.compile(r"(?<![0-9])[0-9]{1,9}(?=[./])")


def unused_blocks(unused: Collection[str], stored: Mapping[str, Tensor]) -> list[str]:
    """One sentence for each series. A block counts if another block's like is in use."""
    spare = [stored[name] for name in unused if stored[name].size > 1 and _INDEX.search(name)]
    if not spare:
        return []
    starts = tuple({next(_blocks(tensor.name))[0] for tensor in spare})
    used = [t for name, t in stored.items() if name.startswith(starts) and name not in unused]
    forms = {(_INDEX.sub("#", tensor.name), tensor.shape) for tensor in used}
    in_use = {block for tensor in used for block in _blocks(tensor.name)}
    series: dict[str, set[int]] = {}
    for tensor in spare:
        block = next((block for block in _blocks(tensor.name) if block not in in_use), None)
        if block and (_INDEX.sub("#", tensor.name), tensor.shape) in forms:
            series.setdefault(_INDEX.sub("*", block[0]), set()).add(block[1])
    return [
        f"No target takes anything from the source's {start}{as_range(sorted(numbers))}, "
        "though it takes the other blocks of that series."
        for start, numbers in series.items()
    ]


def _blocks(name: str) -> Iterator[tuple[str, int]]:
    """The blocks that hold a tensor, outermost first: the start of their name, and their index."""
    return ((name[: found.start()], int(found[0])) for found in _INDEX.finditer(name))
