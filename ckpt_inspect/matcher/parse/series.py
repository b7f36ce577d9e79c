"""Bring one side's series of blocks into the other side's form, where their sizes show it.

A series can start at another number, keep its first and last block apart, or be stored as one list
for each layer. A file can also list it in falling order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain, pairwise, permutations

from .. import settings, vocabulary, words
from ..layer import Layer
from ..words import Path

Blocks = dict[str, list[Layer]]  # by the segment that names each, in file order
Series = dict[tuple[Path, str], Blocks]  # by parent and stem
Sizes = tuple[int, ...]

_ENDS_GUESSED = "Only the sizes say that it is an end of the other side's series of blocks."


def modules(layers: Iterable[Layer]) -> dict[Path, Blocks]:
    """For each module, the layers below each of its children."""
    found: dict[Path, Blocks] = {}
    for layer in layers:
        for depth, segment in enumerate(layer.path):
            found.setdefault(layer.path[:depth], {}).setdefault(segment, []).append(layer)
    return found


def series_of(tree: dict[Path, Blocks]) -> Series:
    found: Series = {}
    for parent, children in tree.items():
        for segment, layers in children.items():
            if len(words.numbers(segment)) == 1:
                found.setdefault((parent, words.template(segment)), {})[segment] = layers
    return found


def align_series(sources: Sequence[Layer], targets: Sequence[Layer], *, renumber: bool) -> None:
    sides = (sources, targets)
    trees = [modules(side) for side in sides]
    series = [series_of(tree) for tree in trees]
    sizes = [{_sizes(_rising(blocks)) for blocks in side.values()} for side in series]
    for side in (0, 1):
        wanted, known = sizes[1 - side] - sizes[side], sizes[1 - side]
        if wanted and (
            _join_lists(series[side], wanted)
            or _join_ends(series[side], trees[side], wanted, known)
        ):
            series[side] = series_of(modules(sides[side]))
    if renumber:
        _renumber(*series)


def _rising(blocks: Blocks) -> list[list[Layer]]:
    return [blocks[segment] for segment in sorted(blocks, key=words.numbers)]


def _sizes(blocks: Iterable[list[Layer]]) -> Sizes:
    """No layout, fusion or missing bias changes these."""
    return tuple(sum(layer.main.size for layer in block) for block in blocks)


def _move(layer: Layer, path: Path) -> None:
    layer.path = path
    layer.read_path()


def _join_lists(series: Series, wanted: set[Sizes]) -> bool:
    """`norms.3` and `mixers.3` are `3.norms` and `3.mixers`, if the other side has such blocks."""
    lists: dict[tuple[Path, int], list[tuple[Path, Blocks]]] = {}
    for (parent, stem), blocks in series.items():
        if parent and not stem and len(blocks) > 1:
            lists.setdefault((parent[:-1], len(blocks)), []).append((parent, blocks))
    joined = False
    for (home, _), members in lists.items():
        sizes = tuple(map(sum, zip(*(_sizes(_rising(b)) for _, b in members), strict=True)))
        if len(members) > 1 and sizes in wanted:
            joined = True
            for parent, blocks in members:
                for index, block in enumerate(_rising(blocks)):
                    for layer in block:
                        inner = layer.path[len(parent) + 1 :]
                        if layer.path[: len(parent)] == parent:
                            _move(layer, (*home, str(index), parent[-1], *inner))
    return joined


def _join_ends(
    series: Series, tree: dict[Path, Blocks], wanted: set[Sizes], known: set[Sizes]
) -> bool:
    """`first`, `layers.0` to `layers.3` and `last` are `layers.0` to `layers.5`."""
    joined = False
    for (parent, stem), blocks in series.items():
        middle, home = _rising(blocks), parent if stem else parent[:-1]
        if _sizes(middle) in known or len(tree[home]) > settings.MOST_SIBLINGS:
            continue
        inside = blocks if stem or not parent else parent[-1:]
        others = {s: x for s, x in tree[home].items() if s not in inside and not s.isdigit()}
        ways = [
            (first, last)
            for first, last in permutations([*others, ""], 2)
            if _sizes(filter(None, [others.get(first), *middle, others.get(last)])) in wanted
            if all(_is_end(s, at, others[s], middle) for at, s in enumerate((first, last)) if s)
        ]
        if not ways:
            continue
        first, last = max(ways, key=lambda ends: (all(ends), sum(map(_says_end, ends, (0, 1)))))
        is_named = all(_says_end(s, at) for at, s in enumerate((first, last)) if s)
        ends = [[(others[s], len(home) + 1)] if s else [] for s in (first, last)]
        whole = [*ends[0], *((block, len(parent) + 1) for block in middle), *ends[1]]
        for index, (block, depth) in enumerate(whole):
            for layer in block:
                _move(layer, (*parent, f"{stem}_{index}".lstrip("_"), *layer.path[depth:]))
                layer.doubt = layer.doubt if is_named or len(ways) == 1 else _ENDS_GUESSED
        joined = True
    return joined


def _says_end(segment: str, at: int) -> bool:
    return not vocabulary.SERIES_ENDS[at].isdisjoint(words.concepts(segment))


def _is_end(segment: str, at: int, block: list[Layer], middle: list[list[Layer]]) -> bool:
    """`at` is 0 for the first block and 1 for the last. Its name says so, or its form and place."""
    if _says_end(segment, 0) != _says_end(segment, 1):
        return _says_end(segment, at)
    is_alike = len(middle) > 1 and (len(block) == 1 or _own_names(block) == _own_names(middle[0]))
    return is_alike and (block[0].position > middle[0][0].position) == at


def _own_names(block: list[Layer]) -> list[str]:
    return sorted(layer.own_name for layer in block)


def _renumber(ours: Series, theirs: Series) -> None:
    """Give a source series the target's numbers, where the two differ only in their start."""
    forms: dict[str, dict[tuple[int, ...], list[str]]] = {}
    namesakes = {(parent[-1:], stem): blocks for (parent, stem), blocks in theirs.items()}
    for (_, stem), blocks in theirs.items():
        forms.setdefault(stem, {})[_numbers(blocks)] = sorted(blocks, key=words.numbers)
    renamed: dict[tuple[Path, str], list[str]] = {}
    unmoved = set()
    for (parent, stem), blocks in ours.items():
        numbers, known = _numbers(blocks), forms.get(stem, {})
        # The same series with one more block shows that the source only lacks that one.
        is_part = set(numbers) < set(_numbers(namesakes.get((parent[-1:], stem), {})))
        shifted = [form for form in known if numbers not in known and _is_shifted(numbers, form)]
        # Two bare indices are too common to be taken for a shifted series.
        if len(shifted) == 1 and not is_part and (stem or len(numbers) > 2):
            renamed[parent, stem] = known[shifted[0]]
        else:
            unmoved.add((parent, numbers))
    for (parent, stem), segments in renamed.items():
        # `conv1..3` and `bn1..3` of one module are both shifted, or neither is.
        numbers = _numbers(ours[parent, stem])
        if (parent, numbers) in unmoved:
            continue
        for segment, block in zip(segments, _rising(ours[parent, stem]), strict=True):
            _rename(block, len(parent), segment)
        shift = words.numbers(segments[0])[0] - numbers[0]
        for (home, other), blocks in ours.items():  # `bn2` and `bn4` follow `conv0..5`
            is_sparse = home == parent and set(_numbers(blocks)) < set(numbers)
            if is_sparse and (home, other) not in renamed and "norm" in words.concepts(other):
                for segment, block in blocks.items():
                    _rename(block, len(parent), f"{other}{words.numbers(segment)[0] + shift}")


