"""Carry the versions and the extra state of torch modules over, if they stay the same modules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..checkpoint import Checkpoint
from ..formats.module_states import (
    DOCUMENT,
    EXTRA_STATE,
    ModuleStates,
    TensorNamed,
    with_tensors,
)
from ..mapping import Mapping
from .output.writing import Output


def with_module_states(
    output: Output, source: Checkpoint, mapping: Mapping, *, with_extra: bool
) -> tuple[Output, tuple[str, ...]]:
    """Also gives the source's names of the extra states that the output now holds.

    They belong to a module's class, so they are kept only if no more than a prefix changes.
    """
    known, carried = source.description.known(DOCUMENT), ModuleStates()
    pairs = [(e.sources[0], e.target) for e in mapping.entries if len(e.sources) == 1]
    if not (known and pairs and output.writer.is_state_dict):
        return output, ()
    old, new = _prefixes(*pairs[0])
    if not all(a.startswith(old) and b == new + a.removeprefix(old) for a, b in pairs):
        return output, ()

    def moved(name: str) -> str:
        return new + name.removeprefix(old)

    carried.versions = {moved(p): v for p, v in known["versions"].items() if p.startswith(old)}
    taken, written = [], {name for name, _ in pairs}
    dropped = _modules_of(list(source)) - _modules_of(list(written))
    for path, state in known["extra"].items() if with_extra else ():
        with_tensors(state, (inside := set[str]()).add)
        is_whole = inside <= written and not (inside and output.shard_bytes)
        if path.startswith(old) and path not in dropped and is_whole:
            carried.extra[moved(path)] = with_tensors(state, lambda name: TensorNamed(moved(name)))
            taken.append(path + EXTRA_STATE)
    return replace(output, modules=carried), tuple(taken)


def _prefixes(source: str, target: str) -> tuple[str, str]:
    """What is left of two names without the parts at their ends that agree."""
    old, new = source.split("."), target.split(".")
    while old and new and old[-1] == new[-1]:
        del old[-1], new[-1]
    return "".join(f"{part}." for part in old), "".join(f"{part}." for part in new)


def _modules_of(names: Sequence[str]) -> set[str]:
    return {name[: at + 1] for name in names for at, letter in enumerate(name) if letter == "."}
