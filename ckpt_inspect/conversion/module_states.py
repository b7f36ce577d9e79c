"""Choose the versions and the extra state of torch modules that a written state dict gets."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from ..checkpoint import Checkpoint
from ..mapping import Mapping
from ..module_states import (
    DOCUMENT,
    EXTRA_STATE,
    ModuleStates,
    TensorNamed,
    tensors_in,
    with_tensors,
)
from .output.writing import Output
from .report import some_of


@dataclass
class Carried:
    """`taken` and `lost` are the source's names of extra states that are written, and are not."""

    states: ModuleStates = field(default_factory=ModuleStates)
    taken: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def carry(
    output: Output,
    source: Checkpoint,
    mapping: Mapping,
    target: Checkpoint | None,
    written: Collection[str],
    *,
    with_extra: bool,
) -> Carried:
    """The source's where the modules stay the same, and the target's own for the rest."""
    theirs, ours, carried = _states_of(source) or ModuleStates(), _states_of(target), Carried()

    def fits(state: object) -> bool:
        inside = tensors_in(state)
        return all(name in written for name in inside) and not (inside and output.shard_bytes)

    if output.writer.is_state_dict and (prefixes := _only_change(mapping)):
        old, new = prefixes

        def moved(name: str) -> str:
            return new + name.removeprefix(old)

        versions = {moved(p): facts for p, facts in theirs.versions.items() if p.startswith(old)}
        carried.states.versions = versions
        used = _modules_of(name for entry in mapping.entries for name in entry.sources)
        dropped = _modules_of(source) - used
        for path, state in theirs.extra.items() if with_extra else ():
            state = with_tensors(state, lambda name: TensorNamed(moved(name)))
            is_wanted = ours is None or moved(path) in ours.paths
            if path.startswith(old) and path not in dropped and is_wanted and fits(state):
                carried.states.extra[moved(path)] = state
                carried.taken.append(path + EXTRA_STATE)
    keys = (path + EXTRA_STATE for path in theirs.paths)
    carried.lost = [key for key in keys if key not in carried.taken and key not in source]
    if output.writer.is_state_dict and ours is not None:
        carried.states.versions = ours.versions | carried.states.versions
        held = carried.states.extra
        needed = [p for p in ours.paths if p not in held and p + EXTRA_STATE not in written]
        held |= (own := {p: s for p, s in ours.extra.items() if p in needed and fits(s)})
        found = {
            "Extra state that keeps the target's own value": list(own),
            "Extra state that a strict load will miss": [p for p in needed if p not in own],
        }
        carried.notes = [
            f"{what}: {some_of([path + EXTRA_STATE for path in paths])}."
            for what, paths in found.items()
            if paths
        ]
    return carried


def _states_of(checkpoint: Checkpoint | None) -> ModuleStates | None:
    known = {} if checkpoint is None else checkpoint.description.known(DOCUMENT)
    return ModuleStates(**known) if known else None


def _only_change(mapping: Mapping) -> tuple[str, str] | None:
    """The old and the new prefix, if no more of the names changes. Then the classes are alike."""
    pairs = [(e.sources[0], e.target) for e in mapping.entries if len(e.sources) == 1]
    if not pairs:
        return None
    before, after = (name.split(".") for name in pairs[0])
    while before and after and before[-1] == after[-1]:
        del before[-1], after[-1]
    old, new = ("".join(f"{part}." for part in parts) for parts in (before, after))
    is_all = all(a.startswith(old) and b == new + a.removeprefix(old) for a, b in pairs)
    return (old, new) if is_all else None


def _modules_of(names: Iterable[str]) -> set[str]:
    return {name[: at + 1] for name in names for at, letter in enumerate(name) if letter == "."}
