"""The static summary that a saved notebook shows where no kernel runs the widget."""

from __future__ import annotations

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
        self._handles: list[Any] = []

    def display_after(self, widget: Any) -> None:
        from IPython.display import display

        with fast_thread_switching():
            display(widget._repr_mimebundle_(), raw=True)
            handle = display(self._bundle(), raw=True, display_id=True)
        if handle is not None:
            self._handles.append(handle)

    def hand_over(self, successor: StaticSummary) -> None:
        successor._handles = self._handles
        self.html = successor.html
        successor.update()

    def update(self) -> None:
        bundle = self._bundle() if self._handles else None
        for handle in self._handles:
            handle.update(bundle, raw=True)

    def _bundle(self) -> dict[str, str]:
        html = self.html()
        return {"text/html": f'<div class="ci-saved">{html and _CAPTION + html}</div>'}
