"""List the selections and arrangements that fit a target layer's shapes, the likeliest first."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Sequence
from functools import lru_cache
from itertools import chain, combinations, islice, permutations, product

from ...dtypes import Shape
from ...ops import TRANSPOSE, Op, Ops
from ...ops.fitting import fits, plain_fits, squeezed
from ...ops.layouts import GATES
from .fillings import Arrangement, Claims, Part, Role, Selection
from .layers import Layer, is_matrix

MOST_ROLES = 120  # orders of one layer's tensors
MOST_JOINS = 60


@lru_cache(maxsize=4096)
def turns(have: Shape, want: Shape) -> tuple[Ops, ...]:
    """Every order of axes that gives `want`. Failing that, several axes may be one."""
    if math.prod(have) != math.prod(want):
        return ()
    if found := plain_fits([have], want):
        return tuple(found)
    if len(want) == 2 < len(have):
        merges = {(math.prod(have[:n]), math.prod(have[n:])) for n in (1, len(have) - 1)}
        return tuple(
            (Op("reshape", shape=merged), *ops)
            for merged in sorted(merges)
            for ops in plain_fits([merged], want)
        )
    if len(have) == 2 < len(want):
        merges = {(math.prod(want[:n]), math.prod(want[n:])) for n in (1, len(want) - 1)}
        ways = {(): have, (TRANSPOSE,): have[::-1]}
        return tuple((*ops, Op("reshape", shape=want)) for ops in ways if ways[ops] in merges)
    return ()


def is_related(layer: Layer, source: Layer) -> bool:
    """Whether the source layer could give all of a layer's first tensor, or part of it."""
    return any(wholes(layer, [source])) or any(
        _width_taken(layer, source, axis) for axis in source.axes
    )


def selections(layer: Layer, sources: Sequence[Layer], claims: Claims) -> Iterator[Selection]:
    """Whole layers, then slices of fused ones, then joins. `sources` share their input."""
    yield from wholes(layer, sources)
    if layer.can_be_cut:
        yield from _slices(layer, sources, claims)
        yield from islice(_joins(layer, sources, claims), MOST_JOINS)


def wholes(layer: Layer, sources: Sequence[Layer]) -> Iterator[Selection]:
    for source in sources:
        if _fit_whole(layer.shapes, source.shapes):
            yield Selection((Part(source),), source.axes[0])


@lru_cache(maxsize=16384)
def _fit_whole(ours: tuple[Shape, ...], theirs: tuple[Shape, ...]) -> bool:
    if any(map(is_matrix, ours)) != any(map(is_matrix, theirs)) and len(ours + theirs) > 2:
        return False
    if sum(map(is_matrix, ours)) > 1 or sum(map(is_matrix, theirs)) > 1:
        sizes = [sorted(math.prod(s) for s in side if is_matrix(s)) for side in (ours, theirs)]
        return sizes[0] == sizes[1] and any(turns(shape, ours[0]) for shape in theirs)
    return bool(turns(theirs[0], ours[0]))


def _width_taken(layer: Layer, source: Layer, axis: int) -> int:
    """How many outputs like the source's make up the layer. 0 if their inputs differ."""
    have, want = source.shapes[0], layer.shapes[0]
    if not (source.can_be_cut and layer.can_be_cut) or source.matrices != layer.matrices:
        return 0
    if not source.observed and len(squeezed(have)) != len(squeezed(want)):
        return 0  # nearly any tensor has a slice of the right size, and no output rules it out
    width, rest = divmod(math.prod(want) * have[axis], math.prod(have))
    return 0 if rest or not turns((*have[:axis], width, *have[axis + 1 :]), want) else width


def _slices(layer: Layer, sources: Sequence[Layer], claims: Claims) -> Iterator[Selection]:
    for source in sources:
        for axis in source.axes:
            if not 0 < (width := _width_taken(layer, source, axis)) < source.shapes[0][axis]:
                continue
            length, taken = source.shapes[0][axis], [p for p in claims.on(source) if p.stop]
            starts = {0, length - width, *(part.stop for part in taken)}
            starts |= set(range(0, length, width)) if length % width == 0 else set()
            groups = taken[0].groups if taken else 1
            for start in sorted(starts, key=lambda n: (all(n != p.stop for p in taken), n)):
                if start + width <= length and not (start % groups or width % groups):
                    yield Selection((Part(source, start, start + width, groups),), axis)


def _joins(layer: Layer, sources: Sequence[Layer], claims: Claims) -> Iterator[Selection]:
    alike: dict[tuple[int, int, Shape], list[Layer]] = {}
    for source in sorted(sources, key=lambda source: bool(claims.on(source))):
        for axis in source.axes:
            shape = source.shapes[0]
            if source.can_be_cut and (width := _width_taken(layer, source, axis)) > shape[axis]:
                rest = (*shape[:axis], *shape[axis + 1 :])
                alike.setdefault((axis, width, rest), []).append(source)
    for (axis, width, _), members in alike.items():
        counts = (n for n in range(2, len(members) + 1) if n <= 4 or len(members) <= 8)
        for chosen in chain([members], *(combinations(members[:16], n) for n in counts)):
            is_distinct = len({x for m in chosen for x in m.stored}) >= len(chosen)
            if is_distinct and sum(m.shapes[0][axis] for m in chosen) == width:
                yield Selection(tuple(map(Part, chosen)), axis)


