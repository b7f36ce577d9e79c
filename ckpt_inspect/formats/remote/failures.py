"""How a remote read fails and is tried again. No message contains a password or a token."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from email.utils import mktime_tz, parsedate_tz
from http.client import responses
from typing import TypeVar
from urllib.parse import urlsplit

from ...errors import CheckpointError

T = TypeVar("T")
WAITS = (0.5, 1.0, 2.0, 4.0)  # seconds before each further try
_LONGEST_WAIT = 60


class RefusedError(CheckpointError):
    """The server answered, but not with the file, and asking again would not help."""

    status = 0


class UnreachableError(CheckpointError):
    """No answer came."""


class TransientError(UnreachableError):
    """The server is busy, or its answer broke off."""

    retry_after = 0


def shown(url: str) -> str:
    """Without the password and the query, where signed links keep their secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def status_error(label: str, status: int, retry_after: str = "") -> CheckpointError:
    answer = f"{label} answered with HTTP {status} ({responses.get(status, 'unknown')})."
    if status in (408, 429) or status >= 500:
        busy = TransientError(f"{answer} Try again later.")
        busy.retry_after = _seconds(retry_after)
        return busy
    refused = RefusedError(f"{answer} Check the address and your access.")
    refused.status = status
    return refused


def _seconds(retry_after: str) -> int:
    """The header holds seconds or a date."""
    if retry_after.isdecimal():
        return int(retry_after)
    date = parsedate_tz(retry_after)
    return math.ceil(mktime_tz(date) - time.time()) if date else 0


def changed(url: str) -> CheckpointError:
    return CheckpointError(f"{shown(url)} changed after it was opened. Open it again.")


def retried(action: Callable[[], T], done: Callable[[], int] = int) -> T:
    """Repeat after a transient error. A try that sets a record for `done` is not counted."""
    failures, record = 0, done()
    while True:
        try:
            return action()
        except TransientError as error:
            if done() > record:
                failures, record = 0, done()
            if failures == len(WAITS) or error.retry_after > _LONGEST_WAIT:
                raise
            time.sleep(max(WAITS[failures], error.retry_after))
            failures += 1
