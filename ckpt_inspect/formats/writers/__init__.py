"""The formats that can be written. Each only lays a file out; `conversion` moves the bytes."""

from __future__ import annotations

from pathlib import Path

from ...errors import CheckpointError
from . import mindspore, numpy, paddle, safetensors, torch
from .layout import Writer

WRITERS = {
    suffix: module.WRITER
    for module in (mindspore, torch, safetensors, paddle, numpy)
    for suffix in module.WRITER.suffixes
}


def writer_for(path: Path) -> Writer:
    for suffix, writer in WRITERS.items():
        if path.name.lower().endswith(suffix):
            return writer
    raise CheckpointError(
        f"Cannot tell what to write from the name {path}. End it in one of {', '.join(WRITERS)}."
    )
