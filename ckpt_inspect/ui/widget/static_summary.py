"""The static summary that a saved notebook shows where no kernel runs the widget."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from typing import Any

from ..frontend.jobs import fast_thread_switching

# The style hides JupyterLab's "model not found", which the caption replaces.
_CAPTION = (
    "<style>.jp-OutputArea-child:has(+ * .ci-saved) > .jupyter-widgets:not(:has(*))"
    "{display:none}</style><em>A saved summary. Run the cell to open the workbench.</em>"
)


class StaticSummary:
    """A separate cell output, since JupyterLab drops a widget's own output on a new kernel."""

    def __init__(self, html: Callable[[], str]) -> None:
        self.html = html
        self.on_update: Callable[[dict[str, str]], None] = lambda saved: None
        self._handles: list[Any] = []
        self._key = uuid.uuid4().hex

    def display_after(self, widget: Any) -> None:
        from IPython.display import display

        with fast_thread_switching():
            display(widget._repr_mimebundle_(), raw=True)
            handle = display(self._bundle(), raw=True, display_id=True)
        if handle is not None:
            self._handles.append(handle)

    def hand_over(self, successor: StaticSummary) -> None:
        successor._handles, successor._key = self._handles, self._key
        self.html = successor.html
        successor.update()

    def detach(self) -> None:
        self._handles = []

    def update(self) -> None:
        if not self._handles:
            return
        bundle = self._bundle()
        for handle in self._handles:
            handle.update(bundle, raw=True)
        # A reloaded page has forgotten the handles, so the widget's script finds the output.
        self.on_update({"key": self._key, "html": bundle["text/html"]})

    def _bundle(self) -> dict[str, str]:
        html = self.html()
        start = f'<div class="ci-saved" data-summary="{self._key}">'
        return {"text/html": f"{start}{html and _CAPTION + html}</div>"}
