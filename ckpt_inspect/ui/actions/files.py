"""The bar under the table: export and import the mapping, convert, verify, port."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from ... import exports
from ...errors import CheckpointError, unreadable
from ...formats import registry
from ...mapping import Mapping, as_mapping
from ...overwriting import MAPPING, refuse_to_replace
from ...text import decode
from ..frontend.board import Offer
from .converting import Converter
from .editing import MappingEditor
from .porting import Porter
from .verifying import Verifier


class Files(widgets.HBox):
    def __init__(self, pane: MappingEditor, verifier: Verifier | None) -> None:
        self._pane, self._board, self._session = pane, pane.board, pane.session
        self._seen: dict[Path, bytes] = {}  # each file as it was last written or read
        source, target = self._session.source, self._session.target
        stem = source.files[0].name.split(".")[0] if source.files else "model"
        suffix = registry.output_suffix_for(target.framework)
        self.mapping_path = _field("Mapping file", f"{stem}.mapping.json")
        self.output_path = _field("Output file", f"{stem}-converted{suffix}")
        typed_output = partial(_path, self.output_path)
        self.converter = Converter(pane, typed_output)
        self.porter = Porter(pane, verifier, typed_output) if verifier else None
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
        if verifier and self.porter:
            output_controls += [
                control("Verify", verifier.start, "Run both models and compare them"),
                control("Port", self.porter.start, "Find the mapping by running, write, and prove"),
            ]
        convert = control("Convert", self.converter.start, "Write the target checkpoint")
        output_controls.append(convert.add_class("ci-primary"))
        super().__init__([widgets.HBox(mapping_controls), widgets.HBox(output_controls)])
        self.add_class("ci-files")

    def export(self, path: Any, force: bool = False) -> Path:
        self._session.settle()
        if isinstance(path, str | os.PathLike):  # `save` refuses anything else
            self._guard(file := Path(path).expanduser())
            if not force and self._is_edited(file):
                raise CheckpointError(
                    f"{file} was edited since the workbench last wrote or read it. "
                    "Load it, choose another name, or pass force=True to replace it."
                )
        written = self._session.mapping.save(path)
        self._seen[written.resolve()] = _digest(written)
        text = f"Exported the mapping to {written}."
        if unapplied := self._pane.unapplied:
            text += f" An edit of {unapplied[0]} is not applied, and is not in it."
        self._board.say("done", text)
        return written

    def load(self, given: Any) -> None:
        mapping = as_mapping(given)
        path = None if mapping is given else Path(given).expanduser()
        self._session.adopt(mapping, f"Imported {path.name if path else 'it'}, which changed")
        if path:
            self._seen[path.resolve()] = _digest(path)

    def _guard(self, path: Path) -> None:
        refuse_to_replace(path, MAPPING, self._session.input_files)

    def _is_edited(self, path: Path) -> bool:
        seen = self._seen.get(path.resolve())
        return seen is not None and path.exists() and seen != _digest(path)

    def _ask_export(self, to_replace: Path | None = None) -> None:
        self._guard(path := _path(self.mapping_path))
        is_edited = self._is_edited(path)
        is_theirs = path.exists() and path.resolve() not in self._seen
        if path != to_replace and (is_edited or is_theirs):
            state = "was edited since it was last exported or imported"
            offers = [Offer("Replace it", partial(self._ask_export, path))]
            if path.suffix.lower() in (".json", ".csv"):
                offers.insert(0, Offer("Import it", self._import))
            self._board.say("info", f"{path} {state if is_edited else 'exists already'}.", *offers)
        else:
            self._board.jobs.start("Exporting", partial(self.export, path, force=True))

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


def _digest(path: Path) -> bytes:
    try:
        return hashlib.sha256(path.read_bytes()).digest()
    except OSError as error:
        raise unreadable(path, error) from error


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
