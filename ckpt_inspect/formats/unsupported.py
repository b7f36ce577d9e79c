"""Errors for files that cannot be read: what the file is, and what to do instead."""

from __future__ import annotations

import re

from ..errors import CheckpointError
from ..overwriting import MAPPING
from .input_file import InputFile

_UNPACK = "Unpack it, and open the checkpoint inside."
_FAILED_DOWNLOADS = (
    (
        rb"version https://git-lfs",
        "a Git LFS pointer, not the weights. Fetch them with: git lfs pull",
    ),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--|error|h1|title)",
        "a web page (HTML or XML), probably an error or a login page that was saved in place of "
        "the weights. Download the file again from its direct link.",
    ),
)
_OTHER_FORMATS = (
    (rb"\x1f\x8b", f"compressed with gzip. {_UNPACK}"),
    (rb"BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!", f"a compressed archive. {_UNPACK}"),
    (rb"(?s).{257}ustar", f"a tar archive. {_UNPACK}"),
    (rb"PK\x03\x04|PK\x05\x06", f"a zip file, but not one of torch, NumPy or Keras. {_UNPACK}"),
    (rb"(?s).{4}TFL3", "a TensorFlow Lite model. Open the checkpoint it was exported from."),
    (
        rb"(?s)\n.{1,3}\n.{2,200}\x12(\x0bPlaceholder|\x05Const)",
        "a frozen TensorFlow graph. Open the checkpoint or SavedModel it was made from.",
    ),
    (rb"lmgg|fmgg|tjgg", "in a format that GGUF replaced. Convert it to GGUF with llama.cpp."),
    (rb"\0{64}", "blank at its start, as after an unfinished download. Download it again."),
)


def refuse_failed_download(file: InputFile) -> None:
    if not file.source.size:
        raise CheckpointError(f"{file.label} is empty (0 bytes). Download or save it again.")
    for pattern, what in _FAILED_DOWNLOADS:
        if re.match(pattern, file.head) and not MAPPING.marks(file.head):
            raise CheckpointError(f"{file.label} is {what}")


def explain(file: InputFile) -> CheckpointError:
    """The error for a file that no reader recognises."""
    for pattern, what in _OTHER_FORMATS:
        if re.match(pattern, file.head):
            return CheckpointError(f"{file.label} is {what}")
    if MAPPING.marks(file.head) or (isinstance(file.json, dict) and "entries" in file.json):
        return CheckpointError(
            f"{file.label} is a mapping, not a checkpoint. Use ci.Mapping.load, or --mapping."
        )
    if file.json is not None:
        return CheckpointError(
            f'{file.label} is JSON, but neither a listing (with "tensors") nor a shard index '
            '(with "weight_map"). Open the weights, or the folder that holds them.'
        )
    return CheckpointError(
        f"{file.label} is not a checkpoint in a known format, or is cut short: it has "
        f"{file.source.size:,} bytes{_start(file)}. Check that this is the weights file and that "
        "it arrived whole."
    )


def _start(file: InputFile) -> str:
    # The content is never quoted: a key file given in the wrong place would reach the log.
    return " of text" if re.fullmatch(rb"[\t\n\r -~]+", file.head) else ""
