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
_SHORT_TURN = 0.0002  # seconds
_usual_turns: list[float] = []
_turns_lock = threading.Lock()


@contextmanager
def short_turns() -> Iterator[None]:
    """Make a busy thread give way sooner, for as long as we keep one busy.

    A message passes between the kernel's threads many times, and each time it would wait for
    the interpreter's usual turn of 5 ms to end.
    """
    with _turns_lock:
        _usual_turns.append(sys.getswitchinterval())
        sys.setswitchinterval(_SHORT_TURN)
    try:
        yield
    finally:
        with _turns_lock:
            sys.setswitchinterval(_usual_turns.pop())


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
            with short_turns():
                self._guard(work)
        finally:
            self.layout.display = "none"
            self.busy = False


class Latest:
    """Background work of which only the newest request matters, begun after a quiet moment."""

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
        with self._running, short_turns():
            if threading.current_thread() is self._timer:
                self._guard(work)
