"""Pair what two models return, though one may return a dict and the other a tuple."""

from __future__ import annotations

import math

from ...dtypes import Array
from .alignment import Alignment, align
from .tolerance import error


def paired_outputs(
    found: dict[str, Array], expected: dict[str, Array], within: float, *, has_moved: bool
) -> tuple[dict[str, Alignment], str]:
    """The source's counterpart of each of the target's outputs, and a note on any left over.

    Equal shapes must agree as they are, unless the layers have shown another layout.
    """

    def aligned(place: str, other: str) -> Alignment:
        if found[place].shape == expected[other].shape and not has_moved:
            return Alignment(error(found[place], expected[other]), expected[other])
        return align(found[place], expected[other], within)

    is_named = not all(_is_numbered(place) for place in (*found, *expected))
    if len(found) == len(expected) and not is_named:
        partners = dict(zip(found, expected, strict=True))
    else:
        partners = {p: p for p in found if p in expected and not _is_numbered(p)}
    pairs = {place: aligned(place, other) for place, other in partners.items()}
    free = [other for other in expected if other not in partners.values()]
    rest = {(p, o): aligned(p, o) for p in found if p not in partners for o in free}
    # Those that agree go together; the others in their order, equal sizes first.
    for place, other in sorted(rest, key=lambda k: (rest[k].error > within, _is_odd(rest[k]))):
        if place not in partners and other not in partners.values():
            partners[place], pairs[place] = other, rest[place, other]
    extra = {
        "target": [place for place in found if place not in partners],
        "source": [other for other in expected if other not in partners.values()],
    }
    note = " ".join(
        f"Only the {side} returns {', '.join(places[:5])}, so that was not compared."
        for side, places in extra.items()
        if places and found
    )
    return {place: pairs[place] for place in found if place in pairs}, note


def _is_numbered(place: str) -> bool:
    return not place.replace(".", "").strip("0123456789")


def _is_odd(alignment: Alignment) -> bool:
    return alignment.error == math.inf
