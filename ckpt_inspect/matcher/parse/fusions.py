"""Cut a fused or stacked layer into the pieces that the other side keeps apart."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from ...dtypes import Shape
from .. import settings, vocabulary
from ..layer import KERNELS, Layer, Rows, Side
from ..words import Path


def cut_fused_layers(source: Side, target: Side) -> None:
    sides = ((source, target), (target, source))
    for side, other in sides:
        if not any(layer.stacked for layer in other.layers):
            side.layers = [piece for layer in side.layers for piece in _experts(layer)]
    for side, other in sides:
        side.layers = _cut_into_groups(side.layers, other.layers)
    for side, other in sides:
        side.layers = _cut(side.layers, other.layers)


def _experts(layer: Layer) -> list[Layer]:
    if not layer.stacked:
        return [layer]
    size = layer.whole[0] // layer.stacked
    return [
        _piece(layer, (*layer.path[:-1], str(e), layer.path[-1]), e * size, size, layer.roles)
        for e in range(layer.stacked)
    ]


def _piece(layer: Layer, path: Path, start: int, size: int, roles: frozenset[str]) -> Layer:
    start += layer.first_row
    rows = Rows(start, start + size)
    return replace(layer, path=path, rows=rows, fused_in=layer.origin, roles=roles)


def _cut_into_groups(layers: list[Layer], others: list[Layer]) -> list[Layer]:
    """A grouped convolution can be written as a list of small ones."""
    ours, theirs = ({x.shape for x in side if x.kind == "conv"} for side in (layers, others))
    listed = Counter(
        (x.path[:-1], x.shape)
        for x in others
        if x.kind == "conv" and x.templates[-1:] == ("",) and x.shape not in ours
    )
    sizes = {(count * shape[0], *shape[1:]): shape[0] for (_, shape), count in listed.items()}
    result = []
    for layer in layers:
        size = (
            sizes.get(layer.shape) if layer.kind == "conv" and layer.shape not in theirs else None
        )
        starts = range(0, layer.shape[0], size) if size else ()
        result += [
            _piece(layer, (*layer.path, str(i)), start, size or 0, layer.roles)
            for i, start in enumerate(starts)
        ] or [layer]
    return result


def _cut(layers: list[Layer], others: list[Layer]) -> list[Layer]:
    """Cut layers of a shape that this side has in surplus, into shapes that it lacks."""
    surplus = Counter(layer.shape_class for layer in layers)
    surplus.subtract(layer.shape_class for layer in others)
    families: dict[object, list[Layer]] = {}
    for layer in layers:
        if layer.kind in KERNELS and not (layer.stacked and layer.rows is None):
            families.setdefault((layer.family, layer.shape), []).append(layer)
    groups = _sibling_groups(others)
    alike: dict[Shape, list[Layer]] = {}
    for layer in {(o.family, o.shape): o for o in others}.values():
        alike.setdefault(layer.shape_class, []).append(layer)

    def likelihood(family: list[Layer]) -> tuple[bool, float]:
        twins = alike.get(family[0].shape_class, [])
        shared = max((_shared_words(family[0], twin) for twin in twins), default=0)
        return not family[0].has(*vocabulary.FUSED_WORDS), shared

    plans: dict[Layer, Sequence[Layer]] = {}
    for family in sorted(families.values(), key=likelihood):
        fused = family[0]
        is_named = fused.has(*vocabulary.FUSED_WORDS)
        if is_named:
            twins = alike.get(fused.shape_class, [])
            is_fused_there = any(twin.has(*vocabulary.FUSED_WORDS) for twin in twins)
            if twins and surplus[fused.shape_class] <= is_fused_there * len(family) / 2:
                continue
        elif surplus[fused.shape_class] < len(family):
            continue
        parts = _best_parts(fused, groups, None if is_named else (surplus, len(family)))
        if parts:
            plans |= dict.fromkeys(family, parts)
            surplus[fused.shape_class] -= len(family)
            for part in parts:
                surplus[part.shape_class] += len(family)
    return [piece for layer in layers for piece in _pieces(layer, plans.get(layer))]


def _shared_words(one: Layer, other: Layer) -> float:
    ours, theirs = one.concepts | one.roles, other.concepts | other.roles
    return len(ours & theirs) / max(len(ours | theirs), 1)


def _sibling_groups(layers: Sequence[Layer]) -> list[list[Layer]]:
    """Kernels that read the same input and lie close together, once for each kind of block."""
    found: dict[tuple[Path, Shape], list[Layer]] = {}
    seen = Counter[object]()
    for layer in layers:
        seen[layer.family] += 1
        if layer.kind in KERNELS and seen[layer.family] <= settings.MOST_FUSION_REPEATS:
            for depth in range(max(len(layer.path) - 2, 0), len(layer.path)):
                found.setdefault((layer.path[:depth], _inputs(layer)), []).append(layer)
    groups: dict[object, list[Layer]] = {}
    for members in found.values():
        # In a flat list of layers, neighbours in the file are taken as siblings.
        is_small = len(members) <= settings.MOST_FUSION_SIBLINGS
        size = len(members) if is_small else settings.MOST_FUSED_PARTS
        for start in range(min(len(members) - size + 1, settings.MOST_FUSION_WINDOWS)):
            window = members[start : start + size]
            key = tuple((m.templates, m.shape, *sorted(m.roles)) for m in window)
            groups.setdefault(key, window)
    return [members for members in groups.values() if len(members) > 1]


def _inputs(layer: Layer) -> Shape:
    return (layer.shape[1], *(n for n in layer.shape[2:] if n != 1))


def _best_parts(
    fused: Layer, groups: list[list[Layer]], needed: tuple[Counter[Shape], int] | None
) -> Sequence[Layer]:
    """The siblings on the other side that most likely make up `fused`.

    If its name does not say that it is fused, `needed` limits them to shapes in surplus there.
    """
    named = next((parts for word, parts in vocabulary.FUSED_PARTS.items() if fused.has(word)), ())

    def merit(parts: Sequence[Layer]) -> tuple[float, ...]:
        roles = tuple(_role(part) for part in parts)
        is_usual = roles[:3] == vocabulary.QKV or roles in vocabulary.FUSED_PARTS.values()
        is_odd = any(part.has(*vocabulary.NEVER_FUSED) for part in parts)
        shared = sum(_shared_words(fused, part) for part in parts) / len(parts)
        spread = max(p.position for p in parts) - min(p.position for p in parts)
        fits_name = not named or len(parts) == len(named)
        return (roles == named, fits_name, is_usual, not is_odd, shared, -spread)

    ways = [parts for parts in _ways(fused, groups) if not needed or _are_spare(parts, *needed)]
    writes = vocabulary.WRITES_HIDDEN_STATE
    ways = [parts for parts in ways if not all(p.has(*writes) for p in parts[1:])]
    return max(ways, key=merit, default=())


def _are_spare(parts: Sequence[Layer], surplus: Counter[Shape], count: int) -> bool:
    wanted = Counter(part.shape_class for part in parts)
    return all(-surplus[shape] >= times * count for shape, times in wanted.items())


def _ways(fused: Layer, groups: list[list[Layer]]) -> Iterator[list[Layer]]:
    for members in groups:
        if _inputs(members[0]) != _inputs(fused):
            continue
        smaller = [member for member in members if member.shape[0] < fused.shape[0]]
        for count in range(2, min(len(smaller), settings.MOST_FUSED_PARTS) + 1):
            for parts in combinations(smaller, count):
                if sum(part.shape[0] for part in parts) == fused.shape[0]:
                    yield sorted(parts, key=_fused_place)


def _role(layer: Layer) -> str:
    return next((p for p in vocabulary.FUSED_ORDER if p in layer.roles), "")


def _fused_place(layer: Layer) -> tuple[int, float]:
    return (*vocabulary.FUSED_ORDER, "").index(_role(layer)), layer.position


def _pieces(layer: Layer, parts: Sequence[Layer] | None) -> Iterator[Layer]:
    if not parts:
        yield layer
        return
    start = 0
    for part in parts:
        roles = (layer.roles - {"is_qkv"}) - set(vocabulary.FUSED_ORDER) | {_role(part)}
        name = _role(part).removeprefix("is_") or f"part{chr(ord('A') + parts.index(part))}"
        yield _piece(layer, (*layer.path, name), start, part.shape[0], roles - {""})
        start += part.shape[0]
