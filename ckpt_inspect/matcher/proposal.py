"""Run the matcher's stages in order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from ..checkpoint import Checkpoint
from ..computing import with_derived
from ..entries import Derived
from ..entries.derived import in_order, with_described
from ..mapping import Entry, Mapping, MappingLike, as_mapping
from ..opening import open_argument
from . import vocabulary
from .assign.pins import Pins
from .computed.completeness import doubt_incomplete
from .computed.decoded_sides import DecodedSides
from .computed.encoded_targets import stored_entries
from .computed.folds import Folds
from .computed.norm_offsets import with_norm_offsets
from .computed.padding import with_padded_vocabulary
from .computed.stacked_targets import stack_blocks
from .emit import training_state
from .emit.candidates import CandidateFinder
from .emit.entries import EntryWriter
from .emit.unpaired import UnpairedTargets
from .feedback import corrections, hints
from .feedback.propagation import propagate
from .judge.orientation import settle_orientations
from .judge.pairing import pair_layers
from .layer import Pair, Side
from .parse.sides import read_sides
from .values.matching import ValueMatcher, share_values


def propose(
    source: Any,
    target: Any,
    *,
    start: MappingLike | None = None,
    rename: hints.Renames | None = None,
    include: hints.Patterns | None = None,
    exclude: hints.Patterns | None = None,
    order: tuple[Sequence[str], Sequence[str]] | None = None,
    values: bool | None = None,
) -> Mapping:
    """Propose where each target tensor comes from. Both sides are anything that `open` takes.

    start: a mapping whose confirmed and kept entries stay, and are applied to similar layers.
        It can be one made for a smaller model of the same kind.
    rename: source names, prefixes or patterns (`layers.{i}.*`) with the target's for them, as a
        dict or a CSV file of two columns.
    include, exclude: names, prefixes or patterns of the source tensors to use or to pass over.
    order: the source's and the target's tensor names in the order in which they run.
    values: whether to compare values, for two sides that hold the same trained weights. By
        default a few small tensors are read to find out.
    """
    hints.check_forms(rename, include, exclude, order)
    target = open_argument("target", target)
    whole = open_argument("source", source, like=target)
    start = Mapping(()) if start is None else as_mapping(start, "start").with_names_of(whole)
    sides = DecodedSides(target, hints.selected(whole, include, exclude))
    aliases = hints.aliases(sides.names_to_rename(), target, rename)
    given = corrections.settled_entries(start, whole, target)
    derived = {one.name: one for one in sides.theirs.derived}
    kept = start.derivation(name for entry in given.values() for name in entry.sources)
    derived |= {one.name: one for one in kept}

    matching = _Matching(sides, sides.as_weight_names(aliases), sides.as_weights(given), order)
    entries = matching.by_names(whole, derived)
    entries |= _by_target(corrections.outdated(start, given, entries))
    by_names = dict(entries)
    source = with_derived(whole, in_order([*derived.values()]).values())
    ours, theirs, writer = matching.ours, matching.theirs, matching.writer
    advisor = CandidateFinder(
        ours, theirs, writer.layers, writer.ambiguities, by_names, source, sides.ours.steps
    )
    if values or (values is None and share_values(sides.source, sides.target)):
        searched = ValueMatcher(sides.source, sides.target, source)
        entries |= _by_target(searched.settle(matching.unsettled(entries), advisor.candidates))

    entries |= _by_target(stored_entries(sides, entries)) | given
    entries = {name: entries[name] for name in target}
    for step in (sides.refused, sides.explained):
        entries |= _by_target(step(e for e in entries.values() if e.target not in given))
    entries |= _by_target(doubt_incomplete(entries.values(), sides, ours, theirs, derived))
    by_names |= {name: entries[name] for name in entries.keys() - by_names.keys()}
    return Mapping(
        entries.values(),
        source_tensors=whole,
        derived=derived.values(),
        reasons=_reasons(whole, sides, theirs, matching.pairs),
        source_framework=whole.framework,
        target_framework=target.framework,
        loading_advice=target.description.loading_advice,
        advisor=advisor,
    )


class _Matching:
    """Pairs the layers of the decoded sides, and writes an entry for each decoded target."""

    def __init__(
        self,
        sides: DecodedSides,
        aliases: dict[str, str],
        settled: dict[str, Entry],
        order: tuple[Sequence[str], Sequence[str]] | None,
    ) -> None:
        self._sides, self._aliases, self._settled = sides, aliases, settled
        self.ours, self.theirs = read_sides(
            sides.target, sides.source, aliases, order, sides.plain_names
        )

    def by_names(self, whole: Checkpoint, derived: dict[str, Derived]) -> dict[str, Entry]:
        """Adds to `derived` what the entries need."""
        ours, theirs, settled = self.ours, self.theirs, self._settled
        hinted = hints.exact_entries(self._aliases, theirs.checkpoint, ours.checkpoint)
        pinned = _as_weights(settled, theirs, self._sides.source_weights(), derived)
        pins = corrections.pins_from([*pinned, *hinted.values()], ours, theirs)
        self.pairs = pairs = _pair(ours, theirs, pins, settled)
        settle_orientations(pairs, ours, theirs, pins.transposed)

        self.writer = EntryWriter(pairs, ours, theirs, settled)
        entries = hinted | _by_target(self.writer.entries()) | settled
        for name, entry in hinted.items():
            if entries[name].sources != entry.sources and name not in settled:
                entries[name] = entry
        overruled = hints.overruled(entries.values(), self._aliases, ours.checkpoint, settled)
        entries |= _by_target(overruled)
        excluded = (t for name, t in whole.items() if name not in self._sides.stored_source)
        entries |= _by_target(UnpairedTargets(ours, theirs, pairs, entries, excluded).fill())
        training_state.choose_raw_or_average(entries, ours, theirs, settled)

        folds = Folds(ours, theirs, pairs, entries)
        entries |= _by_target(folds.entries()) | settled
        derived |= {one.name: one for one in folds.derived if one.name not in derived}
        entries |= _by_target(with_norm_offsets(ours, theirs, pairs, entries)) | settled
        entries |= _by_target(with_padded_vocabulary(ours, theirs, entries)) | settled
        if settled:
            propagate(
                entries, settled, with_described(whole, in_order([*derived.values()]).values())
            )
        entries |= _by_target(training_state.state_entries(ours, theirs, entries))
        stack_blocks(entries, ours, derived)
        return entries

    def unsettled(self, entries: dict[str, Entry]) -> list[Entry]:
        return [entry for name, entry in entries.items() if name not in self._settled]


def _by_target(entries: Iterable[Entry]) -> dict[str, Entry]:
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


def _reasons(
    whole: Checkpoint, sides: DecodedSides, source: Side, pairs: list[Pair]
) -> dict[str, str]:
    reasons = {n: "left out by include or exclude" for n in whole if n not in sides.stored_source}
    reasons |= {
        n: training_state.REASONS[p.kind] for n, p in source.parts.items() if p.kind != "weights"
    }
    for pair in pairs:
        for param, tensor in pair.source.tensors.items():
            if param not in pair.target.tensors:
                reasons[tensor.name] = (
                    f"its layer has no {param} in the target, so outputs can differ"
                )
    return reasons | sides.unused_reasons()
