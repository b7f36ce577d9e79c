"""Long work on a thread, under a progress bar, so that the kernel stays responsive."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import ipywidgets as widgets

from ...errors import CancelledError, CheckpointError

Work = Callable[[], object]
Guard = Callable[[Work], None]
_SWITCH_INTERVAL = 0.0002  # seconds
_saved_intervals: list[float] = []
_interval_lock = threading.Lock()


@contextmanager
def fast_thread_switching() -> Iterator[None]:
    """Shorten the interpreter's thread switch interval while a background thread is busy.

    A message passes between the kernel's threads many times, and each time it would wait
    5 ms for the GIL.
    """
    with _interval_lock:
        _saved_intervals.append(sys.getswitchinterval())
        sys.setswitchinterval(_SWITCH_INTERVAL)
    try:
        yield
    finally:
        with _interval_lock:
            sys.setswitchinterval(_saved_intervals.pop())


class Jobs(widgets.HBox):
    """One job at a time. `guard` runs it and shows what it raises."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self.busy = False
        self._shown_at = 0.0
        self.cancelled = threading.Event()
        self.bar = widgets.FloatProgress(max=1.0, style={"description_width": "initial"})
        self.cancel_button = widgets.Button(description="Cancel")
        self.cancel_button.on_click(lambda button: self.cancelled.set())
        super().__init__([self.bar, self.cancel_button], layout={"display": "none"})
        self.add_class("ci-jobs")

    def start(self, label: str, work: Work, *, cancellable: bool = True) -> None:
        if self.busy:
            raise CheckpointError(f"{self.bar.description} is under way. Wait, or cancel it.")
        self.cancelled.clear()
        self.bar.description, self.bar.value = label, 0.0 if cancellable else 1.0
        self.cancel_button.disabled = not cancellable
        self.layout.display = None
        self.busy = True
        threading.Thread(target=self._run, args=(work,), daemon=True).start()

    def progress(self, done: int, total: int) -> None:
        if self.cancelled.is_set():
            raise CancelledError("Cancelled.")
        if time.monotonic() - self._shown_at > 0.1:
            self._shown_at = time.monotonic()
            self.bar.value = done / max(total, 1)

    def _run(self, work: Work) -> None:
        try:
            with fast_thread_switching():
                self._guard(work)
        finally:
            self.layout.display = "none"
            self.busy = False


class Debouncer:
    """Runs only the newest request, on a thread, once `delay` seconds pass without another."""

    def __init__(self, guard: Guard, delay: float) -> None:
        self._guard, self.delay = guard, delay
        self._timer: threading.Timer | None = None
        self._running = threading.Lock()

    def request(self, work: Work) -> None:
        self.cancel()
        self._timer = threading.Timer(self.delay, self._run, (work,))
        self._timer.daemon = True
        self._timer.start()

    def cancel(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = None

    def _run(self, work: Work) -> None:
        with self._running, fast_thread_switching():
            if threading.current_thread() is self._timer:
                self._guard(work)
