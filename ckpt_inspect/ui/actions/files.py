"""The bar under the table: export and import the mapping, convert, verify."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from ... import exports
from ...conversion import Report, convert
from ...errors import CheckpointError
from ...formats import registry
from ...mapping import OPEN_STATUSES, Mapping, as_mapping
from ...overwriting import MAPPING, refuse_to_replace
from ...render.units import plural
from ...text import decode
from ..frontend.board import Offer
from .editing import MappingEditor


class Files(widgets.HBox):
    def __init__(self, pane: MappingEditor, verify: Callable[[], None] | None) -> None:
        self._pane, self._board, self._session = pane, pane.board, pane.session
        self._own: set[Path] = set()
        source, target = self._session.source, self._session.target
        stem = source.files[0].name.split(".")[0] if source.files else "model"
        suffix = registry.output_suffix_for(target.framework)
        self.mapping_path = _field("Mapping file", f"{stem}.mapping.json")
        self.output_path = _field("Output file", f"{stem}-converted{suffix}")
        self.upload = widgets.FileUpload(accept=".json,.csv", description="Upload", icon="")
        self.upload.observe(lambda change: self._board.perform(self._uploaded), "value")
        control = partial(_button, self._board.perform)
        mapping_controls = [
            self.mapping_path,
            control(
                "Export", self._ask_export, f"Write the mapping as {', '.join(exports.SUFFIXES)}"
            ),
            control("Import", self._import, "Read a mapping from this path"),
            control("Download", self._download, "Save the mapping through the browser"),
            self.upload,
        ]
        output_controls = [self.output_path]
        if verify:
            output_controls.append(control("Verify", verify, "Run both models and compare them"))
        convert = control("Convert", self._ask_convert, "Write the target checkpoint")
        output_controls.append(convert.add_class("ci-primary"))
        super().__init__([widgets.HBox(mapping_controls), widgets.HBox(output_controls)])
        self.add_class("ci-files")

    def export(self, path: Any) -> Path:
        self._session.settle()
        session = self._session
        if isinstance(path, str | os.PathLike):  # `save` refuses anything else
            self._guard(Path(path).expanduser())
        written = session.mapping.save(path)
        self._own.add(written.absolute())
        self._board.say("done", f"Exported the mapping to {written}.")
        return written

    def load(self, given: Any) -> None:
        mapping = as_mapping(given)
        path = None if mapping is given else Path(given).expanduser()
        self._session.adopt(mapping, f"Imported {path.name if path else 'it'}, which changed")
        if path:
            self._own.add(path.absolute())

    def convert(self, out: Any, **options: Any) -> Report:
        session = self._session
        session.settle()
        report = convert(session.source, session.mapping, out, target=session.target, **options)
        self._board.say("done", str(report))
        return report

    def _guard(self, path: Path) -> None:
        refuse_to_replace(path, MAPPING, (*self._session.source.files, *self._session.target.files))

    def _ask_export(self) -> None:
        self._guard(path := _path(self.mapping_path))
        start = partial(self._board.jobs.start, "Exporting", partial(self.export, path))
        if path.exists() and path.absolute() not in self._own:
            self._board.say("info", f"{path} exists already.", Offer("Replace it", start))
        else:
            start()

    def _import(self) -> None:
        self.load(_path(self.mapping_path))

    def _download(self) -> None:
        name = Path(self.mapping_path.value.strip() or "mapping.json")
        text = exports.dumps(self._session.mapping, name.suffix or ".json")
        self._board.send({"download": name.name}, [text.encode()])

    def _uploaded(self) -> None:
        for file in self.upload.value:
            self.upload.value = ()  # so that the same file can be chosen again
            mapping = Mapping.loads(decode(bytes(file.content), file.name), file.name)
            self._session.adopt(mapping, f"Imported {file.name}, which changed")

    def _ask_convert(self, **allowed: bool) -> None:
        """Ask before converting with open entries or over an existing file."""
        path, counts = _path(self.output_path), self._session.mapping.counts()
        waiting = ", ".join(f"{n:,} {s}" for s, n in counts.items() if n and s in OPEN_STATUSES)
        if waiting and "accept_review" not in allowed:
            total = plural(self._pane.open_count, "target")
            self._board.say(
                "error",
                f"Not converted: {total} still open ({waiting}). "
                "Converting anyway takes the guesses and leaves the unmapped out.",
                Offer("Show them", partial(self._pane.on_filter, "open")),
                Offer(
                    "Convert anyway",
                    partial(self._ask_convert, accept_review=True, allow_unmapped=True),
                ),
            )
        elif path.exists() and "force" not in allowed:
            replace = partial(self._start_convert, path, force=True, **allowed)
            self._board.say("info", f"{path} exists already.", Offer("Replace it", replace))
        else:
            self._start_convert(path, **allowed)

    def _start_convert(self, path: Path, **allowed: bool) -> None:
        jobs = self._board.jobs
        work = partial(self.convert, path, progress=jobs.progress, cancel=jobs.cancelled, **allowed)
        self._board.on_dismiss()
        jobs.start("Converting", work)


def _field(label: str, value: str) -> widgets.Text:
    return widgets.Text(value, description=label, style={"description_width": "initial"})


def _button(
    perform: Callable[[Callable[[], object]], None], label: str, act: Callable[[], None], tip: str
) -> widgets.Button:
    button = widgets.Button(description=label, tooltip=tip)
    button.on_click(lambda clicked: perform(act))
    return button


def _path(field: widgets.Text) -> Path:
    if not field.value.strip():
        raise CheckpointError(f"Type a path under “{field.description}” first.")
    return Path(field.value.strip()).expanduser()
