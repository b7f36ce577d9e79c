"""Undo what frameworks do to the numbers in a path, so that every number counts something."""

from __future__ import annotations

from collections.abc import Sequence

from .. import vocabulary, words
from ..words import Path

_SEARCHED = 3  # segments from the start


def plain_paths(paths: Sequence[Path]) -> Sequence[Path]:
    plain = _without_versions(_first_numbered(_unmangled(paths)))
    return plain if len(set(plain)) == len(set(paths)) else paths


def _unmangled(paths: Sequence[Path]) -> list[Path]:
    """MindSpore can save block `2.x` as `0.inner.2.x`, where the first block is plain `0.x`."""
    starts = {path[:depth] for path in paths for depth in range(1, _SEARCHED + 2)}
    kinds = {tuple(map(words.template, path)) for path in paths}

    def plain(path: Path) -> Path:
        first = path.index("0") if "0" in path[:_SEARCHED] else len(path)
        for at in range(first + 2, min(first + 2 + _SEARCHED, len(path) - 1)):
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
    """The number in a model's name counts nothing."""
    spellings: dict[str, set[str]] = {}
    for segment in {segment for path in paths for segment in path[:_SEARCHED]}:
        spellings.setdefault(words.template(segment), set()).add(segment)
    plain = {
        segment: stem
        for stem, (segment, *others) in spellings.items()
        if stem and not others and words.numbers(segment) > (1,)
        if vocabulary.KNOWN.isdisjoint(words.concepts(stem))
    }
    return [tuple(plain.get(segment, segment) for segment in path) for path in paths]