def arrangements(
    layer: Layer, selection: Selection, buffers: Container[str]
) -> Iterator[Arrangement]:
    """`buffers` are the target's tensors that are not trained, and so may keep their values."""
    shapes = selection.shapes()
    plain = []
    for roles in islice(_roles(layer, selection, shapes, buffers), MOST_ROLES):
        for ops in _layouts(layer, shapes, roles):
            plain.append(Arrangement(roles, ops))
            yield plain[-1]
    for roles, ops in plain[:4] if not layer.matrices else ():  # a norm that adds 1 to its scale
        for offset in (1, -1):
            yield Arrangement(roles, ((*ops[0], Op("scale", offset=offset)), *ops[1:]))
    if layer.matrices > 1 and plain:
        yield from _gate_orders(layer, plain[0])


def _gate_orders(layer: Layer, plain: Arrangement) -> Iterator[Arrangement]:
    shared = set.intersection(*map(set, layer.shapes))
    for length in shared:
        for way in GATES.permutations(length, ()):
            moved = (way.op(shape, shape.index(length)) for shape in layer.shapes)
            yield plain._replace(ops=tuple((*a, b) for a, b in zip(plain.ops, moved, strict=True)))


def _layouts(
    layer: Layer, shapes: Sequence[Shape], roles: Sequence[Role]
) -> Iterator[tuple[Ops, ...]]:
    """Each way to turn the first tensor. Other matrices turn alike where they can."""
    given = [shapes[role[0]] if isinstance(role, tuple) else None for role in roles]
    want = layer.shapes[0]
    flips: list[Ops] = [()]
    for axes in (range(2, len(want)), range(len(want) - 2)) if len(want) > 2 else ():
        if layer.matrices == 1 and math.prod(want[axis] for axis in axes) > 1:
            flips.append((Op("flip", axes=tuple(axes)),))
    for flip, first in product(flips, turns(given[0], want) if given[0] is not None else [()]):
        others = (
            () if have is None else first if fits([have], first, to) else turns(have, to)[0]
            for have, to in zip(given[1:], layer.shapes[1:], strict=True)
        )
        yield (first + flip, *others)


def _roles(
    layer: Layer, selection: Selection, shapes: Sequence[Shape], buffers: Container[str]
) -> Iterator[tuple[Role, ...]]:
    """Tensors of one size can change places. Names only decide what is tried first."""
    names = max(selection.layers, key=lambda source: len(source.names)).names
    classes: dict[object, list[int]] = {}
    for index, shape in enumerate(layer.shapes):
        classes.setdefault(tuple(sorted(squeezed(shape))), []).append(index)
    orders = []
    for ours in classes.values():
        theirs = [i for i, shape in enumerate(shapes) if turns(shape, layer.shapes[ours[0]])]
        spare: list[Role] = [None if layer.names[i] in buffers else 0.0 for i in ours[::-1]]
        if not theirs and is_matrix(layer.shapes[ours[0]]) and spare[0] is not None:
            return
        ways = _orders([layer.names[i] for i in ours], {i: names[i] for i in theirs}, spare)
        if selection.is_plain and layer.matrices > 1 and len(theirs) == 2 * len(ours):
            ways = chain([tuple(zip(theirs[::2], theirs[1::2], strict=True))], ways)  # two biases
        orders.append(list(dict.fromkeys(islice(ways, MOST_ROLES))))
    places = [index for ours in classes.values() for index in ours]
    ranks = islice(product(*(range(len(ways)) for ways in orders)), MOST_ROLES**2)
    for picks in sorted(ranks, key=lambda picks: (max(picks), sum(picks))):
        chosen = chain.from_iterable(ways[n] for ways, n in zip(orders, picks, strict=True))
        by_place = dict(zip(places, chosen, strict=True))
        yield tuple(by_place[index] for index in range(len(places)))


def _orders(
    ours: list[str], theirs: dict[int, str], spare: list[Role]
) -> Iterator[tuple[Role, ...]]:
    pool: list[Role] = [(index,) for index in theirs]
    by_meaning = {_meaning(name): (index,) for index, name in theirs.items()}
    if len(by_meaning) == len(theirs) and by_meaning.keys() <= set(map(_meaning, ours)):
        neutral = {"weight": 1.0, "variance": 1.0, "bias": 0.0, "mean": 0.0}
        named = zip(map(_meaning, ours), spare[::-1], strict=True)
        yield tuple(by_meaning.get(leaf, neutral.get(leaf, rest)) for leaf, rest in named)
    pool += spare[: max(len(ours) - len(pool), 0)]
    yield tuple(pool[: len(ours)])
    for stride in (n for n in range(2, len(pool)) if len(pool) % n == 0 and len(pool) == len(ours)):
        yield tuple(role for start in range(stride) for role in pool[start::stride])
    yield from permutations(pool, len(ours))


def _meaning(name: str) -> str:
    from ...matcher.vocabulary import PARAMS  # the matcher imports SciPy

    leaf = name.partition(":")[0].replace("/", ".").rpartition(".")[2].lower()
    meaning = PARAMS.get(leaf, leaf)
    return "weight" if meaning in ("scale", "table") else meaning
