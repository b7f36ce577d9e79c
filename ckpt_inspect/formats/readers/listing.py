"""A listing in a file."""

from __future__ import annotations

from ...checkpoint import Checkpoint
from ...text import lower_keys
from .. import listing
from ..input_file import InputFile


def recognises(file: InputFile) -> bool:
    if isinstance(file.json, dict):
        return "tensors" in lower_keys(file.json)
    return listing.is_listing(file.json)


def read(file: InputFile) -> Checkpoint:
    tensors, framework = listing.parse(file.json, file.label, file.text)
    return file.checkpoint(tensors, "listing", framework)
