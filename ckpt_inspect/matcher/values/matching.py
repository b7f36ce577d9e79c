"""Recover a mapping from the values, when both sides hold the same trained weights."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from ...checkpoint import Checkpoint
from ...computing.recipe import recipe_of
from ...dtypes import Array, Shape, numpy_dtype
from ...entries import Candidate, Doubt, Entry
from ...errors import CheckpointError
from ...ops import TRANSPOSE, Op, Ops, describe, evaluate, is_join, layouts, result_shape
from ...ops.fitting import fits, plain_fits
from ...tensor import Tensor
from .. import settings
from ..emit.entries import with_warning
from ..peeking import is_remote
from .fingerprints import Fingerprints, is_comparable, rounded

_FINEST = "float32"
Variants = Callable[[Entry], list[Candidate]]


def share_values(source: Checkpoint, target: Checkpoint) -> bool:
    """Read a few small target tensors, and look for them among the source's of their size."""
    if not all(side.has_values and not is_remote(side) for side in (source, target)):
        return False
    try:
        return _probe(source, target)
    except CheckpointError:  # a damaged tensor is reported when it is converted
        return False


def _probe(source: Checkpoint, target: Checkpoint) -> bool:
    prints = Fingerprints(_coarsest(source, target))
    by_size = _by_size(source)
    small = [t for t in target.values() if is_comparable(t) and t.size in by_size]
    small = [tensor for tensor in small if tensor.size >= settings.SMALLEST_PROBE]
    small.sort(key=lambda tensor: tensor.size)
    whole = cache(lambda name: prints.whole(source[name]))
    probes, budget = 0, settings.PROBED_ELEMENTS
    step = max(len(small) // settings.PROBE_CHOICES, 1)
    for tensor in small[::step]:
        budget -= tensor.size
        if probes == settings.VALUE_PROBES or budget < 0:
            break
        if (wanted := prints.whole(tensor)) is not None:
            probes += 1
            for other in by_size[tensor.size][: settings.PROBED_SOURCES]:
                budget -= other.size
                if budget >= 0 and whole(other.name) == wanted:
                    return True
    return False


def _coarsest(source: Checkpoint, target: Checkpoint) -> str:
    usual = [
        Counter(t.dtype for t in side.values() if is_comparable(t)) for side in (source, target)
    ]
    dtypes = [_FINEST, *(found.most_common(1)[0][0] for found in usual if found)]
    return min(dtypes, key=lambda name: (numpy_dtype(name).itemsize, name != "bfloat16"))


def _by_size(checkpoint: Checkpoint) -> dict[int, list[Tensor]]:
    found: dict[int, list[Tensor]] = {}
    for tensor in filter(is_comparable, checkpoint.values()):
        found.setdefault(tensor.size, []).append(tensor)
    return found


def _shown(entry: Entry, way: Candidate) -> Entry:
    shown = replace(entry, sources=way.sources, ops=way.ops)
    if entry.status != "sure" or way.recipe == entry.recipe:
        return shown.proposed("The target holds exactly these values.", by="values")
    named = ", ".join(filter(None, (*entry.sources, describe(entry.ops) or "as it is")))
    why = f"The values contradict the names, which say {named}. The earlier port may be wrong."
    return shown.proposed("", [Doubt("values", why)], by="values")


class ValueMatcher:
    def __init__(
        self, source: Checkpoint, target: Checkpoint, takeable: Mapping[str, Tensor]
    ) -> None:
        """`source` is searched. `takeable` also has its stored parts and what folds derive."""
        if not (source.has_values and target.has_values):
            raise CheckpointError("values=True needs both checkpoints, but one side is a listing.")
        self._source, self._target = takeable, target
        self._prints = Fingerprints(_coarsest(source, target))
        self._by_size = _by_size(source)
        self._running = cache(self._prints.running)
        self._whole = cache(lambda name: self._prints.whole(source[name]))

    def settle(self, entries: Sequence[Entry], variants: Variants) -> Iterator[Entry]:
        """Confirm or correct each entry by the values. `variants` gives its candidates."""
        found, missed = 0, []
        for entry in entries:
            tensor = self._target[entry.target]
            if not is_comparable(tensor):
                continue
            wanted = rounded(tensor.read(), self._prints.dtype)
            if (wanted == wanted.flat[0]).all():
                continue
            ways = self._ways(tensor, entry, variants)
            if way := next((way for way in ways if self._gives(way, wanted)), None):
                found += 1
                yield _shown(entry, way)
            elif entry.sources:
                missed.append(entry)
        # Where most values differ, the target was trained further, and a difference means nothing.
        for entry in missed if found > settings.SAME_VALUES_SHARE * (found + len(missed)) else ():
            why = "The names lead here, but the target holds other values."
            yield with_warning(entry, Doubt("values", why))

    def _gives(self, way: Candidate, wanted: Array) -> bool:
        tensors = [self._source[name] for name in way.sources]
        if not tensors or not all(map(is_comparable, tensors)):
            return False
        if not fits([tensor.shape for tensor in tensors], way.ops, wanted.shape):
            return False
        made = evaluate([tensor.read() for tensor in tensors], way.ops)
        if any(map(recipe_of, tensors)):
            error = np.abs(made.astype(np.float32) - wanted.astype(np.float32)).max()
            if error <= settings.COMPUTED_TOLERANCE * np.abs(wanted.astype(np.float32)).max():
                return True
        return bool(np.array_equal(rounded(made, self._prints.dtype), wanted, equal_nan=True))

    def _ways(self, tensor: Tensor, entry: Entry, variants: Variants) -> Iterator[Candidate]:
        yield Candidate(entry.sources, entry.ops)
        wanted = self._prints.whole(tensor)
        for other in self._by_size.get(tensor.size, ()):
            if self._whole(other.name) == wanted:
                yield from self._laid_out((other.name,), (), tensor)
        yield from (way for way in variants(entry) if way.sources == entry.sources)
        yield from self._slices(tensor, wanted or 0)
        yield from self._joins(tensor)

    def _laid_out(self, names: tuple[str, ...], ops: Ops, tensor: Tensor) -> Iterator[Candidate]:
        have = result_shape([self._source[name].shape for name in names], ops)
        turns = plain_fits([have], tensor.shape) or [(Op("reshape", shape=tensor.shape),)]
        if len(have) > len(tensor.shape) == 2:  # heads, or pixels, merged into one axis
            turns.append((Op("reshape", shape=tensor.shape[::-1]), TRANSPOSE))
        yield from (Candidate(names, ops + turn) for turn in turns)
        for turn in turns[: settings.PERMUTED_TURNS]:
            yield from (Candidate(names, (*ops, *turn, op)) for op in _permutations(tensor.shape))

    def _slices(self, tensor: Tensor, wanted: int) -> Iterator[Candidate]:
        for other in (
            t for size, same in self._by_size.items() if size > tensor.size for t in same
        ):
            for axis in dict.fromkeys((0, len(other.shape) - 1)):
                length, rest = divmod(tensor.size * other.shape[axis], other.size)
                if (
                    not rest
                    and length in (1, *tensor.shape)
                    and len(other.shape) >= min(len(tensor.shape), 2)
                ):
                    sums = self._running(other, axis)
                    for start in np.flatnonzero(
                        sums[length:] - sums[:-length] == np.uint64(wanted)
                    ):
                        cut = Op("slice", axis=axis, start=int(start), stop=int(start) + length)
                        yield from self._laid_out((other.name,), (cut,), tensor)

    def _joins(self, tensor: Tensor) -> Iterator[Candidate]:
        for axis in dict.fromkeys((0, len(tensor.shape) - 1)):
            parts = self._parts(tensor, axis)
            shapes = [part.shape for part in parts]
            for ops in plain_fits(shapes, tensor.shape) if len(parts) > 1 else ():
                if any(map(is_join, ops)):
                    yield Candidate(tuple(part.name for part in parts), ops)

    def _parts(self, tensor: Tensor, axis: int) -> Sequence[Tensor]:
        """Sources that follow each other along an axis of the tensor and fill it."""
        sums, width = self._prints.running(tensor, axis), tensor.size // tensor.shape[axis]
        known = {
            (size // width, self._whole(other.name)): other
            for size, same in self._by_size.items()
            if size < tensor.size and size % width == 0
            for other in same
        }
        lengths = sorted({length for length, _ in known}, reverse=True)
        parts, start = [], 0
        while start < tensor.shape[axis]:
            keys = (
                (n, (int(sums[start + n]) - int(sums[start])) % 2**64)
                for n in lengths
                if start + n < len(sums)
            )
            key = next((key for key in keys if key in known), None)
            if key is None:
                return ()
            parts.append(known[key])
            start += key[0]
        return parts


def _permutations(shape: Shape) -> Iterator[Op]:
    """Every layout of the catalogue, on every axis that it fits."""
    for axis, length in enumerate(shape):
        for layout in layouts.LAYOUTS:
            if len(shape) <= 2 or layout.in_kernels:
                yield from (way.op(shape, axis) for way in layout.permutations(length, None))
