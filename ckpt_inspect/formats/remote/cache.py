"""The download cache. A file is downloaded under a lock, and named only once it is complete."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Generator
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

from ...errors import CheckpointError
from ...storage import LocalFile
from .ranged import broke_off, changed
from .requesting import get, shown, version_of

_VARIABLE = "CKPT_INSPECT_CACHE"
_PIECE = 1 << 20


def _home(url: str) -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ckpt-inspect"
    return Path(os.environ.get(_VARIABLE) or base) / hashlib.sha256(url.encode()).hexdigest()[:32]


def latest(url: str) -> tuple[LocalFile | None, str | None]:
    """The last whole download of this address, and the server's version of it."""
    with suppress(OSError, ValueError, LookupError, TypeError, CheckpointError):
        record = json.loads((_home(url) / "record.json").read_text(encoding="utf-8"))
        file = LocalFile.at(_home(url) / record["name"])
        if (file.size, file.modified_ns) == (record["size"], record["modified_ns"]):
            return file, record["version"]
    return None, None


def current(url: str, version: str | None, size: int) -> LocalFile | None:
    file, saved = latest(url)
    return file if file and version and saved == version and size in (0, file.size) else None


def fetch(url: str, version: str | None, size: int, progress: bool) -> LocalFile:
    from filelock import FileLock

    home = _home(url)
    try:
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(home / "lock"):
            return current(url, version, size) or _replace(url, version, size, progress)
    except OSError as error:
        raise CheckpointError(
            f"Cannot keep {shown(url)} in {home.parent}: {error.strerror}. "
            f"Free some space, or set {_VARIABLE} to another folder."
        ) from error


def _replace(url: str, version: str | None, size: int, progress: bool) -> LocalFile:
    home, (old, _) = _home(url), latest(url)
    unfinished = home / "unfinished"
    try:
        with unfinished.open("wb") as out:
            digest = _download(url, version, size, out, progress)
        # Named by content, so that a process that has the same bytes open is not disturbed.
        path = (
            home / f"{digest[:16]}-{re.sub(r'[^A-Za-z0-9._-]', '_', Path(shown(url)).name)[-100:]}"
        )
        if old is None or old.path.name != path.name:
            unfinished.replace(path)
        file = LocalFile.at(path)
        record = {"name": path.name, "size": file.size, "modified_ns": file.modified_ns}
        unfinished.write_text(json.dumps({**record, "version": version}), encoding="utf-8")
        unfinished.replace(home / "record.json")
    finally:
        unfinished.unlink(missing_ok=True)
    if old is not None and old.path != file.path:
        with suppress(OSError):
            old.path.unlink()
    return file


def _download(url: str, version: str | None, size: int, out: BinaryIO, progress: bool) -> str:
    from tqdm.auto import tqdm

    digest, name = hashlib.sha256(), Path(shown(url)).name
    bar = tqdm(
        desc=name, total=size or None, unit="B", unit_scale=True, delay=1, disable=not progress
    )
    with bar, closing(_pieces(url, version, size)) as pieces:
        for piece in pieces:
            out.write(piece)
            digest.update(piece)
            bar.update(len(piece))
    out.flush()
    os.fsync(out.fileno())
    return digest.hexdigest()


def _pieces(url: str, version: str | None, size: int) -> Generator[bytes, None, None]:
    """A generator, so that a full disk is not taken for a broken connection."""
    with get(url, {}) as answer:
        if version_of(answer) != version:
            raise changed(url)
        size, done = answer.length or size, 0
        if not size and answer.length is None and not answer.chunked:
            raise CheckpointError(
                f"{shown(url)} comes without a length, so a broken download could pass for a whole "
                "one. Download it with another tool, check it, and open that file."
            )
        while piece := answer.read(_PIECE):
            done += len(piece)
            yield piece
    if size and done != size:
        raise broke_off(url, done, size)
