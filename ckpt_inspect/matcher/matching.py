"""Match the decoded sides by names, shapes and order: parse, assign, judge and emit."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..checkpoint import Checkpoint
from ..entries import Derived
from ..entries.derived import in_order, with_described
from ..mapping import Entry
from . import vocabulary
from .assign.pins import Pins
from .computed.decoded_sides import DecodedSides
from .computed.folds import Folds
from .computed.norm_offsets import with_norm_offsets
from .computed.padding import with_padded_vocabulary
from .computed.stacked_targets import stack_blocks
from .emit import training_state
from .emit.entries import EntryWriter
from .emit.unpaired import UnpairedTargets
from .feedback import corrections, hints
from .feedback.propagation import propagate
from .judge.orientation import settle_orientations
from .judge.pairing import pair_layers
from .layer import Pair, Side
from .parse.sides import read_sides
from .thinning import Thinned, repeated, thinned


def match(
    sides: DecodedSides,
    whole: Checkpoint,
    aliases: dict[str, str],
    settled: dict[str, Entry],
    order: tuple[Sequence[str], Sequence[str]] | None,
    derived: dict[str, Derived],
) -> tuple[Matching, dict[str, Entry]]:
    """An entry for each decoded target. Adds to `derived` what they need."""
    thin = None if aliases else thinned(sides.target, sides.source)
    if thin and all(thin[0].index(name) < 0 for name in settled):
        matching, tried = Matching(sides, aliases, settled, order, thin), dict(derived)
        entries = matching.entries(whole, tried)
        if (rest := repeated(entries, *thin)) is not None:
            derived |= tried
            return matching, entries | by_target(rest)
    matching = Matching(sides, aliases, settled, order)
    return matching, matching.entries(whole, derived)


class Matching:
    """Pairs the layers of the decoded sides, and writes an entry for each decoded target."""

    def __init__(
        self,
        sides: DecodedSides,
        aliases: dict[str, str],
        settled: dict[str, Entry],
        order: tuple[Sequence[str], Sequence[str]] | None,
        thin: tuple[Thinned, Thinned] | None = None,
    ) -> None:
        self._sides, self._aliases, self._settled = sides, aliases, settled
        target, source = (x.checkpoint for x in thin) if thin else (sides.target, sides.source)
        self.ours, self.theirs = read_sides(target, source, aliases, order, sides.plain_names)
        self.thin = thin

    def entries(self, whole: Checkpoint, derived: dict[str, Derived]) -> dict[str, Entry]:
        ours, theirs, settled = self.ours, self.theirs, self._settled
        hinted = hints.exact_entries(self._aliases, theirs.checkpoint, ours.checkpoint)
        pinned = _as_weights(settled, theirs, self._sides.source_weights(), derived)
        pins = corrections.pins_from([*pinned, *hinted.values()], ours, theirs)
        self.pairs = pairs = _pair(ours, theirs, pins, settled)
        settle_orientations(pairs, ours, theirs, pins.transposed)

        self.writer = EntryWriter(pairs, ours, theirs, settled)
        entries = hinted | by_target(self.writer.entries()) | settled
        for name, entry in hinted.items():
            if entries[name].sources != entry.sources and name not in settled:
                entries[name] = entry
        overruled = hints.overruled(entries.values(), self._aliases, ours.checkpoint, settled)
        entries |= by_target(overruled)
        excluded = (t for name, t in whole.items() if name not in self._sides.stored_source)
        entries |= by_target(UnpairedTargets(ours, theirs, pairs, entries, excluded).fill())
        training_state.choose_raw_or_average(entries, ours, theirs, settled)

        folds = Folds(ours, theirs, pairs, entries)
        entries |= by_target(folds.entries()) | settled
        derived |= {one.name: one for one in folds.derived if one.name not in derived}
        entries |= by_target(with_norm_offsets(ours, theirs, pairs, entries)) | settled
        entries |= by_target(with_padded_vocabulary(ours, theirs, entries)) | settled
        if settled:
            propagate(
                entries, settled, with_described(whole, in_order([*derived.values()]).values())
            )
        entries |= by_target(training_state.state_entries(ours, theirs, entries))
        stack_blocks(entries, ours, derived)
        return entries


def by_target(entries: Iterable[Entry]) -> dict[str, Entry]:
    return {entry.target: entry for entry in entries}


def _as_weights(
    settled: dict[str, Entry], source: Side, decoded: dict[str, str], derived: dict[str, Derived]
) -> list[Entry]:
    """Replace each average, slot, stored part or fold by its weight: only weights are paired."""

    def weight(name: str) -> str:
        while name not in source.parts and name in derived and derived[name].sources:
            name = derived[name].sources[0]
        name = decoded.get(name, name)
        return (name in source.parts and source.parts[name].owner) or name

    return [replace(e, sources=tuple(map(weight, e.sources))) for e in settled.values()]


def _pair(target: Side, source: Side, pins: Pins, settled: dict[str, Entry]) -> list[Pair]:
    given = {layer for layer, _ in pins.given}
    open_layers = [x for x in target.layers if x in given or x.main.name not in settled]
    remaining = replace(target, layers=open_layers)
    pairs = pair_layers(remaining, source, pins)
    if len(open_layers) == len(target.layers):
        target.layers = remaining.layers
    target.in_run_order = remaining.in_run_order
    if target.framework in vocabulary.SAVES_RECURRENT_TWICE:
        paired = {pair.target for pair in pairs}
        again = [
            replace(side, layers=[x for x in side.layers if x.twin and x not in paired])
            for side in (remaining, source)
        ]
        pairs += pair_layers(again[0], again[1], Pins([]))
    return pairs
