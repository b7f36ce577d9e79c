"""`ci.workbench()` without files: choose them, or take the example."""

from __future__ import annotations

import html
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from ...errors import CheckpointError
from ...formats import locating, registry
from ...formats.folders import LocalFolder
from ...naming.families import natural_key
from ...render.units import printable
from .example import example_pair
from .static_summary import StaticSummary

_FOLDERS_SEARCHED = 200
_FILES_OFFERED = 500


class Chooser(widgets.VBox):
    """Once a pair is open, attributes such as `mapping` are forwarded to its workbench."""

    def __init__(self, open_pair: Callable[..., Any]) -> None:
        self._open_pair = open_pair
        self._bench: Any = None
        self._summary = StaticSummary(str)
        found = sorted(islice(_checkpoints_here(), _FILES_OFFERED), key=natural_key)
        self._fields = [
            widgets.Combobox(
                description=label, placeholder=hint, options=found, layout={"width": "98%"}
            )
            for label, hint in (
                ("Source", "The weights you have: a file, a folder, a URL or hf://org/name"),
                ("Target", "A checkpoint or listing of the new model; leave empty to inspect"),
            )
        ]
        start = widgets.Button(description="Open", button_style="primary")
        start.on_click(lambda button: self._open(self._typed))
        example = widgets.Button(description="Try the example")
        example.on_click(lambda button: self._open(example_pair))
        self._message = widgets.HTML()
        buttons = widgets.HBox([start, example], layout={"margin": "4px 0 4px 88px"})
        self._form = widgets.VBox([*self._fields, buttons, self._message])
        super().__init__([self._form])

    def __getattr__(self, name: str) -> Any:
        bench = self.__dict__.get("_bench")
        if name.startswith("_") or bench is None:
            raise AttributeError(f"{name}: no files are open yet. Choose them in the widget.")
        return getattr(bench, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "mapping":
            super().__setattr__(name, value)
        elif self._bench is None:
            raise CheckpointError("No files are open yet. Choose them in the widget.")
        else:
            self._bench.mapping = value

    def __repr__(self) -> str:
        return "<Workbench without files>" if self._bench is None else repr(self._bench)

    def _ipython_display_(self) -> None:
        self._summary.display_after(self)

    def _typed(self) -> tuple[str, str | None]:
        source, target = (field.value.strip() for field in self._fields)
        if not source:
            raise CheckpointError("Choose a source first, or try the example.")
        return source, target or None

    def _open(self, pair: Callable[[], tuple[Any, Any]]) -> None:
        self._message.value = "Opening…"
        try:
            bench = self._open_pair(*pair())
        except Exception as error:  # Jupyter hides a callback's exceptions
            text = "<br>".join(html.escape(printable(line)) for line in str(error).splitlines())
            style = "color:var(--jp-error-color1,#c0272d)"
            self._message.value = (
                f'<div role="alert" class="mathjax_ignore" style="{style}">{text}</div>'
            )
        else:
            self._bench, self.children = bench, [bench]
            self._summary.hand_over(bench._summary)


def _checkpoints_here() -> Iterator[str]:
    suffixes = (*registry.readable_suffixes(), ".listing.json")
    for folder, below, files in islice(os.walk("."), _FOLDERS_SEARCHED):
        with suppress(CheckpointError):
            if folder.isprintable() and locating.is_sharded(LocalFolder(Path(folder))):
                below.clear()  # its files are pieces
                yield str(Path(folder))
                continue
        near = len(Path(folder).parts) < 2
        below[:] = [name for name in below if near and not name.startswith(".")]
        paths = (str(Path(folder, name)) for name in files if name.endswith(suffixes))
        yield from filter(str.isprintable, paths)
