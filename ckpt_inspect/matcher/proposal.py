"""Run the matcher's stages in order."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from ..checkpoint import Checkpoint
from ..computing import with_derived
from ..entries.derived import in_order
from ..mapping import Mapping, MappingLike, as_mapping
from ..opening import open_argument
from .computed.adapter_scales import with_adapter_scales
from .computed.completeness import doubt_incomplete
from .computed.decoded_sides import DecodedSides
from .computed.encoded_targets import stored_entries
from .emit import training_state
from .emit.candidates import CandidateFinder
from .feedback import corrections, hints
from .layer import Pair, Side
from .matching import by_target, match
from .thinning import RepeatingFinder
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

    settled = sides.as_weights(given)
    matching, entries = match(sides, whole, sides.as_weight_names(aliases), settled, order, derived)
    entries |= by_target(corrections.outdated(start, given, entries))
    by_names = dict(entries)
    source = with_derived(whole, in_order([*derived.values()]).values())
    ours, theirs, writer = matching.ours, matching.theirs, matching.writer
    advisor = (partial(RepeatingFinder, matching.thin) if matching.thin else CandidateFinder)(
        ours, theirs, writer.layers, writer.ambiguities, by_names, source, sides.ours.steps
    )
    if values or (values is None and share_values(sides.source, sides.target)):
        unsettled = [entry for name, entry in entries.items() if name not in settled]
        searched = ValueMatcher(sides.source, sides.target, source)
        entries |= by_target(searched.settle(unsettled, advisor.candidates))

    entries |= by_target(stored_entries(sides, entries)) | given
    entries = {name: entries[name] for name in target}
    entries |= by_target(with_adapter_scales(entries, target, whole))
    for step in (sides.refused, sides.explained):
        entries |= by_target(step(e for e in entries.values() if e.target not in given))
    entries |= by_target(doubt_incomplete(entries.values(), sides, ours, theirs, derived))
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
