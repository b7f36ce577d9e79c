"""Pair the layers by one global assignment.

A first score comes from names, shapes and order. Each round then takes a soft assignment of the
scores, and rewards pairs whose neighbours and repeats are paired likewise."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from ...dtypes import Array
from .. import settings, vocabulary
from ..layer import Layer, Side
from . import ordering, similarity
from .batch_norms import ties_of_norms
from .pins import PinEvidence
from .repeats import Repeats
from .similarity import Layers, codes


class Contest(NamedTuple):
    """Without one kind of evidence, the pair at `row` and `column` beats a chosen one."""

    pair: int
    without: str
    row: int
    column: int


@dataclass
class Assignment:
    """The chosen pairs, as `rows` of the target and `columns` of the source, with the evidence."""

    target: Side
    source: Side
    rows: Array
    columns: Array
    scores: Array
    fit: Array
    names: similarity.NameSimilarity
    repeats: Repeats
    same_path: Array
    context: Array
    pinned: PinEvidence
    kernels: list[Array]  # for each side, the kernel of each batch norm
    contested: list[Contest]

    def chosen(self, matrix: Array) -> Array:
        return matrix[self.rows, self.columns]

    @cached_property
    def targets(self) -> list[Layer]:
        return [self.target.layers[row] for row in self.rows]

    @cached_property
    def sources(self) -> list[Layer]:
        return [self.source.layers[column] for column in self.columns]


def assign(target: Side, source: Side, pinned: PinEvidence) -> Assignment:
    targets, sources = target.layers, source.layers
    fit = np.where(pinned.given, 1, similarity.fit(targets, sources)).astype(np.float32)
    names, repeats = similarity.NameSimilarity(targets, sources), Repeats(targets, sources)
    namesakes = similarity.same_path(targets, sources)
    if _is_resized(namesakes, fit):  # a layer of another name fits only by chance
        is_taken = namesakes.any(1)[:, None] | namesakes.any(0)
        fit[is_taken & ~namesakes & ~pinned.kinds] = 0
    same_path = namesakes & (fit > 0)
    is_turned = _turned_by_chance(targets, sources, same_path, fit)
    same_path &= ~is_turned
    names.similarity[is_turned] = 0
    twins = same_path.sum() / max(min((fit > 0).any(0).sum(), (fit > 0).any(1).sum()), 1)
    same_path &= twins > settings.LEAST_SAME_PATHS
    moved = (pinned.places & (fit > 0)).any(1)  # a pinned block overrules equal numbers
    same_path[moved] &= pinned.places[moved]
    repeats.overrule(moved, pinned.places)
    evidence = {
        "names": settings.NAME * names.similarity
        + settings.SAME_PATH * min(twins, 1) ** 2 * same_path
        - settings.CONFLICT * (names.conflict & ~same_path),
        "numbers": settings.NUMBER * repeats.agreement,
        "shapes": settings.FIT * fit,
        "order": -settings.NEARNESS * _squared_distance(targets, sources),
        "given": settings.PINNED
        * (settings.PINNED_PAIR * pinned.given + pinned.kinds + pinned.places)
        - settings.OTHER_TASK * ~similarity.equal(targets, sources, _is_task_bound),
    }
    reward = _total(evidence).clip(settings.LEAST_ALIGNED_SCORE) / settings.SCORE_PER_REWARD
    order = _order(targets, sources, np.where(fit > 0, reward, 0).astype(np.float32))
    is_counted = np.logical_or.outer(*([x.in_series for x in side] for side in (targets, sources)))
    evidence["order"] += np.where(is_counted, settings.ORDER_IN_SERIES, settings.ORDER) * order
    evidence["given"][fit == 0] = -np.inf
    evidence = {kind: matrix.astype(np.float32) for kind, matrix in evidence.items()}

    rounds = _Rounds(target, source)
    scores, context = rounds.run(_total(evidence))
    rows, columns = _best_pairs(scores)
    for _ in range(settings.MOST_TASK_ROUNDS):
        strays = _lone_task_layers(targets, sources, rows, columns, _is_task_bound)
        is_unlike = names.similarity[rows, columns] < settings.NAME_SUPPORT
        is_unlike &= np.array([len(set(targets[row].shape)) == 1 for row in rows], bool)  # a pooler
        strays |= _lone_task_layers(targets, sources, rows, columns, _is_in_head) & is_unlike
        strays &= ~pinned.given[rows, columns]
        if not strays.any():
            break
        scores[rows[strays], columns[strays]] = -np.inf
        evidence["given"][rows[strays], columns[strays]] = -np.inf
        rows, columns = _best_pairs(scores)
    is_free = ~(same_path | pinned.places)[rows, columns]
    columns = _in_repeat_order(targets, sources, rows, columns, is_free, scores)
    rows, columns = rounds.tie_norms(rows, columns, scores, same_path | pinned.given)
    return Assignment(
        target,
        source,
        rows,
        columns,
        scores,
        fit,
        names,
        repeats,
        same_path,
        context,
        pinned,
        rounds.kernels,
        _contested(evidence, rounds, rows, columns),
    )


class _Rounds:
    """Adds to a first score what the other pairs say: neighbours, renamings and norms' kernels."""

    def __init__(self, target: Side, source: Side) -> None:
        self._near = [_neighbour_weights(side) for side in (target, source)]
        self._kinds = list(zip(_kinds(target.layers), _kinds(source.layers), strict=True))
        self.kernels = ties_of_norms(target, source)
        self._is_attached = np.outer(self.kernels[0] >= 0, self.kernels[1] >= 0)
        self._in_run_order = target.in_run_order and source.in_run_order

    def run(self, prior: Array) -> tuple[Array, Array]:
        """The scores, and the share of each pair's neighbours that are paired."""
        scores, context = prior, np.zeros_like(prior)
        for temperature in settings.TEMPERATURES:
            soft = _soft_assignment(scores, temperature)
            context = np.minimum(self._near[0] @ soft @ self._near[1].T, 1)
            renaming = sum(_renaming(soft, *keys) for keys in self._kinds) / len(self._kinds)
            scores = prior + settings.CONTEXT * context + settings.RENAMING * renaming
            scores += settings.OWN_KERNEL * self._is_attached * (soft[np.ix_(*self.kernels)] - 0.5)
            if self._in_run_order:
                scores[1:, 1:] += settings.STEP * soft[:-1, :-1]
                scores[:-1, :-1] += settings.STEP * soft[1:, 1:]
        return scores, context

    def tie_norms(
        self, rows: Array, columns: Array, scores: Array, is_held: Array
    ) -> tuple[Array, Array]:
        """Pair the batch norms of paired kernels. Other pairs give way, unless they are held."""
        chosen = np.zeros(scores.shape, bool)
        chosen[rows, columns] = True
        tied = self._is_attached & chosen[np.ix_(*self.kernels)]
        rank = chosen + 3 * tied + 6 * (chosen & is_held)  # one of a rank outweighs two below
        return _best_pairs(scores + rank * (1 + scores.max(initial=0)) * 2)


