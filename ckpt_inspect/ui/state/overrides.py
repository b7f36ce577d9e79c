"""Errors advise keywords such as `force=True`. In the widget, each of those is a button."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path

from ...checkpoint import Checkpoint
from ...dtypes import NAMES
from ...errors import CheckpointError
from ...opening import open as open_checkpoint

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


def holds_blocks(checkpoint: Checkpoint) -> bool:
    """Whether it has a type, such as GGUF's q8_0, that only the file's reader can decode."""
    return bool(checkpoint.files) and any(t.dtype not in NAMES for t in checkpoint.values())


def with_blocks_decoded(checkpoint: Checkpoint) -> Checkpoint:
    if not holds_blocks(checkpoint):
        return checkpoint
    path = checkpoint.label if Path(checkpoint.label).exists() else checkpoint.files[0]
    plain = open_checkpoint(path, dequantize=True, framework=checkpoint.framework)
    shapes = [{t.name: t.shape for t in side.values()} for side in (plain, checkpoint)]
    if checkpoint.adapter or shapes[0] != shapes[1]:
        raise CheckpointError(
            f"{path} now gives other tensors than those shown. Give the workbench the result of "
            "ci.open with the dequantize option."
        )
    return plain
