"""Cut a file's parts into spans: byte ranges that one thread computes and writes at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...dtypes import numpy_dtype
from ...formats.writer import Part, Values
from ...ops.views import View
from ...tensor import Tensor

SPAN_BYTES = 4 << 20
PANEL_BYTES = 36 << 20  # for a transposed tensor, where each span costs a pass over the source


@dataclass(frozen=True)
class Piece:
    """Some or all of the part at `index`: its bytes, or the view that makes them."""

    index: int
    content: bytes | Values
    view: View | None = None

    def fill(self, buffer: memoryview) -> None:
        if isinstance(self.content, bytes):
            buffer[:] = self.content
        elif self.view is not None:
            out = np.frombuffer(buffer, numpy_dtype(self.content.tensor.dtype))
            self.view.fill_flat(self.content.start, out)


@dataclass
class Span:
    offset: int
    length: int = 0
    pieces: list[Piece] = field(default_factory=list)


def spans_of(parts: Sequence[Part], view_of: Callable[[Tensor], View]) -> Iterator[Span]:
    """No span is longer than SPAN_BYTES and PANEL_BYTES together."""
    span = Span(0)
    for piece in _pieces(parts, view_of):
        span.pieces.append(piece)
        span.length += len(piece.content)
        if span.length >= SPAN_BYTES:
            yield span
            span = Span(span.offset + span.length)
    if span.pieces:
        yield span


def _pieces(parts: Sequence[Part], view_of: Callable[[Tensor], View]) -> Iterator[Piece]:
    last: tuple[Tensor, View] | None = None
    for index, part in enumerate(parts):
        if not isinstance(part, Values):
            data = part if isinstance(part, bytes) else bytes(len(part))
            for start in range(0, len(data), SPAN_BYTES):
                yield Piece(index, data[start : start + SPAN_BYTES])
        elif len(part):
            if last is None or last[0] is not part.tensor:
                last = part.tensor, view_of(part.tensor)
            tensor, view = last
            limit = PANEL_BYTES if view.scatters else SPAN_BYTES
            step = view.run_length(limit // numpy_dtype(tensor.dtype).itemsize)
            for start in range(part.start - part.start % step, part.stop, step):
                values = Values(tensor, max(start, part.start), min(start + step, part.stop))
                yield Piece(index, values, view)
