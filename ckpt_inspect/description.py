"""What a model says of itself: the configuration beside its weights, or in its header."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from .errors import CheckpointError

Document = Mapping[str, Any]
Reader = Callable[[str], Document | None]


class Description:
    """`header` is the file's own metadata, and `documents` are JSON files by their name.

    A file that happens to lie in the same folder may describe another model, so check what it
    says against the shapes.
    """

    def __init__(
        self,
        header: Document | None = None,
        documents: Mapping[str, Document] | None = None,
    ) -> None:
        self.header = header or {}
        self.unreadable: dict[str, str] = {}  # the cause, by file name
        self._documents = dict(documents or {})
        self._read: Reader | None = None

    def read_files_with(self, read: Reader) -> None:
        """`read` gives a document, or None if there is none. It is called on first use."""
        self._read = read

    def document(self, name: str) -> Document:
        """Empty if it is absent or unreadable: a broken file must not stop a plain port."""
        if name not in self._documents:
            try:
                self._documents[name] = (self._read(name) if self._read else None) or {}
            except CheckpointError as error:
                self._documents[name], self.unreadable[name] = {}, str(error)
        return self._documents[name]

    @property
    def config(self) -> Document:
        return self.document("config.json") or self.document("params.json")
