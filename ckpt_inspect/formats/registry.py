"""Find the reader for a file, by its content."""

from __future__ import annotations

import struct
import warnings
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Protocol

from ..checkpoint import Checkpoint
from ..storage import damaged
from . import readers
from .candidate import Candidate
from .strangers import refuse_known_stranger, unrecognised

ENTRY_POINT_GROUP = "ckpt_inspect.formats"
# Asked before the others are even imported, which keeps `show` quick.
_COMMONEST = ("safetensors", "mindspore", "torch")
# What a parser raises when a field is not of the kind that the format promises.
_MALFORMED = (
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError),
    *(struct.error, RecursionError),
)


class Reader(Protocol):
    """A module, or any object. It may also have:

    `SUFFIXES`: how its files end, so that they are found in a folder or from a prefix.
    `GUESSES = True`: the format has no magic number, so it is asked after all that have one.
    """

    def recognises(self, file: Candidate) -> bool: ...

    def read(self, file: Candidate) -> Checkpoint: ...


def read(file: Candidate) -> Checkpoint:
    refuse_known_stranger(file)
    try:
        for reader in _in_asking_order():
            if reader.recognises(file):
                return reader.read(file)
    except _MALFORMED as error:
        detail = f"{type(error).__name__}: {error}"[:200]
        raise damaged(file.label, f"its index does not follow the format ({detail})") from error
    raise unrecognised(file)


def suffixes() -> tuple[str, ...]:
    return tuple(s for reader in _in_asking_order() for s in getattr(reader, "SUFFIXES", ()))


def _in_asking_order() -> Iterator[Reader]:
    yield from (import_module(f"{readers.__name__}.{name}") for name in _COMMONEST)
    yield from (reader for reader in _built_in() if not getattr(reader, "GUESSES", False))
    yield from _plugins()
    yield from (reader for reader in _built_in() if getattr(reader, "GUESSES", False))


@cache
def _built_in() -> list[Reader]:
    import pkgutil

    names = sorted(module.name for module in pkgutil.iter_modules(readers.__path__))
    return [import_module(f"{readers.__name__}.{name}") for name in names if name not in _COMMONEST]


@cache
def _plugins() -> list[Reader]:
    from importlib.metadata import entry_points

    found = []
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            found.append(entry.load())
        except Exception as error:  # another package's fault must not close every other format
            warnings.warn(f"The format {entry.name!r} failed to load: {error!r}", stacklevel=1)
    return found
