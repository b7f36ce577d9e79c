"""Numbers and names as people read them."""

from __future__ import annotations

from ..dtypes import Shape


def size_text(count: float) -> str:
    """Bytes in decimal units: `46.8 MB`."""
    return _scaled(count, (" B", " kB", " MB", " GB", " TB"))


def count_text(count: float) -> str:
    """A number of values: `11.7M`."""
    return _scaled(count, ("", "k", "M", "B", "T"))


def _scaled(count: float, units: tuple[str, ...]) -> str:
    step = 0
    while count >= 999.5 and step < len(units) - 1:
        count, step = count / 1000, step + 1
    return f"{count:.3g}{units[step]}" if count < 999.5 else f"{count:,.0f}{units[step]}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shape_text(shape: Shape) -> str:
    return str(list(shape))


def printable(text: str) -> str:
    """Text from a file with its control characters spelled out, so that it stays on its line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shortened(text: str, limit: int) -> str:
    """Printable, and cut in the middle if it is longer than the limit."""
    if len(text) > limit:
        text = f"{text[: limit // 2]}…{text[-((limit - 1) // 2) :]}"
    return printable(text)
