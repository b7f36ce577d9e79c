"""Normalise the numbers in paths, so that each one is the index of a layer or a block."""

from __future__ import annotations

from collections.abc import Sequence

from .. import settings, vocabulary, words
from ..words import Path


def plain_paths(paths: Sequence[Path]) -> Sequence[Path]:
    plain = _without_versions(_first_numbered(_without_repeated_prefix(paths)))
    return plain if len(set(plain)) == len(set(paths)) else paths


def _without_repeated_prefix(paths: Sequence[Path]) -> list[Path]:
    """MindSpore can save block `2.x` as `0.inner.2.x`, where the first block is plain `0.x`."""
    starts = {path[:depth] for path in paths for depth in range(1, settings.PREFIX_DEPTH + 2)}
    kinds = {tuple(map(words.template, path)) for path in paths}

    def plain(path: Path) -> Path:
        first = path.index("0") if "0" in path[: settings.PREFIX_DEPTH] else len(path)
        for at in range(first + 2, min(first + 2 + settings.PREFIX_DEPTH, len(path) - 1)):
            if path[at].isdigit() and (*path[:first], path[at]) not in starts:
                shorter = path[:first] + path[at:]
                if tuple(map(words.template, shorter)) in kinds:
                    return shorter
        return path

    return [plain(path) for path in paths]


def _first_numbered(paths: Sequence[Path]) -> list[Path]:
    """TensorFlow and Keras count `dense`, `dense_1`: the first is `dense_0`."""
    firsts = {
        (*path[:depth], segment[:-2])
        for path in paths
        for depth, segment in enumerate(path)
        if segment.endswith("_1")
    }
    return [
        tuple(s + "_0" * (path[: depth + 1] in firsts) for depth, s in enumerate(path))
        if firsts
        else path
        for path in paths
    ]


def _without_versions(paths: Sequence[Path]) -> list[Path]:
    """Drop a number that is part of the model's name, as in `resnet50`."""
    spellings: dict[str, set[str]] = {}
    for segment in {segment for path in paths for segment in path[: settings.PREFIX_DEPTH]}:
        spellings.setdefault(words.template(segment), set()).add(segment)
    plain = {
        segment: stem
        for stem, (segment, *others) in spellings.items()
        if stem and not others and words.numbers(segment) > (1,)
        if vocabulary.KNOWN.isdisjoint(words.concepts(stem))
    }
    return [tuple(plain.get(segment, segment) for segment in path) for path in paths]
