"""The similarity of names and the fit of shapes, for every pair of layers.

Every matrix has a row for each target layer and a column for each source layer."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from ...dtypes import Array
from ...ops.fitting import squeezed
from .. import settings, vocabulary
from ..layer import KERNELS, Layer
from ..words import Path

Layers = Sequence[Layer]


def codes(*sides: Iterable[Hashable]) -> list[Array]:
    """A number for each item, the same for equal items on any side."""
    known: dict[Hashable, int] = {}
    return [np.array([known.setdefault(i, len(known)) for i in side], np.intp) for side in sides]


def equal(targets: Layers, sources: Layers, key: Callable[[Layer], Hashable]) -> Array:
    return np.equal.outer(*codes(map(key, targets), map(key, sources)))


class NameSimilarity:
    """Compares paths as bags of words.

    `similarity` is a cosine that weights rare words more. `shared` is the plain weight of the words
    in common, by which rivals are ruled out. `conflict` marks words that exclude each other.
    """

    def __init__(self, targets: Layers, sources: Layers) -> None:
        stems = _stems(targets, sources)
        bags = [[_bag(layer, stems) for layer in side] for side in (targets, sources)]
        used = [{word for bag in side for word in bag} for side in bags]
        words = sorted(used[0] & used[1])
        column = {word: index for index, word in enumerate(words)}
        spread = Counter(w for side in bags for bag in set(map(frozenset, side)) for w in bag)
        kinds = sum(len(set(map(frozenset, side))) for side in bags)
        weight = {w: _word_weight(w) * math.log(1 + kinds / count) for w, count in spread.items()}
        held, lengths = [], []
        for side in bags:
            held.append(np.zeros((len(side), len(column)), np.float32))
            for row, bag in enumerate(side):
                held[-1][row, [column[word] for word in bag if word in column]] = 1
            share = {True: 1, False: settings.ONE_SIDED_WORD}
            totals = (sum(weight[w] * share[w in column] for w in bag) for bag in side)
            lengths.append([settings.NAME_SMOOTHING + total for total in totals])
        rarity = np.array([weight[word] for word in words], np.float32)
        scale = np.sqrt(np.outer(lengths[0], lengths[1]), dtype=np.float32)
        self.similarity = (held[0] * rarity) @ held[1].T / scale
        self.shared = (held[0] * np.array([*map(_word_weight, words)], np.float32)) @ held[1].T
        self.conflict = _conflicts(targets, sources)


def _bag(layer: Layer, stems: dict[str, str]) -> set[str]:
    bag = {stems.get(concept, concept) for concept in layer.concepts} | layer.roles
    bag.discard("numbered_norm")
    if layer.own_name:
        bag.add(f"={layer.own_name}")
    if layer.own_numbers:
        bag.add(f"#{layer.numbers[-1]}")
    return bag


def _word_weight(word: str) -> float:
    if word[0] in "=#":
        return settings.OWN_NAME if word[0] == "=" else settings.OWN_NUMBER
    if word.startswith(("is_", "norm_", "gate_")):
        return settings.ROLE_WORD
    if word in vocabulary.GENERIC:
        return settings.GENERIC_WORD
    return settings.LOOSE_WORD if word in vocabulary.LOOSE else 1.0


def _stems(targets: Layers, sources: Layers) -> dict[str, str]:
    """Map abbreviated or inflected words to the other side's: `off` to `offset`."""
    known = vocabulary.KNOWN | vocabulary.GENERIC
    ours, theirs = ({c for x in side for c in x.concepts} - known for side in (targets, sources))
    by_start: dict[str, list[str]] = {}
    for word in sorted(theirs - ours):
        if len(word) >= settings.SHORTEST_STEM and word.isalpha():
            by_start.setdefault(word[: settings.SHORTEST_STEM], []).append(word)
    stems = {}
    for word in sorted(ours - theirs):
        for other in by_start.get(word[: settings.SHORTEST_STEM], []):
            if word.startswith(other[: settings.STEM]) or other.startswith(word[: settings.STEM]):
                stems[word] = other
    return stems


def _conflicts(targets: Layers, sources: Layers) -> Array:
    found = np.zeros((len(targets), len(sources)), bool)
    meanings = [[x.concepts | x.roles for x in side] for side in (targets, sources)]
    for group in vocabulary.EXCLUSIVE:
        members = sorted(group)
        ours, theirs = (
            np.array([[w in m for w in members] for m in side], np.float32).reshape(
                -1, len(members)
            )
            for side in meanings
        )
        found |= np.outer(ours.any(1), theirs.any(1)) & (ours @ theirs.T == 0)
    for word in vocabulary.MARKED:
        ours, theirs = (np.array([word in m for m in side], bool) for side in meanings)
        if ours.any() and theirs.any():
            found |= np.not_equal.outer(ours, theirs)
    ours_differ, theirs_differ = _contrasts(targets), _contrasts(sources)
    for word in ours_differ.keys() & theirs_differ.keys():
        found |= np.outer(ours_differ[word], theirs_differ[word]) < 0
    return found


