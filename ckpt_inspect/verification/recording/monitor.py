"""Progress and cancelling for long runs, and the lock that lets one use the models at a time."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ...errors import CancelledError, CheckpointError
from ...frameworks import MODEL_LOCK

Callback = Callable[[int, int], object]
BAR_AFTER_SECONDS = 2.0
TOTAL = 1000


class Monitor:
    """`progress` is True for a bar on long runs, or a function of the work done and its total."""

    def __init__(
        self, progress: bool | Callback = False, cancel: threading.Event | None = None
    ) -> None:
        if cancel is not None and not hasattr(cancel, "is_set"):
            raise CheckpointError(f"cancel must be a threading.Event, not {type(cancel).__name__}.")
        self._callback, self._cancel = progress if callable(progress) else None, cancel
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._wants_bar = progress is True and watched
        self._bar: Any = None
        self._stretch = 0.0, 1.0
        self._stage, self._done, self._began = "Waiting for the models", 0, time.monotonic()

    @contextmanager
    def working(self) -> Iterator[None]:
        """Holds the models. It may be entered again by the same thread."""
        try:
            while not MODEL_LOCK.acquire(timeout=0.05):
                self.check()
            try:
                yield
            finally:
                MODEL_LOCK.release()
        finally:
            if self._bar is not None:
                self._bar.close()
                self._bar = None

    @contextmanager
    def part(self, start: float, end: float) -> Iterator[None]:
        """Work that counts its own shares from 0 to 1, as this stretch of the whole."""
        low, width = old = self._stretch
        self._stretch = low + start * width, (end - start) * width
        try:
            yield
        finally:
            self._stretch = old

    def reach(self, stage: str, share: float) -> None:
        """`share` is the part of the whole work that is done. The bar never moves back."""
        self._stage, done = stage, int((self._stretch[0] + share * self._stretch[1]) * TOTAL)
        if done > self._done:
            self._done = done
            if self._callback:
                self._callback(done, TOTAL)
        self.check()

    def check(self) -> None:
        """Raises a CancelledError if that was asked for. Cheap enough to call for every layer."""
        if self._cancel is not None and self._cancel.is_set():
            raise CancelledError("Cancelled. Both models are as they were.")
        if self._wants_bar and time.monotonic() - self._began > BAR_AFTER_SECONDS:
            if self._bar is None:
                from tqdm.auto import tqdm

                layout = "{l_bar}{bar}| {elapsed}"
                self._bar = tqdm(total=TOTAL, leave=False, miniters=0, bar_format=layout)
            self._bar.set_description(self._stage, refresh=False)
            self._bar.update(self._done - self._bar.n)
