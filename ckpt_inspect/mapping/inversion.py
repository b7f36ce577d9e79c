"""Invert a mapping: rebuild each source tensor from the targets that were made of it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ..dtypes import Shape, is_float, numpy_dtype
from ..entries import Contents, Derived, Entry
from ..naming.parts import classify
from ..ops import Op, OpError, Ops, Reshape, Slice, describe, is_join, result_shape
from ..ops.chain import inverse
from ..tensor import Tensor


def inverted(mapping: Contents) -> Iterator[Entry]:
    sources, stored, derived = mapping.source_tensors, mapping.stored_tensors, mapping.derived
    users: dict[str, list[Entry]] = {}
    for entry in mapping.entries:
        inlined = _inlined(entry, derived)
        for name in dict.fromkeys(inlined.sources):
            users.setdefault(name, []).append(inlined)
    merged_into = {name: one for one in derived.values() for name in one.sources}
    parts = classify(stored)
    for name, tensor in stored.items():
        empty = Entry(name, tensor.shape, tensor.dtype)
        if name in users:
            try:
                yield _restored(empty, users[name], sources)
            except OpError as error:
                yield replace(empty, why=f"It cannot be restored: {error}.")
        elif one := merged_into.get(name):
            lost = f"the way there keeps only {one.name}, made by: {describe(one.ops)}"
            yield replace(empty, why=f"It cannot be restored: {lost}.")
        elif parts[name].kind == "weights":
            yield replace(empty, why="It cannot be restored: the way there does not use it.")
        else:
            yield empty.kept("rule", "It is no weight, and was left behind.")


def _inlined(entry: Entry, derived: Mapping[str, Derived]) -> Entry:
    """The same recipe as one chain of ops on stored tensors, as far as it can be written so."""
    while len(entry.sources) == 1 and (one := derived.get(entry.sources[0])):
        if any(map(is_join, entry.ops)):
            break
        entry = replace(entry, sources=one.sources, ops=one.ops + entry.ops)
    return entry


def _restored(empty: Entry, users: list[Entry], sources: Mapping[str, Tensor]) -> Entry:
    failure = OpError("it is used in parts")
    for user in users:
        try:
            return _made_from(empty, [user], _from_one(empty.target, user, sources))
        except OpError as error:
            failure = error
    if all(len(u.sources) == 1 and any(isinstance(op, Slice) for op in u.ops) for u in users):
        return _made_from(empty, *_from_slices(empty.shape, users))
    raise failure


def _made_from(empty: Entry, users: Sequence[Entry], ops: Ops) -> Entry:
    doubted = [user for user in users if user.status == "review"]
    why = doubted[0].why if doubted else f"The way back from {users[0].target}."
    coarser = [user.dtype for user in users if _is_coarser(user.dtype, empty.dtype)]
    if coarser:
        why += f" The rounding to {coarser[0]} is not undone."
    names = tuple(user.target for user in users)
    return replace(empty.judged_like((doubted or users)[0]), sources=names, ops=ops, why=why)


def _is_coarser(one: str, other: str) -> bool:
    return (
        is_float(one)
        and is_float(other)
        and numpy_dtype(one).itemsize < numpy_dtype(other).itemsize
    )


def _from_one(name: str, user: Entry, sources: Mapping[str, Tensor]) -> Ops:
    shapes = [sources[source].shape for source in user.sources]
    at = next((index for index, op in enumerate(user.ops) if is_join(op)), None)
    if at is None:
        return inverse(shapes[0], user.ops)
    before, join, after = user.ops[:at], user.ops[at], user.ops[at + 1 :]
    index, joined = user.sources.index(name), result_shape(shapes, user.ops[: at + 1])
    cut = join.extraction([result_shape([shape], before) for shape in shapes], index)
    return inverse(joined, after) + cut + inverse(shapes[index], before)


def _from_slices(shape: Shape, users: list[Entry]) -> tuple[list[Entry], Ops]:
    """Slices that cover one axis become a concat."""
    pieces, leads, returns = {}, set(), []
    for user in users:
        at, cut = next((i, op) for i, op in enumerate(user.ops) if isinstance(op, Slice))
        whole = result_shape([shape], user.ops[:at])
        axis, start, stop = cut.bounds(whole)
        pieces[start, stop] = user
        leads.add((user.ops[:at], axis))
        returns.append(inverse(cut.result_shape(whole), user.ops[at + 1 :]))
    bounds = sorted(pieces)
    if len(leads) > 1 or [0, *(stop for _, stop in bounds)] != [
        *(start for start, _ in bounds),
        whole[axis],
    ]:
        raise OpError("the slices that are taken do not cover it")
    ordered = [pieces[bound] for bound in bounds]
    for back in (returns[0], _any_length(returns[0], axis)):
        ops = (*back, Op("concat", axis=axis), *inverse(shape, user.ops[:at]))
        if all(back in (other, _any_length(other, axis)) for other in returns):
            return ordered, ops
    raise OpError("its slices are changed in different ways, and one join cannot undo them")


def _any_length(ops: Ops, axis: int) -> Ops:
    """The same ops with the last reshape left open along the axis of the join."""
    return (*ops[:-1], ops[-1].open_along(axis)) if ops and isinstance(ops[-1], Reshape) else ops
