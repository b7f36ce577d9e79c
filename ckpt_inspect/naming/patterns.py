"""The patterns that people write: `layers.{i}.attn.*` to `h.{i-1}.self_attn.*`."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ..errors import CheckpointError

_FIELD = re.compile(r"\{(\w+)([+-][0-9]{1,9})?\}|\*")


class Pattern:
    """`{i}` stands for a number, `{i+1}` for the next one and `*` for any text."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._fields: list[tuple[str, int]] = []
        self._literals: list[str] = []
        expression, position, stars = "", 0, 0
        for match in _FIELD.finditer(text):
            stars += match[0] == "*"
            self._fields.append((match[1] or f"*{stars}", int(match[2] or 0)))
            self._literals.append(text[position : match.start()])
            expression += re.escape(self._literals[-1]) + ("([0-9]{1,9})" if match[1] else "(.*?)")
            position = match.end()
        self._literals.append(text[position:])
        self._regex = re.compile(expression + re.escape(self._literals[-1]), re.DOTALL)

    def match(self, name: str) -> dict[str, int | str] | None:
        found = self._regex.fullmatch(name)
        if found is None:
            return None
        values: dict[str, int | str] = {}
        for (key, shift), text in zip(self._fields, found.groups(), strict=True):
            value = text if key.startswith("*") else int(text) - shift
            if values.setdefault(key, value) != value:
                return None
        return values

    def rewrite(self, name: str, into: Pattern) -> str | None:
        """`name` in the form of the other pattern; None when it does not have this form."""
        values = self.match(name)
        if values is None:
            return None
        pieces = []
        for literal, (key, shift) in zip(into._literals, into._fields, strict=False):
            if key not in values:
                shown = "*" if key.startswith("*") else f"{{{key}}}"
                raise CheckpointError(f"{into.text!r} has a {shown} that {self.text!r} lacks.")
            value = values[key]
            pieces.append(literal + (value if isinstance(value, str) else str(value + shift)))
        return "".join(pieces) + into._literals[-1]


def matching(names: Iterable[str], pattern: str) -> list[str]:
    compiled = Pattern(pattern)
    return [name for name in names if name == pattern or compiled.match(name) is not None]
