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
from ...formats import locating, peft, registry, shards
from ...formats.folders import LocalFolder
from ...inspection.run_folder import holds_numbered
from ...naming.families import natural_key
from ...opening import open as open_checkpoint
from ...render.units import printable
from ..state.overrides import LABELS, advised
from .example import example_pair
from .static_summary import StaticSummary

_FOLDERS_SEARCHED = 200
_FILES_OFFERED = 500
_DEPTH = 3
Allowed = dict[str, dict[str, Any]]  # for each side, the overrides that were pressed
_NONE: Allowed = {"source": {}, "target": {}}


class Chooser(widgets.VBox):
    """Once a pair is open, attributes such as `mapping` are forwarded to its workbench."""

    def __init__(self, open_pair: Callable[..., Any]) -> None:
        self._open_pair = open_pair
        self._bench: Any = None
        self._summary = StaticSummary(str)
        self._fields = [
            widgets.Combobox(description=label, placeholder=hint, layout={"width": "98%"})
            for label, hint in (
                ("Source", "The weights you have: a file, a folder, a URL or hf://org/name"),
                ("Adapter", "A LoRA folder to merge into the source; usually empty"),
                ("Target", "A checkpoint or listing of the new model; leave empty to inspect"),
            )
        ]
        self._further = {  # shown once an error asks for them
            key: kind(
                description=label, placeholder=hint, layout={"width": "98%", "display": "none"}
            )
            for key, kind, label, hint in (
                ("strategy", widgets.Text, "Strategy", "The strategy file of the ranks"),
                ("cfg", widgets.Text, "Darknet cfg", "The .cfg of the Darknet weights"),
                ("key", widgets.Password, "Key", "The key of the encrypted file"),
            )
        }
        self._opening, self._overrides = "source", widgets.HBox(layout={"margin": "4px 0 4px 88px"})
        start = widgets.Button(description="Open", button_style="primary")
        start.on_click(lambda button: self._open(self._typed))
        example = widgets.Button(description="Try the example")
        example.on_click(lambda button: self._open(lambda allowed: example_pair()))
        self._back = widgets.Button(description="Back", layout={"display": "none"})
        self._back.on_click(lambda button: self._show_bench())
        self._again = widgets.Button(
            description="Other files…", layout={"order": "-1", "margin": "0 0 4px auto"}
        )
        self._again.on_click(lambda button: self._show_form())
        self._message = widgets.HTML()
        buttons = widgets.HBox([start, example, self._back], layout={"margin": "4px 0 4px 88px"})
        fields = [*self._fields, *self._further.values()]
        self._form = widgets.VBox([*fields, buttons, self._overrides, self._message])
        self._form.add_class("ci-chooser")
        super().__init__()
        self._show_form()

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

    def _show_form(self) -> None:
        """The folder is searched each time, since a conversion may have added to it."""
        found = sorted(islice(_checkpoints_here(), _FILES_OFFERED), key=natural_key)
        adapters = [path for path in found if _is_adapter(Path(path))]
        for field, options in zip(self._fields, (found, adapters, found), strict=True):
            field.options = options
        self._message.value, self.children = "", [self._form]

    def _show_bench(self) -> None:
        self._back.layout.display = None
        self.children = [self._bench, self._again]

    def _typed(self, allowed: Allowed) -> tuple[Any, Any]:
        # A path that was copied from a file manager comes in quotes.
        source, adapter, target = (field.value.strip().strip("\"'") for field in self._fields)
        if not source:
            raise CheckpointError("Choose a source first, or try the example.")
        given = {key: field.value for key, field in self._further.items() if field.value}
        self._opening = "target"
        target = open_checkpoint(target, **given, **allowed["target"]) if target else None
        self._opening = "source"
        options = given | allowed["source"] | ({"adapter": adapter} if adapter else {})
        # A bare path may be a run's folder, which is no one checkpoint.
        return open_checkpoint(source, like=target, **options) if options else source, target

    def _explain(self, error: Exception, allowed: Allowed) -> None:
        """Show the error, with a button or a field for each way out that it names."""
        text = "<br>".join(html.escape(printable(line)) for line in str(error).splitlines())
        style = "color:var(--jp-error-color1,#c0272d)"
        self._message.value = (
            f'<div role="alert" class="mathjax_ignore" style="{style}">{text}</div>'
        )
        for key, field in self._further.items():
            if f"{key}=" in str(error):
                field.layout.display = None
        side = self._opening
        for key in advised(error, allowed[side]):
            more = allowed | {side: allowed[side] | {key: True}}
            override = widgets.Button(description=LABELS[key])
            override.on_click(lambda button, more=more: self._open(self._typed, more))
            self._overrides.children += (override,)

    def _open(self, pair: Callable[[Allowed], tuple[Any, Any]], allowed: Allowed = _NONE) -> None:
        self._message.value, self._overrides.children = "Opening…", ()
        try:
            bench = self._open_pair(*pair(allowed))
        except Exception as error:  # Jupyter hides a callback's exceptions
            self._explain(error, allowed)
        else:
            earlier, self._bench = self._bench, bench
            self._further["key"].value = ""  # a notebook can be saved with its widgets' state
            self._show_bench()
            self._summary.hand_over(bench._summary)
            if earlier is not None:
                earlier._summary.detach()
                earlier.close()


def _checkpoints_here() -> Iterator[str]:
    """Files, and the folders that are one checkpoint, one adapter or one training run."""
    suffixes = (*registry.readable_suffixes(), ".listing.json")
    for name, below, files in islice(os.walk("."), _FOLDERS_SEARCHED):
        folder = Path(name)
        near = len(folder.parts) < _DEPTH
        below[:] = [n for n in below if near and n.isprintable() and not n.startswith(".")]
        with suppress(CheckpointError):
            if locating.is_sharded(LocalFolder(folder)):
                below.clear()  # its files are pieces
                yield str(folder)
                continue
        weights = [file for file in files if file.endswith(suffixes) and file.isprintable()]
        whole = [file for file in weights if not shards.SERIES.fullmatch(file)]
        if len(whole) < len(weights) or _is_adapter(folder) or holds_numbered([*whole, *below]):
            yield str(folder)
        adapter = peft.adapter_file(LocalFolder(folder)) if _is_adapter(folder) else None
        yield from (str(folder / file) for file in whole if file != adapter)


def _is_adapter(path: Path) -> bool:
    return os.path.isfile(path / "adapter_config.json")  # noqa: PTH113 (Path's own can raise)