def _contrasts(layers: Layers) -> dict[str, Array]:
    """Words that alone tell two layers of a block apart: 1 for that with it, -1 for the other."""
    telling = vocabulary.KNOWN - vocabulary.GENERIC - vocabulary.LOOSE
    keys = [((x.concepts & telling) | x.roles, x.indices[:1], x.shape) for x in layers]
    alike: dict[Hashable, list[int]] = {}
    for index, key in enumerate(keys):
        alike.setdefault(key, []).append(index)
    found: dict[str, Array] = {}
    for index, (meaning, block, shape) in enumerate(keys):
        for word in meaning & telling:
            if plain := alike.get((meaning - {word}, block, shape)):
                signs = found.setdefault(word, np.zeros(len(layers), np.int8))
                signs[index], signs[plain] = 1, -1
    return found


def fit(targets: Layers, sources: Layers) -> Array:
    """0 where no layout turns one into the other; 1 for the same tensors in the expected layout."""
    result = np.zeros((len(targets), len(sources)), np.float32)
    forms: list[dict[Hashable, dict[Hashable, list[int]]]] = [{}, {}]
    for side, found in zip((targets, sources), forms, strict=True):
        for index, x in enumerate(side):
            form = (
                x.shape,
                x.kind,
                x.oriented_by,
                frozenset(x.tensors),
                x.main.shape,
                _upsamples(x),
                x.has("norm"),
            )
            found.setdefault(x.shape_class, {}).setdefault(form, []).append(index)
    for shape_class, target_forms in forms[0].items():
        for rows in target_forms.values():
            for columns in forms[1].get(shape_class, {}).values():
                result[np.ix_(rows, columns)] = fit_of(targets[rows[0]], sources[columns[0]])
    return result


def fit_of(target: Layer, source: Layer) -> float:
    ours, theirs = set(target.tensors), set(source.tensors)
    if target.shape_class != source.shape_class:
        return 0
    if not ours & theirs and len(ours | theirs) > 2:
        return 0
    if {"bias"} in (ours, theirs) and len(ours | theirs) > 1 and "mean" in ours | theirs:
        return 0
    result = 1 - settings.FIT_MISSING_PARAMS * len(ours ^ theirs) / len(ours | theirs)
    if ("mean" in ours) != ("mean" in theirs) or not ours & theirs:
        result = settings.FIT_OTHER_PARAMS
    kinds = {target.kind, source.kind}
    if kinds == {"vector"}:
        has_bare_scale = any(len(x.tensors) == 1 and not x.has("norm") for x in (target, source))
        if len(target.main.shape) != len(source.main.shape) or (
            has_bare_scale and len(ours) != len(theirs)
        ):
            result *= settings.FIT_OTHER_VECTOR
    elif "vector" in kinds and "other" not in kinds:
        return settings.FIT_VECTOR_AS_KERNEL * (len(ours | theirs) == 1)
    elif len(kinds) > 1 and "other" not in kinds:
        result *= settings.FIT_DENSE_AS_CONV if kinds == KERNELS else settings.FIT_OTHER_KIND
    return result * _layout_fit(target, source)


def _layout_fit(target: Layer, source: Layer) -> float:
    ours, theirs = target.shape, source.shape
    if not {target.kind, source.kind} <= KERNELS:
        return 1 if squeezed(ours) == squeezed(theirs) else settings.FIT_PERMUTED
    if len(ours) == len(theirs) and ours[2:] != theirs[2:]:
        return 0
    if squeezed(ours[2:]) != squeezed(theirs[2:]):
        return settings.FIT_OTHER_WINDOW if squeezed(ours) == squeezed(theirs) else 0
    if ours[:2] == theirs[:2] or (1 in ours[:2] and len(ours) > 2):
        return 1
    if target.kind == source.kind == "conv":
        return settings.FIT_TRANSPOSED * (_upsamples(target) or _upsamples(source))
    fixed = (x.kind == "conv" or x.oriented_by in ("bias", "heads") for x in (target, source))
    return 0 if all(fixed) else settings.FIT_TRANSPOSED


def _upsamples(layer: Layer) -> bool:
    return layer.kind == "conv" and layer.has(*vocabulary.TRANSPOSED_CONV)


def same_path(targets: Layers, sources: Layers) -> Array:
    """Pairs whose paths are the same once a prefix is added to one of them or taken away."""
    paths = [_without_common_start(side) for side in (targets, sources)]
    links: list[tuple[Hashable, int, int]] = []
    for longer, shorter in ((0, 1), (1, 0)):
        whole = {path: index for index, path in enumerate(paths[shorter])}
        for index, path in enumerate(paths[longer]):
            for cut in range(longer, len(path)):
                other = whole.get(path[cut:])
                if other is not None:
                    row, column = (other, index) if longer else (index, other)
                    links.append(((longer, path[:cut]), row, column))
    votes = Counter(prefix for prefix, _, _ in links)
    best: list[dict[int, int]] = [{}, {}]
    for prefix, row, column in links:
        for found, index in zip(best, (row, column), strict=True):
            found[index] = max(found.get(index, 0), votes[prefix])
    result = np.zeros((len(targets), len(sources)), bool)
    for prefix, row, column in links:
        result[row, column] |= votes[prefix] == best[0][row] == best[1][column]
    return result


def _without_common_start(layers: Layers) -> list[Path]:
    paths = [tuple(segment.lower() for segment in layer.path) for layer in layers]
    shortest = min(map(len, paths), default=0)
    cut = 0
    while cut < shortest - 1 and len({path[cut] for path in paths}) == 1:
        cut += 1
    return [path[cut:] for path in paths]
