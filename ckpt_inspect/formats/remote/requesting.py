"""HTTP requests. Failures become CheckpointErrors that contain no password or token."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.client import HTTPException, HTTPResponse
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from ...errors import CheckpointError

_TIMEOUT_SECONDS = 30
_RESERVED = "%/:?&=+@,;~!$'()*[]"


class UnreachableError(CheckpointError):
    """No answer came, or it broke off."""


class StatusError(CheckpointError):
    """The server answered, but not with the file."""

    status = 0


def shown(url: str) -> str:
    """Without the password and the query, where signed links keep their secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def version_of(response: HTTPResponse) -> str | None:
    """The file's ETag or modification date, if the server sends one."""
    return response.headers["ETag"] or response.headers["Last-Modified"]


def content_range(response: HTTPResponse) -> tuple[int, int] | None:
    """The first byte sent and the size of the whole file; None if the range was ignored."""
    found = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers["Content-Range"] or "")
    return (int(found[1]), int(found[2])) if found and response.status == 206 else None


@contextmanager
def get(url: str, headers: Mapping[str, str]) -> Iterator[HTTPResponse]:
    try:
        with build_opener(_Redirects).open(
            _request(url, headers), None, _TIMEOUT_SECONDS
        ) as answer:
            yield answer
    except HTTPError as error:
        error.close()
        advice = "Check the address and your access." if error.code < 500 else "Try again later."
        failure = StatusError(f"{shown(url)} answered with HTTP {error.code}. {advice}")
        failure.status = error.code
        raise failure from None
    except (OSError, HTTPException, ValueError) as error:
        cause = getattr(error, "reason", error)
        words = cause if isinstance(cause, OSError | str) else type(cause).__name__
        raise UnreachableError(
            f"Cannot download {shown(url)} ({words}). Check the connection and try again."
        ) from None


def _request(url: str, headers: Mapping[str, str]) -> Request:
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    request = Request(quote(parts._replace(netloc=host).geturl(), _RESERVED), None, dict(headers))
    if login:
        request.add_header(
            "Authorization", "Basic " + base64.b64encode(unquote(login).encode()).decode()
        )
    return request


class _Redirects(HTTPRedirectHandler):
    """Drops credentials on a redirect to another host, and refuses a downgrade from https."""

    def redirect_request(self, req: Request, *args: Any, **kwargs: Any) -> Request | None:
        onward = super().redirect_request(req, *args, **kwargs)
        if onward is None or onward.type not in ("https", req.type):
            return None
        if onward.host != req.host:
            onward.remove_header("Authorization")
        return onward
