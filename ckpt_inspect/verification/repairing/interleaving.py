"""The strategy for q, k and v that one side fuses head by head and the other keeps apart.

Slices and joins are done within each head, so the parts may differ in size, as with grouped
queries.
"""

from __future__ import annotations

from collections.abc import Iterator

from ...mapping import Entry
from ...ops import Op, Reshape, Slice
from ...ops.fitting import shape_after
from ...ops.kinds.joins import Concat
from ...ops.layouts import PER_HEAD, head_sizes
from .alternatives import Alternative, Draft, Suspect, filled, names
from .groups import Group, output_groups


def interleavings(draft: Draft, *layers: Suspect) -> Iterator[Alternative]:
    """Take the parts in plain blocks, or interleaved for each possible number of key heads."""
    by_source: dict[object, list[Group]] = {}
    for group in output_groups(layers):
        if group.rank > 1 and _last_cut(group.weight) is not None:
            by_source.setdefault((group.weight.sources, group.axis), []).append(group)
    for groups in by_source.values():
        width = min(_narrowest_part(draft, group) for group in groups)
        for heads in (1, *(width // size for size in head_sizes(width, draft.hints.heads))):
            edits = tuple(_regrouped(draft, e, heads) for group in groups for e in group.entries)
            how = f"head by head, for {heads} heads" if heads > 1 else "in plain blocks"
            cause = f"The {PER_HEAD.name} of {names(edits)} is missing or wrong"
            yield Alternative(f"{cause}: the fused side holds its parts {how}.", edits)


def _last_cut(entry: Entry) -> int | None:
    cuts = (at for at, op in enumerate(entry.ops) if isinstance(op, Slice | Concat))
    return max(cuts, default=None)


def _narrowest_part(draft: Draft, group: Group) -> int:
    weight = group.weight
    size = min(weight.size, *(draft.sources[name].size for name in weight.sources))
    return size * group.length // weight.size


def _regrouped(draft: Draft, entry: Entry, heads: int) -> Entry:
    """The entry with its slice or join done in each of `heads` groups."""
    ops, shapes, at = entry.ops, draft.shapes(entry), _last_cut(entry)
    if at is None or not (shape := shape_after(shapes, ops[:at])):
        return entry
    cut, before, after = ops[at], ops[:at], ops[at + 1 :]
    axis = cut["axis"] % len(shape)
    lead, rest, heads_now = shape[:axis], shape[axis + 1 :], 1
    if axis and before and after and all(isinstance(op, Reshape) for op in (before[-1], after[0])):
        lead, heads_now, before = lead[:-1], lead[-1], before[:-1]  # it is interleaved already
    else:
        after = (Op("reshape", shape=shape_after(shapes, ops[: at + 1])), *after)
    lead += (heads,) if heads > 1 else ()
    arguments = {"axis": len(lead)}
    if isinstance(cut, Slice):
        start, stop = (bound * heads_now // heads for bound in cut.bounds(shape)[1:])
        arguments |= {"start": start, "stop": stop}
    new = (*before, Op("reshape", shape=(*lead, -1, *rest)), Op(cut.name, **arguments), *after)
    steps = [shape_after(shapes, new[:count]) for count in range(len(new) + 1)]
    needed = (
        op
        for op, old, made in zip(new, steps, steps[1:], strict=False)
        if not (isinstance(op, Reshape) and made and old == made)
    )
    return filled(entry, entry.sources, tuple(needed))
