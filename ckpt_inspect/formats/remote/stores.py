"""s3://, gs:// and every other address that fsspec has a driver for."""

from __future__ import annotations

import posixpath
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import fsspec

from ...errors import CheckpointError
from ...storage import ByteSource
from ..input_file import HEAD_BYTES
from . import cache
from .failures import RefusedError, UnreachableError, changed, shown
from .folder import RemoteFolder
from .ranged import Resource

_PIECE = 32 << 20
_VERSION_FIELDS = ("ETag", "etag", "generation", "mtime", "LastModified", "modify", "created")
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "az": "azure", "abfs": "azure"}


def locate_in_store(address: str, scheme: str, progress: bool) -> tuple[StoreFolder, str]:
    try:
        fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        extra = _EXTRAS.get(scheme)
        advice = f'Install it with: pip install "ckpt-inspect[{extra}]"' if extra else error
        raise CheckpointError(f"Opening {scheme}:// needs a driver. {advice}") from None
    except ValueError:
        raise CheckpointError(
            f"{scheme}:// addresses cannot be opened, only https://, hf:// and those that fsspec "
            "knows, such as s3:// and gs://."
        ) from None
    with _translated(label := shown(address).rstrip("/")):
        store, path = fsspec.core.url_to_fs(address)
    parent, name = posixpath.split(path.rstrip("/"))
    if not parent.strip("/") and label.count("/") == 2:  # a bucket
        parent, name = path, ""
    label = label.removesuffix(f"/{name}")
    owner = urlsplit(address).username or ""
    return StoreFolder(label=label, progress=progress, store=store, path=parent, owner=owner), name


@dataclass(frozen=True, kw_only=True)
class StoreFolder(RemoteFolder):
    """`owner` stood before an @: a user, or Azure's container. The label leaves it out."""

    owner: str = field(repr=False)
    store: Any = field(repr=False)
    path: str

    def names(self) -> list[str]:
        with suppress(RefusedError), _translated(self.label):  # reading may still be allowed
            self.store.invalidate_cache()
            return sorted(
                posixpath.basename(path) + "/" * (item["type"] == "directory")
                for item in self.store.ls(self.path, detail=True)
                if (path := item["name"].rstrip("/")).strip("/") != self.path.strip("/")
            )
        return []

    def inside(self, name: str) -> StoreFolder:
        name = name.rstrip("/")
        return replace(self, label=f"{self.label}/{name}", path=posixpath.join(self.path, name))

    def _open(self, name: str) -> ByteSource | None:
        url, path = f"{self.label}/{name}", posixpath.join(self.path, name)
        if self.owner:  # two owners can have a file of one name, and the cache goes by address
            url = url.replace("://", f"://{self.owner}@", 1)
        return cache.opened(url, partial(StoreResource.at, url, self.store, path), self.progress)


@dataclass(frozen=True)
class StoreResource(Resource):
    store: Any = field(repr=False)
    path: str

    @classmethod
    def at(cls, url: str, store: Any, path: str) -> StoreResource:
        with _translated(shown(url)):
            size, version = _state(store, path)
            head = store.cat_file(path, start=0, end=min(size, HEAD_BYTES)) if size else b""
        return cls(url, size, version, head, store, path)

    def pieces(self, start: int = 0, stop: int | None = None) -> Generator[bytes, None, None]:
        stop = stop or self.size
        for first in range(start, stop, _PIECE):
            end = min(first + _PIECE, stop)
            with _translated(shown(self.url)):
                piece = self.store.cat_file(self.path, start=first, end=end)
                state = _state(self.store, self.path)
            if state != (self.size, self.version) or len(piece) != end - first:
                raise changed(self.url)
            yield piece


def _state(store: Any, path: str) -> tuple[int, str | None]:
    store.invalidate_cache()
    info = store.info(path)
    if info["type"] == "directory":
        raise FileNotFoundError(path)
    return int(info["size"]), next((str(info[k]) for k in _VERSION_FIELDS if info.get(k)), None)


@contextmanager
def _translated(label: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        is_closed = isinstance(error, PermissionError)
        advice = "is closed to you. Check your login" if is_closed else "does not exist"
        refused = RefusedError(f"{label} {advice}.")
        refused.status = 403 if is_closed else 404
        raise refused from None
    except Exception as error:  # each driver has its own classes, and has retried already
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise UnreachableError(
            f"Cannot read {label} ({cause}). Check the connection and your login."
        ) from None
