"""The op that takes codes of a few bits out of the words that hold them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...dtypes import Array, Shape, numpy_dtype
from ..arguments import WHOLE, WHOLES
from ..op import Op, OpError, axis_in, literal
from ..tiles import Tiled
from ..views import Box, View, along, with_side


def unpack(
    words: Array,
    bits: int,
    word: int,
    axis: int,
    length: int | None = None,
    order: Sequence[int] = (0,),
    offset: int = 0,
) -> Array:
    """Codes fill each word from its low bits, and may run on into the next word."""
    unsigned = words.view(f"u{words.itemsize}")
    if spare := words.itemsize * 8 - word:  # a bfloat16 word that was read as float32
        unsigned = unsigned >> spare
    count, cycle = words.shape[axis], math.lcm(bits, word)
    cycle_words, cycle_codes = cycle // word, cycle // bits
    shape = list(words.shape)
    shape[axis] = -(-count // cycle_words) * cycle_codes
    codes = np.zeros(shape, np.uint8)
    given, made = np.moveaxis(unsigned, axis, 0), np.moveaxis(codes, axis, 0)
    for place in range(cycle_codes):
        field = place - place % len(order) + order[place % len(order)]
        index, shift = divmod(field * bits, word)
        low = given[index::cycle_words] >> shift
        made[place::cycle_codes][: len(low)] = low
        if shift + bits > word:
            high = given[index + 1 :: cycle_words] << word - shift
            made[place::cycle_codes][: len(high)] |= high.astype(np.uint8)
    codes += np.uint8(offset % 256)
    codes &= np.uint8(2**bits - 1)
    return np.moveaxis(made[: count * word // bits if length is None else length], 0, axis)


def _halves(words: Array, order: Sequence[int]) -> Array:
    """4-bit codes along the last axis. Each byte is widened to two, so no write is strided."""
    pairs = words.view(np.uint8).astype(np.uint16)
    if is_swapped := all(field == place ^ 1 for place, field in enumerate(order)):
        pairs = pairs >> np.uint16(4) | pairs << np.uint16(8)
    else:
        pairs |= pairs << np.uint16(4)
    pairs &= np.uint16(0x0F0F)
    codes = pairs.view(np.uint8)
    if is_swapped or len(order) == 1:
        return codes
    return codes.reshape(-1, len(order)).take(order, 1).reshape(codes.shape)


class Unpack(Op):
    """`order` gives the field of each code within a run of codes. `offset` is added, and wraps."""

    name = "unpack"
    required = {"bits": WHOLE, "word": WHOLE, "axis": WHOLE}
    optional = {"length": WHOLE, "order": WHOLES, "offset": WHOLE}
    changes_values = True
    version = 2
    script_helpers = (unpack,)

    def result_shape(self, shape: Shape) -> Shape:
        bits, word, axis = self["bits"], self["word"], axis_in(len(shape), self["axis"])
        if not 1 <= bits <= 8 or word not in (8, 16, 32, 64):
            raise OpError("codes have 1 to 8 bits, and words 8, 16, 32 or 64")
        order = self.get("order", (0,))
        if not order or sorted(order) != list(range(len(order))):
            raise OpError("order must name each field once")
        if len(order) > 1 and word % (bits * len(order)):
            raise OpError(f"a word does not hold whole runs of {len(order)} codes")
        most = shape[axis] * word // bits
        if not 0 <= (length := self.get("length", most)) <= most:
            raise OpError(f"{shape[axis]} words hold {most} codes, not {length}")
        return (*shape[:axis], length, *shape[axis + 1 :])

    def result_dtype(self, dtype: str) -> str:
        if numpy_dtype(dtype).itemsize * 8 != self["word"] or dtype.startswith("float8"):
            raise OpError(f"{self.describe()} needs words of {self['word']} bits, not {dtype}")
        return "uint8"

    def apply(self, array: Array) -> Array:
        return unpack(array, **self.arguments)

    def describe(self) -> str:
        text = f"unpack {self['bits']}-bit codes along axis {self['axis']}"
        text += f" in the order {list(self['order'])}" if "order" in self else ""
        return text + (f", plus {self['offset']}" if self.get("offset") else "")

    def view(self, view: View) -> View:
        axis, cycle = self["axis"] % len(view.shape), math.lcm(self["bits"], self["word"])
        words, codes = cycle // self["word"], cycle // self["bits"]
        arguments = {key: value for key, value in self.arguments.items() if key != "length"}
        order, is_last = self.get("order", (0,)), axis == len(view.shape) - 1
        are_halves = self["bits"] == 4 and is_last and not self.get("offset")

        def compute(box: Box) -> Array:
            first, skipped = divmod(box[axis].start, codes)
            stop = min(-(-box[axis].stop // codes) * words, view.shape[axis])
            stored = view.read(with_side(box, axis, first * words, stop))
            values = _halves(stored, order) if are_halves else unpack(stored, **arguments)
            return along(values, axis, skipped, box[axis].stop - first * codes)

        return Tiled([view], self.result_shape(view.shape), "uint8", compute)

    def expression(self, operand: str) -> str:
        arguments = ", ".join(f"{key}={literal(value)}" for key, value in self.arguments.items())
        return f"unpack({operand}, {arguments})"
