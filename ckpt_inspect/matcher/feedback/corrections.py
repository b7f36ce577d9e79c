"""Take the entries that the user settled from an earlier mapping, and pin their layers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from ...entries import Doubt, Entry
from ...entries.derived import with_described
from ...mapping import Mapping as CheckpointMapping
from ...ops import Ops, Slice, Transpose
from ...ops.fitting import refit
from ...tensor import Tensor
from ..assign.pins import Pins
from ..assign.similarity import fit_of
from ..emit.entries import with_warning
from ..emit.layer_ops import way_between
from ..layer import Layer, Pair, Side


def settled_entries(
    start: CheckpointMapping, source: Mapping[str, Tensor], target: Mapping[str, Tensor]
) -> dict[str, Entry]:
    """The confirmed and kept entries that apply here, adapted if this model has other sizes."""
    settled = {}
    source = with_described(source, start.derived.values()) if start.derived else source
    for entry in start.entries:
        if not entry.is_settled or entry.target not in target:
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


def outdated(
    start: CheckpointMapping, settled: Mapping[str, Entry], entries: Mapping[str, Entry]
) -> Iterator[Entry]:
    """Mark for review each entry that replaces a confirmed one which no longer fits."""
    for old in start.entries:
        new = entries.get(old.target)
        if old.status == "confirmed" and old.target not in settled and new and new.is_filled:
            why = "The entry that you confirmed does not fit these checkpoints."
            yield with_warning(new, Doubt("conflict", why))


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
                is_plain = all(isinstance(op, Transpose | Slice) for op in entry.ops)
                if entry.status == "confirmed" and len(entry.shape) == 2 and is_plain:
                    pins.transposed[one] = sum(isinstance(op, Transpose) for op in entry.ops) == 1
    return pins


def _sliced_piece(entry: Entry, target: Layer, pieces: list[Layer]) -> list[Layer]:
    param = target.param_of(entry.target)
    for piece in pieces:
        plain = way_between([Pair(target, piece)], param) if fit_of(target, piece) else None
        if plain and _slice_starts(plain.ops) == _slice_starts(entry.ops):
            return [piece]
    return []


def _slice_starts(ops: Ops) -> list[int]:
    return [op.get("start") or 0 for op in ops if isinstance(op, Slice)]
