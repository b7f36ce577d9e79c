"""Learn from what a person has settled: which layers pair, how indices shift, which ops apply."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..checkpoint import Tensor
from ..dtypes import Array
from ..mapping import Entry
from ..mapping import Mapping as CheckpointMapping
from ..mapping.siblings import repeat, with_ops_of
from ..naming.families import families, family_of
from ..ops.fitting import refit
from . import words
from .layer import Layer, Pair, Side
from .likeness import Layers, codes, fit_of
from .repeats import ranks
from .wiring import wire

LEARNED = "It follows your correction of {}."


@dataclass
class Pins:
    """Pairs of a target and a source layer that are given."""

    given: list[tuple[Layer, Layer]]
    turned: dict[Layer, bool] = field(default_factory=dict)


def settled_entries(
    start: CheckpointMapping, source: Mapping[str, Tensor], target: Mapping[str, Tensor]
) -> dict[str, Entry]:
    """The confirmed and kept entries that apply here, adapted if this model has other sizes."""
    settled = {}
    for entry in start.entries:
        if entry.status not in ("confirmed", "keep") or entry.target not in target:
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


def pieces_by_tensor(side: Side) -> dict[str, list[Layer]]:
    found: dict[str, list[Layer]] = {}
    for layer in side.layers:
        for tensor in layer.tensors.values():
            found.setdefault(tensor.name, []).append(layer)
    return found


def pins_from(entries: Iterable[Entry], target: Side, source: Side) -> Pins:
    """Kernels first, so that a stray bias does not decide for its layer."""
    ours, theirs = pieces_by_tensor(target), pieces_by_tensor(source)
    pins, taken = Pins([]), set()
    for entry in sorted(entries, key=lambda entry: -len(entry.shape)):
        if entry.target not in ours or not entry.sources or not set(entry.sources) <= set(theirs):
            continue
        pieces = sorted(ours[entry.target], key=lambda x: x.rows.start if x.rows else 0)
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
                    pins.turned[one] = names.count("transpose") == 1
    return pins


def _sliced_piece(entry: Entry, target: Layer, pieces: list[Layer]) -> list[Layer]:
    role = next(role for role, tensor in target.tensors.items() if tensor.name == entry.target)
    starts = [op.get("start") or 0 for op in entry.ops if op.name == "slice"]
    for piece in pieces:
        wired = wire([Pair(target, piece)], role) if fit_of(target, piece) else None
        if wired and [op["start"] for op in wired.ops if op.name == "slice"] == starts:
            return [piece]
    return []


def taught_matrix(targets: Layers, sources: Layers, pins: Pins) -> Array:
    """Infinite for a given pair; 1 for the same two kinds of layer; more for the same two blocks."""
    taught = np.zeros((len(targets), len(sources)), np.float32)
    if not pins.given:
        return taught
    row_of, column_of = ({x: i for i, x in enumerate(side)} for side in (targets, sources))
    cells = [(row_of[a], column_of[b]) for a, b in pins.given if a in row_of and b in column_of]
    rows, columns = np.array(cells, np.intp).reshape(-1, 2).T
    for weight, key in ((1.0, lambda x: x.family), (0.5, _block)):
        ours, theirs = (codes(map(key, side))[0] for side in (targets, sources))
        linked = np.zeros((ours.max() + 1, theirs.max() + 1), np.float32)
        linked[ours[rows], theirs[columns]] = weight
        taught += linked[np.ix_(ours, theirs)]
    taught += 0.5 * _shifted(targets, sources, cells)
    taught[rows, columns] = np.inf
    return taught


def _series(layer: Layer) -> tuple[str, ...]:
    """The words of the path as far as its last block index."""
    numbered = [
        i
        for i, segment in enumerate(layer.path[: -1 if layer.own_numbers else None])
        if words.numbers(segment)
    ]
    return layer.templates[: numbered[-1] + 1] if numbered else ()


def _block(layer: Layer) -> Hashable:
    return (_series(layer), layer.indices) if layer.indices else layer.path[:-1] or layer


def _shifted(targets: Layers, sources: Layers, cells: Sequence[tuple[int, int]]) -> Array:
    """Pairs on the line through the given ones: shifted, reversed, or every second block."""
    result = np.zeros((len(targets), len(sources)), bool)
    (ours, counts), (theirs, their_counts) = ranks(targets), ranks(sources)
    series = [codes(map(_series, side))[0] for side in (targets, sources)]
    points: dict[tuple[int, ...], dict[int, int]] = {}
    for row, column in cells:
        if counts[row] > 1 or their_counts[column] > 1:
            key = (series[0][row], series[1][column], counts[row], their_counts[column])
            points.setdefault(key, {})[int(ours[row])] = int(theirs[column])
    for (one, other, count, their_count), line in points.items():
        (x, y), *others = sorted(line.items())
        is_mirrored = count == their_count and x != y and x + y == count - 1
        slope = (others[-1][1] - y) / (others[-1][0] - x) if others else -1 if is_mirrored else 1
        if all(b == y + slope * (a - x) for a, b in others) and (
            count != their_count or slope != 1 or x == y
        ):
            within = np.outer(
                (series[0] == one) & (counts == count),
                (series[1] == other) & (their_counts == their_count),
            )
            result |= within & np.equal.outer(y + slope * (ours - x), theirs)
    return result


def spread(
    entries: dict[str, Entry], settled: Mapping[str, Entry], source: Mapping[str, Tensor]
) -> None:
    """Give the repeats of each confirmed entry its ops, and its sources where they have none."""
    confirmed = [entry for entry in settled.values() if entry.status == "confirmed"]
    if not confirmed:
        return
    target_families, source_families = families(entries), families(source)
    examples: dict[Hashable, dict[Hashable, Entry]] = {}
    for entry in confirmed:
        examples.setdefault(family_of(entry.target), {})[_source_kinds(entry)] = entry
    for family, by_kind in examples.items():
        siblings = [entries[name] for name in target_families[family]]  # type: ignore[index]
        for kinds, example in by_kind.items():
            example = replace(example, status="sure", why=LEARNED.format(example.target))
            is_exception = any(
                settled[s.target].ops != example.ops and s.shape == example.shape
                for s in siblings
                if s.target in settled and _source_kinds(s) == kinds
            )
            repeated = {e.target: e for e in repeat(example, siblings, source, source_families)}
            for sibling in siblings:
                if sibling.target in settled or is_exception:
                    continue
                if sibling.is_filled and _source_kinds(sibling) == kinds:
                    if not sibling.why.startswith(ANSWERED):
                        for learned in with_ops_of(example, sibling, source):
                            entries[sibling.target] = _as_sure_as(learned, sibling)
                elif sibling.target in repeated and len(by_kind) == 1 and sibling.status != "sure":
                    entries[sibling.target] = repeated[sibling.target]


ANSWERED = "As you chose"


def _as_sure_as(learned: Entry, proposed: Entry) -> Entry:
    """The ops are settled, but a doubt about which layer is the source still stands."""
    if proposed.status == "review" and proposed.why.startswith(WHICH):
        return replace(proposed, ops=learned.ops)
    return proposed if (proposed.status, proposed.ops) == ("sure", learned.ops) else learned


WHICH = "A guess."


def _source_kinds(entry: Entry) -> Hashable:
    return tuple(map(family_of, entry.sources))
