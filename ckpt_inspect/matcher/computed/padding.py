"""Fill the tensors of a vocabulary that one side pads to a round size."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ...entries import Candidate, Doubt, Entry
from ...ops import Op, Ops
from ...ops.fitting import plain_fits
from ...tensor import Tensor
from .. import settings, vocabulary
from ..emit.entries import entry_for
from ..emit.unpaired import overlap
from ..layer import Layer, Side
from ..peeking import is_constant


def with_padded_vocabulary(
    target: Side, source: Side, entries: Mapping[str, Entry]
) -> Iterator[Entry]:
    """For the token table, the head and the head's bias."""
    ours, theirs = _token_table(target), _token_table(source)
    if not (ours and theirs) or entries[ours.main.name].is_filled:
        return
    (want, width), (have, their_width) = ours.shape, theirs.shape
    if width != their_width or not 0 < abs(have - want) <= settings.MOST_PADDING:
        return
    is_round = max(have, want) % settings.PADDING_MULTIPLE == 0
    is_zero = have > want and _is_padding_zero(source, theirs.main, want)
    is_stated = source.checkpoint.description.vocabulary_size == want < have
    if not (is_round or is_zero or is_stated):
        return
    used = {name for entry in entries.values() for name in entry.sources}
    spare = [x for x in source.layers if x.shape[:1] == (have,) and x.main.name not in used]
    for layer in target.layers:
        if layer.shape[:1] != (want,) or layer.rows or entries[layer.main.name].is_filled:
            continue
        alike = [x for x in spare if x.shape[1:] == layer.shape[1:] and x.rows is None]
        alike = [x for x in alike if (x is theirs) == (layer is ours)] or alike
        if not alike:
            continue
        other = max(alike, key=lambda x: overlap(layer, x))
        doubts = [Doubt("pairing", "Several padded sources fit." * (len(alike) > 1))]
        if other is theirs and layer is not ours and "bias" in layer.tensors:
            doubts.append(Doubt("source", "It may be tied to the table, which has no bias."))
        for param, tensor in layer.tensors.items():
            if (given := other.tensors.get(param)) and given.shape.count(have) == 1:
                yield from _resized(source, given, tensor, have, want, doubts, is_stated)


def _resized(
    source: Side,
    given: Tensor,
    wanted: Tensor,
    have: int,
    want: int,
    doubts: list[Doubt],
    is_stated: bool,
) -> Iterator[Entry]:
    shape = tuple(want if n == have else n for n in given.shape)
    ops: Ops = (Op("slice", axis=given.shape.index(have), start=0, stop=want),)
    why, doubt = f"It is the first {want:,} of {have:,} tokens, without the padding.", ""
    if want > have:
        ops = (Op("resize", shape=shape, fill="zeros"),)
        why = f"It is the source's {have:,} tokens, padded with zeros to {want:,}."
        doubt = "The target's extra rows may be tokens of its own, and not padding."
    elif not (is_stated or _is_padding_zero(source, given, want)):
        doubt = "Its last rows are not shown to be zero, so they may be tokens, and not padding."
    for turn in plain_fits([shape], wanted.shape)[:1]:
        way = Candidate((given.name,), ops + turn)
        yield entry_for(wanted, way, "", *doubts, Doubt("encoding", doubt)).noted(why)


def _is_padding_zero(source: Side, tensor: Tensor, tokens: int) -> bool:
    is_by_rows = tensor.shape[0] > tokens
    start = tokens * (tensor.size // tensor.shape[0])
    return is_by_rows and is_constant(source.checkpoint, tensor, 0, start)


def _token_table(side: Side) -> Layer | None:
    tables = (x for x in side.layers if x.kind == "table" and not x.has(*vocabulary.NOT_TOKENS))
    return max(tables, key=lambda layer: layer.main.size, default=None)
