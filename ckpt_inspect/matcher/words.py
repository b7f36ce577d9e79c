"""Cut a path into segments, and a segment into numbers and concepts."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from . import vocabulary

Path = tuple[str, ...]

_AFTER_NUMBER = re.compile(rf"(?<=[0-9])_(?=[A-Za-z0-9])(?!{vocabulary.AFTER_NUMBER_IN_WORD})")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+|[^\W\d_A-Za-z]+")
# A kernel size (3x3) or a rank (conv2d) is part of a word. `5b` is the two numbers 5 and 2.
_NUMBER = re.compile(
    r"(?<![0-9])(?<![0-9]x)([0-9]{1,9})(?![0-9]|x[0-9]|h)(?!(?<=[vml][123])[dD])([a-w]$)?"
)
_PHRASES = [
    (re.compile(rf"(?<![^_])(?:{pattern})(?![^_])"), word) for pattern, word in vocabulary.PHRASES
]


def segments(parts: Sequence[str]) -> Path:
    """`encoder_layer_0_ffn` is two segments, and a name that Keras writes twice is one."""
    parts = [
        p for p, before in zip(parts, ["", *parts], strict=False) if p != before or p.isdigit()
    ]
    return tuple(piece for part in parts for piece in _pieces(part))


@lru_cache(maxsize=1 << 16)
def _pieces(part: str) -> Path:
    *pieces, last = _AFTER_NUMBER.split(part)
    if len(pieces) > 1 and pieces[-1].isdigit():  # `block1_3_conv` is `conv3` of its block
        last = f"{pieces.pop()}_{last}"
    return (*pieces, last)


@lru_cache(maxsize=1 << 16)
def numbers(segment: str) -> tuple[int, ...]:
    found: list[int] = []
    for digits, letter in _NUMBER.findall(segment):
        found += [int(digits), ord(letter) - ord("a") + 1] if letter else [int(digits)]
    return tuple(found)


@lru_cache(maxsize=1 << 16)
def template(segment: str) -> str:
    """The segment without its numbers. Keras numbers `dense`, `dense_1`: they have one template."""
    return _NUMBER.sub("", segment).strip("_").lower()


@lru_cache(maxsize=1 << 16)
def concepts(segment: str) -> tuple[str, ...]:
    """The segment's words, each synonym replaced by the vocabulary's word for it."""
    text = "_".join(_WORD.findall(_NUMBER.sub(r"\1", segment))).lower()
    for pattern, word in _PHRASES:
        text = pattern.sub(word, text)
    found: list[str] = []
    for word in text.split("_"):
        if word and not word.isdigit():
            found += vocabulary.COMPOUNDS.get(word, (vocabulary.CONCEPTS.get(word, word),))
    return (*found, *re.findall(r"[0-9]+x[0-9]+", segment))


class ParsedPath(NamedTuple):
    """A path apart from its numbers. The own name is the last segment that has a word in it."""

    templates: Path
    concepts: frozenset[str]
    own_name: str
    own_concepts: frozenset[str]


def read(path: Path) -> ParsedPath:
    return _read(tuple(["0" if segment.isdigit() else segment for segment in path]))


@lru_cache(maxsize=1 << 14)
def _read(path: Path) -> ParsedPath:
    templates, found = tuple(map(template, path)), [concepts(segment) for segment in path]
    own_name = next(filter(None, reversed(templates)), "")
    own_concepts = frozenset(next(filter(None, reversed(found)), ()))
    return ParsedPath(templates, frozenset().union(*found), own_name, own_concepts)
