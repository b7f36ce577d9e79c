"""Put each side's layers in their likely order of execution, and align the two sequences."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from itertools import pairwise, product
from typing import Any

import numpy as np

from ...dtypes import Array
from ...naming.families import natural_key
from .. import settings, vocabulary, words
from ..layer import Layer, Side


def put_in_order(source: Side, target: Side) -> None:
    """Of the file's order and the order of the names, take those that line up best."""
    options = [_orders(side) for side in (source, target)]
    classes = {shape: i for i, shape in enumerate({x.shape_class for x in source.layers})}

    def agreement(choice: Sequence[tuple[list[Layer], bool]]) -> float:
        ours, theirs = ([classes.get(x.shape_class, -1) for x in layers] for layers, _ in choice)
        same = np.equal.outer(ours, theirs).astype(np.float32)
        total = 0.0
        for kept in sequences(choice[0][0], choice[1][0])[1:]:
            part = same[np.ix_(*kept)]
            total += float(best_alignments(part).max(initial=0))
        return total + sum(in_run_order for _, in_run_order in choice) * settings.FILE_ORDER_BONUS

    choices = list(product(*options))
    best = choices[0] if len(choices) == 1 else max(choices, key=agreement)
    for side, (layers, in_run_order) in zip((source, target), best, strict=True):
        side.layers, side.in_run_order = layers, in_run_order


def _orders(side: Side) -> list[tuple[list[Layer], bool]]:
    if side.was_run:
        return [(side.layers, True)]
    orders = [] if is_sorted(side) else [(side.layers, True)]
    for shortcut in vocabulary.SHORTCUT_PLACES:
        by_name = sorted(side.layers, key=partial(_run_key, shortcut=shortcut))
        if all(by_name != known for known, _ in orders):
            orders.append((by_name, False))
    return orders


def is_sorted(side: Side) -> bool:
    """Whether the file is sorted by name, or nearly: some formats sort by dtype first."""
    names = [name for name in side.checkpoint if side.parts[name].kind == "weights"]
    del names[settings.SORTED_SAMPLE :]
    keys: tuple[Callable[[str], Any], ...] = (str, natural_key, re.compile("[./]").split)
    falls = min(sum(a > b for a, b in pairwise(map(key, names))) for key in keys)
    last: dict[Hashable, tuple[int, ...]] = {}
    for layer in side.layers:
        before, last[layer.family] = last.get(layer.family, ()), layer.indices
        if any(
            a > b and str(a) < str(b) for a, b in zip(before, layer.indices, strict=False) if b == 2
        ):
            return True  # block 2 comes after block 11
    return len(names) > 2 and falls <= settings.SORTED_FALLS * len(names)


def _run_key(layer: Layer, shortcut: int) -> tuple[Any, ...]:
    key = [(_stages(s, shortcut), words.numbers(s) or (0,), s) for s in layer.path]
    if layer.rows and not layer.stacked:
        key[-1] = ((vocabulary.RUNS_ANYWHERE,), (layer.rows.start,), "")
    if key and layer.kind == "vector":  # a norm runs after the kernel of its number
        key[-1] = (*key[-1][:2], "~" + key[-1][2])
    return tuple(key)


@lru_cache(maxsize=1 << 12)
def _stages(segment: str, shortcut: int) -> tuple[int, ...]:
    found = words.concepts(segment)
    if "head" in found and "attention" not in found:
        return (vocabulary.RUN_ORDER["head"],)
    if "block" not in found:  # `up_blocks` come after `down_blocks`
        order = vocabulary.RUN_ORDER_IN_BLOCK
        if inner := [order[concept] for concept in found if concept in order]:
            return tuple(inner)
    order = {**vocabulary.RUN_ORDER, "shortcut": shortcut}
    stages = tuple(order[concept] for concept in found if concept in order)
    return stages or (vocabulary.RUNS_ANYWHERE,)


def sequences(rows: Sequence[Layer], columns: Sequence[Layer]) -> list[tuple[Array, Array]]:
    """The indices of all layers, then those of each type: authors list norms in varied places."""
    ours, theirs = (np.array([*map(_layer_type, side)]) for side in (rows, columns))
    sorts = [(np.flatnonzero(ours == sort), np.flatnonzero(theirs == sort)) for sort in range(4)]
    return [(np.arange(len(rows)), np.arange(len(columns))), *sorts]


def _layer_type(layer: Layer) -> int:
    """Norms, bare vectors, depthwise kernels and all other kernels."""
    if layer.kind == "vector":
        return int(len(layer.tensors) == 1)
    return 2 if layer.kind == "conv" and 1 in layer.shape[:2] and max(layer.shape[2:]) > 1 else 3


def best_alignments(reward: Array) -> Array:
    """For each pair, the highest reward of a monotonic alignment that ends in it."""
    ending = np.full(reward.shape, -np.inf, np.float32)
    before = np.zeros(reward.shape[1] + 1, np.float32)
    last = np.full(reward.shape[1] + 1, -np.inf, np.float32)
    last[0] = 0
    gains = np.where(reward > 0, reward, -np.inf).astype(np.float32)
    for row, gain in enumerate(gains):
        ending[row] = gain + np.maximum(before[:-1], last[:-1] + settings.RUN_BONUS)
        last[0], last[1:] = -np.inf, ending[row]
        before = np.maximum.accumulate(np.maximum(before, last))
    return ending


def on_best_alignment(reward: Array) -> Array:
    """1 for a pair on a best alignment; less, the worse the best alignment through it is."""
    through = best_alignments(reward) + best_alignments(reward[::-1, ::-1])[::-1, ::-1] - reward
    best = through.max(initial=0)
    return 1 / (1 + (best - through) / settings.ALIGNMENT_SLACK)
