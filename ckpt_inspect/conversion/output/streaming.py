"""Fill a file from its parts on a few threads, checking the source's checksums on the way."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from ...checkpoint import Tensor
from ...errors import CancelledError
from ...formats.containers.encryption import Encryption
from ...formats.writer import Crc32, Part
from ..kernels.casting import Losses
from ..leaves import Scratch
from ..planning import view_of
from ..views import View
from . import spans
from .crc import Sums
from .sink import PAGE, Sink, aligned_buffer
from .spans import Span, spans_of

# Some wait for the disk while others compute. Each has a buffer, so this also bounds memory.
THREADS = 4

Advance = Callable[[int], None]
T = TypeVar("T")


def write_file(
    path: Path, parts: Sequence[Part], advance: Advance, encryption: Encryption | None = None
) -> Losses:
    """Write and fsync a new file.

    `advance` gets each count of finished bytes on the calling thread, and 0 while that waits.
    It stops the work by raising.
    """
    size = sum(map(len, parts))
    with closing(Sink(path, 0 if encryption else size)) as sink, closing(_Crew(advance)) as crew:
        sink.reserve(size)
        if encryption:  # without scratch files, which would put plain values on the disk
            plain = crew.run(partial(_in_memory, crew), crew.spans(parts, None), ahead=2)
            offset = 0
            for block in encryption.blocks(plain):
                sink.write(offset, block)
                offset += len(block)
        else:
            _write_plain(parts, sink, crew, Scratch(path.parent, crew.check))
        sink.finish()
        advance(0)
    return crew.losses


class _Crew:
    """The threads of one file."""

    def __init__(self, advance: Advance) -> None:
        self.losses = Losses()
        self._advance = advance
        self._makers, self._checker = ThreadPoolExecutor(THREADS), ThreadPoolExecutor(1)
        self._checks: deque[Future[None]] = deque()
        self._stopped = threading.Event()
        self._own = threading.local()

    def check(self) -> None:
        if self._stopped.is_set():
            raise CancelledError("Stopped.")

    def buffer(self) -> memoryview:
        if not hasattr(self._own, "buffer"):
            self._own.buffer = aligned_buffer(spans.SPAN_BYTES + spans.PANEL_BYTES + PAGE)
        return self._own.buffer

    def spans(self, parts: Sequence[Part], scratch: Scratch | None) -> Iterator[Span]:
        def view_and_check(tensor: Tensor) -> View:
            for checksum in tensor.checksums:
                self._checks.append(self._checker.submit(checksum.verify, self.check))
            return view_of(tensor, self.losses, scratch)

        return spans_of(parts, view_and_check)

    def run(self, make: Callable[[Span], T], todo: Iterator[Span], ahead: int) -> Iterator[T]:
        """The results in order. It ends only once every checksum has passed."""
        running: deque[tuple[int, Future[T]]] = deque()
        while True:
            while len(running) < ahead and (span := next(todo, None)):
                running.append((span.length, self._makers.submit(make, span)))
            if not running:
                break
            length, future = running.popleft()
            self._wait(future)
            if future.exception():  # damage is the likelier cause of an odd value
                self._finish_checks()
            yield future.result()
            self._advance(length)
        self._finish_checks()

    def _wait(self, future: Future[Any]) -> None:
        while not wait([future], timeout=0.05).done:
            self._advance(0)
        while self._checks and self._checks[0].done():
            self._checks.popleft().result()

    def _finish_checks(self) -> None:
        while self._checks:
            self._wait(self._checks[0])

    def close(self) -> None:
        self._stopped.set()
        for pool in (self._makers, self._checker):
            pool.shutdown(cancel_futures=True)


@dataclass(frozen=True)
class _Written:
    """What is left of a span: the bytes before and after its whole pages, and its sums."""

    head: bytes
    paged: int
    tail: bytes
    sums: Sums


def _write_plain(parts: Sequence[Part], sink: Sink, crew: _Crew, scratch: Scratch) -> None:
    summed = {index for part in parts if isinstance(part, Crc32) for index in part.parts}
    sums, page, offset, loose = Sums(parts), aligned_buffer(PAGE), 0, b""
    make = partial(_write_span, parts, summed, sink, crew)
    for written in crew.run(make, crew.spans(parts, scratch), ahead=4 * THREADS):
        loose += written.head
        if len(loose) == PAGE:  # the page that two spans share
            page[:] = loose
            sink.write_pages(offset, page)
            offset, loose = offset + PAGE, b""
        offset, loose = offset + written.paged, loose + written.tail
        sums.extend(written.sums)
    sink.write(offset, loose)
    for offset, crc in sums.settle():
        sink.write(offset, crc)


def _write_span(
    parts: Sequence[Part], summed: set[int], sink: Sink, crew: _Crew, span: Span
) -> _Written:
    data, sums = crew.buffer()[span.offset % PAGE :][: span.length], Sums(parts)
    at = span.offset
    for index, made in _fill(crew, span, data):
        if index in summed:
            sums.add(index, made)
        elif isinstance(part := parts[index], Crc32):
            sums.leave_gap(at, part)
        at += len(made)
    for at, crc in sums.settle():  # once it is on disk, filling a gap costs a read
        data[at - span.offset :][: len(crc)] = crc
    first = min(-span.offset % PAGE, span.length)
    last = first + (span.length - first) // PAGE * PAGE
    sink.write_pages(span.offset + first, data[first:last])
    return _Written(bytes(data[:first]), last - first, bytes(data[last:]), sums)


def _in_memory(crew: _Crew, span: Span) -> memoryview:
    data = aligned_buffer(span.length)
    deque(_fill(crew, span, data), maxlen=0)
    return data


def _fill(crew: _Crew, span: Span, data: memoryview) -> Iterator[tuple[int, memoryview]]:
    for piece in span.pieces:
        crew.check()
        made, data = data[: len(piece.content)], data[len(piece.content) :]
        piece.fill(made)
        yield piece.index, made