def _total(evidence: dict[str, Array], without: str = "") -> Array:
    return reduce(np.add, (matrix for kind, matrix in evidence.items() if kind != without))


def _contested(
    evidence: dict[str, Array], rounds: _Rounds, rows: Array, columns: Array
) -> list[Contest]:
    """Solve again without each kind of evidence, and list the pairs that lose to another."""
    found = []
    for kind in ("names", "numbers", "order", "shapes") if len(rows) else ():
        prior = _total(evidence, without=kind)
        prior += evidence[kind][rows, columns].mean()
        prior[rows, columns] += settings.CHOSEN_BONUS
        others = list(zip(*_best_pairs(rounds.run(prior)[0]), strict=True))
        column_of, row_of = dict(others), {column: row for row, column in others}
        for index, (row, column) in enumerate(zip(rows, columns, strict=True)):
            rivals = {(row, column_of.get(row, column)), (row_of.get(column, row), column)}
            found += [Contest(index, kind, *cell) for cell in rivals - {(row, column)}]
    return found


def _is_resized(namesakes: Array, fit: Array) -> bool:
    """Whether the two sides are one architecture at two widths."""
    count, resized = namesakes.sum(), (namesakes & (fit == 0)).sum()
    is_one_to_one = count == namesakes.any(0).sum() == namesakes.any(1).sum()
    is_whole = count >= settings.MOSTLY * min(fit.shape)
    has_new_sizes = (namesakes.any(1) & ~fit.any(1)).any()  # or else it is only renumbered
    return bool(
        is_one_to_one and is_whole and has_new_sizes and resized > settings.RESIZED_SHARE * count
    )


def _turned_by_chance(targets: Layers, sources: Layers, same_path: Array, fit: Array) -> Array:
    """Namesakes that need a transpose, unlike most, while another layer fits as it is."""
    is_oblong = [x.kind == "dense" and x.shape[0] != x.shape[1] for x in targets]
    twins = same_path & np.array(is_oblong, bool)[:, None]
    is_exact = similarity.equal(targets, sources, lambda layer: layer.shape) & (fit > 0)
    turned = twins & ~is_exact
    if turned.sum() >= settings.MOSTLY * twins.sum():
        return np.zeros_like(turned)
    is_free = ~(twins & is_exact).any(0)
    return turned & (is_exact & is_free).any(1)[:, None]


def _in_repeat_order(
    targets: Layers, sources: Layers, rows: Array, columns: Array, free: Array, scores: Array
) -> Array:
    """Put the partners of repeats and numbered siblings in order, if that loses little score."""
    groups: dict[Hashable, list[int]] = {}
    for index in np.flatnonzero(free):
        pair = (targets[rows[index]], sources[columns[index]])
        groups.setdefault(tuple((x.family, x.shape) for x in pair), []).append(int(index))
        siblings = tuple((x.path[:-1], x.templates, x.roles, x.shape) for x in pair)
        groups.setdefault(siblings, []).append(int(index))
    columns = columns.copy()
    for members in groups.values():
        now, in_order = columns[members], np.sort(columns[members])
        loss = scores[rows[members], now].sum() - scores[rows[members], in_order].sum()
        if loss <= settings.REORDERING_LOSS * np.count_nonzero(now != in_order):
            columns[members] = in_order
    return columns


