"""The file that a reader is given, with its folder and the options of `ci.open`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from ..checkpoint import Checkpoint
from ..naming.frameworks import guess_framework
from ..storage import ByteSource, LocalFile, read_bytes
from ..tensor import Tensor
from ..text import decode
from . import limits
from .regions import Region

if TYPE_CHECKING:
    from .containers.zip_reading import Archive

HEAD_BYTES = 4096
_NOT_DATA = re.compile(r"(?m)^[ \t]*(//|#|```).*")
_JSON_START = re.compile(rb"[\xef\xbb\xbf\xff\xfe]*(\s|(//|#|```).*\n)*[{[]\s*([\"'{}[\]/#\w]|\Z)")


@dataclass(frozen=True)
class Options:
    """The keywords of `ci.open` that readers act on."""

    key: bytes | None = field(default=None, repr=False)
    cfg: Path | None = None
    strategy: Path | None = None
    like: Checkpoint | None = None
    partial: bool = False
    dequantize: bool = False


class Folder(Protocol):
    """The location of a file and its companions: on disk, on a web server or on the Hub."""

    @property
    def label(self) -> str: ...

    def names(self) -> list[str]:
        """Its files, and its folders with a trailing slash; nothing if it cannot be listed."""

    def file(self, name: str) -> ByteSource | None:
        """None if there is no such file."""

    def confine(self, name: str, asker: str) -> None:
        """Refuse a name, taken from the content of `asker`, that leads out of the folder."""

    def inside(self, name: str) -> Folder: ...

    def is_link(self, name: str) -> bool: ...


@dataclass
class InputFile:
    """`source` is the bytes, `head` the first 4,096 of them, and `name` the name in `folder`."""

    source: ByteSource
    name: str
    folder: Folder
    options: Options
    companions: list[ByteSource] = field(default_factory=list)

    @property
    def label(self) -> str:
        return self.source.label

    @property
    def whole(self) -> Region:
        return Region.of(self.source)

    @cached_property
    def head(self) -> bytes:
        return read_bytes(self.source, 0, min(HEAD_BYTES, self.source.size))

    @cached_property
    def zip(self) -> Archive:
        from .containers.zip_reading import Archive

        return Archive(self.source)

    @property
    def members(self) -> Iterable[str]:
        """The names in a zip file; none for any other file."""
        return self.zip.members if self.head.startswith(b"PK\x03\x04") else ()

    @cached_property
    def json(self) -> Any:
        """The content of a JSON object or array in any encoding; None for any other file."""
        narrow = self.head.replace(b"\0", b"")
        is_wide = b"\0" in self.head[:4]  # then any byte can be half of a character
        # No text has four zero bytes as one unit, and the length that starts safetensors has.
        has_null = any(self.head[at : at + 4] == bytes(4) for at in range(0, len(self.head), 4))
        is_binary = has_null or (not is_wide and re.search(rb"[\0-\x08]", self.head))
        if is_binary or not _JSON_START.match(narrow):
            return None
        return limits.bounded_json(self.text(), self.label)

    def text(self) -> str:
        """With comment lines and Markdown fences blanked, so that line numbers stay right."""
        return _NOT_DATA.sub("", decode(self.whole.read_header(), self.label))

    def companion(self, name: str) -> ByteSource | None:
        """Another file of the same checkpoint. Call `folder.confine` first on untrusted names."""
        source = self.folder.file(name)
        if source is not None:
            self.companions.append(source)
        return source

    def checkpoint(
        self,
        tensors: Iterable[Tensor],
        format: str,
        framework: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        *,
        otherwise: str = "unknown",
    ) -> Checkpoint:
        """If no framework is given, it is guessed from the names, with `otherwise` as default."""
        tensors = list(tensors)
        for tensor in tensors:  # encoding fails on half of a surrogate pair, which JSON allows
            limits.NAME.check(len(tensor.name.encode()), self.label)
        sources = (self.source, *self.companions)
        return Checkpoint(
            tensors,
            label=self.label,
            framework=framework or guess_framework(t.name for t in tensors) or otherwise,
            format=format,
            metadata=metadata,
            files=dict.fromkeys(s.path for s in sources if isinstance(s, LocalFile)),
        )
