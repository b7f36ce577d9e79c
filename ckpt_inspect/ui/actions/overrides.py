"""Errors advise keywords such as `force=True`. In the widget, each of those is a button."""

from __future__ import annotations

import re
from collections.abc import Collection

LABELS = {
    "force": "Replace it",
    "allow_overflow": "Allow overflow",
    "allow_mismatch": "Write it anyway",
    "accept_review": "Take the guesses",
    "allow_unmapped": "Leave them out",
    "dequantize": "Dequantize",
    "partial": "Take it as it is",
}
_ADVISED = re.compile(rf"(?<!leave out )\b({'|'.join(LABELS)})=True")


def advised(error: object, taken: Collection[str] = ()) -> list[str]:
    """The keywords that an error advises, without those that were passed already."""
    return [key for key in dict.fromkeys(_ADVISED.findall(str(error))) if key not in taken]
