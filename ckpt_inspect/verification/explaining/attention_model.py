"""Attention as a function of a few settings, and the search for those that give an output."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from ...dtypes import Array
from ..comparing.tolerance import error

ROWS = 24  # the positions whose outputs are compared
BASES = (1e4, 5e5, 1e6, 1e3, 1e5, 1e2, 5e4, 5e6, 10.0)
REFINED = 3  # how many of the closest settings get their scale and base fitted


class Operands(NamedTuple):
    """Of one sequence: a row for each position, and the heads side by side."""

    q: Array
    k: Array
    v: Array


class Settings(NamedTuple):
    size: int  # of a head
    is_causal: bool
    scale: float
    rotary: str = ""  # which channels rotate together: "halves" or "pairs"
    rotated: int = 0  # channels of each head
    base: float = 0.0
    is_tiled: bool = False  # whether key heads repeat as 0 1 0 1, and not as 0 0 1 1


def fit(given: Operands, output: Array, sizes: Sequence[int], within: float) -> Settings | None:
    """The settings under which attention gives this output, if any do."""
    output = output[:ROWS]
    rough: list[tuple[float, int, Settings]] = []
    for settings in _grid(given, output, sizes):
        scales = np.array([settings.size**-0.5, 1, 1 / settings.size, *np.geomspace(2e-3, 4, 12)])
        gaps = _head(given, settings, 0, scales[:, None, None]) - output[:, : settings.size]
        errors = np.abs(gaps).sum((1, 2)) / np.abs(output[:, : settings.size]).sum()
        settings = settings._replace(scale=float(scales[errors.argmin()]))
        if errors.min() <= within and (found := _for_all_heads(given, output, settings, within)):
            return _refined(given, output, found)
        rough.append((float(errors.min()), len(rough), settings))
    closest = sorted(rough)
    by_kind = {(s.size, s.rotary, s.rotated): s for _, _, s in closest[::-1]}
    kinds = [s for _, _, s in closest if s in by_kind.values()]
    plain = [s for _, _, s in rough if not s.rotary and s not in kinds[:REFINED]]
    refined = (_refined(given, output, settings) for settings in kinds[:REFINED] + plain[:2])
    return next(filter(None, (_for_all_heads(given, output, s, within) for s in refined)), None)


def _grid(given: Operands, output: Array, sizes: Sequence[int]) -> Iterator[Settings]:
    for size in sizes:
        values, first = given.v[:, :size], output[:, :size]
        slack = 0.02 * np.abs(values).max()
        if ((first < values.min(0) - slack) | (first > values.max(0) + slack)).any():
            continue  # an output is an average of values
        plain = Settings(size, bool(np.abs(first[0] - values[0]).max() <= slack), 1.0)
        yield plain
        widths = [n for n in (size, size // 2, size // 4) if n and n % 2 == 0]
        for rotated, base, rotary in product(widths, BASES, ("halves", "pairs")):
            if rotated > 2 or (base, rotary) == (BASES[0], "halves"):
                yield plain._replace(rotary=rotary, rotated=rotated, base=base)


def _refined(given: Operands, output: Array, settings: Settings) -> Settings:
    from scipy.optimize import least_squares

    def changed(steps: Array) -> Settings:
        scale, base = np.exp(steps) * (settings.scale, settings.base)
        return settings._replace(scale=float(scale), base=float(base))

    def gaps(steps: Array) -> Array:
        made = _head(given, trial := changed(steps), 0, trial.scale)
        return np.nan_to_num(made - output[:, : settings.size]).ravel() / np.abs(output).mean()

    return changed(least_squares(gaps, np.zeros(2), bounds=(-5, 5), max_nfev=20).x)


def _for_all_heads(
    given: Operands, output: Array, settings: Settings, within: float
) -> Settings | None:
    heads = range(given.q.shape[1] // settings.size)
    for trial in (settings, settings._replace(is_tiled=True)):
        if error(np.hstack([_head(given, trial, h, trial.scale) for h in heads]), output) <= within:
            return trial
    return None


def _head(given: Operands, settings: Settings, head: int, scale: Array | float) -> Array:
    size = settings.size
    heads, key_heads = given.q.shape[1] // size, given.k.shape[1] // size
    shared = head % key_heads if settings.is_tiled else head * key_heads // heads
    seen = slice(ROWS if settings.is_causal else None), slice(shared * size, (shared + 1) * size)
    q = _rotated(given.q[:ROWS, head * size : (head + 1) * size], settings)
    scores = q @ _rotated(given.k[seen], settings).T * scale
    if settings.is_causal:
        scores = np.where(np.tri(len(q), scores.shape[-1], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    mixed: Array = weights / weights.sum(-1, keepdims=True) @ given.v[seen]
    return mixed


def _rotated(rows: Array, settings: Settings) -> Array:
    if not settings.rotary:
        return rows
    width, half = settings.rotated, settings.rotated // 2
    angles = np.outer(np.arange(len(rows)), settings.base ** -(np.arange(half) / half))
    is_halved = settings.rotary == "halves"
    a, b = (slice(half), slice(half, width)) if is_halved else (slice(i, width, 2) for i in (0, 1))
    cos, sin, turned = np.cos(angles), np.sin(angles), rows.copy()
    turned[:, a] = rows[:, a] * cos - rows[:, b] * sin
    turned[:, b] = rows[:, a] * sin + rows[:, b] * cos
    return turned
