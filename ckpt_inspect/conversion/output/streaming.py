"""Write one file from its parts on a few threads, while the source's checksums are verified."""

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

from ...computing.casting import Losses
from ...computing.source_views import Scratch
from ...computing.views import view_of
from ...errors import CancelledError
from ...formats.containers.encryption import Encryption
from ...formats.writer import Crc32, Part
from ...ops.views import View
from ...tensor import Tensor
from . import spans
from .crc import PartialCrcs
from .output_file import PAGE, OutputFile, aligned_buffer
from .spans import Span, spans_of

# Some threads wait for the disk while others compute. Each has one buffer, which bounds memory.
THREADS = 4

Advance = Callable[[int], None]
T = TypeVar("T")


def write_file(
    path: Path, parts: Sequence[Part], advance: Advance, encryption: Encryption | None = None
) -> Losses:
    """Write and fsync a new file.

    `advance` is called on the calling thread with each count of finished bytes, and with 0 while
    waiting. It can cancel the work by raising.
    """
    size = sum(map(len, parts))
    with (
        closing(OutputFile(path, 0 if encryption else size)) as file,
        closing(Workers(advance)) as workers,
    ):
        file.reserve(size)
        if encryption:  # no scratch files, which would put unencrypted values on the disk
            plain = workers.run(partial(_in_memory, workers), workers.spans(parts, None), ahead=2)
            offset = 0
            for block in encryption.blocks(plain):
                file.write(offset, block)
                offset += len(block)
        else:
            _write_plain(parts, file, workers, Scratch(path.parent, workers.check))
        file.finish()
        advance(0)
    return workers.losses


class Workers:
    """The thread pools that compute one file's spans and verify its sources."""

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
        """Yield `make(span)` for each span in order, then wait until every checksum has passed."""
        running: deque[tuple[int, Future[T]]] = deque()
        while True:
            while len(running) < ahead and (span := next(todo, None)):
                running.append((span.length, self._makers.submit(make, span)))
            if not running:
                break
            length, future = running.popleft()
            self._wait(future)
            if future.exception():  # report a damaged source first: it may be the cause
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
    """A span whose whole pages are on disk. The bytes before and after them are still to write."""

    head: bytes
    paged: int
    tail: bytes
    crcs: PartialCrcs


def _write_plain(
    parts: Sequence[Part], file: OutputFile, workers: Workers, scratch: Scratch
) -> None:
    covered = {index for part in parts if isinstance(part, Crc32) for index in part.parts}
    crcs, page, offset, loose = PartialCrcs(parts), aligned_buffer(PAGE), 0, b""
    make = partial(_write_span, parts, covered, file, workers)
    for written in workers.run(make, workers.spans(parts, scratch), ahead=4 * THREADS):
        loose += written.head
        if len(loose) == PAGE:  # the page that two spans share
            page[:] = loose
            file.write_pages(offset, page)
            offset, loose = offset + PAGE, b""
        offset, loose = offset + written.paged, loose + written.tail
        crcs.extend(written.crcs)
    file.write(offset, loose)
    for offset, crc in crcs.completed():
        file.write(offset, crc)


def _write_span(
    parts: Sequence[Part], covered: set[int], file: OutputFile, workers: Workers, span: Span
) -> _Written:
    data, crcs = workers.buffer()[span.offset % PAGE :][: span.length], PartialCrcs(parts)
    at = span.offset
    for index, made in filled(workers, span, data):
        if index in covered:
            crcs.add(index, made)
        elif isinstance(part := parts[index], Crc32):
            crcs.add_field(at, part)
        at += len(made)
    for at, crc in crcs.completed():  # fill them now: patching a page on disk costs a read
        data[at - span.offset :][: len(crc)] = crc
    first = min(-span.offset % PAGE, span.length)
    last = first + (span.length - first) // PAGE * PAGE
    file.write_pages(span.offset + first, data[first:last])
    return _Written(bytes(data[:first]), last - first, bytes(data[last:]), crcs)


def _in_memory(workers: Workers, span: Span) -> memoryview:
    data = aligned_buffer(span.length)
    deque(filled(workers, span, data), maxlen=0)
    return data


def filled(workers: Workers, span: Span, data: memoryview) -> Iterator[tuple[int, memoryview]]:
    for piece in span.pieces:
        workers.check()
        made, data = data[: len(piece.content)], data[len(piece.content) :]
        piece.fill(made)
        yield piece.index, made
