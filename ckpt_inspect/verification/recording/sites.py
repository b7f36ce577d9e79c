"""Where in the user's code a module was called."""

from __future__ import annotations

import sys
from types import CodeType, FrameType
from typing import NamedTuple

_OURS = __name__.partition(".")[0]


class Site(NamedTuple):
    code: CodeType
    line: int


def calling_site(framework: str) -> Site | None:
    """From within a hook: the innermost frame of the model that is not the framework's."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and _package(frame) == _OURS:
        frame = frame.f_back
    while frame is not None and (_package(frame) == framework or _is_wrapper(frame)):
        frame = frame.f_back
    return None if frame is None or _package(frame) == _OURS else Site(frame.f_code, frame.f_lineno)


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_wrapper(frame: FrameType) -> bool:
    return frame.f_code.co_name == "__call__"
