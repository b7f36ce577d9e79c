"""Checkpoints on a web server, on the Hugging Face Hub or in an object store."""

from __future__ import annotations

import posixpath
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from ...checkpoint import Checkpoint
from ...errors import CheckpointError
from ..folders import LocalFolder
from ..input_file import Folder, Options
from ..locating import read_name
from .failures import shown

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
        from .stores import locate_in_store

        return locate_in_store(address, url.scheme, progress)
    from .web import WebFolder

    folder, name = posixpath.split(url.path)
    if not name:
        raise CheckpointError(
            f"The address on {url.hostname} names a folder, which cannot be listed. "
            "Give the address of the file, or of its shard index."
        )
    url, name = url._replace(path=folder, fragment=""), unquote(name)
    label = shown(url.geturl()).rstrip("/")
    return WebFolder(label=label, progress=progress, url=url, typed={name: address}), name


def read_remote(folder: Folder, name: str, options: Options) -> Checkpoint:
    label = f"{folder.label}/{name}".rstrip("/")
    try:
        checkpoint = read_name(folder, name, options)
    except CheckpointError as error:
        if refusals := getattr(folder, "refusals", None):
            cause = refusals.get(label) or f"{error} {[*refusals.values()][-1]}"
            raise CheckpointError(cause) from None
        raise
    checkpoint.label = label  # the address, not the cached file
    return checkpoint
