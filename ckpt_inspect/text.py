"""Read the text files that people edit, whatever their editor did to them."""

from __future__ import annotations

import codecs
import json
from collections import Counter
from pathlib import Path
from typing import Any

from .errors import CheckpointError, unreadable

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path) -> str:
    try:
        return decode(path.read_bytes(), str(path))
    except OSError as error:
        raise unreadable(path, error) from error


def decode(data: bytes, label: str) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark; line ends become \\n."""
    try:
        text = data.decode(_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise CheckpointError(
            f"{label}, line {line}: this is not UTF-8 or UTF-16 text. Save it as UTF-8."
        ) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    if data[1:2] == b"\0":
        return "utf-16-le"
    return "utf-16-be" if data[:1] == b"\0" else "utf-8-sig"


def parse_json(text: str, label: str) -> Any:
    """JSON, with the line of a mistake."""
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
    """A JSON object as written. Repeated keys are refused, since JSON would keep only the last."""

    def __init__(self, pairs: list[tuple[str, Any]], label: str) -> None:
        super().__init__(pairs)
        if len(self) != len(pairs):
            repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise CheckpointError(f"{label} gives {repeated!r} twice in one object. Remove one.")


def lower_keys(fields: dict[str, Any]) -> dict[str, Any]:
    return {str(key).strip().lower(): value for key, value in fields.items()}
