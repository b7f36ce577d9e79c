"""Learn from what a person has settled: which layers pair, how indices shift, which ops apply."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..checkpoint import Tensor
from ..dtypes import Array
from ..mapping import Entry
from ..mapping import Mapping as CheckpointMapping
from ..ops.fitting import refit
from . import words
from .followers import OWN_VALUE
from .layer import Layer, Pair, Side
from .leftovers import NEW_HEAD
from .likeness import Layers, codes, fit_of
from .repeats import ranks
from .wiring import wire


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


def lapsed(
    start: CheckpointMapping, settled: Mapping[str, Entry], entries: Mapping[str, Entry]
) -> Iterator[Entry]:
    """A new answer in the place of a confirmed one that no longer fits needs another look."""
    for old in start.entries:
        new = entries.get(old.target)
        if old.status == "confirmed" and old.target not in settled and new and new.is_filled:
            why = f"The entry that you confirmed does not fit these checkpoints. {new.why}"
            yield replace(new, status="review", why=why)


def pieces_by_tensor(side: Side) -> dict[str, list[Layer]]:
    found: dict[str, list[Layer]] = {}
    for layer in side.layers:
        for tensor in layer.tensors.values():
            found.setdefault(tensor.name, []).append(layer)
    return found


def pins_from(entries: Iterable[Entry], target: Side, source: Side) -> Pins:
    """Kernels first, so that a stray bias does not decide for its layer."""
    ours, theirs = pieces_by_tensor(target), pieces_by_tensor(source)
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
                    pins.turned[one] = names.count("transpose") == 1
    return pins


def _sliced_piece(entry: Entry, target: Layer, pieces: list[Layer]) -> list[Layer]:
    role = target.role_of(entry.target)
    starts = [op.get("start") or 0 for op in entry.ops if op.name == "slice"]
    for piece in pieces:
        wired = wire([Pair(target, piece)], role) if fit_of(target, piece) else None
        if wired and [op["start"] for op in wired.ops if op.name == "slice"] == starts:
            return [piece]
    return []


class Lessons(NamedTuple):
    """What given pairs say of every pair of layers."""

    given: Array
    kinds: Array  # the same two kinds of layer are a given pair
    places: Array  # so are their two blocks, or two blocks that lie as far apart


def lessons_of(targets: Layers, sources: Layers, pins: Pins) -> Lessons:
    given = np.zeros((len(targets), len(sources)), bool)
    if not pins.given:
        return Lessons(given, given, given)
    row_of, column_of = ({x: i for i, x in enumerate(side)} for side in (targets, sources))
    cells = [(row_of[a], column_of[b]) for a, b in pins.given if a in row_of and b in column_of]
    rows, columns = np.array(cells, np.intp).reshape(-1, 2).T
    given[rows, columns] = True

    def linked(key: Callable[[Layer], Hashable]) -> Array:
        ours, theirs = (codes(map(key, side))[0] for side in (targets, sources))
        links = np.zeros((ours.max() + 1, theirs.max() + 1), bool)
        links[ours[rows], theirs[columns]] = True
        return links[np.ix_(ours, theirs)]

    places = linked(_block) | _shifted(targets, sources, cells)
    places[:, columns] = False
    return Lessons(given, linked(lambda layer: layer.family), places | given)


def _series(layer: Layer) -> tuple[str, ...]:
    """The words of the path as far as its last block index."""
    numbered = [
        i
        for i, segment in enumerate(layer.path[: -1 if layer.own_numbers else None])
        if words.numbers(segment)
    ]
    return layer.templates[: numbered[-1] + 1] if numbered else ()


def _block(layer: Layer) -> Hashable:
    return (_series(layer), layer.indices) if layer.indices else layer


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
