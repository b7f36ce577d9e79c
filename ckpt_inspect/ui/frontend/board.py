"""The anywidget that draws the panes. Rows stay in the kernel; the browser gets those in view."""

from __future__ import annotations

import logging
import re
import threading
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import anywidget
import traitlets

from ...errors import CancelledError, CheckpointError
from ...render.units import printable
from ..state.overrides import LABELS, advised
from .jobs import Jobs, Work

Data = dict[str, Any]
_STATIC = Path(__file__).with_name("static")
_SCRIPTS = ("dom", "table", "details", "keys", "needs", "overview", "saved", "board")
_STYLES = ("board", "table", "controls", "details", "needs", "overview")
_LOCAL_IMPORT = re.compile(r'^import .* from "\./.*";$', re.MULTILINE)
# No other action goes to a tab's own pane while another is shown there: its rows are hidden.
_OF_THE_TAB = ("on_undo", "on_redo", "on_restore", "on_discard")
_log = logging.getLogger(__name__)


class View(Protocol):
    """What the board needs from a pane. `tab` is the pane whose tab it is shown under."""

    title: str

    @property
    def tab(self) -> View: ...
    def head(self) -> Data: ...
    def table(self) -> Data: ...
    def detail(self) -> Data: ...
    def values(self) -> Data: ...
    def reveal(self) -> None: ...
    def on_shown(self) -> None: ...
    def on_filter(self, name: str) -> None: ...


class Offer(NamedTuple):
    """A button in a notice."""

    label: str
    act: Callable[[], object]
    key: str = ""


@cache
def _asset(*names: str) -> str:
    # anywidget loads one module from memory, so relative imports cannot be resolved.
    return _LOCAL_IMPORT.sub("", "\n".join((_STATIC / name).read_text("utf-8") for name in names))


class Board(anywidget.AnyWidget):
    """A message `{"action": "fold", ...}` calls `on_fold(...)` of the pane or the board."""

    _esm = _asset(*(f"{name}.js" for name in _SCRIPTS))
    _css = _asset(*(f"{name}.css" for name in _STYLES))
    head = traitlets.Dict().tag(sync=True)
    table = traitlets.Dict().tag(sync=True)
    detail = traitlets.Dict().tag(sync=True)
    values = traitlets.Dict().tag(sync=True)
    notice = traitlets.Dict().tag(sync=True)
    saved = traitlets.Dict().tag(sync=True)

    def __init__(self, title: list[dict[str, str]], lock: Any = None) -> None:
        super().__init__()
        self.lock = lock or threading.RLock()
        self.jobs = Jobs(self.guard)
        self.tabs: list[View] = []
        self.pane: View
        self.overrides: dict[str, Callable[[], None]] = {}  # for any error that advises them
        self._title = title
        self._offers: Sequence[Offer] = ()
        self.on_msg(lambda widget, content, buffers: self.act(**content))

    def act(self, action: str, **arguments: Any) -> None:
        name = f"on_{action}"
        self.perform(lambda: self._handler(name)(**arguments))

    def _handler(self, name: str) -> Callable[..., object]:
        owners = (self.pane.tab if name in _OF_THE_TAB else self.pane, self)
        owner = next((owner for owner in owners if hasattr(owner, name)), None)
        # A key can be pressed just as another tab comes into view.
        return getattr(owner, name) if owner else lambda **arguments: None

    def perform(self, work: Callable[[], object]) -> None:
        """Run a user's action under the lock, show any error as a notice, and redraw."""
        with self.lock:
            self.guard(work)
            self.guard(self.publish)

    def guard(self, work: Callable[[], object]) -> None:
        # Jupyter hides exceptions from a widget's callback, so catch and show them all.
        try:
            work()
        except CancelledError as error:
            self.say("info", str(error))
        except CheckpointError as error:
            self.say("error", str(error), *self.offers_for(error))
        except Exception as error:
            _log.exception("A workbench action failed")
            self.say("error", f"{type(error).__name__}: {error}")

    def offers_for(self, error: object) -> list[Offer]:
        keys = (key for key in advised(error) if key in self.overrides)
        return [Offer(LABELS[key], self.overrides[key]) for key in keys]

    def show(self, pane: View) -> None:
        self.pane = pane
        pane.reveal()

    def publish(self) -> None:
        with self.lock, self.hold_sync():
            pane = self.pane
            tabs = [{"label": tab.title, "on": tab is pane.tab} for tab in self.tabs]
            self.table = _sendable(pane.table())
            self.head = _sendable({"title": self._title, "tabs": tabs, **pane.head()})
            self.detail = _sendable(pane.detail())
            self.values = _sendable(pane.values())

    def say(self, kind: str, text: str, *offers: Offer) -> None:
        """`kind` is "info", "done" or "error"."""
        with self.lock:
            self._offers = offers
            self.notice = _sendable(
                {
                    "kind": kind,
                    "lines": text.splitlines(),
                    "offers": [{"label": offer.label, "key": offer.key} for offer in offers],
                }
            )

    def then_publish(self, work: Work) -> Work:
        def run() -> None:
            work()
            self.publish()

        return run

    def on_tab(self, index: int) -> None:
        self.show(self.tabs[index])
        self.pane.on_shown()

    def on_key(self, key: str) -> None:
        """Press the button that has this shortcut, or step through the filters or the tabs."""
        offers = [offer for offer in self._offers if offer.key == key]
        buttons = [*self.head["tools"], *self.detail.get("actions", ())]
        actions = [b["action"] for b in buttons if b["key"] == key and b["enabled"]]
        if offers:
            self.on_offer(printable(offers[0].label))
        elif actions:
            self._handler(f"on_{actions[0]}")()
        elif key in ("f", "F"):
            chips = self.head["chips"]
            self.pane.on_filter(chips[_beside(chips, forwards=key == "f")]["name"])
        elif key in ("[", "]"):
            self.on_tab(_beside(self.head["tabs"], forwards=key == "]"))

    def on_offer(self, label: str) -> None:
        for offer in self._offers:
            if printable(offer.label) == label:
                self.on_dismiss()
                offer.act()

    def on_dismiss(self) -> None:
        self.say("info", "")


def _beside(items: list[Data], *, forwards: bool) -> int:
    chosen = next((index for index, item in enumerate(items) if item["on"]), 0)
    return (chosen + (1 if forwards else -1)) % len(items)


def _sendable(value: Any) -> Any:
    """Escape what JSON or the page cannot take in a name: lone surrogates and bidi controls."""
    if isinstance(value, dict):
        return {key: _sendable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_sendable(item) for item in value]
    return printable(value) if isinstance(value, str) else value
