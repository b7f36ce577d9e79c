"""The download cache. A file is downloaded under a lock, and named only once it is complete."""

from __future__ import annotations

import hashlib
import json
import os
import re
import warnings
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from ...errors import CheckpointError
from ...storage import CHUNK_BYTES, ByteSource, LocalFile
from .failures import UnreachableError, retried, shown
from .ranged import Resource

_VARIABLE = "CKPT_INSPECT_CACHE"


def opened(url: str, ask: Callable[[], Resource], progress: bool) -> ByteSource:
    """The cached copy if it is current or nothing else can be had, or else the remote file."""
    try:
        resource = ask()
    except UnreachableError:
        if (copy := _latest(url)[0]) is None:
            raise
        warnings.warn(f"{shown(url)} is out of reach; using the cached copy.", stacklevel=1)
        return copy
    return _current(resource) or resource.opened(partial(_fetch, resource, progress))


def _home(url: str) -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ckpt-inspect"
    return Path(os.environ.get(_VARIABLE) or base) / _hashed(url)


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _latest(url: str) -> tuple[LocalFile | None, str | None]:
    """The last whole download of this address, and the server's version of it."""
    with suppress(OSError, ValueError, LookupError, TypeError, CheckpointError):
        record = json.loads((_home(url) / "record.json").read_text(encoding="utf-8"))
        file = LocalFile.at(_home(url) / record["name"])
        if (file.size, file.modified_ns) == (record["size"], record["modified_ns"]):
            return file, record["version"]
    return None, None


def _current(resource: Resource) -> LocalFile | None:
    file, version = _latest(resource.url)
    is_same = file and version and version == resource.version and resource.size in (0, file.size)
    return file if is_same else None


def _fetch(resource: Resource, progress: bool) -> LocalFile:
    from filelock import FileLock

    home = _home(resource.url)
    try:
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(home / "lock"):
            return _current(resource) or _replace(resource, home, progress)
    except OSError as error:
        raise CheckpointError(
            f"Cannot keep {shown(resource.url)} in {home.parent}: {error.strerror}. "
            f"Free some space, or set {_VARIABLE} to another folder."
        ) from error


def _replace(resource: Resource, home: Path, progress: bool) -> LocalFile:
    name, (old, _) = Path(shown(resource.url)).name, _latest(resource.url)
    unfinished = home / f"unfinished-{_hashed(f'{resource.version} {resource.size}')}"
    with unfinished.open("ab+") as out:
        _download(resource, out, name, progress)
        out.seek(0)
        digest = hashlib.sha256()
        while piece := out.read(CHUNK_BYTES):
            digest.update(piece)
    # Named by content, so that a process that has the same bytes open is not disturbed.
    path = home / f"{digest.hexdigest()[:16]}-{re.sub(r'[^A-Za-z0-9._-]', '_', name)[-100:]}"
    if old is None or old.path.name != path.name:
        unfinished.replace(path)
    file = LocalFile.at(path)
    record = {"name": path.name, "size": file.size, "modified_ns": file.modified_ns}
    (home / "record.json").write_text(json.dumps({**record, "version": resource.version}), "utf-8")
    for other in home.iterdir():
        if other.name not in ("lock", "record.json", path.name):
            with suppress(OSError):
                other.unlink()
    return file


def _download(resource: Resource, out: BinaryIO, name: str, progress: bool) -> None:
    """Continue after the bytes that `out` holds, if they are known to be of this version."""
    from tqdm.auto import tqdm

    resumes = resource.head and not (resource.version or "W/").startswith("W/")  # a weak ETag

    def attempt() -> None:
        if not resumes or out.tell() >= resource.size:
            out.seek(out.truncate(0))
        bar.update(out.tell() - bar.n)
        with closing(resource.pieces(out.tell())) as pieces:
            for piece in pieces:
                bar.update(out.write(piece))

    style = {"unit": "B", "unit_scale": True, "delay": 1, "disable": not progress}
    with tqdm(desc=name, total=resource.size or None, initial=out.tell(), **style) as bar:
        retried(attempt, out.tell if resumes else int)
    out.flush()
    os.fsync(out.fileno())
