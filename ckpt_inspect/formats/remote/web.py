"""http:// and https:// addresses, through httpx2, which sends an address as it was typed."""

from __future__ import annotations

import atexit
import os
import re
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from urllib.parse import SplitResult, quote
from urllib.request import getproxies

import httpx2

from ...errors import CheckpointError
from ...storage import ByteSource
from ..input_file import HEAD_BYTES
from . import cache
from .failures import (
    RefusedError,
    TransientError,
    UnreachableError,
    changed,
    retried,
    shown,
    status_error,
)
from .folder import RemoteFolder
from .ranged import Resource

Headers = Callable[[], Mapping[str, str]]


@dataclass(frozen=True, kw_only=True)
class WebFolder(RemoteFolder):
    """`typed` has the address that the user gave, since a signature covers its very spelling."""

    url: SplitResult = field(repr=False)
    typed: Mapping[str, str] = field(repr=False)

    def names(self) -> list[str]:
        return []

    def inside(self, name: str) -> WebFolder:
        url = self._joined(name.rstrip("/"))
        return replace(self, label=shown(url.geturl()), url=url, typed={})

    def _joined(self, name: str) -> SplitResult:
        return self.url._replace(path=f"{self.url.path.rstrip('/')}/{quote(name)}")

    def _open(self, name: str) -> ByteSource | None:
        url = self.typed.get(name) or self._joined(name).geturl()
        return cache.opened(url, partial(WebResource.at, url), self.progress)


@dataclass(frozen=True)
class WebResource(Resource):
    """`headers` is called for each request, so that no token is kept or sent to a worker."""

    headers: Headers = field(repr=False)

    @classmethod
    def at(cls, url: str, headers: Headers = dict) -> WebResource:
        def ask() -> WebResource:
            with _get(url, {**headers(), "Range": f"bytes=0-{HEAD_BYTES - 1}"}) as answer:
                first, size = _extent(answer)
                is_ranged = answer.status_code == 206 and first == 0
                head = b"".join(_body(url, answer, min(size, HEAD_BYTES))) if is_ranged else b""
                return cls(url, size, _version(answer), head, headers)

        try:
            return retried(ask)
        except RefusedError as error:
            if error.status != 416:  # an empty file has no first byte
                raise
        return cls(url, 0, None, b"", headers)

    def pieces(self, start: int = 0, stop: int | None = None) -> Generator[bytes, None, None]:
        span = {"Range": f"bytes={start}-{(stop or self.size) - 1}"} if start or stop else {}
        with _get(self.url, {**self.headers(), **span}) as answer:
            first, size = _extent(answer)
            is_resized = size and self.size and size != self.size
            if (first, _version(answer)) != (start, self.version) or is_resized:
                raise changed(self.url)
            count = (stop or size or self.size) - start
            if not count and not {"content-length", "transfer-encoding"} & set(answer.headers):
                raise CheckpointError(
                    f"{shown(self.url)} comes without a length, so a broken download could pass "
                    "for a whole one. Download it with another tool, check it, and open that file."
                )
            yield from _body(self.url, answer, count)


def _version(answer: httpx2.Response) -> str | None:
    return answer.headers.get("ETag") or answer.headers.get("Last-Modified")


def _extent(answer: httpx2.Response) -> tuple[int, int]:
    """The first byte sent, and the size of the whole file or 0."""
    if answer.status_code != 206:
        return 0, int(answer.headers.get("Content-Length", 0))
    found = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", answer.headers.get("Content-Range", ""))
    return (int(found[1]), int(found[2])) if found else (-1, 0)


def _body(url: str, answer: httpx2.Response, count: int) -> Iterator[bytes]:
    """Exactly `count` bytes, or all that come if that is 0."""
    done = 0
    for piece in answer.iter_raw():
        if count and (done := done + len(piece)) > count:
            raise CheckpointError(f"{shown(url)} sent more bytes than were asked for.")
        yield piece
    if done < count:
        raise _broke_off(url)


def _broke_off(url: str) -> CheckpointError:
    return TransientError(f"The download of {shown(url)} broke off. Try again.")


@contextmanager
def _get(url: str, headers: Mapping[str, str]) -> Iterator[httpx2.Response]:
    try:
        client = _client(url[:6] == "https:", os.getpid(), str(getproxies()))
        with client.stream("GET", url, headers=dict(headers)) as answer:
            if not answer.is_success:
                wait = answer.headers.get("Retry-After", "")
                raise status_error(shown(url), answer.status_code, wait)
            yield answer
    except (httpx2.ReadError, httpx2.ReadTimeout, httpx2.RemoteProtocolError):
        raise _broke_off(url) from None
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, ImportError) as error:
        is_safe = isinstance(error, httpx2.ConnectError | httpx2.ProxyError | ImportError)
        raise UnreachableError(
            f"Cannot download {shown(url)} ({error if is_safe else type(error).__name__}). "
            "Check the address, the connection and any proxy."
        ) from None


@lru_cache(maxsize=2)
def _client(is_secure: bool, process: int, proxies: str) -> httpx2.Client:
    """It keeps connections open, so a forked process or another proxy needs a new one."""
    client = httpx2.Client(
        headers={"Accept-Encoding": "identity"},
        follow_redirects=True,
        timeout=30,
        event_hooks={"request": [_refuse_plain_http] if is_secure else []},
    )
    atexit.register(client.close)
    return client


def _refuse_plain_http(request: httpx2.Request) -> None:
    if request.url.scheme != "https":
        raise CheckpointError(
            f"The https:// address leads on to {shown(str(request.url))}, which is not encrypted, "
            "so it was not followed. Open that address if you trust it."
        )