def _rename(block: list[Layer], depth: int, segment: str) -> None:
    for layer in block:
        _move(layer, (*layer.path[:depth], segment, *layer.path[depth + 1 :]))
        layer.is_renumbered = True


def _numbers(blocks: Blocks) -> tuple[int, ...]:
    return tuple(sorted(words.numbers(segment)[0] for segment in blocks))


def _is_shifted(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    if len(one) != len(other) or len(one) < 2 or set(one).isdisjoint(other):
        return False
    return len({a - b for a, b in zip(one, other, strict=True)}) == 1


def believe_numbers(layers: list[Layer]) -> None:
    """Put equal blocks that the file lists in falling order into the order of their numbers.

    They are marked, since one author's `p7, p6, p5` can be another's 2, 1, 0 as well as 0, 1, 2.
    """
    for blocks in series_of(modules(layers)).values():
        numbers = [words.numbers(segment) for segment in blocks]
        if len(numbers) < 2 or not all(a > b for a, b in pairwise(numbers)):
            continue
        shapes = [sorted(layer.main.shape for layer in block) for block in blocks.values()]
        for block, own in zip(blocks.values(), shapes, strict=True):
            for layer in block if shapes.count(own) > 1 else ():
                layer.falls = True
        if shapes.count(shapes[0]) == len(shapes):
            places = sorted(layer.position for block in blocks.values() for layer in block)
            for layer, place in zip(chain(*_rising(blocks)), places, strict=True):
                layer.position = place
    layers.sort(key=lambda layer: layer.position)
