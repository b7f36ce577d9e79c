"""Run the matcher's stages in order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from ..checkpoint import Checkpoint
from ..mapping import Entry, Mapping, MappingLike, as_mapping
from ..opening import open_argument
from . import vocabulary
from .assign.pins import Pins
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
    start = Mapping(()) if start is None else as_mapping(start, "start")
    source = hints.selected(whole, include, exclude)
    aliases = hints.aliases(source, target, rename)
    settled = corrections.settled_entries(start, whole, target)
    ours, theirs = read_sides(target, source, aliases, order)

    hinted = hints.exact_entries(aliases, source, target)
    pins = corrections.pins_from([*_as_weights(settled, theirs), *hinted.values()], ours, theirs)
    pairs = _pair(ours, theirs, pins, settled)
    settle_orientations(pairs, ours, theirs, pins.transposed)

    writer = EntryWriter(pairs, ours, theirs, settled)
    entries = hinted | _by_target(writer.entries()) | settled
    for name, entry in hinted.items():
        if entries[name].sources != entry.sources and name not in settled:
            entries[name] = entry
    entries |= _by_target(hints.overruled(entries.values(), aliases, target, settled))
    excluded = (tensor for name, tensor in whole.items() if name not in source)
    entries |= _by_target(UnpairedTargets(ours, theirs, pairs, entries, excluded).fill())
    training_state.choose_raw_or_average(entries, ours, theirs, settled)
    propagate(entries, settled, whole)
    entries |= _by_target(corrections.outdated(start, settled, entries))
    entries |= _by_target(training_state.state_entries(ours, theirs, entries))

    advisor = CandidateFinder(
        ours, theirs, writer.layers, writer.ambiguities, by_names=dict(entries)
    )
    if values or (values is None and share_values(source, target)):
        unsettled = [entry for name, entry in entries.items() if name not in settled]
        entries |= _by_target(ValueMatcher(source, target).settle(unsettled, advisor.candidates))
    return Mapping(
        (entries[name] for name in target),
        source_tensors=whole,
        reasons=_reasons(whole, theirs, pairs),
        source_framework=whole.framework,
        target_framework=target.framework,
        advisor=advisor,
    )


def _by_target(entries: Iterable[Entry]) -> dict[str, Entry]:
    return {entry.target: entry for entry in entries}


def _as_weights(settled: dict[str, Entry], source: Side) -> list[Entry]:
    """Replace each average or slot by its weight, since only weights are paired."""
    owners = {name: part.owner for name, part in source.parts.items() if part.owner}
    return [
        replace(e, sources=tuple(owners.get(n, n) for n in e.sources)) for e in settled.values()
    ]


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


def _reasons(whole: Checkpoint, source: Side, pairs: list[Pair]) -> dict[str, str]:
    reasons = {name: "left out by include or exclude" for name in whole if name not in source.parts}
    reasons |= {
        n: training_state.REASONS[p.kind] for n, p in source.parts.items() if p.kind != "weights"
    }
    for pair in pairs:
        for param, tensor in pair.source.tensors.items():
            if param not in pair.target.tensors:
                reasons[tensor.name] = (
                    f"its layer has no {param} in the target, so outputs can differ"
                )
    return reasons
