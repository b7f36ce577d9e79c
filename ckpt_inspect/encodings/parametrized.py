"""The names that `torch.nn.utils.parametrize` gives to the parts of a tensor."""

from __future__ import annotations

import re
from collections.abc import Iterable

WEIGHT_NORM = ("original0", "original1")
SPECTRAL_NORM = ("original", "0._u", "0._v")

_PART = re.compile(r"(|.*\.)parametrizations\.([^.]+)\.(.+)")


def parametrized(keys: Iterable[str]) -> dict[str, dict[str, str]]:
    """For each tensor's plain name, its keys by what follows `parametrizations.NAME.`."""
    found: dict[str, dict[str, str]] = {}
    for key in keys:
        if "parametrizations." in key and (match := _PART.fullmatch(key)):
            found.setdefault(match[1] + match[2], {})[match[3]] = key
    return found
