"""Checkpoints on a web server or the Hugging Face Hub."""

from __future__ import annotations

import posixpath
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from ...errors import CheckpointError
from ..folders import LocalFolder
from ..input_file import Folder
from .web import WebFolder

_HUB_PAGE = re.compile(
    r"https://huggingface\.co/((?:datasets/|spaces/)?[\w.-]+/[\w.-]+)"
    r"(?:/(?:blob|tree|resolve)/([^/?]+)(/[^?]*)?)?/?(?:\?.*)?"
)


def locate(address: str, progress: bool) -> tuple[Folder, str]:
    """The folder of an address, and the name in it, which is empty for the folder itself."""
    if page := _HUB_PAGE.fullmatch(address):
        address = f"hf://{page[1]}@{page[2] or 'main'}{unquote(page[3] or '')}"
    if address.startswith("hf://"):
        from .hub import locate_in_hub

        return locate_in_hub(address, progress)
    try:
        url = urlsplit(address)
    except ValueError as error:
        raise CheckpointError("The address is not a well-formed URL. Copy it again.") from error
    if url.scheme == "file":
        path = Path(url2pathname(url.path))
        return LocalFolder(path.parent), path.name
    if url.scheme not in ("http", "https"):
        raise CheckpointError(
            f"{url.scheme}:// addresses cannot be opened, only https:// and hf://. "
            "Download the file, or use a signed https:// link."
        )
    folder, name = posixpath.split(url.path)
    if not name:
        raise CheckpointError(
            f"The address on {url.hostname} names a folder, which cannot be listed. "
            "Give the address of the file, or of its shard index."
        )
    return WebFolder(url._replace(path=folder, fragment=""), progress), unquote(name)
