"""What a model says of itself: the configuration beside its weights, or in its header."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Mapping
from typing import Any

from .errors import CheckpointError

Document = Mapping[str, Any]
Reader = Callable[[str], Document | None]
_HEAD_COUNT_KEYS = ("num_attention_heads", "n_heads", "n_head", "num_heads")
_KEY_HEAD_COUNT_KEYS = ("num_key_value_heads", "n_kv_heads", "num_kv_heads")
_EPSILON_KEYS = ("batch_norm_eps", "batch_norm_epsilon", "bn_eps", "bn_epsilon")
LAYER_NAMES = "layer names"  # the document that names the tensors which a graph only numbers
LOADING = "loading"  # the document that says where a live model's own loader goes wrong
ONNX_NODES = "ONNX nodes"  # the document that lists the nodes of a graph that take codes
QUANTISED_ONNX_NODE = re.compile(r"^Q|[Qq]uantize|Integer|NBits|Bnb4")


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
        self._documents: dict[str, Document] = {"modules": {}, **(documents or {})}
        self._read: Reader | None = None
        self.remote_folder: Callable[[], Any] | None = None  # gives the `formats` Folder

    @classmethod
    def of_nested(cls, inner: Mapping[str, Description], header: Document) -> Description:
        """For a dict that holds models under these names. Only a lone one lends its files."""
        modules = {
            f"{name}.{path}".strip("."): facts
            for name, description in inner.items()
            for path, facts in description.modules.items()
        }
        whole = cls(header, {"modules": modules})
        if len(inner) == 1:
            whole.read_files_with(next(iter(inner.values())).document)
        return whole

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

    def known(self, name: str) -> Document:
        """A document that came with the checkpoint. No file is looked for."""
        return self._documents.get(name, {})

    def with_document(self, name: str, document: Document) -> Description:
        changed = copy.copy(self)
        changed._documents = self._documents | {name: document}
        return changed

    def with_config(self, config: Document) -> Description:
        return self.with_document("config.json", config)

    @property
    def modules(self) -> Document:
        """From a live model or a graph, by the prefix of a module's tensors: its `kind`, a norm's
        `eps`, and the module that a batch norm alone `follows`, which is empty if there is none."""
        return self.document("modules")

    @property
    def loading_advice(self) -> tuple[str, ...]:
        return tuple(self.known(LOADING).values())

    @property
    def config(self) -> Document:
        return self.document("config.json") or self.document("params.json")

    @property
    def gguf_architecture(self) -> str:
        return str(self.header.get("general.architecture", ""))

    @property
    def model_type(self) -> str:
        """Transformers' name for the architecture, of its text part if it has several."""
        return str(self._text_config.get("model_type", ""))

    @property
    def head_count(self) -> int:
        """Query heads; 0 if it is not said."""
        stated = self.header.get(f"{self.gguf_architecture}.attention.head_count")
        return _count(stated, *(self._text_config.get(key) for key in _HEAD_COUNT_KEYS))

    @property
    def key_value_head_count(self) -> int:
        stated = self.header.get(f"{self.gguf_architecture}.attention.head_count_kv")
        return _count(stated, *(self._text_config.get(key) for key in _KEY_HEAD_COUNT_KEYS))

    @property
    def vocabulary_size(self) -> int:
        return _count(self._text_config.get("vocab_size"))

    def batch_norm_epsilon(self, module: str) -> float | None:
        """From a live model's own layer, or from the configuration."""
        settings = self.modules.get(module, {})
        stated = (settings.get("eps"), *(self.config.get(key) for key in _EPSILON_KEYS))
        return next((n for n in stated if isinstance(n, float) and 0 <= n < 1), None)

    @property
    def _text_config(self) -> Document:
        inner = self.config.get("text_config")
        return inner if isinstance(inner, Mapping) else self.config


def _count(*stated: object) -> int:
    return next((n for n in stated if type(n) is int and n > 0), 0)
