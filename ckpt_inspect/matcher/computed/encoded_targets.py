"""Turn the entry for a weight that the target stores in parts into an entry for each part."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ...dtypes import holds_codes
from ...encodings import Encoded
from ...encodings.schemes.weight_norm import parts_from_parts, parts_from_weight
from ...entries import Doubt, Entry
from ...naming.families import split_leaf
from ...ops import Ops
from ...ops.fitting import fits
from .decoded_sides import DecodedSides

_REARRANGED = Doubt(
    "encoding", "Its parts are joined or rearranged as the weight would be, which may not hold."
)


def stored_entries(sides: DecodedSides, entries: Mapping[str, Entry]) -> Iterator[Entry]:
    for name, steps in sides.ours.steps.items():
        entry = entries[name]
        made = _part_by_part(sides, entry, steps) or _normed_alike(sides, entry, steps)
        made = made or _from_weight(sides, entry, steps)
        for key in _stored_parts(steps).values():
            yield made.get(key) or _lacking(sides, entry, steps, key, is_spare=bool(made))


def _stored_parts(steps: Sequence[Encoded]) -> dict[tuple[int, str], str]:
    """By step and role. A tensor that a plain model does not need goes by the end of its name."""
    found: dict[tuple[int, str], str] = {}
    for depth, step in enumerate(steps):
        inner = {earlier.name for earlier in steps[:depth]}
        layer = split_leaf(step.name)[0]
        extra = {f"its {key.removeprefix(layer)}": key for key in step.unneeded}
        found |= {(depth, r): key for r, key in {**step.parts, **extra}.items() if key not in inner}
    return found


def _schemes(steps: Sequence[Encoded]) -> list[str]:
    return [step.scheme for step in steps if step.derived]


def _part_by_part(sides: DecodedSides, entry: Entry, steps: Sequence[Encoded]) -> dict[str, Entry]:
    """Where both sides use one scheme, the parts go across together or not at all."""
    theirs = [sides.source_steps(name) for name in entry.sources]
    if not theirs or any(_schemes(other) != _schemes(steps) for other in theirs):
        return {}
    given, made = [_stored_parts(other) for other in theirs], {}
    needed = {key for step in steps for key in step.parts.values()}
    for role, key in _stored_parts(steps).items():
        sources = tuple(parts[role] for parts in given if role in parts)
        part = _part(sides, entry, key, sources, entry.ops)
        if len(sources) == len(given) and _fits(sides, part):
            made[key] = part.doubted(_REARRANGED) if entry.ops else part
        elif key in needed:
            return {}
    both = f"Both sides store it as {' and '.join(_schemes(steps))}."
    return {key: part.noted(both) for key, part in made.items()}


def _fits(sides: DecodedSides, part: Entry) -> bool:
    tensors = [sides.stored_source[name] for name in part.sources]
    is_recast = holds_codes(part.dtype) and any(t.dtype != part.dtype for t in tensors)
    return not is_recast and fits([t.shape for t in tensors], part.ops, part.shape)


def _normed_alike(sides: DecodedSides, entry: Entry, steps: Sequence[Encoded]) -> dict[str, Entry]:
    """Weight norm on both sides, in two layouts: the parts go across, so training can go on."""
    theirs = sides.source_steps(entry.sources[0]) if len(entry.sources) == 1 else ()
    if len(theirs) != 1 or len(steps) != 1:
        return {}
    shape = sides.source[entry.sources[0]].shape
    ways = parts_from_parts(theirs[0], steps[0], shape, entry.ops, sides.stored_target) or {}
    for doubt in (*theirs[0].doubts, *steps[0].doubts):
        entry = entry.doubted(doubt)
    both = f"Both sides store it as {steps[0].formula}."
    return {
        key: _part(sides, entry, key, (source,), ops).noted(both)
        for key, (source, ops) in ways.items()
    }


def _from_weight(sides: DecodedSides, entry: Entry, steps: Sequence[Encoded]) -> dict[str, Entry]:
    ways = parts_from_weight(steps[0], entry.shape, sides.stored_target)
    if not ways or len(steps) > 1 or not entry.sources:
        return {}
    formula = f"The target stores it as {steps[0].formula}, so v is the weight and g its norm."
    for doubt in steps[0].doubts:
        entry = entry.doubted(doubt)
    return {
        key: _part(sides, entry, key, entry.sources, entry.ops + ops).noted(formula)
        for key, ops in ways.items()
    }


def _part(sides: DecodedSides, entry: Entry, key: str, sources: tuple[str, ...], ops: Ops) -> Entry:
    tensor = sides.stored_target[key]
    part = replace(entry, target=key, shape=tensor.shape, dtype=tensor.dtype)
    part = replace(part, sources=sources, ops=ops)
    return part.proposed("It follows your entry.", by="answer") if entry.is_settled else part


def _lacking(
    sides: DecodedSides, entry: Entry, steps: Sequence[Encoded], key: str, is_spare: bool
) -> Entry:
    tensor = sides.stored_target[key]
    empty = Entry(key, tensor.shape, tensor.dtype)
    if not entry.is_filled:
        return empty.judged_like(entry)
    if is_spare:
        return replace(empty, why="The source has nothing like it beside its weight.")
    theirs = [_schemes(sides.source_steps(name)) for name in entry.sources[:1]]
    stored = " and ".join(*theirs) if any(theirs) else "a plain weight"
    why = f"The target stores it as {' and '.join(_schemes(steps))}, and the source as {stored}."
    is_main = key == next(iter(steps[0].parts.values()))
    if is_main and tensor.shape == entry.shape and not holds_codes(tensor.dtype):
        part = _part(sides, entry, key, entry.sources, entry.ops)
        return part.doubted(Doubt("encoding", f"{why} Its other parts will change these values."))
    return replace(empty, why=f"{why} Convert into a plain model, and let its library encode that.")
