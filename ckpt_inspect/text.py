"""Decode and parse text files, with errors that give the line."""

from __future__ import annotations

import json
from collections import Counter
from pathlib import Path
from typing import Any

from .errors import CheckpointError, unreadable


def read_text(path: Path) -> str:
    try:
        return decode(path.read_bytes(), str(path))
    except OSError as error:
        raise unreadable(path, error) from error


def decode(data: bytes, label: str) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark; line ends become \\n."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise CheckpointError(
            f"{label}, line {line}: this is not UTF-8 or UTF-16 text. Save it as UTF-8."
        ) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_json(text: str, label: str) -> Any:
    """Parse JSON. A syntax error or a repeated key is a CheckpointError."""
    if not text.strip():
        raise CheckpointError(f"{label} is empty.")
    try:
        return json.loads(text, object_pairs_hook=lambda pairs: _Fields(pairs, label))
    except json.JSONDecodeError as error:
        raise CheckpointError(
            f"{label}, line {error.lineno}, column {error.colno}: not valid JSON "
            f"({error.msg}). Look for a missing or extra comma, quote or bracket."
        ) from error
    except (RecursionError, ValueError) as error:
        raise CheckpointError(f"{label} is nested too deeply or holds a huge number.") from error


class _Fields(dict[str, Any]):
    """A JSON object that refuses a repeated key, where `json` would keep the last value."""

    def __init__(self, pairs: list[tuple[str, Any]], label: str) -> None:
        super().__init__(pairs)
        if len(self) != len(pairs):
            repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise CheckpointError(f"{label} gives {repeated!r} twice in one object. Remove one.")


def lower_keys(fields: dict[str, Any]) -> dict[str, Any]:
    return {str(key).strip().lower(): value for key, value in fields.items()}
