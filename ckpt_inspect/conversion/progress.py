"""Report the bytes written to a progress bar or a callback, and check for cancellation."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from ..errors import CancelledError, CheckpointError

Callback = Callable[[int, int], object]
_BAR_AFTER_SECONDS = 0.3


class Progress:
    def __init__(
        self, name: str, total: int, show: bool | Callback, cancel: threading.Event | None
    ) -> None:
        if cancel is not None and not hasattr(cancel, "is_set"):
            raise CheckpointError(f"cancel must be a threading.Event, not {type(cancel).__name__}.")
        self._name, self._total, self._cancel = name, total, cancel
        self._callback = show if callable(show) else None
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._wants_bar = show is True and watched
        self._bar: Any = None
        self._done = 0
        self._began = time.monotonic()

    def advance(self, count: int) -> None:
        self._done += count
        if self._callback and count:
            self._callback(self._done, self._total)
        if self._bar is not None:
            self._bar.update(count)
        elif self._wants_bar and time.monotonic() - self._began > _BAR_AFTER_SECONDS:
            from tqdm.auto import tqdm

            sizes = {"total": self._total, "initial": self._done, "unit": "B", "unit_scale": True}
            self._bar = tqdm(desc=self._name, leave=False, **sizes)
        if self._cancel is not None and self._cancel.is_set():
            raise CancelledError(f"Cancelled: {self._name} was not written.")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
