"""The guard before every write: an output replaces only a file of its own kind, and no input."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .errors import CheckpointError, unreadable

_SAMPLE = 1 << 16


@dataclass(frozen=True)
class Kind:
    """`mark` is searched for in a file's first and last bytes, so a damaged one still counts."""

    name: str
    mark: bytes

    def marks(self, sample: bytes) -> bool:
        return bool(re.search(self.mark, sample.replace(b"\0", b"")))  # also as UTF-16 or UTF-32


_NEEDED_COLUMNS = b"".join(rb"(?=[^\n]*\b%ss?\b)" % name for name in (b"target", b"op", b"status"))
MAPPING = Kind(
    "a mapping",
    rb'(?is)\A[\xef\xbb\xbf\xff\xfe\s]*(\{.*("ckpt-inspect-mapping"|"entries"\s*:[\s\[{]*"target")'
    rb'|"""Convert a checkpoint of [^\n]*Exported by ckpt-inspect'
    rb"|<!DOCTYPE html>.{0,400}<title>Weight mapping</title>"
    rb"|([^\n]{0,200}\n){0,5}(?=[\w\"' ]+[,;\t][\w\"' ,;\t\r-]+\n)" + _NEEDED_COLUMNS + b")",
)
TRACE = Kind("a trace", rb"(?s)\APK\x03\x04.*__trace__\.npy")
PLOT = Kind("a plot", rb"(?s)\A(\x89PNG|%PDF|<\?xml).*Matplotlib")
NOTEBOOK = Kind("a new notebook", rb"(?!)")
# Weights are replaced only with `force`, and then in whatever state they are, if they are no trace.
CHECKPOINT = Kind("a checkpoint", rb"(?s)\A(?!PK\x03\x04.*__trace__\.npy)")


def refuse_to_replace(path: Path, kind: Kind | None, inputs: Iterable[Path] = ()) -> None:
    """Links are followed. Without a `kind`, only inputs and what is not a file are refused."""
    if not os.path.exists(path):  # noqa: PTH110 (Path's own raises on a name that is too long)
        return
    for other in inputs:
        if os.path.exists(other) and path.samefile(other):  # noqa: PTH110
            also = "" if other.absolute() == path.absolute() else f" ({other})"
            raise CheckpointError(f"{path} is an input{also}. Choose another name for the output.")
    if not path.is_file():
        what = "a folder" if path.is_dir() else "a device or a pipe"
        raise CheckpointError(f"Cannot write {path}: it is not a file but {what}. Name a file.")
    if kind and path.stat().st_size and not holds(path, kind):
        raise CheckpointError(
            f"{path} exists and is not {kind.name}, so it was not replaced. "
            "Choose another name, or delete it first."
        )


def holds(path: Path, kind: Kind) -> bool:
    try:
        with path.open("rb") as handle:
            sample = handle.read(_SAMPLE)
            handle.seek(max(len(sample), path.stat().st_size - _SAMPLE))
            sample += handle.read(_SAMPLE)
    except OSError as error:
        raise unreadable(path, error) from error
    return kind.marks(sample)
