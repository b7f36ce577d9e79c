"""The errors that a user can cause, and helpers for their messages."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

PROBLEMS_SHOWN = 20


class CheckpointError(Exception):
    """Something is wrong with a file, a mapping or an argument."""


class UnknownNameError(CheckpointError, KeyError):
    """No tensor or entry has this name."""

    def __str__(self) -> str:  # KeyError would show the message in quotes
        return str(self.args[0])


class MappingError(CheckpointError):
    """A mapping cannot be used. `problems` holds every cause, not only the first."""

    def __init__(self, headline: str, problems: Sequence[str] = ()) -> None:
        super().__init__(headline, list(problems))
        self.headline = headline
        self.problems = list(problems)

    def __str__(self) -> str:
        lines = [self.headline, *(f"  - {p}" for p in self.problems[:PROBLEMS_SHOWN])]
        if len(self.problems) > PROBLEMS_SHOWN:
            lines.append(f"  ... and {len(self.problems) - PROBLEMS_SHOWN} more")
        return "\n".join(lines)


class CancelledError(CheckpointError):
    """The user stopped the work. Nothing was written."""


def unreadable(path: Path, error: OSError) -> CheckpointError:
    return CheckpointError(f"Cannot read {path}: {error.strerror}.")


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or nothing. Starts with a space."""
    matches = difflib.get_close_matches(name, list(known), n=1, cutoff=0.6)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def require(module: str, extra: str, purpose: str) -> Any:
    """Import an optional dependency, or name the command that installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise CheckpointError(
            f"{purpose} needs the package {module.partition('.')[0]}. "
            f'Install it with: pip install "ckpt-inspect[{extra}]"'
        ) from error
