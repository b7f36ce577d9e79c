"""A new file that several threads write at known offsets."""

from __future__ import annotations

import errno
import mmap
import os
import threading
from contextlib import suppress
from pathlib import Path

PAGE = 4096
DIRECT_FROM = 16 << 20


def aligned_buffer(size: int) -> memoryview:
    """Page-aligned memory, as direct I/O needs. Pages are allocated when first touched."""
    if not hasattr(mmap, "MADV_HUGEPAGE"):
        return memoryview(mmap.mmap(-1, size))
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)


class OutputFile:
    """Whole pages are written with direct I/O (O_DIRECT) where the system has it.

    That saves the copy into the page cache, and leaves the final fsync nothing to wait for.
    The first page is written last, so that the file of a killed run has no valid header.
    """

    def __init__(self, path: Path, size: int) -> None:
        self._file = path.open("xb", buffering=0)
        self._lock = threading.Lock()
        self._direct: int | None = None
        self._direct_works = True
        self._first_page = bytearray()
        if size >= DIRECT_FROM and hasattr(os, "O_DIRECT"):
            with suppress(OSError):
                self._direct = os.open(path, os.O_WRONLY | os.O_DIRECT)

    def reserve(self, size: int) -> None:
        """Allocate the space now, so that a full disk is reported before the work starts."""
        if self._direct is not None:
            try:
                os.posix_fallocate(self._direct, 0, size)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                    raise

    def write_pages(self, offset: int, data: memoryview) -> None:
        """The offset, the length and the address must be multiples of PAGE."""
        offset, data = self._past_first_page(offset, data)
        while data and self._direct is not None and self._direct_works:
            try:
                done = os.pwrite(self._direct, data, offset)
            except OSError as error:
                if error.errno != errno.EINVAL:
                    raise
                self._direct_works = False
            else:
                offset, data = offset + done, data[done:]
        self.write(offset, data)

    def write(self, offset: int, data: memoryview | bytes) -> None:
        self._write(*self._past_first_page(offset, memoryview(data)))

    def finish(self) -> None:
        self._write(0, memoryview(self._first_page))
        os.fsync(self._file.fileno())

    def _past_first_page(self, offset: int, data: memoryview) -> tuple[int, memoryview]:
        if held := data[: max(PAGE - offset, 0)]:  # appended in order, or patched later
            self._first_page[offset : offset + len(held)] = held
        return offset + len(held), data[len(held) :]

    def _write(self, offset: int, data: memoryview) -> None:
        while data:
            with self._lock:
                self._file.seek(offset)
                done = self._file.write(data)
            offset, data = offset + done, data[done:]

    def close(self) -> None:
        if self._direct is not None:
            os.close(self._direct)
        self._file.close()