def _squared_distance(targets: Layers, sources: Layers) -> Array:
    """A cost on the difference of positions, so that pairs of equal score keep their order."""
    longest = max(len(targets), len(sources), 1)
    return np.subtract.outer(np.arange(len(targets)), np.arange(len(sources))) ** 2 / longest**2


def _order(targets: Layers, sources: Layers, reward: Array) -> Array:
    result = np.zeros(reward.shape, np.float32)
    for kept in ordering.sequences(targets, sources):
        cells = np.ix_(*kept)
        result[cells] += ordering.on_best_alignment(reward[cells]) / 2
    return result


def ancestors(layers: Layers) -> list[Array]:
    """For each depth, an id of each layer's module. A shorter path gets an id of its own."""
    deepest = max((len(layer.path) for layer in layers), default=0)
    return [
        codes(x.path[:depth] if depth <= len(x.path) else i for i, x in enumerate(layers))[0]
        for depth in range(1, deepest + 1)
    ]


def _neighbour_weights(side: Side) -> Array:
    """How near each two layers are, in the module tree and in order. Rows have unit length."""
    count = len(side.layers)
    near = np.zeros((count, count), np.float32)
    last = np.full(count, count)
    for level in ancestors(side.layers):
        sizes = np.bincount(level)[level]
        falloff = np.maximum(sizes - 1, 1) ** settings.MODULE_FALLOFF
        weight = np.where(sizes < last, 1 / falloff, 0).astype(np.float32)
        near += np.equal.outer(level, level) * weight[:, None]
        last = sizes
    steps = np.arange(count)
    for distance, share in enumerate(settings.NEIGHBOURS, start=1):
        share *= 1 if side.in_run_order else settings.GUESSED_ORDER
        near[steps[:-distance], steps[distance:]] += share
        near[steps[distance:], steps[:-distance]] += share
    np.fill_diagonal(near, 0)
    return np.sqrt(near / np.maximum(near.sum(1, keepdims=True), 1e-9))


def _kinds(layers: Layers) -> list[Array]:
    keys: list[Sequence[Hashable]] = [
        [layer.family for layer in layers],
        [(layer.templates[-2:], layer.numbers[-1:] * (len(layer.numbers) > 1)) for layer in layers],
    ]
    return [codes(key)[0] for key in keys]


def _renaming(soft: Array, row_kinds: Array, column_kinds: Array) -> Array:
    """For each pair, the share of other layers of its two kinds that are paired together."""
    rows, columns = (np.eye(k.max() + 1, dtype=np.float32)[k] for k in (row_kinds, column_kinds))
    by_row, by_column = soft @ columns, rows.T @ soft
    together = (rows.T @ by_row)[np.ix_(row_kinds, column_kinds)]
    others = together - by_row[:, column_kinds] - by_column[row_kinds] + soft
    sizes = np.add.outer(rows.sum(0)[row_kinds], columns.sum(0)[column_kinds])
    return 2 * others / np.maximum(sizes - 1, 1)


def _soft_assignment(scores: Array, temperature: float) -> Array:
    """Probabilities that add up to at most 1 in each row and column (Sinkhorn's algorithm)."""
    odds = np.exp(((scores - settings.LEAST_SCORE) / temperature).astype(np.float64).clip(max=200))
    by_column = np.ones(odds.shape[1])
    for _ in range(settings.SINKHORN_STEPS):
        by_row = 1 / (1 + odds @ by_column)
        by_column = 1 / (1 + by_row @ odds)
    soft = odds * by_row[:, None] * by_column
    return np.where(soft > settings.LEAST_PROBABILITY, soft, 0).astype(np.float32)


def _best_pairs(scores: Array) -> tuple[Array, Array]:
    from scipy.optimize import linear_sum_assignment

    gain = np.maximum(scores - settings.LEAST_SCORE, 0)
    rows, columns = linear_sum_assignment(gain, maximize=True)
    kept = gain[rows, columns] > 0
    return rows[kept], columns[kept]


def _is_task_bound(layer: Layer) -> bool:
    return layer.has(*vocabulary.TASK_BOUND)


def _is_in_head(layer: Layer) -> bool:
    return layer.has("head") and "head" not in layer.own_concepts and not layer.indices


def _lone_task_layers(
    targets: Layers, sources: Layers, rows: Array, columns: Array, is_bound: Callable[[Layer], bool]
) -> Array:
    """Pairs of a head's layer with an ordinary one, if half that head is unpaired."""
    strays = np.zeros(len(rows), bool)
    ours, theirs = (np.array([*map(is_bound, x)], bool) for x in (targets, sources))
    for bound, chosen, partners in ((ours, rows, theirs[columns]), (theirs, columns, ours[rows])):
        if bound[chosen].sum() <= bound.sum() / 2:
            strays |= bound[chosen] & ~partners
    return strays
