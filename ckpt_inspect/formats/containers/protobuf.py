"""Protocol buffers read in place: long fields stay in the file, as regions."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from ...dtypes import Array, Shape, numpy_dtype
from ...storage import damaged
from ...tensor import Tensor
from .. import limits
from ..regions import InMemory, Region, derived_tensor, raw_tensor
from .cursor import Cursor

_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
_STEPS_PER_FIELD = 3


class Message:
    """The fields of one message by number. Inner messages are parsed when asked for."""

    def __init__(self, cursor: Cursor, start: int, size: int) -> None:
        self._cursor = cursor
        self._fields: dict[int, list[int | tuple[int, int]]] = {}
        cursor.seek(start)
        end, count = start + size, 0
        varint, tell = cursor.varint, cursor.stream.tell
        position = start
        while position < end:
            number, wire = divmod(varint(), 8)
            value: int | tuple[int, int]
            if wire == _VARINT and number:
                value, position = varint(), tell()
            else:
                length = varint() if wire == _DELIMITED else _FIXED_WIDTHS.get(wire)
                if length is None or not number:
                    raise damaged(cursor.label, f"byte {tell() - 1:,} does not start a record")
                value = (tell(), length)
                position = sum(value)
                if position != end:  # a needless seek would drop the buffer
                    cursor.seek(position)
            values = self._fields.setdefault(number, [])
            values.append(value)
            count += 1
            if len(values) > limits.TENSORS.most or count > 3 * limits.TENSORS.most:
                raise limits.TENSORS.passed(cursor.label)
        if position != end:
            raise damaged(cursor.label, f"the record at byte {start:,} runs past its end")
        cursor.spend(count * _STEPS_PER_FIELD)

    @classmethod
    def of(cls, region: Region) -> Message:
        return cls(Cursor(region), 0, region.size)

    def __contains__(self, number: int) -> bool:
        return number in self._fields

    def __iter__(self) -> Iterator[int]:
        return iter(self._fields)

    def integer(self, number: int, default: int = 0) -> int:
        found = self.integers(number)
        return found[-1] if found else default

    def integers(self, number: int) -> list[int]:
        """A repeated int64, packed or not."""
        found = []
        for value in self._fields.get(number, ()):
            if isinstance(value, int):
                found.append(value)
                continue
            self._cursor.spend(value[1] * _STEPS_PER_FIELD)
            self._cursor.seek(value[0])
            while self._cursor.position < sum(value):
                found.append(self._cursor.varint())
        return [value - (1 << 64) if value >> 63 else value for value in found]

    def text(self, number: int) -> str:
        for start, size in self._spans(number)[-1:]:
            self._cursor.seek(start)
            return self._cursor.take(size).decode()
        return ""

    def texts(self, number: int) -> list[str]:
        found = []
        for start, size in self._spans(number):
            self._cursor.seek(start)
            found.append(self._cursor.take(size).decode())
        return found

    def regions(self, number: int) -> list[Region]:
        whole = Region.of(self._cursor.source)
        return [whole.part(*span) for span in self._spans(number)]

    def messages(self, number: int) -> Iterator[Message]:
        spans = self._spans(number)
        self._cursor.allow(len(spans))
        return (Message(self._cursor, *span) for span in spans)

    def message(self, number: int) -> Message:
        """An absent message reads as an empty one."""
        return Message(self._cursor, *[(0, 0), *self._spans(number)][-1])

    def fixed_tensor(self, number: int, name: str, shape: Shape, dtype: str) -> Tensor:
        """Values in a bytes field, or in a repeated float or double."""
        nothing = Region(self._cursor.source, 0, 0)
        return raw_tensor(name, shape, dtype, *(self.regions(number) or [nothing]))

    def varint_tensor(self, number: int, name: str, shape: Shape, dtype: str) -> Tensor:
        """Values in a repeated integer. Small floats are given as their bits."""
        if pieces := self.regions(number):
            packed = raw_tensor(name, (sum(piece.size for piece in pieces),), "uint8", *pieces)
            return derived_tensor(name, shape, dtype, partial(_unpack, dtype), packed)
        data = _narrow(np.array(self.integers(number), np.int64), dtype).tobytes()
        return raw_tensor(name, shape, dtype, Region.of(InMemory(data, self._cursor.label)))

    def _spans(self, number: int) -> list[tuple[int, int]]:
        return [value for value in self._fields.get(number, ()) if isinstance(value, tuple)]


def _unpack(dtype: str, data: Array) -> Array:
    ends = np.flatnonzero(data < 0x80)
    lengths = np.diff(ends, prepend=-1)
    values = np.zeros(len(ends), np.uint64)
    for i in range(10):
        longer = lengths > i
        digits = data[ends[longer] - lengths[longer] + 1 + i] & 0x7F
        values[longer] |= digits.astype(np.uint64) << np.uint64(7 * i)
    return _narrow(values, dtype)


def _narrow(values: Array, dtype: str) -> Array:
    element = numpy_dtype(dtype)
    return values.astype(f"u{element.itemsize}").view(element)
