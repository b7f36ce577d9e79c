"""Take the entries that the user settled from an earlier mapping, and pin their layers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from ...checkpoint import Tensor
from ...mapping import Entry
from ...mapping import Mapping as CheckpointMapping
from ...ops.fitting import refit
from ..assign.pins import Pins
from ..assign.similarity import fit_of
from ..emit.layer_ops import way_between
from ..emit.training_state import OWN_VALUE
from ..emit.unpaired import NEW_HEAD
from ..layer import Layer, Pair, Side


def settled_entries(
    start: CheckpointMapping, source: Mapping[str, Tensor], target: Mapping[str, Tensor]
) -> dict[str, Entry]:
    """The confirmed and kept entries that apply here, adapted if this model has other sizes."""
    settled = {}
    for entry in start.entries:
        if not _is_a_persons(entry) or entry.target not in target:
            continue
        wanted = target[entry.target]
        if (entry.shape, entry.dtype) != (wanted.shape, wanted.dtype):
            entry = replace(entry, shape=wanted.shape, dtype=wanted.dtype)
        if entry.problem(source, suggest=False):
            known = start.source_tensors
            if not all(name in known and name in source for name in entry.sources):
                continue
            old, new = ([side[name].shape for name in entry.sources] for side in (known, source))
            if (ops := refit(entry.ops, old, new, wanted.shape)) is None:
                continue
            entry = replace(entry, ops=ops)
        settled[entry.target] = entry
    return settled


def _is_a_persons(entry: Entry) -> bool:
    is_proposed = entry.why.startswith(NEW_HEAD) or entry.why.endswith(OWN_VALUE)
    return entry.status == "confirmed" or (entry.status == "keep" and not is_proposed)


def outdated(
    start: CheckpointMapping, settled: Mapping[str, Entry], entries: Mapping[str, Entry]
) -> Iterator[Entry]:
    """Mark for review each entry that replaces a confirmed one which no longer fits."""
    for old in start.entries:
        new = entries.get(old.target)
        if old.status == "confirmed" and old.target not in settled and new and new.is_filled:
            why = f"The entry that you confirmed does not fit these checkpoints. {new.why}"
            yield replace(new, status="review", why=why)


def pins_from(entries: Iterable[Entry], target: Side, source: Side) -> Pins:
    """The pairs of layers that these entries imply. A kernel's entry wins over its bias's."""
    ours, theirs = target.layers_by_tensor(), source.layers_by_tensor()
    pins, taken = Pins([]), set[Layer]()
    for entry in sorted(entries, key=lambda entry: -len(entry.shape)):
        if entry.target not in ours or not entry.sources or not theirs.keys() >= set(entry.sources):
            continue
        pieces = sorted(ours[entry.target], key=lambda x: x.first_row)
        partners = [layer for name in entry.sources for layer in theirs[name]]
        if len(pieces) == 1 and len(entry.sources) == 1 < len(partners):
            partners = _sliced_piece(entry, pieces[0], partners)
        for one, other in (
            zip(pieces, partners, strict=True) if len(pieces) == len(partners) else ()
        ):
            if fit_of(one, other) > 0 and not {one, other} & taken:
                pins.given.append((one, other))
                taken |= {one, other}
                names = [op.name for op in entry.ops]
                if (
                    entry.status == "confirmed"
                    and len(entry.shape) == 2
                    and set(names) <= {"transpose", "slice"}
                ):
                    pins.transposed[one] = names.count("transpose") == 1
    return pins


def _sliced_piece(entry: Entry, target: Layer, pieces: list[Layer]) -> list[Layer]:
    param = target.param_of(entry.target)
    starts = [op.get("start") or 0 for op in entry.ops if op.name == "slice"]
    for piece in pieces:
        plain = way_between([Pair(target, piece)], param) if fit_of(target, piece) else None
        if plain and [op["start"] for op in plain.ops if op.name == "slice"] == starts:
            return [piece]
    return []
