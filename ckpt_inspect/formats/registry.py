"""Find the readers and writers, and choose one: a reader by content, a writer by suffix."""

from __future__ import annotations

import gc
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from ..checkpoint import Checkpoint
from ..errors import CheckpointError
from ..storage import damaged
from . import unsupported
from .input_file import InputFile
from .input_folder import InputFolder

if TYPE_CHECKING:
    from .writer import Writer

ENTRY_POINT_GROUP = "ckpt_inspect.formats"
# Tried before the other readers are imported, so that the usual files open quickly.
_TRIED_FIRST = ("safetensors", "mindspore", "torch")
# What a parser raises on a field of the wrong type or size.
_MALFORMED = (
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError),
    *(struct.error, RecursionError),
)


class Reader(Protocol):
    """A module, or any object. It may also have:

    `SUFFIXES`: how its files end, so that they are found in a folder or from a prefix.
    `GUESSES = True`: the format has no magic number, so it is tried after all that have one.
    """

    def recognises(self, file: InputFile) -> bool: ...

    def read(self, file: InputFile) -> Checkpoint: ...


class Layout(Protocol):
    """A module in `layouts/`, which reads a whole folder. It may also have:

    `steps(folder)`: if one folder holds several steps, `{step: function that reads it}`, oldest
    first. `read` then gives the last, and sets its `step`. Steps in subfolders need nothing.
    `step(folder, name)`: the step that FOLDER/NAME stands for, or None.
    `piece(folder, name, opened)`: if the file `name`, which was opened alone, is one rank's share,
    a sentence that says so and what to open instead; otherwise None.
    `instead(folder, name)`: for a file that means nothing alone, the checkpoint that it stands for,
    or an error; otherwise None.
    """

    def recognises(self, folder: InputFolder) -> bool: ...

    def read(self, folder: InputFolder) -> Checkpoint: ...


def read(file: InputFile) -> Checkpoint:
    unsupported.refuse_failed_download(file)
    with parsing(file.label):
        for reader in _readers():
            if reader.recognises(file):
                return reader.read(file)
    raise unsupported.explain(file)


@contextmanager
def parsing(label: str) -> Iterator[None]:
    """Report a field of the wrong type or size as damage."""
    # A large index is millions of small objects, and collecting among them doubles the time.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    except _MALFORMED as error:
        detail = f"{type(error).__name__}: {error}"[:200]
        raise damaged(label, f"its index does not follow the format ({detail})") from error
    finally:
        if was_collecting:
            gc.enable()


def layouts() -> list[Layout]:
    return _modules("layouts")


def readable_suffixes() -> tuple[str, ...]:
    return tuple(suffix for reader in _readers() for suffix in getattr(reader, "SUFFIXES", ()))


@cache
def writers() -> dict[str, Writer]:
    """Every writer, under each of its suffixes."""
    found = sorted((module.WRITER for module in _modules("writers")), key=lambda w: w.suffix)
    return {suffix: writer for writer in found for suffix in writer.suffixes}


def writer_for(path: Path) -> Writer:
    if suffixes := [suffix for suffix in writers() if path.name.lower().endswith(suffix)]:
        return writers()[max(suffixes, key=len)]
    raise CheckpointError(
        f"Cannot tell what to write from the name {path}. End it in one of {', '.join(writers())}."
    )


def output_suffixes() -> tuple[str, ...]:
    """The usual suffix of each writer."""
    return tuple(dict.fromkeys(writer.suffix for writer in writers().values()))


def output_suffix_for(framework: str) -> str:
    """The suffix to suggest for a file that this framework is to load."""
    defaults = {name: w.suffix for w in writers().values() for name in w.default_for}
    return defaults.get(framework, defaults["unknown"])


def _readers() -> Iterator[Reader]:
    """In the order in which they are tried."""
    yield from (import_module(f".readers.{name}", __package__) for name in _TRIED_FIRST)
    others = _modules("readers", skip=_TRIED_FIRST)
    yield from (reader for reader in others if not getattr(reader, "GUESSES", False))
    yield from _plugins()
    yield from (reader for reader in others if getattr(reader, "GUESSES", False))


@cache
def _modules(folder: str, skip: tuple[str, ...] = ()) -> list[Any]:
    import pkgutil

    package = import_module(f".{folder}", __package__)
    names = sorted(module.name for module in pkgutil.iter_modules(package.__path__))
    return [import_module(f".{name}", package.__name__) for name in names if name not in skip]


@cache
def _plugins() -> list[Reader]:
    from importlib.metadata import entry_points

    found = []
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            found.append(entry.load())
        except Exception as error:  # a broken plugin must not disable the other formats
            warnings.warn(f"The format {entry.name!r} failed to load: {error!r}", stacklevel=1)
    return found
